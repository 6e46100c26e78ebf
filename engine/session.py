"""A run as one process holds it: the pure step, plus a clock, a journal and listeners."""

import threading
from collections import deque
from collections.abc import Callable, Sequence
from concurrent.futures import wait
from contextlib import suppress
from functools import partial
from traceback import walk_tb
from typing import Any, Generic, NoReturn, Protocol, TypeVar

from loopchart.engine.call_queue import CallQueue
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
from loopchart.engine.events import Cancel, Start
from loopchart.engine.execution import Execution
from loopchart.engine.inbox import Inbox, ThreadRequest
from loopchart.engine.listener import Listener
from loopchart.engine.machine import Result_co
from loopchart.engine.outcome import Outcome, StopReason, as_event
from loopchart.engine.records import Note, NoteKind, Sender, Step
from loopchart.engine.streaming import Chunk
from loopchart.engine.usage import Usage

T = TypeVar("T")

DEFAULT_MAX_REPEATS = 3
_PAID_AGAIN = (
    "A resume makes this call again, so first change what the actor returns. To keep this "
    "outcome, give a loggable form of the error's `value` to Stepper.answer"
)
_MAX_CLOCK_DRIFT_MS = 2_000
_OWNER_PATIENCE_SECONDS = 1
_CLOSED = LoopchartError()


class Journal(Protocol):
    """Where a run's records are kept."""

    @property
    def last_hash(self) -> str: ...

    def admit(self, payload: Any) -> tuple[Any, Any]:
        """The payload as replay will see it, and its stored form. Raises `UnloggableValue`."""

    def append(self, record: Step | Note, stored_payload: Any, run: Execution[Any]) -> None:
        """Queue a record, just after the run has taken it."""

    def commit(self) -> None:
        """Return only when all queued records are safely stored. Any thread may call it."""

    def repair(self) -> None:
        """Put the stored records back, if something has removed or replaced them."""

    def close(self) -> None: ...


