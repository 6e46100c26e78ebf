"""A run as one process holds it: the pure step, plus a clock, a journal and listeners."""

import sys
import threading
from bisect import bisect_right
from collections.abc import Sequence
from operator import attrgetter
from typing import Any, Generic, Protocol

from loopchart.engine.clock import Clock
from loopchart.engine.effects import SLEEP, Call
from loopchart.engine.errors import (
    ChartError,
    EventRefused,
    LoopchartError,
    RepeatLimit,
    RunInterrupted,
    UnloggableValue,
    describe_error,
)
from loopchart.engine.events import Start
from loopchart.engine.execution import Execution
from loopchart.engine.listener import Listener
from loopchart.engine.machine import Result_co
from loopchart.engine.records import Note, NoteKind, Step

DEFAULT_MAX_REPEATS = 3
_CLOSED = LoopchartError()
_number_of = attrgetter("number")


class Journal(Protocol):
    """Where a run's records are kept."""

    @property
    def last_hash(self) -> str: ...

    @property
    def is_slow(self) -> bool:
        """Whether `commit` is worth a thread of its own, where it runs without the lock."""

    def admit(self, payload: Any) -> tuple[Any, Any]:
        """The payload as replay will see it, and its stored form. Raises `UnloggableValue`."""

    def append(self, record: Step | Note, stored_payload: Any, run: Execution[Any]) -> None:
        """Queue a record, just after the run has taken it."""

    def commit(self) -> None:
        """Return only when all queued records are safely stored."""

    def close(self) -> None: ...


class CallMaker:
    """What makes a run's calls, and so must learn of those that others' events ask for."""

    def saw(self, step: Step) -> None:
        raise NotImplementedError

    def wake(self) -> None:
        """Called from any thread when there is something new to attend to."""


