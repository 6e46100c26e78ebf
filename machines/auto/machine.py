"""How the auto-loop meets the engine."""

from typing import Any, Self

from attrs import evolve, frozen

from loopchart.engine import Actor, Call, Machine, Migration, Rest, TimedOut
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
from loopchart.machines.judge.chart import JUDGE, judge_actor
from loopchart.machines.judge.values import ApproveTests, Checked
from loopchart.machines.judge.wording import review_reason
from loopchart.machines.turns.policy import with_policy
from loopchart.machines.turns.rules import cause_of, why_stopped
from loopchart.machines.turns.values import Question, Tell, TurnFailed, Waited


@frozen
class AutoLoop(AutoLoopConfig, Machine[AutoLoopResult[T], AutoLoopContext]):
    """Calls `dispatcher(prompt, attempt)`, then `verifier(result, attempt)`, up to a cap.

    `AutoLoop[Draft]` gives the type of the results.
    """

    name = "auto"
    version = 2
    migrations = {1: Migration(config=with_policy)}
    token_cancels = False
    chart = AutoLoopChart
    context = AutoLoopContext
    events = {
        "dispatched": Dispatched,
        "completed": Completed,
        "needs_continuation": NeedsContinuation,
        "failed": Failed,
        "turn_failed": TurnFailed,
        "question": Question,
        "checked": Checked,
        "approve_tests": ApproveTests,
        "tell": Tell,
        "waited": Waited,
    }
    actors = {
        "dispatcher": Actor(
            returns=(Dispatched, TurnFailed, Question), wrap=Dispatched, timed_out=TimedOut
        ),
        "verifier": Actor(returns=(Completed, NeedsContinuation, Failed), is_check=True),
        JUDGE: evolve(judge_actor, timed_out=TimedOut),
    }

    @classmethod
    def example(cls) -> Self:
        return cls("the task")

    def needs_actor(self, name: str) -> bool:
        return name != (JUDGE if self.judge is None else "verifier")

    def declaration(self) -> Declaration:
        return declaration(self)

    def bound(self) -> Bound:
        return bound(self)

    def result(self, state: str, ctx: AutoLoopContext) -> AutoLoopResult[T]:
        status, error = AutoLoopStatus(state), why_stopped(state, ctx)
        return AutoLoopResult(status, ctx.iterations, ctx.result, error, ctx.evidence)

    def rest(self, state: str, ctx: AutoLoopContext) -> Rest:
        reason = why_stopped(state, ctx)
        if state == AutoLoopStatus.EXHAUSTED:
            reason = f"not verified as done by iteration {ctx.iterations}, the last allowed"
        if state == AutoLoopStatus.NEEDS_REVIEW:
            reason = review_reason(ctx.evidence)
        return Rest(state, self.compiled.table.states[state].kind, reason, cause_of(state, ctx))

    def briefed(self, brief: Brief) -> Self:
        return evolve(self, initial_prompt=brief.around(self.initial_prompt))

    def answer(self, result: AutoLoopResult[T]) -> Any:
        return result.final_result

    def actor_error(self, call: Call, cause: BaseException) -> ActorError:
        if call.actor == JUDGE:
            return super().actor_error(call, cause)
        attempt = call.args[1]
        message = f"auto-loop {call.actor} failed on attempt {attempt}: {describe_error(cause)}"
        return ActorError(f"{ERROR_PREFIX} {message}", call.actor, attempt)
