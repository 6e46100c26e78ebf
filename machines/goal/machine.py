"""The goal loop's configuration, and how its chart meets the engine."""

from hashlib import sha256
from typing import Any, Self

from attrs import Attribute, evolve, field, frozen

from loopchart.engine import Actor, Brief, Call, Legend, Machine, Rest, StateKind, checks
from loopchart.engine.errors import ActorError, ConfigError, describe_error
from loopchart.engine.prover import Bound, Declaration
from loopchart.machines.fields import (
    amount_or_none,
    count_or_none,
    member_of,
    positive_or_none,
    text_or_none,
)
from loopchart.machines.goal.chart import GoalChart
from loopchart.machines.goal.context import GoalContext
from loopchart.machines.goal.reasons import reason_for
from loopchart.machines.goal.tasks import (
    DECLARE_DONE_TOOL_NAME,
    TaskResult,
    TaskSpec,
)
from loopchart.machines.goal.values import (
    CheckFailed,
    GoalResult,
    GoalStatus,
    GoalVerdict,
    TaskOutcome,
    TimedOut,
    VerificationKind,
)

_HOUR_MS = 3_600_000


def _signature(objective: str) -> str:
    return f"goal:{sha256(objective.encode(errors='surrogatepass')).hexdigest()[:16]}"


def _check_template(_loop: object, _attribute: "Attribute[TaskSpec]", spec: TaskSpec) -> None:
    if not isinstance(spec, TaskSpec):
        raise ConfigError(f"task_spec must be a TaskSpec, not {spec!r:.80}")
    if spec.objective or spec.guidance or spec.iteration:
        raise ConfigError("the loop sets each task's objective, guidance and iteration itself")
    if spec.tools and any(tool.name == DECLARE_DONE_TOOL_NAME for tool in spec.tools):
        raise ConfigError(f"the tool name {DECLARE_DONE_TOOL_NAME} is reserved for the loop's own")


def _verification_kind(value: str) -> VerificationKind:
    return member_of(VerificationKind, "verification_kind", value)


@frozen
class GoalLoop(Machine[GoalResult]):
    """Has a runner work on an objective until it declares done and an independent check agrees.

    The actors are `runner`, with `run_task(spec)`, and `done_check(state, signal)`. None turns
    a budget or the stall limit off.

    Args:
        verification_kind: What the check really does. Say `mechanical` only if no model decides.
        task_spec: The template for every task.
        task_signature: Groups task outcomes. By default it is a hash of the objective.
        stall_limit: How many iterations in a row may leave the workspace unchanged.
        max_limit_waits: How often in a row a rate limit is waited out before the run pauses.
        max_limit_wait_ms: The longest such wait.
    """

    objective: str = field(validator=checks.text)
    max_iterations: int = field(default=10, validator=checks.positive_int)
    verification_kind: VerificationKind = field(
        default=VerificationKind.SELF_REPORT_ONLY,
        kw_only=True,
        converter=_verification_kind,
    )
    task_spec: TaskSpec = field(default=TaskSpec(), kw_only=True, validator=_check_template)
    budget_tokens: int | None = field(default=None, kw_only=True, validator=count_or_none)
    budget_cost_usd: float | None = field(default=None, kw_only=True, validator=amount_or_none)
    total_timeout_ms: int | None = field(
        default=24 * _HOUR_MS, kw_only=True, validator=count_or_none
    )
    task_signature: str | None = field(default=None, kw_only=True, validator=text_or_none)
    stall_limit: int | None = field(default=3, kw_only=True, validator=positive_or_none)
    max_limit_waits: int = field(default=6, kw_only=True, validator=checks.count)
    max_limit_wait_ms: int = field(default=6 * _HOUR_MS, kw_only=True, validator=checks.count)

    name = "goal"
    chart = GoalChart
    context = GoalContext
    limits = ("max_iterations", "budget_tokens", "budget_cost_usd", "total_timeout_ms")
    events = {
        "task_ended": TaskResult,
        "verdict": GoalVerdict,
        "check_failed": CheckFailed,
        "timed_out": TimedOut,
    }
    actors = {
        "runner": Actor(returns=(TaskResult,), timed_out=TimedOut, method="run_task"),
        "done_check": Actor(
            returns=(GoalVerdict,),
            raised=lambda error: CheckFailed(describe_error(error)),
            timed_out=TimedOut,
            takes_signal=True,
            is_check=True,
        ),
    }

    @classmethod
    def example(cls) -> Self:
        return cls("the goal")

    def declaration(self) -> Declaration:
        from loopchart.machines.goal.proof import declaration

        return declaration(self)

    def bound(self) -> Bound:
        from loopchart.machines.goal.proof import bound

        return bound(self)

    def result(self, state: str, ctx: GoalContext) -> GoalResult:
        status, spent = GoalStatus(state), ctx.spent
        paused = self.blueprint.table.states[state].kind is StateKind.PAUSE
        return GoalResult(
            status,
            ctx.iterations,
            self.verification_kind,
            spent.tokens,
            None if spent.unpriced_tokens else spent.cost_usd,
            ctx.result,
            ctx.verdict,
            ctx.checkpoint_token if paused else None,
            ctx.error_code,
            reason_for(status, ctx),
            ctx.session_id or None,
            self.task_outcome(state, ctx),
        )

    def task_outcome(self, state: str, ctx: GoalContext) -> TaskOutcome | None:
        """None short of an ending, and for a self-report, which must never become a statistic."""
        if self.verification_kind is not VerificationKind.MECHANICAL:
            return None
        if not self.blueprint.table.states[state].kind.is_ending:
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
        kind = self.blueprint.table.states[state].kind
        return Rest(state, kind, reason_for(GoalStatus(state), ctx))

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
            ("wait_fits", "max_limit_waits"),
            ("wait_fits", "max_limit_wait_ms"),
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
