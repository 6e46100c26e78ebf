"""The goal loop: work until the agent declares done and an independent check agrees."""

from loopchart.machines.goal.machine import GoalLoop
from loopchart.machines.goal.prompts import GOAL_COMPLETION_GUIDANCE
from loopchart.machines.goal.tasks import (
    DECLARE_DONE_TOOL_NAME,
    Runner,
    TaskLimits,
    TaskResult,
    TaskSpec,
    TaskStatus,
    Tool,
)
from loopchart.machines.goal.values import (
    DONECHECK_ERROR,
    GoalResult,
    GoalStatus,
    GoalTurnState,
    GoalVerdict,
    TaskOutcome,
    VerificationKind,
)

__all__ = [
    "DECLARE_DONE_TOOL_NAME",
    "DONECHECK_ERROR",
    "GOAL_COMPLETION_GUIDANCE",
    "GoalLoop",
    "GoalResult",
    "GoalStatus",
    "GoalTurnState",
    "GoalVerdict",
    "Runner",
    "TaskLimits",
    "TaskOutcome",
    "TaskResult",
    "TaskSpec",
    "TaskStatus",
    "Tool",
    "VerificationKind",
]
