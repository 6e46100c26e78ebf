"""What the goal's check gets and returns, and what the loop returns."""

from enum import StrEnum

from attrs import field, frozen

from loopchart.engine import Usage, checks
from loopchart.machines.fields import StrictEnum, tuple_of, usage_or_none
from loopchart.machines.goal.tasks import TaskResult
from loopchart.machines.judge.values import Evidence

DONECHECK_ERROR = "goal.donecheck_error"


@frozen
class GoalTurnState:
    """What `done_check` sees of the iteration that declared done."""

    result: TaskResult
    iteration: int
    session_id: str
    cumulative_tokens: int


def _files(value: tuple[str, ...] | list[str]) -> tuple[str, ...]:
    return tuple_of(str, "changed_protected_files", value)


@frozen
class GoalVerdict:
    """The check's answer.

    Attributes:
        reason: When not done, the feedback for the agent.
        changed_protected_files: Files that the check relies on, and that the agent has changed.
    """

    done: bool = field(validator=checks.flag)
    reason: str = field(default="", validator=checks.text)
    changed_protected_files: tuple[str, ...] = field(
        default=(),
        kw_only=True,
        converter=_files,
    )
    usage: Usage | None = field(default=None, kw_only=True, validator=usage_or_none)


@frozen
class CheckFailed:
    """The check raised, or returned something that is no verdict."""

    error: str


class VerificationKind(StrictEnum):
    MECHANICAL = "mechanical"
    SELF_REPORT_ONLY = "self_report_only"


class GoalStatus(StrEnum):
    ACHIEVED = "achieved"
    MAX_ITERATIONS = "max_iterations"
    BUDGET = "budget"
    BLOCKED = "blocked"
    SUSPENDED = "suspended"
    NEEDS_REVIEW = "needs_review"
    FAILED = "failed"
    ABORTED = "aborted"


@frozen
class TaskOutcome:
    """How a mechanically checked goal ended, for statistics over runs of the same task."""

    task_signature: str
    status: GoalStatus
    iterations: int
    cumulative_tokens: int
    session_id: str | None
    error_code: str | None = None


@frozen
class GoalResult:
    """Where the goal ended or paused.

    Attributes:
        result: The last task's, or None if none has ended.
        cost_usd: None if any of the spend is unknown, or had no price.
        checkpoint_token: At a pause, the token of the task that paused.
        reason: Why the goal is not achieved.
        task_outcome: At an ending, and only if the verification is mechanical.
        evidence: What the judge last found, in a loop that has one.
        accepted: Always False. Whether to accept achieved work is for the caller to decide.
    """

    status: GoalStatus
    iterations: int
    verification_kind: VerificationKind
    cumulative_tokens: int = 0
    cost_usd: float | None = None
    result: TaskResult | None = None
    last_verdict: GoalVerdict | None = None
    checkpoint_token: str | None = None
    error_code: str | None = None
    reason: str | None = None
    session_id: str | None = None
    task_outcome: TaskOutcome | None = None
    evidence: Evidence | None = None
    accepted: bool = field(default=False, init=False)
