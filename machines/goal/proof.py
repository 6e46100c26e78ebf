"""What the prover is told about the goal loop."""

from loopchart.engine import Cancel, Extend, Resume, Step, TimedOut
from loopchart.engine.prover import Bound, Declaration, Invariant
from loopchart.machines.goal.config import GoalConfig
from loopchart.machines.goal.context import GoalContext
from loopchart.machines.goal.tasks import TaskResult, TaskStatus
from loopchart.machines.goal.values import GoalStatus, GoalVerdict
from loopchart.machines.judge import proof as judge
from loopchart.machines.judge.chart import JUDGE, most_calls
from loopchart.machines.judge.values import ApproveTests, Checked
from loopchart.machines.turns import proof as turn
from loopchart.machines.turns.values import TurnFailed

_OF_STALLS = (
    "unchanged",
    "fingerprint",
    "earlier_fingerprints",
    "same_failures",
    "signature",
    "told_it_passes",
)


def bound(loop: GoalConfig) -> Bound:
    """A task that fails is no iteration, so each iteration can have several."""
    iterations, total_ms = loop.max_iterations, loop.total_timeout_ms
    tries, waits_ms = loop.max_limit_waits + 1, loop.max_limit_waits * loop.max_limit_wait_ms
    if loop.turn_policy is not None:
        tries, waits_ms = turn.tries(loop.turn_policy), turn.backoff_ms(loop.turn_policy)
    backoff_ms = iterations * waits_ms
    checks = (
        {JUDGE: most_calls(loop.judge, iterations)} if loop.judge else {"done_check": iterations}
    )
    return Bound(
        {"runner": iterations * tries, **checks},
        backoff_ms if total_ms is None else min(backoff_ms, total_ms),
        total_ms,
    )


def declaration(loop: GoalConfig) -> Declaration:
    return Declaration(
        invariants=[
            Invariant(
                "only a declaration and a clean, passing check in one iteration achieve the goal",
                _both_gates,
                _declared,
                False,
            ),
            *([judge.only_on_checked_files(GoalStatus.ACHIEVED)] if loop.judge else []),
            *turn.within_budget(loop, "runner"),
            Invariant("no iteration starts past max_iterations", _within_cap, _iterations, 0),
        ],
        promises={"the loop never accepts its own work": lambda result: result.accepted is False},
        commands=_commands,
        max_commands=1,
        labels=("objective", "task_signature"),
        time_budget_ms=loop.total_timeout_ms,
        reads={GoalContext: ["iterations", "check_owed", *turn.DECIDING, *judge.DECIDING]},
        opaque=[GoalContext.unchanged_after, GoalContext.same_failures_after],
        # These only end a goal early, so the worst case needs no state for each of their values.
        ignores={
            GoalContext: [*_OF_STALLS, "told_to_restore", *turn.ONLY_SHORTEN, *judge.ONLY_SHORTEN]
        },
    )


def _commands(ctx: GoalContext, _state: str) -> list[object]:
    limits = {name: getattr(ctx.config, name) for name in ctx.config.limits}
    raised = {name: limit + 1 for name, limit in limits.items() if limit is not None}
    return [Cancel(), Resume(), Extend(raised), ApproveTests(), *turn.INSTRUCTIONS]


# The invariants keep their own counts, from the events alone.


def _starts_task(step: Step) -> bool:
    return any(call.actor == "runner" for call in step.calls)


def _declared(step: Step, _ctx: GoalContext, declared: bool) -> bool:
    task = step.payload
    if type(task) is TaskResult:
        declared = task.status is TaskStatus.COMPLETED and task.declared_done
    return declared and not _starts_task(step)


def _both_gates(step: Step, ctx: GoalContext, declared: bool) -> bool:
    if step.target != GoalStatus.ACHIEVED:
        return True
    verdict = step.payload
    if ctx.judge is not None:
        return declared and type(verdict) is Checked and verdict.passed
    passed = type(verdict) is GoalVerdict and verdict.done and not verdict.changed_protected_files
    return declared and passed


def _iterations(step: Step, _ctx: GoalContext, count: int) -> int:
    """A task is no iteration if it failed, was cut short, or goes on under a raised budget."""
    event = step.payload
    if type(event) is TimedOut:
        return count
    is_limited = type(event) is TaskResult and event.status is TaskStatus.RATE_LIMITED
    is_taken_back = is_limited or type(event) is TurnFailed or turn.is_cut_short(step, "runner")
    return count + _starts_task(step) - is_taken_back


def _within_cap(step: Step, ctx: GoalContext, count: int) -> bool:
    return not _starts_task(step) or _iterations(step, ctx, count) <= ctx.config.max_iterations
