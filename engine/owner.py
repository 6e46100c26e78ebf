"""The task that owns a live run. It reads the inbox, steps, writes the log and starts calls.

    message = await inbox.get()   an outcome, a report or a command
    step = advance(message)       pure
    log.append(step)              on disk before anything is called
    start(step.calls)             each in a task and a context of its own

A call that is interrupted stays pending while the others carry on, and its error is raised at the
end. Anything else that goes wrong halts every call at once.
"""

import asyncio
import sys
from collections.abc import Awaitable, Callable, Mapping
from concurrent.futures import Future
from contextlib import ExitStack, suppress
from contextvars import Context, copy_context
from functools import partial
from time import monotonic
from typing import Any

from loopchart.engine.active_call import ActiveCall
from loopchart.engine.actors import Actors, BoundActor
from loopchart.engine.call_queue import CallQueue
from loopchart.engine.cancel import CancelToken
from loopchart.engine.effects import Call
from loopchart.engine.errors import LoopchartError, RunInterrupted
from loopchart.engine.inbox import Inbox, ThreadRequest
from loopchart.engine.outcome import NotStarted, Outcome, StopReason
from loopchart.engine.records import NoteKind
from loopchart.engine.session import Journal, Session
from loopchart.engine.streaming import Chunk
from loopchart.engine.suspension import SUSPENSIONS
from loopchart.engine.threads import DaemonThreads

HEARTBEAT_SECONDS = 60
_UPKEEP_SECONDS = 0.25


class HostStopped(RunInterrupted):
    """The host has interrupted the run."""


_SHUTDOWNS = (HostStopped, asyncio.CancelledError, KeyboardInterrupt)