class Session(Generic[Result_co]):
    """Only the run's owner uses it, and holds `lock` meanwhile. Everybody else calls `ask`.

    Records are queued until `commit`, so that calls which end together share one sync. Whoever
    makes a call must commit first.

    Args:
        restored: Whether the execution comes from a log, so that the next record is a resume.

    Attributes:
        queue, inbox: The driver's, while there is one.
        unusable: Why nothing more can be recorded.
    """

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
        self.listeners = tuple(listeners)
        self.lock = threading.RLock()
        self.queue: CallQueue[Any] | None = None
        self.inbox: Inbox | None = None
        self.stopped = restored
        self.unusable: BaseException | None = None
        self.has_unsynced = False
        self._unheard: deque[Step | Note | Chunk] = deque()
        self._is_telling = False
        self._set_time_of_day()
        try:
            for listener in listeners:
                listener.opened(execution)
        except BaseException:
            self.close()
            raise

    def ask(self, action: Callable[..., T], *args: object) -> T:
        """Have the run's owner do this, from any thread. Returns once it is stored.

        The caller acts for the owner where waiting would be a deadlock: when there is none, when
        it is within an inline actor, or when its event loop is the caller's own or is blocked.
        """
        with self.lock:
            if self.inbox is None or not self.inbox.is_read_elsewhere:
                return self._act(action, *args)
            self.inbox.post(request := ThreadRequest(partial(action, *args)))
        wait([request.reply], _OWNER_PATIENCE_SECONDS)
        if not request.reply.cancel():
            result: T = request.reply.result()
            return result
        with self.lock:
            return self._act(action, *args)

    def _act(self, action: Callable[..., T], *args: object) -> T:
        try:
            if self.inbox is not None:
                self.inbox.catch_up()
            return action(*args)
        finally:
            if self.inbox is not None:  # a driver must hear of new calls, and of a failed write
                self.inbox.post()
            if not self.unusable:
                self.commit()

    # Time

    def now_ms(self) -> int:
        """The time of day, but moving as steady time does, so that no jump is running time."""
        return self.clock.steady_ms() + self._epoch_ms

    def follow_time_of_day(self) -> None:
        """After a jump or a suspension, go on at the true time and leave the gap out."""
        if abs(self.clock.now_ms() - self.now_ms()) > _MAX_CLOCK_DRIFT_MS:
            self.note(NoteKind.HEARTBEAT)
            self._set_time_of_day()
            self.note(NoteKind.RESUMED)

    def _set_time_of_day(self) -> None:
        self._epoch_ms = self.clock.now_ms() - self.clock.steady_ms()

    # Records

    def start(self) -> Step:
        return self.take(Start(self.execution.run_id))

    def take_token_cancel(self, reason: str) -> bool:
        """Returns False if that does not end the run, which is then to be interrupted."""
        if self.execution.machine.token_cancels:
            with suppress(EventRefused):
                self.take(Cancel(reason))
                return True
        return False

    def take(
        self, event: object, answers: Call | None = None, sender: Sender | None = None
    ) -> Step:
        if self.unusable or self.stopped:
            self._wake()
        if not self.execution.pending:  # no running time is passing
            self._set_time_of_day()
        event, stored = (event, None) if self.journal is None else self.journal.admit(event)
        try:
            step = self.execution.advance(event, self.now_ms(), answers)
            step.sender = sender
            if self.journal is not None or self.listeners:
                self._queue_record(step, stored)
        except BaseException as error:
            self._break(error)
        if self.queue is not None:
            self.queue.update(step)
        return step

    def stream(self, chunk: Chunk) -> None:
        """From any thread. It waits for no owner, and for no disk."""
        if self.listeners and not self.unusable:
            self._unheard.append(chunk)
            if (inbox := self.inbox) is not None and inbox.is_open:
                inbox.post()
            else:  # the owner is within an inline actor
                with self.lock:
                    self.commit()

    def note(self, kind: NoteKind, call: Call | None = None, payload: object = None) -> None:
        """A report from a call that is no longer pending is noted as late."""
        self._wake()
        number, part = (None, None) if call is None else (call.number, call.part.name)
        if kind is NoteKind.REPORTED and call is not None and not self._is_pending(call):
            kind = NoteKind.LATE
        stored = None
        if self.journal is not None and payload is not None:
            payload, stored = self.journal.admit(payload)
        try:
            note = self.execution.note(kind, self.now_ms(), number, part, payload)
            self._queue_record(note, stored)
        except BaseException as error:
            self._break(error)

    def _queue_record(self, record: Step | Note, stored_payload: Any) -> None:
        if self.journal is not None:
            self.journal.append(record, stored_payload, self.execution)
            self.has_unsynced = True
        if self.listeners:
            self._unheard.append(record)

    def commit(self) -> None:
        """Store the queued records, and then tell the listeners."""
        if self.unusable:
            self._wake()
        if self.has_unsynced and self.journal is not None:
            try:
                self.journal.commit()
            except BaseException as error:
                self.unusable = error
                raise
            self.has_unsynced = False
        if self._unheard and not self._is_telling:
            self._tell_listeners()

    def _tell_listeners(self) -> None:
        self._is_telling = True  # a listener may send a command, which the others hear of in turn
        try:
            while self._unheard:
                record = self._unheard.popleft()
                for listener in self.listeners:
                    if isinstance(record, Step):
                        listener.stepped(record)
                    elif isinstance(record, Note):
                        listener.noted(record)
                    else:
                        listener.streamed(record)
        finally:
            self._is_telling = False

    # The ends of calls

    def settle(self, outcome: Outcome) -> Step | None:
        """Take the end of a call. Returns None if that moves nothing.

        Raises:
            RunInterrupted: The chart has no event for it. The call stays pending.
        """
        call, stopped = outcome.call, outcome.stopped
        if stopped is not None or not self._is_pending(call):
            if outcome.error is None:
                self.set_aside(call, outcome.value)
            elif stopped is None:
                self.note(NoteKind.DROPPED, call, {"error": describe_error(outcome.error)})
            if stopped is not StopReason.TIMED_OUT or not self._is_pending(call):
                return None
        event = None
        try:
            step = self.take(event := outcome.event(), call)
        except RunInterrupted as interruption:
            if isinstance(interruption, UnloggableValue) and outcome.error is None:
                interruption.value = outcome.value
                interruption.args = (f"{interruption}. {_PAID_AGAIN}",)
                if type(usage := getattr(event, "usage", None)) is Usage:
                    self.note(NoteKind.REPORTED, call, usage)
            self.interrupt(call, outcome.error or interruption)
            raise
        if stopped is not None:
            call.answered = False  # the actor's own outcome may still come, and its usage counts
        return step

    def set_aside(self, call: Call, value: object) -> None:
        """Record an outcome that is too late to move anything. The first one's usage counts."""
        if call.run_id != self.execution.run_id:
            raise EventRefused(f"call {call.id} belongs to another run")
        if call.answered or self.execution.parts.get(call.part.name) is not call.part:
            self.note(NoteKind.DROPPED, call, {"error": "the call has had its outcome"})
            return
        call.answered = not self._is_pending(call)
        try:
            self.note(NoteKind.LATE, call, as_event(call, value))
        except Exception as error:
            self.note(NoteKind.DROPPED, call, {"error": describe_error(error)})

    def interrupt(self, call: Call, cause: BaseException, shutdown: bool = False) -> None:
        """A `shutdown` is the host's own wish, so it says nothing against the call."""
        why = {"error": describe_error(cause)}
        self.note(NoteKind.INTERRUPTED, call, {**why, "shutdown": True} if shutdown else why)

    def repeat_stale_calls(self, max_repeats: int) -> None:
        """Record that the calls left by an interruption are about to be made again."""
        pending = self.execution.pending
        if pending:
            self._wake()
        stale = [call for call in pending.values() if call.stale and call.actor != SLEEP]
        for call in stale:
            if call.unloggable_outcomes > 1 and max_repeats <= DEFAULT_MAX_REPEATS:
                raise RepeatLimit(
                    f"call {call.number} to {call.actor} has returned what cannot be logged "
                    f"{call.unloggable_outcomes} times. Change what it returns, and then, to "
                    f"make it again, allow more than {DEFAULT_MAX_REPEATS} repeats"
                )
            if not max_repeats or call.repeats - call.shutdowns >= max_repeats:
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

    def _is_pending(self, call: Call) -> bool:
        return self.execution.pending.get(call.number) is call

    def _wake(self) -> None:
        if self.unusable is _CLOSED:
            raise LoopchartError("this run is closed; open its log again to step it")
        if self.unusable is not None:
            raise self.unusable
        if self.stopped:
            self.stopped = False
            self._set_time_of_day()
            self.note(NoteKind.RESUMED)

    def _break(self, error: BaseException) -> NoReturn:
        """Unless its event was refused, the step broke off half way, and the state is spoilt."""
        if isinstance(error, Exception) and not isinstance(error, LoopchartError):
            name, what = self.execution.machine.name, describe_error(error)
            self.unusable = ChartError(f"a rule of {name} raised {what}{_place_of(error)}")
            raise self.unusable from error
        if not isinstance(error, EventRefused):
            self.unusable = error
        raise error


def _place_of(error: Exception) -> str:
    """The outermost function that it came through which is not the engine's."""
    for frame, line in walk_tb(error.__traceback__):
        if frame.f_globals.get("__package__") != __package__:
            return f" (in {frame.f_code.co_name}, {frame.f_code.co_filename}:{line})"
    return ""
