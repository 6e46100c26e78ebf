"""The words for `auto` and `goal`: one agent, one check, and a cap on iterations."""

from abc import abstractmethod
from collections.abc import Iterable
from typing import Any

from attrs import frozen

from loopchart.actors.recipe import AgentSettings, CheckSettings
from loopchart.actors.work_folder import WorkFolder
from loopchart.cli.presenters.base import Presenter, budgets, required
from loopchart.cli.presenters.evidence import diff_facts, evidence_facts
from loopchart.cli.terminal import Fact, counted, excerpt, one_line
from loopchart.engine import StateKind, Step
from loopchart.engine.amounts import format_duration
from loopchart.engine.execution import Execution
from loopchart.engine.table import Transition
from loopchart.machines.goal import GoalLoop, GoalVerdict
from loopchart.machines.judge.values import Checked
from loopchart.runs.approving import in_review
from loopchart.runs.evidence import grounds, how_verified

_LINES_OF_A_CHECK = 4


@frozen
class CheckedPresenter(Presenter):
    @property
    def agent(self) -> AgentSettings:
        return required(self.recipe.agent)

    @property
    def check(self) -> CheckSettings:
        return required(self.recipe.check)

    @abstractmethod
    def last_check(self, ctx: Any) -> str | None:
        """How the check ended when it last ran, or why it has not."""

    def limits(self, machine: Any) -> Iterable[str]:
        yield counted(machine.max_iterations, "iteration")
        yield f"{format_duration(self.agent.timeout * 1000)} a turn"
        yield f"{format_duration(self.agent.idle_timeout * 1000)} of silence"
        yield f"{format_duration(self.check.timeout * 1000)} a check"

    def progress(self, run: Execution[Any]) -> str:
        ctx: Any = run.root.context
        return f"iteration {ctx.iterations}/{ctx.config.max_iterations}"

    def closing_facts(self, run: Execution[Any], folder: WorkFolder) -> Iterable[Fact]:
        ctx: Any = run.root.context
        passed = run.root.state.kind is StateKind.SUCCESS
        yield "verified", how_verified(run, self.recipe)
        if not passed and (report := ctx.report or self.last_check(ctx)):
            yield "last check", excerpt(report, _LINES_OF_A_CHECK)
        yield from evidence_facts(grounds(run, self.recipe))
        for work in in_review(run, self.recipe, folder):
            yield from diff_facts(work, run)
        yield "iterations", f"{ctx.iterations} of {ctx.config.max_iterations}"

    def remark(
        self, run: Execution[Any], step: Step, part: str | None, transition: Transition
    ) -> str | None:
        if transition.target.name in ("first_check", "first_hidden_check"):
            return "the baseline, before any work"
        if transition.target.name == "running_originals":
            return "tests were edited, so the original ones must pass too"
        if transition.source.name == "running_originals" and (
            isinstance(step.payload, Checked)
            and (failing := step.payload.evidence.failing_originals)
        ):
            tests = one_line(", ".join(failing))
            return f"{self.progress(run)}: not done, since original tests fail: {tests}"
        return self.progress(run)


@frozen
class AutoPresenter(CheckedPresenter):
    def limits(self, machine: Any) -> Iterable[str]:
        yield from super().limits(machine)
        yield from budgets(machine, self.agent)

    def last_check(self, ctx: Any) -> str | None:
        return ctx.result.get("check") if isinstance(ctx.result, dict) else None


@frozen
class GoalPresenter(CheckedPresenter):
    def limits(self, machine: GoalLoop) -> Iterable[str]:
        yield from super().limits(machine)
        if machine.stall_limit is not None:
            yield f"{counted(machine.stall_limit, 'iteration')} without a change"
        yield from budgets(machine, self.agent)

    def remark(
        self, run: Execution[Any], step: Step, part: str | None, transition: Transition
    ) -> str | None:
        progress = super().remark(run, step, part, transition)
        if transition.target is transition.source and transition.event == "task_ended":
            return f"{progress}: the agent has not declared done"
        if isinstance(step.payload, GoalVerdict) and step.payload.changed_protected_files:
            files = one_line(", ".join(step.payload.changed_protected_files))
            return f"{progress}: protected files changed: {files}"
        return progress

    def last_check(self, ctx: Any) -> str | None:
        if ctx.verdict is not None:
            return str(ctx.verdict.reason)
        if ctx.check_owed or ctx.error_code or not ctx.iterations:
            return None
        return "none: it runs when the agent declares done, which it has not"