class Owner:
    """Makes a session's calls and takes their outcomes.

    Attributes:
        failure: What the host is to raise, once no call is left running.
        halted: Whether every call has been stopped, and no more will start.
        news: What the host waits for. Calls start only until it is done.
        host: The task that waits, which had been cancelled `earlier_cancels` times before.
    """

    def __init__(self, session: Session[Any], actors: Actors, cancel: CancelToken | None) -> None:
        self.session = session
        self.clock = session.clock
        self.actors = actors
        self.queue: CallQueue[ActiveCall] = CallQueue(session.execution)
        self.inbox = Inbox()
        self.failure: BaseException | None = None
        self.halted = False
        self.news: asyncio.Future[None] | None = None
        self.host: asyncio.Task[Any] | None = None
        self.earlier_cancels = 0
        self.threads = DaemonThreads()
        self._cancel = cancel
        self._tasks: dict[Call, asyncio.Task[None]] = {}
        self._scopes: dict[Call, tuple[Context, ExitStack]] = {}
        self._replies: list[tuple[Future[Any], Callable[[], None]]] = []

    # What calls need

    @property
    def memos(self) -> Mapping[str, Any]:
        return self.session.execution.memos

    @property
    def is_cancelling(self) -> bool:
        if self.host is not None and self.host.cancelling() > self.earlier_cancels:
            return True
        return self._cancel is not None and self._cancel.reason is not None

    def elapsed_ms(self) -> int:
        return self.session.execution.elapsed_at(self.session.now_ms())

    def record(self, kind: NoteKind, call: Call, payload: object) -> None:
        self.session.ask(self.session.note, kind, call, payload)

    def stream(self, chunk: Chunk) -> None:
        self.session.stream(chunk)

    # The loop

    async def serve(self) -> None:
        """Return when no call is running, and none is to be started here."""
        session, inbox = self.session, self.inbox
        inbox.open(self.read_inbox)
        with SUSPENSIONS, _Upkeep(self):
            while True:
                self.read_inbox()
                try:
                    if session.has_unsynced and session.journal is not None:
                        await self.sync(session.journal)
                except (Exception, asyncio.CancelledError) as error:
                    self.halt(error)
                self.commit()
                try:
                    self.start_calls()
                except Exception as error:  # or the host would wait for ever
                    self.halt(error)
                if self.failure is not None:
                    with session.lock:
                        if self.queue.running and self.queue.only_watchdogs_run():
                            self.halt(self.failure)
                if not self.queue.running:
                    with session.lock:
                        if not inbox.messages:
                            inbox.close()
                            return
                try:
                    await inbox.wait()
                except asyncio.CancelledError as error:  # the event loop is shutting down
                    self.halt(error)
                    for call, task in self._tasks.items():
                        task.add_done_callback(partial(self._report_if_never_begun, call))

    def read_inbox(self) -> None:
        messages = self.inbox.messages
        with self.session.lock:
            try:
                if self._cancel is not None:
                    self.take_cancellation()
                while messages:
                    message = messages.popleft()
                    if isinstance(message, Outcome):
                        self.take_outcome(message)
                    elif message is not None:
                        self._serve_request(message)
            except BaseException as error:
                self.halt(error)

    async def sync(self, journal: Journal) -> None:
        """A chance to wait for the disk without blocking, ahead of `commit`."""

    def commit(self) -> None:
        """Store what has been taken, and only then tell those who wait for it."""
        failure = None
        with self.session.lock:
            try:
                self.session.commit()
            except BaseException as error:
                self.halt(failure := error)
        while self._replies:
            future, reply = self._replies.pop()
            reply() if failure is None else future.set_exception(failure)

    def start_calls(self) -> None:
        while self.queue.waiting:
            with self.session.lock:
                if (call := self.next_call()) is None:
                    return
                active, context = self.begin(call, self.actors.bind(call))
            self.start(active, context)

    def next_call(self) -> Call | None:
        """The call to start in a task now, if any."""
        if self.news is None or self.news.done() or self.halted or self.session.unusable:
            return None
        return None if self.is_cancelling else self.queue.next_call()

    def halt(self, cause: BaseException) -> None:
        """From any thread."""
        with self.session.lock:
            if not self.halted:
                self.halted, self.failure = True, cause
                self.queue.stop_all()
                self.inbox.post()

    # One call

    def begin(self, call: Call, actor: BoundActor) -> tuple[ActiveCall, Context]:
        active, context = ActiveCall(call, actor, self), copy_context()
        self.queue.started(call, active)
        for listener in self.session.listeners:
            try:
                if (scope := context.run(listener.calling, call)) is not None:
                    _, scopes = self._scopes.setdefault(call, (context, ExitStack()))
                    context.run(scopes.enter_context, scope)
            except Exception as error:
                self.halt(error)
        return active, context

    def start(
        self, active: ActiveCall, context: Context, returned: Awaitable[Any] | None = None
    ) -> None:
        work, loop = self._make(active, returned), self.inbox.loop
        assert loop is not None
        if sys.version_info >= (3, 12) and loop.get_task_factory() is None:
            task = asyncio.Task(work, loop=loop, context=context, eager_start=True)
        else:
            task = loop.create_task(work, context=context)
        self._tasks[active.call] = task

    async def _make(self, active: ActiveCall, returned: Awaitable[Any] | None) -> None:
        self.inbox.put(await active.make(returned))

    def _report_if_never_begun(self, call: Call, task: "asyncio.Task[None]") -> None:
        if task.cancelled() and self._tasks.pop(call, None) is task:
            self.inbox.put(Outcome(call, None, NotStarted()))

    def take_outcome(self, outcome: Outcome) -> None:
        session, call, error = self.session, outcome.call, outcome.error
        try:
            if self._cancel is not None:
                self.take_cancellation()
            if error is not None and not isinstance(error, Exception):
                self.halt(error)
                outcome.stopped = outcome.stopped or StopReason.HALTED
        finally:
            self.queue.ended(call)
            self._tasks.pop(call, None)
            if call in self._scopes:
                context, scopes = self._scopes.pop(call)
                context.run(scopes.__exit__, None if error is None else type(error), error, None)
        if session.unusable:
            return
        if type(error) is NotStarted and outcome.stopped is not StopReason.TIMED_OUT:
            self.queue.waiting.appendleft(call)
            return
        if outcome.abandoned is not None:
            session.note(NoteKind.ABANDONED, call)
        try:
            session.settle(outcome)
        except RunInterrupted as interruption:
            self.failure = self.failure or interruption
        if call.number in session.execution.pending and outcome.stopped is StopReason.HALTED:
            assert self.failure is not None
            session.interrupt(call, self.failure, isinstance(self.failure, _SHUTDOWNS))
        if outcome.abandoned is not None:
            outcome.abandoned.add_done_callback(self._take_late_outcome)

    def _take_late_outcome(self, thread: "Future[Outcome]") -> None:
        late = thread.result()
        if late.error is None:
            with suppress(LoopchartError):  # the run is closed, or its owner meets the same error
                self.session.ask(self.session.set_aside, late.call, late.value)

    # Commands

    def take_cancellation(self) -> None:
        if self._cancel is None or (reason := self._cancel.reason) is None:
            return
        execution = self.session.execution
        try:
            is_taken = self.session.take_token_cancel(reason)
            if not is_taken and (execution.pending or not execution.started):
                self.halt(HostStopped(f"the run was interrupted: {reason}"))
        finally:
            self._cancel = None

    def _serve_request(self, request: ThreadRequest) -> None:
        future = request.reply
        if future.set_running_or_notify_cancel():
            try:
                self._replies.append((future, partial(future.set_result, request.action())))
            except BaseException as error:
                self._replies.append((future, partial(future.set_exception, error)))


class _Upkeep:
    """While calls run, has the owner keep the log whole and its running time true."""

    def __init__(self, owner: Owner) -> None:
        self._owner = owner
        self._timer: asyncio.TimerHandle | None = None
        self._beat_at = monotonic() + HEARTBEAT_SECONDS

    def __enter__(self) -> None:
        if self._owner.session.journal is not None:
            self._timer = asyncio.get_running_loop().call_later(_UPKEEP_SECONDS, self._ask)

    def __exit__(self, *_exception: object) -> None:
        if self._timer is not None:
            self._timer.cancel()

    def _ask(self) -> None:
        self._owner.inbox.put(ThreadRequest(self._keep_up))
        self.__enter__()

    def _keep_up(self) -> None:
        session = self._owner.session
        assert session.journal is not None
        try:
            session.journal.repair()
            session.follow_time_of_day()
            if monotonic() >= self._beat_at:
                self._beat_at = monotonic() + HEARTBEAT_SECONDS
                session.note(NoteKind.HEARTBEAT)
        except Exception as error:
            self._owner.halt(error)
