"""The words for `validate`."""

from collections.abc import Iterable
from typing import Any

from attrs import frozen

from loopchart.actors.work_folder import WorkFolder
from loopchart.cli.presenters.base import Presenter, budgets, required
from loopchart.cli.presenters.evidence import evidence_facts
from loopchart.cli.terminal import Fact, counted, one_line
from loopchart.engine import Step
from loopchart.engine.amounts import format_duration
from loopchart.engine.execution import Execution
from loopchart.engine.table import Transition
from loopchart.machines.validator import Fault, Reject, ValidatorLoop
from loopchart.runs.evidence import grounds, how_verified


@frozen
class ValidatorPresenter(Presenter):
    def limits(self, machine: ValidatorLoop) -> Iterable[str]:
        first = "" if self.recipe.task is None else " after the worker's first turn"
        criteria = counted(len(required(self.recipe.criteria).items), "criterion", "criteria")
        yield f"{counted(machine.validator_retry_max, 'validation')} of {criteria}{first}"
        yield f"{format_duration(machine.subagent_timeout_ms)} a validation"
        worker = required(self.recipe.agent)
        yield f"{format_duration(worker.timeout * 1000)} a turn of the worker"
        yield from budgets(machine, worker, required(self.recipe.validator))

    def remark(
        self, run: Execution[Any], step: Step, part: str | None, transition: Transition
    ) -> str | None:
        if isinstance(step.payload, Fault):
            return one_line(f"after {step.payload.kind}: {step.payload.message}", 140)
        if isinstance(step.payload, Reject):
            return one_line(f"rejected: {step.payload.summary}", 140)
        return ""

    def closing_facts(self, run: Execution[Any], folder: WorkFolder) -> Iterable[Fact]:
        ctx: Any = run.root.context
        yield "verified", how_verified(run, self.recipe)
        if ctx.verdict is not None:
            lines = (
                f"{each.criterion_id} {each.status}: {one_line(each.reasoning)}"
                for each in ctx.verdict.findings
            )
            yield "findings", "\n".join(lines)
        attempts = ctx.attempts[-1].attempt_number if ctx.attempts else 0
        yield "attempts", f"{attempts} of {ctx.config.validator_retry_max}"
        yield from evidence_facts(grounds(run, self.recipe))
