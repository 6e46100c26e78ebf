"""What a run's history is made of: steps, which move it, and notes, which do not."""

from enum import StrEnum
from typing import Any

from attrs import define, field, frozen

from loopchart.engine.effects import Call
from loopchart.engine.table import Transition


@frozen
class Sender:
    """Who sent a command, and what they said about it.

    Attributes:
        key: Names the command, so that sending it again does not apply it again.
    """

    by: str
    key: str
    comment: str | None = None


@define(eq=False)
class Step:
    """One event from outside, and everything that followed from it.

    The step is on disk before any of its `calls` starts. A crash before that loses the event,
    and the call that it `answers` is made again; a crash after it repeats only `calls`.

    Attributes:
        part: Which part took the event; None is the root.
        moves: The further transitions that it set off, each with its part.
        withdrawn: Pending calls whose outcomes are no longer wanted.
        sender: Who sent it, if it is a command that came through `Runs` or the command line.
    """

    number: int
    time_ms: int
    payload: Any
    answers: Call | None
    part: str | None
    transition: Transition
    calls: list[Call]
    moves: list[tuple[str | None, Transition]] = field(factory=list)
    withdrawn: list[Call] = field(factory=list)
    sender: Sender | None = None

    @property
    def event(self) -> str:
        return self.transition.event

    @property
    def source(self) -> str:
        return self.transition.source.name

    @property
    def target(self) -> str:
        """Where the part stood after the event, and after any eventless transitions."""
        return self.changes[0][1].target.name

    @property
    def changes(self) -> list[tuple[str | None, Transition]]:
        """Every transition of the step, each joined with the eventless ones that followed it."""
        joined = [(self.part, self.transition)]
        for part, move in self.moves:
            if move.is_automatic:
                before = joined.pop()[1]
                move = Transition(before.source, before.event, move.target, before.guard)
            joined.append((part, move))
        return joined

    @property
    def guard(self) -> str | None:
        return self.transition.guard


MEMO_PROMPT, MEMO_AGENT = "prompt sent", "agent's turn"
"""The keys for what a call sent to an agent, and for that agent's name, model and tokens."""
MEMO_USAGE = "$usage"
"""The key under which a memo holds usage that must be counted with it or not at all."""


MENDED_CONFIG = "config"
"""The key under which a mend holds the machine's new configuration, as JSON text."""


class NoteKind(StrEnum):
    RESUMED = "resumed"  # the time since the record before is not running time
    INTERRUPTED = "interrupted"  # a call ended with no outcome
    REPEATED = "repeated"  # and is being made again
    DEFERRED = "deferred"  # a call was not started, and is left to the next process
    REPORTED = "reported"  # an event from a call that is still running
    LATE = "late"  # an event from a call that was withdrawn or timed out; only its usage counts
    DROPPED = "dropped"  # a second outcome for one call; nothing of it counts
    ABANDONED = "abandoned"  # a thread was told to stop, and is still running
    MEMO = "memo"  # something that an actor must know after a resume
    MENDED = "mended"  # a person has changed what the run goes on with
    HEARTBEAT = "heartbeat"  # keeps the running time true if the process is killed


@define(eq=False)
class Note:
    """Something that happened beside the chart. `payload` is an event if `event` names one."""

    number: int
    time_ms: int
    kind: NoteKind
    call: int | None
    part: str | None
    event: str | None
    payload: Any
