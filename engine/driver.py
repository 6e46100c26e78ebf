"""What the sync and async drivers share: which call is next, and what its end means."""

import asyncio
from collections import deque
from contextlib import ExitStack
from typing import Any

from loopchart.engine.active_call import ActiveCall, Stop
from loopchart.engine.cancel import CancelToken
from loopchart.engine.cast import Cast
from loopchart.engine.effects import Call
from loopchart.engine.errors import EventRefused, LoopchartError, RunInterrupted
from loopchart.engine.events import Cancel
from loopchart.engine.listener import Listener
from loopchart.engine.records import Step
from loopchart.engine.session import CallMaker, Session

NOT_AT_REST = object()


class Driver(CallMaker):
    """Drives one session until no call is left to make.

    A call that is interrupted stays pending while the others carry on, and its error is raised
    at the end. Anything else that goes wrong halts every call at once.

    Attributes:
        taken: When iterating, the steps not yet handed over. No call starts while it has any.
    """

    def __init__(
        self,
        session: Session[Any],
        cast: Cast,
        cancel: CancelToken | None,
        iterating: bool,
        owns_session: bool,
    ) -> None:
        self.owns_session = owns_session
        self.session = session
        self.cast = cast
        self.pending = session.execution.pending
        self.ready: deque[Call] = deque()
        self.active: dict[int, ActiveCall] = {}
        self.stopping: dict[int, Call] = {}
        self.taken: list[Step] | None = [] if iterating else None
        self.failure: BaseException | None = None
        self.halted = False
        self.cancel_asked = False
        self._cancel = cancel
        self._cancel_watch = None if cancel is None else cancel.watch(self._ask_cancel)
        self._wrappers = session.listeners and [
            each for each in session.listeners if type(each).calling is not Listener.calling
        ]

    def open(self, max_repeats: int, command: object = None) -> None:
        """Take over the session, and send it `command` or whatever else gets it going."""
        session = self.session
        with session.lock:
            if session.driver is not None:
                raise LoopchartError("this run is being driven already")
            session.driver = self
            try:
                self._get_going(max_repeats, command)
            except BaseException:
                self.release()
                raise

    def _get_going(self, max_repeats: int, command: object) -> None:
        session = self.session
        inherited = bool(self.pending)
        if inherited:
            self.ready += self.pending.values()
        if self._cancel_watch is not None:
            self._cancel_watch.__enter__()
        if self.cancel_asked and not session.execution.started:
            self.tend()
        if not (self.halted or session.execution.started):
            session.start()
        if command is not None and not self.halted:
            session.take(command)
        if self.cancel_asked:
            self.tend()
        if inherited and not self.halted:
            session.commit()
            session.repeat_stale_calls(max_repeats)
            session.commit()

    def release(self) -> None:
        """Hand the session back. All calls must have ended."""
        session = self.session
        with session.lock:
            session.driver = None
            if self.pending:
                session.stopped = True
        if self._cancel_watch is not None:
            self._cancel_watch.__exit__(None, None, None)
        if self.owns_session:
            session.close()

    def hand_over(self) -> list[Step]:
        """The steps taken since last time, now in the log."""
        session = self.session
        with session.lock:
            failed = self.halted and not isinstance(self.failure, RunInterrupted)
            if session.unusable or failed or self.taken is None:
                return []
            session.commit()
            taken, self.taken = self.taken, []
            return taken

    def result(self) -> Any:
        """`NOT_AT_REST` if another thread's command has just asked for more calls."""
        with self.session.lock:
            if self.ready and not self.halted:
                return NOT_AT_REST
            self.finish()
            return self.session.execution.result()

    def finish(self) -> None:
        """Store the last records, and raise what went wrong, if anything did."""
        session = self.session
        if session.execution.records > session.committed_records and not session.unusable:
            session.commit()
        if self.failure is not None:
            failure, self.failure = self.failure, None
            raise failure

    def interrupt(self, job: ActiveCall) -> None:
        """Do more than signal a stopped actor, if this driver can."""

    def tend(self) -> None:
        """Act on a cancellation, here rather than in whatever thread or handler asked for it."""
        if not self.cancel_asked or self._cancel is None:
            return
        self.cancel_asked = False
        reason = self._cancel.reason or ""
        with self.session.lock:
            try:
                self.session.take(Cancel(reason))
            except EventRefused:
                if self.pending or not self.session.execution.started:
                    self.halt(RunInterrupted(f"the run was interrupted: {reason}"))

    def halt(self, cause: BaseException) -> None:
        with self.session.lock:
            if not self.halted:
                self.halted = True
                self.failure = cause
            for job in list(self.active.values()):
                self.stop(job, Stop.HALTED)

    def stop(self, job: ActiveCall, why: Stop) -> None:
        """With the lock held."""
        if job.stopped is None:
            job.stopped = why
            self.stopping[job.call.number] = job.call
            if job.token is not None:
                job.token.cancel(why)
            self.interrupt(job)

    def begin(self, call: Call, task: "asyncio.Task[Any] | None" = None) -> ActiveCall | None:
        """Get a call ready to be made, with the lock held. None if it is no longer wanted."""
        session, number = self.session, call.number
        if number > session.committed_calls or session.unusable:
            session.commit()
        if self.cancel_asked:
            self.tend()
        if self.halted or number not in self.pending:
            return None
        job = ActiveCall(call, session, task)
        if job.deadline_ms is not None and job.deadline_ms <= session.execution.now_ms:
            job.stopped = Stop.TIMED_OUT
            self.settle(job, None, TimeoutError())
            return None
        if self._wrappers:
            job.scopes = ExitStack()
            for listener in self._wrappers:
                if (scope := listener.calling(call)) is not None:
                    job.scopes.enter_context(scope)
        self.active[number] = job
        return job

    def settle(self, job: ActiveCall, value: object, error: BaseException | None) -> None:
        """Record, with the lock held, how a call ended: with `value` unless there is an `error`."""
        session, call = self.session, job.call
        try:
            if self.cancel_asked:
                self.tend()
            if error is not None and not isinstance(error, Exception):
                self.halt(error)
            elif job.deadline_ms is not None and session.clock.now_ms() > job.deadline_ms:
                job.stopped = job.stopped or Stop.TIMED_OUT
        finally:
            self.active.pop(call.number, None)
            if self.stopping:
                self.stopping.pop(call.number, None)
                if job.timer is not None:
                    job.timer.cancel()
            if job.scopes is not None:
                job.scopes.__exit__(None if error is None else type(error), error, None)
        try:
            if job.stopped is not None:
                self._settle_stopped(job, value, error)
            elif error is None:
                session.answer(call, value)
            else:
                session.fail(call, error)
        except RunInterrupted as interruption:
            self.failure = self.failure or interruption

    def _settle_stopped(self, job: ActiveCall, value: object, error: BaseException | None) -> None:
        session, call = self.session, job.call
        if session.unusable:
            return
        if error is None:
            if job.stopped is Stop.HALTED and job.token is None and not job.was_cancelled:
                session.answer(call, value)  # it never knew, so this is finished work
                return
            session.set_aside(call, value)
        if call.number in self.pending:
            if job.stopped is Stop.TIMED_OUT:
                session.time_out(call)
            elif self.failure is not None:
                session.interrupt(call, self.failure)

    def saw(self, step: Step) -> None:
        if self.active:
            # An outcome for a running call can only have been sent by hand.
            for call in (*step.withdrawn, step.answers):
                if call is not None and (job := self.active.get(call.number)) is not None:
                    self.stop(job, Stop.WITHDRAWN)
        if self.taken is not None:
            self.taken.append(step)
        self.ready += step.calls  # last, because it is looked at without the lock

    def _ask_cancel(self) -> None:
        self.cancel_asked = True
        self.wake()
