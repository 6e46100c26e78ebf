"""What the auto-loop's actors return, and what the loop returns."""

from enum import StrEnum
from typing import Any, Generic

from attrs import field, frozen
from typing_extensions import TypeVar

from loopchart.engine import checks
from loopchart.machines.judge.values import Evidence

T = TypeVar("T", covariant=True, default=Any)
"""What the dispatcher makes."""


@frozen
class Dispatched(Generic[T]):
    """Whatever the dispatcher returned."""

    result: T


@frozen
class Completed(Generic[T]):
    """The verifier's word that the task is done."""

    result: T


@frozen
class NeedsContinuation(Generic[T]):
    """The task is not done; dispatch `next_prompt`."""

    result: T
    next_prompt: str = field(validator=checks.text)


@frozen
class Failed(Generic[T]):
    """The task itself failed, and another attempt would not help."""

    result: T
    error: str = field(validator=checks.text)


class AutoLoopStatus(StrEnum):
    COMPLETED = "completed"
    EXHAUSTED = "exhausted"
    FAILED = "failed"
    NEEDS_REVIEW = "needs_review"
    """Only in a loop that has a judge."""
    BUDGET = "budget"
    SUSPENDED = "suspended"
    BLOCKED = "blocked"
    CANCELLED = "cancelled"


@frozen
class AutoLoopResult(Generic[T]):
    """`iterations` counts dispatches. `final_result` is the one in the verifier's last verdict."""

    status: AutoLoopStatus
    iterations: int
    final_result: T | None = None
    error: str | None = None
    evidence: Evidence | None = None
