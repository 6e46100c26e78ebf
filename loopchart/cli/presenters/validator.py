"""The words for `validate`."""

from collections.abc import Iterable
from typing import Any

import msgspec
from attrs import frozen

from loopchart.actors.judge.review import review_key
from loopchart.actors.secrets import Secrets
from loopchart.actors.work_folder import WorkFolder
from loopchart.cli.limit_options import doubled_limit
from loopchart.cli.presenters.base import Presenter, budgets, required, way_to_go_on, why_waiting
from loopchart.cli.presenters.evidence import evidence_facts
from loopchart.cli.terminal import Fact, counted, one_line
from loopchart.engine import Step
from loopchart.engine.amounts import format_duration
from loopchart.engine.execution import Execution
from loopchart.engine.table import Transition
from loopchart.machines.judge.values import Evidence
from loopchart.machines.validator import Attest, Fault, Reject, ValidatorLoop, ValidatorOutcome


@frozen
class ValidatorPresenter(Presenter):
    def commands(self, machine: ValidatorLoop) -> Iterable[Fact]:
        return [("worker", self.recipe.agent), ("validator", self.recipe.validator)]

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
        if transition.target.name == "waiting":
            return why_waiting(run.root.context)  # type: ignore[arg-type]
        return ""

    def closing_facts(self, run: Execution[Any], folder: WorkFolder) -> Iterable[Fact]:
        ctx: Any = run.root.context
        judged = (
            f"by the judgement of the agent `{self.recipe.validator}`, not by a mechanical check"
        )
        yield "verified", Secrets().hide(judged) if isinstance(ctx.verdict, Attest) else "no"
        if ctx.verdict is not None:
            lines = (
                f"{each.criterion_id} {each.status}: {one_line(each.reasoning)}"
                for each in ctx.verdict.findings
            )
            yield "findings", "\n".join(lines)
        attempts = ctx.attempts[-1].attempt_number if ctx.attempts else 0
        yield "attempts", f"{attempts} of {ctx.config.validator_retry_max}"
        if stored := run.memos.get(review_key(None)):
            yield from evidence_facts(msgspec.convert(stored, Evidence), holds=False)

    def next_command(self, run: Execution[Any], name: str) -> str | None:
        ctx: Any = run.root.context
        at_cap = ctx.attempt >= ctx.config.validator_retry_max
        if at_cap and run.root.state.name == ValidatorOutcome.ESCALATE_HITL:
            return f"loopchart resume {name} {doubled_limit(run, 'validator_retry_max')}"
        return way_to_go_on(run, name)
