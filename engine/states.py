"""The kinds of state in which a run comes to rest."""

from enum import StrEnum
from typing import Any, ClassVar

from statemachine import State


class StateKind(StrEnum):
    ACTIVE = "active"
    SUCCESS = "success"
    FAILURE = "failure"
    ENDED = "ended"
    PAUSE = "pause"

    @property
    def is_ending(self) -> bool:
        return self not in (StateKind.ACTIVE, StateKind.PAUSE)


class Ended(State):
    """An ending that is neither good nor bad in itself. A plain final state is one too.

    `Machine.rest` can say how it went.
    """

    kind: ClassVar = StateKind.ENDED

    def __init__(self, *, value: str | None = None, final: bool = True, **options: Any) -> None:
        super().__init__(value=value, final=final, **options)


class Success(Ended):
    """A good ending. `value=` names it in logs, where an event has taken its Python name."""

    kind: ClassVar = StateKind.SUCCESS


class Failure(Ended):
    """A bad ending. Pass `final=False` if something, such as a raised limit, can reopen it."""

    kind: ClassVar = StateKind.FAILURE


class Pause(State):
    """A state that waits for a person. The run returns here, and its running time stands still."""

    kind: ClassVar = StateKind.PAUSE


class Review(Pause):
    """A pause that only a person's own command ends: `resume` alone leaves the run here."""
