"""The auto-loop's configuration, and how its chart meets the engine."""

from typing import Any, Self

from attrs import Attribute, evolve, field, frozen

from loopchart.engine import Actor, Call, Machine, Rest, checks
from loopchart.engine.errors import ActorError, ConfigError, describe_error
from loopchart.engine.machine import Brief
from loopchart.engine.prover import Bound, Declaration
from loopchart.machines.auto.chart import AutoLoopChart, AutoLoopContext
from loopchart.machines.auto.values import (
    AutoLoopResult,
    AutoLoopStatus,
    Completed,
    Dispatched,
    Failed,
    NeedsContinuation,
)

ERROR_PREFIX = "[Hivemind]"
"""Starts the message of every infrastructure failure, for hosts that tell them apart by it."""
_STATUSES = {status.value: status for status in AutoLoopStatus}


@frozen
class AutoLoop(Machine[AutoLoopResult]):
    """Calls `dispatcher(prompt, attempt)`, then `verifier(result, attempt)`, up to a cap."""

    initial_prompt: str = field(validator=checks.text)
    max_iterations: int = field(default=10)

    name = "auto"
    chart = AutoLoopChart
    context = AutoLoopContext
    limits = ("max_iterations",)
    events = {
        "dispatched": Dispatched,
        "completed": Completed,
        "needs_continuation": NeedsContinuation,
        "failed": Failed,
    }
    actors = {
        "dispatcher": Actor(returns=(Dispatched,), wrap=Dispatched),
        "verifier": Actor(returns=(Completed, NeedsContinuation, Failed), is_check=True),
    }

    @max_iterations.validator
    def _check_cap(self, attribute: "Attribute[int]", value: object) -> None:
        try:
            checks.positive_int(self, attribute, value)
        except ConfigError as error:
            raise ConfigError(f"{ERROR_PREFIX} {error}") from None

    @classmethod
    def example(cls) -> Self:
        return cls("the task")

    def declaration(self) -> Declaration:
        from loopchart.machines.auto.proof import declaration

        return declaration(self)

    def bound(self) -> Bound:
        from loopchart.machines.auto.proof import bound

        return bound(self)

    def result(self, state: str, ctx: AutoLoopContext) -> AutoLoopResult:
        return AutoLoopResult(_STATUSES[state], ctx.iterations, ctx.result, ctx.error)

    def rest(self, state: str, ctx: AutoLoopContext) -> Rest:
        reason = ctx.error
        if state == AutoLoopStatus.EXHAUSTED:
            reason = f"not verified as done by iteration {ctx.iterations}, the last allowed"
        return Rest(state, self.blueprint.table.states[state].kind, reason)

    def briefed(self, brief: Brief) -> Self:
        return evolve(self, initial_prompt=brief.around(self.initial_prompt))

    def answer(self, result: AutoLoopResult) -> Any:
        return result.final_result

    def actor_error(self, call: Call, cause: BaseException) -> ActorError:
        attempt = call.args[1]
        message = f"auto-loop {call.actor} failed on attempt {attempt}: {describe_error(cause)}"
        return ActorError(f"{ERROR_PREFIX} {message}", call.actor, attempt)
