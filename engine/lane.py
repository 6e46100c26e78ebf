"""A task that makes one call after another, and takes each outcome itself.

The host's task is never a lane: an actor could swallow its cancellation, or leave one of its own
on it.
"""

import asyncio
from contextvars import copy_context
from inspect import isawaitable
from math import inf
from time import monotonic
from typing import TYPE_CHECKING, Any

from loopchart.engine.active_call import CURRENT_CALL, ActiveCall, Stop
from loopchart.engine.cast import Role
from loopchart.engine.clock import SYSTEM_CLOCK, Timer
from loopchart.engine.records import NoteKind
from loopchart.engine.threads import ThreadCall

if TYPE_CHECKING:
    from loopchart.engine.async_driver import AsyncDriver

THREAD_GRACE_SECONDS = 0.5
"""How long a signalled thread gets to return before the run goes on without it."""
_CALLS_PER_TURN = 64
"""Actors that never wait must not starve the host's other tasks."""
_THREAD_TURN_SECONDS = 0.002
"""Nor may a thread keep others from the session's lock, or run on when its loop has stopped."""


class Lane:
    """A sync actor runs on a thread, which goes on to the next sync calls while they are quick.

    Attributes:
        job: The call that is being made. A thread changes it only under the session's lock, and
            never once it has been stopped.
    """

    __slots__ = ("_driver", "_due_ms", "_timer", "job", "task")

    def __init__(self, driver: "AsyncDriver", loop: asyncio.AbstractEventLoop) -> None:
        self._driver = driver
        self._due_ms = inf
        self._timer: Timer | None = None
        self.job: ActiveCall | None = None
        self.task = loop.create_task(self._serve())
        self.task.add_done_callback(self._cancelled_before_start)

    async def _serve(self) -> None:
        driver = self._driver
        if self not in driver.lanes:  # an eager task factory has started it inside `__init__`
            await asyncio.sleep(0)
        task, session, ready = self.task, driver.session, driver.ready
        journal, own_record = session.journal, 0
        task.remove_done_callback(self._cancelled_before_start)
        driver.arriving -= 1
        try:
            while True:
                # A virtual clock would jump ahead while a thread waits for the disk.
                if journal is not None and journal.is_slow and session.clock is SYSTEM_CLOCK:
                    await driver.commit_on_thread(journal, own_record)
                if own_record > session.committed_records:
                    session.commit()
                with session.lock:
                    if not driver.can_start():
                        break
                    call = ready.popleft()
                    # New lanes must not inherit what listeners enter for this call.
                    outside = copy_context() if ready else None
                    self.job = job = driver.begin(call, task)
                    if outside is not None:
                        outside.run(driver.add_lanes)
                if job is None:
                    own_record = session.execution.records
                    continue
                if job.deadline_ms is not None and job.deadline_ms < self._due_ms:
                    self._set_timer(job.deadline_ms)
                value = error = reset = None
                try:
                    role = driver.cast.role(call)
                    if role.is_async:
                        reset = CURRENT_CALL.set(job)
                        value = await role.function(*job.arguments(role))
                    else:
                        value = await self._on_thread(job, role)  # which may change `self.job`
                        if self.job is not None and isawaitable(value):
                            reset = CURRENT_CALL.set(self.job)
                            value = await value
                except GeneratorExit:
                    raise  # the loop is gone, and this coroutine is being collected
                except BaseException as raised:
                    error = raised
                if reset is not None:
                    CURRENT_CALL.reset(reset)
                if (job := self.job) is None:
                    continue
                if error is not None or task.cancelling():
                    error = self._uncancelled(job, error)
                job.task = None
                with session.lock:
                    driver.settle(job, value, error)
                driver.calls_this_turn += 1
                own_record = session.execution.records
                shares_log = journal is not None and len(driver.lanes) > 1
                if shares_log or driver.calls_this_turn > _CALLS_PER_TURN:
                    await driver.yield_turn()  # calls that end in the same turn then share a sync
        except GeneratorExit:
            raise
        except BaseException as failure:
            driver.halt(failure)
        self._end()

    def _cancelled_before_start(self, _task: object) -> None:
        self._driver.halt(asyncio.CancelledError())
        self._end()

    def _end(self) -> None:
        if self._timer is not None:
            self._timer.cancel()
        self.job = None
        self._driver.lanes.remove(self)
        self._driver.announce_change()

    def _uncancelled(self, job: ActiveCall, error: BaseException | None) -> BaseException | None:
        """Leave the task fit for the next call."""
        task = self.task
        if isinstance(error, asyncio.CancelledError) and (job.stopped or not task.cancelling()):
            error = RuntimeError("the actor was cancelled")  # or else the loop is shutting down
        while task.uncancel():
            pass
        return error

    def _set_timer(self, due_ms: float) -> None:
        # A timer costs more than a whole step, so one serves all calls that are due no sooner.
        if self._timer is not None:
            self._timer.cancel()
        self._due_ms = due_ms
        self._timer = self._driver.session.clock.call_at(due_ms, self._check_deadline)

    def _check_deadline(self) -> None:
        session = self._driver.session
        with session.lock:
            job, self._due_ms = self.job, inf
            if job is None or job.task is None or job.deadline_ms is None:
                return
            if session.clock.now_ms() >= job.deadline_ms:
                self._driver.stop(job, Stop.TIMED_OUT)
            else:
                self._set_timer(job.deadline_ms)

    async def _on_thread(self, job: ActiveCall, role: Role) -> Any:
        """The outcome of the call that is the lane's `job` by then, if it has one."""
        threaded = ThreadCall(self._call_in_turn, (job, role))
        self._driver.thread_pool().submit(threaded)
        try:
            await threaded.finished
        except asyncio.CancelledError:
            if not await self._give_grace(threaded):
                raise
        if threaded.error is not None:
            raise threaded.error
        if self.job is not None and self.job.stopped and asyncio.iscoroutine(threaded.value):
            threaded.value.close()
            raise asyncio.CancelledError
        return threaded.value

    def _call_in_turn(self, job: ActiveCall, role: Role) -> Any:
        """On a thread. Handing each outcome back to the loop would cost many times its step."""
        driver = self._driver
        lock, journal = driver.session.lock, driver.session.journal
        may_step = driver.steps_on_threads and not (journal is not None and journal.is_slow)
        turn_ends = monotonic() + _THREAD_TURN_SECONDS if may_step else -inf
        while True:
            value = copy_context().run(job.run, role)
            # Threads that queued for the lock would from then on trade it at every step.
            if monotonic() > turn_ends or isawaitable(value) or not lock.acquire(False):
                return value
            try:
                if job.stopped is not None:
                    return value
                self.job = job.task = None
                driver.settle(job, value, None)
                driver.session.commit()
                self.job = self._next_sync_job()
            except BaseException as failure:
                driver.halt(failure)
            finally:
                lock.release()
            if self.job is None:
                return None
            job, role = self.job, driver.cast.role(self.job.call)

    def _next_sync_job(self) -> ActiveCall | None:
        driver = self._driver
        if not driver.can_start() or driver.cast.role(driver.ready[0]).is_async:
            return None
        job = driver.begin(driver.ready.popleft(), self.task)
        if job is None:
            driver.session.commit()
        elif job.deadline_ms is not None and job.deadline_ms < self._due_ms:
            self._due_ms = job.deadline_ms
            driver.on_loop(Lane._check_deadline, self)
        if len(driver.ready) > driver.arriving:
            driver.wake()
        return job

    async def _give_grace(self, threaded: ThreadCall) -> bool:
        """A thread cannot be killed. Wait a little for it, and else record that it runs on."""
        driver = self._driver
        with driver.session.lock:
            if (job := self.job) is None:
                driver.halt(asyncio.CancelledError())
                return True
            if job.stopped is None:
                job.task = None  # it has been cancelled once already
                driver.halt(asyncio.CancelledError())
                job.task = self.task
        threaded.finished = asyncio.get_running_loop().create_future()
        if not threaded.done:
            await asyncio.wait([threaded.finished], timeout=THREAD_GRACE_SECONDS)
        with driver.thread_pool().lock:
            if threaded.done:
                job.was_cancelled = False  # that never reached the thread
                return True
            threaded.on_late = lambda ended: self._thread_ended_late(job, ended)
        driver.session.note(NoteKind.ABANDONED, job.call)
        return False

    def _thread_ended_late(self, job: ActiveCall, threaded: ThreadCall) -> None:
        session = self._driver.session
        with session.lock:
            if threaded.error is None and not session.unusable:
                try:
                    session.set_aside(job.call, threaded.value)
                    session.commit()
                except Exception as error:
                    self._driver.halt(error)
