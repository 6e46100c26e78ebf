"""The questions that the goal's chart asks. Each is asked before its transition's actions run."""

from loopchart.machines.goal.context import GoalContext
from loopchart.machines.goal.tasks import TaskResult, TaskStatus
from loopchart.machines.goal.values import GoalVerdict
from loopchart.machines.judge.values import Checked
from loopchart.machines.turns.rules import budget_spent, time_budget_raised

MAX_SAME_FAILURES = 5

# Of the run


def iterations_spent(ctx: GoalContext, payload: object) -> bool:
    return ctx.iterations >= ctx.config.max_iterations


def task_can_go_on(ctx: GoalContext, payload: object) -> bool:
    """A task that was stopped at a deadline which has since been moved is the same iteration."""
    return time_budget_raised(ctx, payload) and not budget_spent(ctx, payload)


def check_owed(ctx: GoalContext, payload: object) -> bool:
    return ctx.check_owed


def stalled(ctx: GoalContext, payload: object) -> bool:
    limit = ctx.config.stall_limit
    unchanged = ctx.unchanged_after(payload) if isinstance(payload, TaskResult) else ctx.unchanged
    return limit is not None and unchanged >= limit


def told_it_passes(ctx: GoalContext, payload: object) -> bool:
    return ctx.told_it_passes


def keeps_failing_alike(ctx: GoalContext, payload: Checked) -> bool:
    watched = ctx.config.stall_limit is not None
    return watched and ctx.same_failures_after(payload) >= MAX_SAME_FAILURES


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


# Of a verdict


def check_passed(ctx: GoalContext, payload: GoalVerdict) -> bool:
    return payload.done is True


def protected_files_changed(ctx: GoalContext, payload: GoalVerdict) -> bool:
    return bool(payload.changed_protected_files)


def told_to_restore(ctx: GoalContext, payload: object) -> bool:
    return ctx.told_to_restore
