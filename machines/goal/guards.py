"""The questions that the goal's chart asks. Each is asked before its transition's actions run."""

from loopchart.machines.goal.context import GoalContext
from loopchart.machines.goal.tasks import TaskResult, TaskStatus
from loopchart.machines.goal.values import GoalVerdict

# Of the run


def iterations_spent(ctx: GoalContext, payload: object) -> bool:
    return ctx.iterations >= ctx.config.max_iterations


def budget_spent(ctx: GoalContext, payload: object) -> bool:
    return ctx.spent_budget() is not None


def time_budget_raised(ctx: GoalContext, payload: object) -> bool:
    return ctx.config.total_timeout_ms != ctx.call_time_budget_ms


def task_can_go_on(ctx: GoalContext, payload: object) -> bool:
    """A task that was stopped at a deadline which has since been moved is the same iteration."""
    return time_budget_raised(ctx, payload) and not budget_spent(ctx, payload)


def check_owed(ctx: GoalContext, payload: object) -> bool:
    return ctx.check_owed


def stalled(ctx: GoalContext, payload: object) -> bool:
    limit = ctx.config.stall_limit
    unchanged = ctx.unchanged_after(payload) if isinstance(payload, TaskResult) else ctx.unchanged
    return limit is not None and unchanged >= limit


# Of a task's result


def declared_done(ctx: GoalContext, payload: TaskResult) -> bool:
    if payload.status is not TaskStatus.COMPLETED:
        return False
    if ctx.config.task_spec.output_schema is None:
        return payload.declared_done
    return payload.output is not None


def task_blocked(ctx: GoalContext, payload: TaskResult) -> bool:
    return payload.status is TaskStatus.BLOCKED


def task_failed(ctx: GoalContext, payload: TaskResult) -> bool:
    return payload.status is TaskStatus.FAILED


def task_aborted(ctx: GoalContext, payload: TaskResult) -> bool:
    return payload.status is TaskStatus.ABORTED


def task_suspended(ctx: GoalContext, payload: TaskResult) -> bool:
    return payload.status is TaskStatus.SUSPENDED


def task_needs_review(ctx: GoalContext, payload: TaskResult) -> bool:
    return payload.status is TaskStatus.NEEDS_REVIEW


def rate_limited(ctx: GoalContext, payload: object) -> bool:
    return isinstance(payload, TaskResult) and payload.status is TaskStatus.RATE_LIMITED


def wait_fits(ctx: GoalContext, payload: TaskResult) -> bool:
    wait_ms, left_ms = ctx.limit_wait_ms(payload), ctx.time_left_ms()
    return (
        ctx.limit_waits < ctx.config.max_limit_waits
        and wait_ms <= ctx.config.max_limit_wait_ms
        and (left_ms is None or wait_ms < left_ms)
    )


# Of a verdict


def check_passed(ctx: GoalContext, payload: GoalVerdict) -> bool:
    return payload.done is True


def protected_files_changed(ctx: GoalContext, payload: GoalVerdict) -> bool:
    return bool(payload.changed_protected_files)


def told_to_restore(ctx: GoalContext, payload: object) -> bool:
    return ctx.told_to_restore
