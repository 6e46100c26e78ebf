"""Says why a goal is not achieved, so that a person knows what to do next."""

from loopchart.engine.wording import listed
from loopchart.machines.goal.context import GoalContext
from loopchart.machines.goal.guards import MAX_SAME_FAILURES
from loopchart.machines.goal.tasks import TaskStatus
from loopchart.machines.goal.values import GoalStatus
from loopchart.machines.judge.wording import review_reason
from loopchart.machines.turns import rules as turn
from loopchart.machines.turns.budget import TIME

_FILES_NAMED = 20


def reason_for(status: GoalStatus, ctx: GoalContext) -> str | None:
    if status is GoalStatus.ACHIEVED:
        return None
    reason = ctx.reason or _explanation(status, ctx)
    files = () if ctx.verdict is None else ctx.verdict.changed_protected_files
    if not files:
        return reason
    return f"{reason}; protected files changed: {listed(files, _FILES_NAMED)}"


def _explanation(status: GoalStatus, ctx: GoalContext) -> str:
    if status is GoalStatus.MAX_ITERATIONS:
        return f"not verified as done by iteration {ctx.iterations}, the last allowed"
    if status is GoalStatus.BUDGET:  # only the time budget stops a check, whatever else is spent
        return ctx.why_out_of_budget(TIME if ctx.check_owed else None)
    if ctx.in_review:
        return review_reason(ctx.evidence)
    if status is GoalStatus.SUSPENDED and ctx.failure is not None:
        return turn.why_suspended(ctx.failure)
    task = ctx.result
    assert task is not None
    if task.status is not TaskStatus.COMPLETED:
        return task.reason or f"the task ended as {task.status}"
    if status is GoalStatus.NEEDS_REVIEW:
        return "the agent did not restore what the check relies on"
    if ctx.same_failures >= MAX_SAME_FAILURES:
        return f"stalled: the same tests failed the same way after {ctx.same_failures} declarations"
    how = "back as it was before" if ctx.fingerprint_returned else "unchanged"
    passes = ", though the check passes, and the agent was told so" * ctx.told_it_passes
    return f"stalled: the workspace is {how} after {ctx.unchanged} iterations in a row{passes}"


def cause_of(status: GoalStatus, ctx: GoalContext) -> str | None:
    if status is GoalStatus.BLOCKED and ctx.result and ctx.result.status is not TaskStatus.BLOCKED:
        return turn.STALLED
    return turn.cause_of(status, ctx)
