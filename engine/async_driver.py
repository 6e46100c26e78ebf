"""Makes calls on an event loop.

A lane is a task that makes one call after another, taking each outcome itself. Lanes are added
only while calls are waiting, so a sequential loop pays for one task and no hand-offs. The host's
task is never a lane: an actor could swallow its cancellation, or leave one of its own on it.
"""

import asyncio
from collections.abc import Callable
from contextlib import suppress
from inspect import isawaitable
from typing import Any

from loopchart.engine.active_call import CURRENT_CALL, ActiveCall, Stop
from loopchart.engine.driver import Driver
from loopchart.engine.errors import RunInterrupted
from loopchart.engine.records import NoteKind
from loopchart.engine.threads import ThreadCall, ThreadPool

HEARTBEAT_SECONDS = 60
THREAD_GRACE_SECONDS = 0.5
"""How long a signalled thread gets to return before the run goes on without it."""
UNWIND_GRACE_SECONDS = 10
"""How long a cancelled coroutine gets to clean up before it is cancelled again."""
_CALLS_PER_TURN = 64
"""Actors that never wait must not starve the host's other tasks."""


class AsyncDriver(Driver):
    loop: asyncio.AbstractEventLoop | None = None
    _pool: ThreadPool | None = None
    _changed: "asyncio.Future[None] | None" = None
    _heartbeat: asyncio.TimerHandle | None = None
    _lanes: "set[asyncio.Task[None]]"
    _unarmed: list[ActiveCall]
    _arriving = 0  # lanes that are about to take a call
    _calls_this_turn = 0
    _advancing = False

    async def advance(self) -> None:
        """Make calls until none is left or, when iterating, until there is a step to hand over."""
        loop = self.loop or self._attach()
        self._advancing = True
        try:
            while True:
                self.tend()
                self._add_lanes()
                if self.taken or not self._lanes:
                    return
                self._changed = loop.create_future()
                await self._changed
        except BaseException as error:
            self.halt(error)
            await self.unwind()
            if isinstance(error, asyncio.CancelledError):
                self.failure = error  # over any other: the host must end cancelled
        finally:
            self._advancing = False

    async def unwind(self) -> None:
        """Wait for the calls that `halt` has stopped, even if cancelled meanwhile."""
        cancelled = None
        while self.loop is not None and self._lanes:
            try:
                await asyncio.wait(self._lanes)
            except asyncio.CancelledError as error:
                cancelled = error
        if cancelled is not None:
            raise cancelled

    async def close(self) -> None:
        try:
            if self.loop is not None and self._lanes:
                self.halt(RunInterrupted("the host stopped iterating"))
                await self.unwind()
                self.failure = None
                self.finish()
        finally:
            self.release()

    def release(self) -> None:
        super().release()
        if self._heartbeat is not None:
            self._heartbeat.cancel()
        if self._pool is not None:
            self._pool.close()

    def wake(self) -> None:
        self._on_loop(self._guarded, self._attend)

    def interrupt(self, job: ActiveCall) -> None:
        if job.task is not None:
            self._on_loop(self._cancel_task, job)

    def _on_loop(self, callback: Callable[[Any], None], argument: object) -> None:
        if (loop := self.loop) is not None:
            with suppress(RuntimeError):  # the run has just ended, and its loop has closed
                loop.call_soon_threadsafe(callback, argument)

    def _attach(self) -> asyncio.AbstractEventLoop:
        self._lanes, self._unarmed = set(), []
        self.loop = loop = asyncio.get_running_loop()
        if self.session.journal is not None:
            self._heartbeat = loop.call_later(HEARTBEAT_SECONDS, self._guarded, self._beat)
        return loop

    def _can_start(self) -> bool:
        if self.halted or self.taken or not self.ready or not self._advancing:
            return False
        return not self.stopping or self._put_free_call_first()

    def _put_free_call_first(self) -> bool:
        """Whether any ready call need not wait for the stopped ones."""
        with self.session.lock:
            machine, stopped = self.session.execution.machine, self.stopping.values()
            for index, call in enumerate(self.ready):
                if not stopped or not machine.must_wait(call, stopped, len(self.active)):
                    del self.ready[index]
                    self.ready.appendleft(call)
                    return True
        return False

    async def _make_calls(self, task: "asyncio.Task[Any]") -> None:
        ready, session = self.ready, self.session
        while self._can_start():
            call = ready.popleft()
            if len(ready) > self._arriving:
                self._add_lanes()
            job = self.begin(call, task)
            if job is None:
                session.commit()
                continue
            if job.deadline_ms is not None:
                self._arm_later(job)
            value = error = None
            reset = CURRENT_CALL.set(job)
            try:
                role = self.cast.role(call)
                if role.is_async:
                    value = await role.function(*self.arguments(job, role))
                else:
                    value = await self.call_sync_actor(job)
            except GeneratorExit:
                raise  # the loop is gone, and this coroutine is being collected
            except BaseException as raised:
                error = raised
            CURRENT_CALL.reset(reset)
            job.task = None
            if isinstance(error, asyncio.CancelledError) and (job.stopped or not task.cancelling()):
                error = RuntimeError("the actor was cancelled")  # or else the loop is shutting down
            while task.uncancel():
                pass
            self.settle(job, value, error)
            if self._changed is not None and self._changed.cancelled():
                self.halt(asyncio.CancelledError())  # before the host's task gets its turn
            self._calls_this_turn += 1
            own_record = session.execution.records
            shares_log = session.journal is not None and len(self._lanes) > 1
            if shares_log or self._calls_this_turn > _CALLS_PER_TURN:
                await self._yield_turn()  # calls that end in the same turn then share a sync
            if own_record > session.committed_records:
                session.commit()

    async def _yield_turn(self) -> None:
        self._calls_this_turn = 0
        self._arriving += 1
        try:
            await asyncio.sleep(0)
        finally:
            self._arriving -= 1

    async def call_sync_actor(self, job: ActiveCall) -> Any:
        role = self.cast.role(job.call)
        threaded = ThreadCall(role.function, self.arguments(job, role))
        self._pool = self._pool or ThreadPool()
        self._pool.submit(threaded)
        try:
            await threaded.finished
        except asyncio.CancelledError:
            if not await self._give_grace(job, threaded, self._pool):
                raise
            job.was_cancelled = False  # that never reached the thread
        if threaded.error is not None:
            raise threaded.error
        if job.stopped is not None and asyncio.iscoroutine(threaded.value):
            threaded.value.close()
            raise asyncio.CancelledError
        return await threaded.value if isawaitable(threaded.value) else threaded.value

    async def _give_grace(self, job: ActiveCall, threaded: ThreadCall, pool: ThreadPool) -> bool:
        """A thread cannot be killed. Wait a little for it, and else record that it runs on."""
        if job.stopped is None:
            task, job.task = job.task, None  # it has been cancelled once already
            self.halt(asyncio.CancelledError())
            job.task = task
        threaded.finished = asyncio.get_running_loop().create_future()
        if not threaded.done:
            await asyncio.wait([threaded.finished], timeout=THREAD_GRACE_SECONDS)
        with pool.lock:
            if threaded.done:
                return True
            threaded.on_late = lambda ended: self._thread_ended_late(job, ended)
        self.session.note(NoteKind.ABANDONED, job.call)
        return False

    def _thread_ended_late(self, job: ActiveCall, threaded: ThreadCall) -> None:
        with self.session.lock:
            if threaded.error is None and not self.session.unusable:
                try:
                    self.session.set_aside(job.call, threaded.value)
                    self.session.commit()
                except Exception as error:
                    self.halt(error)

    def _add_lanes(self) -> None:
        while len(self.ready) > self._arriving and self._can_start():
            self._arriving += 1
            lane = asyncio.get_running_loop().create_task(self._lane())
            self._lanes.add(lane)
            lane.add_done_callback(self._lane_ended)

    async def _lane(self) -> None:
        self._arriving -= 1
        task = asyncio.current_task()
        assert task is not None
        try:
            await self._make_calls(task)
        except BaseException as error:
            self.halt(error)
        task.remove_done_callback(self._lane_ended)  # which would cost a turn of the loop
        self._lane_ended(task)

    def _lane_ended(self, lane: "asyncio.Task[None]") -> None:
        self._lanes.discard(lane)
        if lane.cancelled():
            self.halt(asyncio.CancelledError())
        self._announce_change()

    def _announce_change(self) -> None:
        if self._changed is not None and not self._changed.done():
            self._changed.set_result(None)

    def _guarded(self, callback: Callable[[], None]) -> None:
        if self.session.on_step == self._saw:  # or else this driver has been released
            try:
                callback()
            except Exception as error:
                self.halt(error)

    def _attend(self) -> None:
        self.tend()
        self.session.commit()
        self._announce_change()  # the host adds the lanes, so that they inherit its context

    def _beat(self) -> None:
        if self.active:
            self.session.note(NoteKind.HEARTBEAT)
            self.session.commit()
        loop = asyncio.get_running_loop()
        self._heartbeat = loop.call_later(HEARTBEAT_SECONDS, self._guarded, self._beat)

    def _arm_later(self, job: ActiveCall) -> None:
        # A timer costs more than a whole step, and a call that never waits has no use for one.
        if not self._unarmed:
            asyncio.get_running_loop().call_soon(self._arm_waiting_calls)
        self._unarmed.append(job)

    def _arm_waiting_calls(self) -> None:
        unarmed, self._unarmed = self._unarmed, []
        for job in unarmed:
            if job.task is not None:
                self._watch_deadline(job)

    def _watch_deadline(self, job: ActiveCall) -> None:
        if job.task is None or job.stopped is not None or job.deadline_ms is None:
            return
        clock = self.session.clock
        if clock.now_ms() >= job.deadline_ms:
            self.stop(job, Stop.TIMED_OUT)
        else:
            job.timer = clock.call_at(job.deadline_ms, lambda: self._watch_deadline(job))

    def _cancel_task(self, job: ActiveCall) -> None:
        if job.task is None:
            return
        job.was_cancelled = True
        job.task.cancel()
        if job.timer is not None:
            job.timer.cancel()
        loop = asyncio.get_running_loop()
        job.timer = loop.call_later(UNWIND_GRACE_SECONDS, self._cancel_task, job)