class Session(Generic[Result_co]):
    """Any thread may call `note`, `report`, `commit` and `close`. Hold `lock` for the rest.

    Records are queued until `commit`, so that calls which end together share one sync. Whoever
    makes a call must commit first.

    Args:
        restored: Whether the execution comes from a log, so that the next record is a resume.
    """

    __slots__ = (
        "_unheard",
        "clock",
        "committed_calls",
        "committed_records",
        "driver",
        "execution",
        "journal",
        "listeners",
        "lock",
        "stopped",
        "unusable",
    )

    def __init__(
        self,
        execution: Execution[Result_co],
        clock: Clock,
        journal: Journal | None = None,
        listeners: Sequence[Listener] = (),
        restored: bool = False,
    ) -> None:
        self.execution = execution
        self.clock = clock
        self.journal = journal
        self.listeners = listeners
        self.lock = threading.RLock()
        self.stopped = restored
        self.unusable: BaseException | None = None
        # With nobody to store or hear them, records count as committed in advance.
        self.committed_calls = self.committed_records = 0 if journal or listeners else sys.maxsize
        self.driver: CallMaker | None = None
        self._unheard: list[Step | Note] = []
        try:
            for listener in listeners:
                listener.opened(execution)
        except BaseException:
            self.close()
            raise

    def start(self) -> Step:
        return self.take(Start(self.execution.run_id))

    def take(self, event: object, answers: Call | None = None) -> Step:
        if self.unusable or self.stopped:
            self._wake()
        journal, stored = self.journal, None
        if journal is not None:
            event, stored = journal.admit(event)
        try:
            step = self.execution.advance(event, self.clock.now_ms(), answers)
            if journal is not None:
                journal.append(step, stored, self.execution)
        except EventRefused:
            raise
        except BaseException as error:
            self._break(error)
            raise
        if self.listeners:
            self._unheard.append(step)
        if self.driver is not None:
            self.driver.saw(step)
        return step

    def note(self, kind: NoteKind, call: Call | None = None, payload: object = None) -> None:
        with self.lock:
            if self.unusable or self.stopped:
                self._wake()
            journal, stored = self.journal, None
            if journal is not None and payload is not None:
                payload, stored = journal.admit(payload)
            number, part = (None, None) if call is None else (call.number, call.part.name)
            try:
                note = self.execution.note(kind, self.clock.now_ms(), number, part, payload)
                if journal is not None:
                    journal.append(note, stored, self.execution)
            except EventRefused:
                raise
            except BaseException as error:
                self._break(error)
                raise
            if self.listeners:
                self._unheard.append(note)

    def commit(self) -> None:
        with self.lock:
            if self.unusable:
                self._wake()
            run = self.execution
            if self.committed_records >= run.records:
                return
            if self.journal is not None:
                try:
                    self.journal.commit()
                except BaseException as error:
                    self.unusable = self.unusable or error
                    raise
            self.acknowledge(run.calls_made, run.records)

    def acknowledge(self, calls: int, records: int) -> None:
        """Take note that the journal has stored this many, and tell the listeners."""
        if records <= self.committed_records:
            return
        self.committed_calls, self.committed_records = calls, records
        if self.listeners:
            stored = bisect_right(self._unheard, records, key=_number_of)
            heard, self._unheard = self._unheard[:stored], self._unheard[stored:]
            for record in heard:
                for listener in self.listeners:
                    if isinstance(record, Step):
                        listener.stepped(record)
                    else:
                        listener.noted(record)

    def answer(self, call: Call, value: object) -> Step | None:
        """Take what an actor returned. Returns None if the call was no longer pending."""
        if self.execution.pending.get(call.number) is not call:
            self.set_aside(call, value)
            return None
        try:
            event = _as_event(call, value)
        except Exception as error:
            return self.fail(call, error)
        try:
            return self.take(event, call)
        except UnloggableValue as error:
            error.value = value
            self.interrupt(call, error)
            raise

    def fail(self, call: Call, error: BaseException) -> Step | None:
        """Take what an actor raised: as an event if its chart has one, or else stop the run."""
        if self.execution.pending.get(call.number) is not call:
            self.note(NoteKind.DROPPED, call, {"error": describe_error(error)})
            return None
        raised = call.spec.raised
        if raised is not None and not isinstance(error, RunInterrupted):
            return self.take(raised(error), call)
        self.interrupt(call, error)
        if isinstance(error, RunInterrupted):
            raise error
        raise call.part.machine.actor_error(call, error) from error

    def time_out(self, call: Call) -> Step | None:
        timed_out = call.spec.timed_out
        if timed_out is None or call.number not in self.execution.pending:
            return self.fail(call, TimeoutError("no outcome before the deadline"))
        step = self.take(timed_out(), call)
        call.answered = False  # the actor's own outcome may still come, and its usage counts
        return step

    def report(self, call: Call, event: object) -> None:
        """Record an event from a call that has not ended."""
        with self.lock:
            running = self.execution.pending.get(call.number) is call
            self.note(NoteKind.REPORTED if running else NoteKind.LATE, call, event)

    def set_aside(self, call: Call, value: object) -> None:
        """Record an outcome that is too late to move anything. The first one's usage counts."""
        if call.run_id != self.execution.run_id:
            raise EventRefused(f"call {call.id} belongs to another run")
        if call.answered or self.execution.parts.get(call.part.name) is not call.part:
            self.note(NoteKind.DROPPED, call, {"error": "the call has had its outcome"})
            return
        call.answered = call.number not in self.execution.pending
        try:
            self.note(NoteKind.LATE, call, _as_event(call, value))
        except Exception as error:
            self.note(NoteKind.DROPPED, call, {"error": describe_error(error)})

    def interrupt(self, call: Call, cause: BaseException) -> None:
        self.note(NoteKind.INTERRUPTED, call, {"error": describe_error(cause)})

    def repeat_stale_calls(self, max_repeats: int) -> None:
        """Record that the calls left by an interruption are about to be made again."""
        pending = self.execution.pending
        if pending:
            self._wake()
        stale = [call for call in pending.values() if call.stale and call.actor != SLEEP]
        for call in stale:
            if call.repeats >= max_repeats:
                raise RepeatLimit(
                    f"call {call.number} to {call.actor} was interrupted {call.repeats + 1} "
                    f"times; to make it again, allow more than {max_repeats} repeats"
                )
        for call in stale:
            self.note(NoteKind.REPEATED, call)

    def close(self) -> None:
        with self.lock:
            listeners, self.listeners = self.listeners, ()
            self.unusable = _CLOSED
            if self.journal is not None:
                self.journal.close()
            for listener in listeners:
                listener.closed()

    def _wake(self) -> None:
        if self.unusable is _CLOSED:
            raise LoopchartError("this run is closed; open its log again to step it")
        if self.unusable is not None:
            raise self.unusable
        if self.stopped:
            self.stopped = False
            self.note(NoteKind.RESUMED)

    def _break(self, error: BaseException) -> None:
        """The step broke off half way, so this process's state can no longer be trusted."""
        self.unusable = error
        if isinstance(error, Exception) and not isinstance(error, LoopchartError):
            name = self.execution.machine.name
            self.unusable = ChartError(f"a rule of {name} raised {describe_error(error)}")
            raise self.unusable from error


def _as_event(call: Call, value: object) -> object:
    spec = call.part.machine.blueprint.actors[call.actor]
    if type(value) in spec.returns:
        return value
    if spec.wrap is None:
        wanted = " or ".join(event.__name__ for event in spec.returns)
        raise TypeError(f"{call.actor} must return {wanted}, not {value!r:.80}")
    return spec.wrap(value)
