"""How the auto-loop meets the engine."""

from typing import Any, Self

from attrs import evolve, frozen

from loopchart.engine import Actor, Call, Machine, Migration, Rest
from loopchart.engine.errors import ActorError, describe_error
from loopchart.engine.machine import Brief
from loopchart.engine.prover import Bound, Declaration
from loopchart.machines.auto.chart import AutoLoopChart, AutoLoopContext
from loopchart.machines.auto.config import ERROR_PREFIX, AutoLoopConfig
from loopchart.machines.auto.proof import bound, declaration
from loopchart.machines.auto.values import (
    AutoLoopResult,
    AutoLoopStatus,
    Completed,
    Dispatched,
    Failed,
    NeedsContinuation,
    T,
)


@frozen
class AutoLoop(AutoLoopConfig, Machine[AutoLoopResult[T], AutoLoopContext]):
    """Calls `dispatcher(prompt, attempt)`, then `verifier(result, attempt)`, up to a cap.

    `AutoLoop[Draft]` gives the type of the results.
    """

    name = "auto"
    version = 2
    migrations = {1: Migration()}
    chart = AutoLoopChart
    context = AutoLoopContext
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

    @classmethod
    def example(cls) -> Self:
        return cls("the task")

    def declaration(self) -> Declaration:
        return declaration(self)

    def bound(self) -> Bound:
        return bound(self)

    def result(self, state: str, ctx: AutoLoopContext) -> AutoLoopResult[T]:
        return AutoLoopResult(AutoLoopStatus(state), ctx.iterations, ctx.result, ctx.error)

    def rest(self, state: str, ctx: AutoLoopContext) -> Rest:
        reason = ctx.error
        if state == AutoLoopStatus.EXHAUSTED:
            reason = f"not verified as done by iteration {ctx.iterations}, the last allowed"
        return Rest(state, self.blueprint.table.states[state].kind, reason)

    def briefed(self, brief: Brief) -> Self:
        return evolve(self, initial_prompt=brief.around(self.initial_prompt))

    def answer(self, result: AutoLoopResult[T]) -> Any:
        return result.final_result

    def actor_error(self, call: Call, cause: BaseException) -> ActorError:
        attempt = call.args[1]
        message = f"auto-loop {call.actor} failed on attempt {attempt}: {describe_error(cause)}"
        return ActorError(f"{ERROR_PREFIX} {message}", call.actor, attempt)
