"""What the auto-loop's actors return, and what the loop returns."""

from enum import StrEnum
from typing import Any

from attrs import field, frozen

from loopchart.engine import checks


@frozen
class Dispatched:
    """Whatever the dispatcher returned."""

    result: Any


@frozen
class Completed:
    """The verifier's word that the task is done."""

    result: Any


@frozen
class NeedsContinuation:
    """The task is not done; dispatch `next_prompt`."""

    result: Any
    next_prompt: str = field(validator=checks.text)


@frozen
class Failed:
    """The task itself failed, and another attempt would not help."""

    result: Any
    error: str = field(validator=checks.text)


class AutoLoopStatus(StrEnum):
    COMPLETED = "completed"
    EXHAUSTED = "exhausted"
    FAILED = "failed"


@frozen
class AutoLoopResult:
    """`iterations` counts dispatches. `final_result` is the one in the verifier's last verdict."""

    status: AutoLoopStatus
    iterations: int
    final_result: Any = None
    error: str | None = None
