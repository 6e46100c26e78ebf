"""How the goal loop meets the engine."""

from hashlib import sha256
from typing import Any, Self

from attrs import evolve, frozen

from loopchart.engine import (
    Actor,
    Brief,
    Call,
    Legend,
    Machine,
    Migration,
    Rest,
    StateKind,
    TimedOut,
)
from loopchart.engine.errors import ActorError, describe_error
from loopchart.engine.prover import Bound, Declaration
from loopchart.machines.goal.chart import GoalChart
from loopchart.machines.goal.config import GoalConfig
from loopchart.machines.goal.context import GoalContext
from loopchart.machines.goal.proof import bound, declaration
from loopchart.machines.goal.reasons import cause_of, reason_for
from loopchart.machines.goal.tasks import (
    TaskResult,
)
from loopchart.machines.goal.values import (
    CheckFailed,
    GoalResult,
    GoalStatus,
    GoalVerdict,
    TaskOutcome,
    VerificationKind,
)
from loopchart.machines.judge.chart import JUDGE, judge_actor
from loopchart.machines.judge.values import ApproveTests, Checked
from loopchart.machines.turns.values import Tell, TurnFailed, Waited


def _signature(objective: str) -> str:
    return f"goal:{sha256(objective.encode(errors='surrogatepass')).hexdigest()[:16]}"


@frozen
class GoalLoop(GoalConfig, Machine[GoalResult, GoalContext]):
    """Has a runner work on an objective until it declares done and an independent check agrees.

    The actors are `runner`, with `run_task(spec)`, and `done_check(state, signal)`.
    """

    name = "goal"
    version = 2
    migrations = {1: Migration()}
    chart = GoalChart
    context = GoalContext
    events = {
        "task_ended": TaskResult,
        "turn_failed": TurnFailed,
        "verdict": GoalVerdict,
        "check_failed": CheckFailed,
        "checked": Checked,
        "approve_tests": ApproveTests,
        "tell": Tell,
        "waited": Waited,
    }
    actors = {
        "runner": Actor(returns=(TaskResult, TurnFailed), timed_out=TimedOut, method="run_task"),
        "done_check": Actor(
            returns=(GoalVerdict,),
            raised=lambda error: CheckFailed(describe_error(error)),
            timed_out=TimedOut,
            takes_signal=True,
            is_check=True,
        ),
        JUDGE: evolve(judge_actor, timed_out=TimedOut),
    }

    @classmethod
    def example(cls) -> Self:
        return cls("the goal")

    def needs_actor(self, name: str) -> bool:
        return name != (JUDGE if self.judge is None else "done_check")

    def declaration(self) -> Declaration:
        return declaration(self)

    def bound(self) -> Bound:
        return bound(self)

    def result(self, state: str, ctx: GoalContext) -> GoalResult:
        status, spent = GoalStatus(state), ctx.spent
        paused = self.compiled.table.states[state].kind is StateKind.PAUSE
        return GoalResult(
            status,
            ctx.iterations,
            self.verification_kind,
            spent.tokens,
            spent.cost_usd if spent.cost_is_known else None,
            ctx.result,
            ctx.verdict,
            ctx.checkpoint_token if paused else None,
            ctx.error_code,
            reason_for(status, ctx),
            ctx.session_id or None,
            self.task_outcome(state, ctx),
            ctx.evidence,
        )

    def task_outcome(self, state: str, ctx: GoalContext) -> TaskOutcome | None:
        """None short of an ending, and for a self-report, which must never become a statistic."""
        if self.verification_kind is not VerificationKind.MECHANICAL:
            return None
        if not self.compiled.table.states[state].kind.is_ending:
            return None
        return TaskOutcome(
            self.task_signature or _signature(self.objective),
            GoalStatus(state),
            ctx.iterations,
            ctx.spent.tokens,
            ctx.session_id or None,
            ctx.error_code,
        )

    def rest(self, state: str, ctx: GoalContext) -> Rest:
        kind = self.compiled.table.states[state].kind
        status = GoalStatus(state)
        return Rest(state, kind, reason_for(status, ctx), cause_of(status, ctx))

    def briefed(self, brief: Brief) -> Self:
        # Upstream answers differ from run to run, so they stay out of the signature.
        task = Brief(brief.instruction).around(self.objective)
        return evolve(
            self,
            objective=brief.around(self.objective),
            task_signature=self.task_signature or _signature(task),
            budget_tokens=brief.share.cap("tokens", self.budget_tokens),
            budget_cost_usd=brief.share.cap("cost_usd", self.budget_cost_usd),
            total_timeout_ms=brief.share.cap("time_ms", self.total_timeout_ms),
        )

    def answer(self, result: GoalResult) -> Any:
        assert result.result is not None
        return result.result.text if self.task_spec.output_schema is None else result.result.output

    def legend(self) -> Legend:
        bounds = (
            ("iterations_spent", "max_iterations"),
            ("budget_spent", "budget_tokens"),
            ("budget_spent", "budget_cost_usd"),
            ("budget_spent", "total_timeout_ms"),
            ("stalled", "stall_limit"),
            ("may_retry", "max_limit_waits"),
            ("may_retry", "max_limit_wait_ms"),
        )
        rows = tuple(
            (guard, name, "none" if (value := getattr(self, name)) is None else f"{value:,}")
            for guard, name in bounds
        )
        return Legend("Bounds", ("guard", "setting", "value"), rows)

    def observe(self, ctx: GoalContext, event: object, node: str | None, late: bool) -> None:
        # A stopped task's usage counts, so its session must too, or the runner would recount it.
        if type(event) is TaskResult:
            ctx.keep_session(event)

    def actor_error(self, call: Call, cause: BaseException) -> ActorError:
        if call.actor != "runner":
            return super().actor_error(call, cause)
        iteration = call.args[0].iteration
        message = f"the goal's runner failed on iteration {iteration}: {describe_error(cause)}"
        return ActorError(message, call.actor, iteration)
