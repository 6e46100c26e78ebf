"""Says why a goal is not achieved, so that a person knows what to do next."""

from math import ceil

from loopchart.machines.goal.context import GoalContext
from loopchart.machines.goal.tasks import TaskStatus
from loopchart.machines.goal.values import GoalStatus
from loopchart.machines.judge.wording import review_reason

_FILES_NAMED = 20


def reason_for(status: GoalStatus, ctx: GoalContext) -> str | None:
    if status is GoalStatus.ACHIEVED:
        return None
    reason = ctx.reason or _cause(status, ctx)
    files = () if ctx.verdict is None else ctx.verdict.changed_protected_files
    if not files:
        return reason
    more = f" and {len(files) - _FILES_NAMED} more" if len(files) > _FILES_NAMED else ""
    return f"{reason}; protected files changed: {', '.join(files[:_FILES_NAMED])}{more}"


def _cause(status: GoalStatus, ctx: GoalContext) -> str:
    if status is GoalStatus.MAX_ITERATIONS:
        return f"not verified as done by iteration {ctx.iterations}, the last allowed"
    if status is GoalStatus.BUDGET:
        return _spent_budget(ctx)
    if ctx.in_review:
        return review_reason(ctx.evidence)
    task = ctx.result
    assert task is not None
    if task.status is TaskStatus.RATE_LIMITED:
        left = "" if task.retry_after_ms is None else f" in {ceil(task.retry_after_ms / 1000)} s"
        said = f" ({task.reason})" if task.reason else ""
        return f"a rate or usage limit lasts too long to wait out{said}; resume when it lifts{left}"
    if task.status is not TaskStatus.COMPLETED:
        return task.reason or f"the task ended as {task.status}"
    if status is GoalStatus.NEEDS_REVIEW:
        return "the agent did not restore what the check relies on"
    return f"stalled: the workspace is unchanged after {ctx.unchanged} iterations in a row"


def _spent_budget(ctx: GoalContext) -> str:
    config, spent = ctx.config, ctx.spent
    # Only the time budget stops a check, whatever else is spent.
    budget = None if ctx.check_owed else ctx.spent_budget()
    if budget == "budget_tokens":
        return f"the token budget is spent: {spent.tokens:,} of {config.budget_tokens:,}"
    if budget == "budget_cost_usd" and spent.unpriced_tokens:
        return (
            f"the cost budget cannot be kept, because {spent.unpriced_tokens:,} tokens came with "
            "no cost; have every actor report its cost, or use a token budget"
        )
    if budget == "budget_cost_usd":
        return f"the cost budget is spent: ${spent.cost_usd:g} of ${config.budget_cost_usd:g}"
    return f"the time budget is spent after {ctx.elapsed_ms / 1000:g} s"
