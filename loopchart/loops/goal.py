"""The goal loop in one call."""

from collections.abc import Awaitable, Callable
from typing import Any

from loopchart.engine.cancel import CancelToken
from loopchart.loops.outcomes import OutcomeListener
from loopchart.machines.goal import (
    GoalLoop,
    GoalResult,
    GoalTurnState,
    GoalVerdict,
    Runner,
    TaskOutcome,
    TaskResult,
    TaskSpec,
)
from loopchart.running import arun


async def run_goal(
    runner: Runner | Callable[[TaskSpec], TaskResult | Awaitable[TaskResult]],
    goal: GoalLoop,
    *,
    done_check: Callable[[GoalTurnState, CancelToken], GoalVerdict | Awaitable[GoalVerdict]],
    signal: CancelToken | None = None,
    on_outcome: Callable[[TaskOutcome], object] | None = None,
    **options: Any,
) -> GoalResult:
    """`arun` for a `GoalLoop`; `options` are those of `arun`.

    Args:
        signal: Cancels the goal, along with its running task or check.
        on_outcome: Gets the task outcome when a mechanically checked goal ends.
    """
    if signal is not None:
        options = dict(cancel=signal, **options)
    if on_outcome is not None:
        options["listeners"] = [*options.get("listeners", ()), OutcomeListener(on_outcome)]
    return await arun(goal, runner=runner, done_check=done_check, **options)
