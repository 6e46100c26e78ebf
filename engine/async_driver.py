"""Makes calls on an event loop.

Lanes are added only while calls are waiting, so a sequential loop pays for one task and no
hand-offs.
"""

import asyncio
from collections.abc import Callable
from contextlib import suppress
from typing import Any

from loopchart.engine.active_call import ActiveCall
from loopchart.engine.clock import SYSTEM_CLOCK
from loopchart.engine.driver import Driver
from loopchart.engine.errors import RunInterrupted
from loopchart.engine.lane import Lane
from loopchart.engine.records import NoteKind
from loopchart.engine.session import Journal
from loopchart.engine.threads import ThreadPool, on_spare_thread

HEARTBEAT_SECONDS = 60
UNWIND_GRACE_SECONDS = 10
"""How long a cancelled coroutine gets to clean up before it is cancelled again."""


class AsyncDriver(Driver):
    loop: asyncio.AbstractEventLoop | None = None
    lanes: set[Lane]
    arriving: int  # lanes that are about to take a call
    calls_this_turn: int
    _host: "asyncio.Task[Any] | None" = None  # while it wants calls made
    _earlier_cancels: int
    _changed: "asyncio.Future[None] | None" = None
    _pool: ThreadPool | None = None
    _heartbeat: asyncio.TimerHandle | None = None

    @property
    def steps_on_threads(self) -> bool:
        """Whether a sync actor's thread may take its outcome: if the host cannot tell."""
        session = self.session
        return self.owns_session and not session.listeners and session.clock is SYSTEM_CLOCK

    async def advance(self) -> None:
        """Make calls until none is left or, when iterating, until there is a step to hand over."""
        loop = self.loop or self._attach()
        host = asyncio.current_task(loop)
        assert host is not None
        self._earlier_cancels, self._host = host.cancelling(), host
        try:
            while True:
                if self.cancel_asked:
                    self.tend()
                has_new_lanes = self.ready and self.add_lanes()
                if self.taken or not self.lanes:
                    return
                if has_new_lanes:  # they go first in the next turn, and may be done within it
                    await asyncio.sleep(0)
                else:
                    self._changed = loop.create_future()
                    await self._changed
        except BaseException as error:
            self.halt(error)
            await self.unwind()
            if isinstance(error, asyncio.CancelledError):
                self.failure = error  # over any other: the host must end cancelled
        finally:
            self._host = None

    async def unwind(self) -> None:
        """Wait for the calls that `halt` has stopped, even if cancelled meanwhile."""
        cancelled = None
        while self.loop is not None and self.lanes:
            try:
                await asyncio.wait([lane.task for lane in self.lanes])
            except asyncio.CancelledError as error:
                cancelled = error
        if cancelled is not None:
            raise cancelled

    async def close(self) -> None:
        try:
            if self.loop is not None and self.lanes:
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
        self.on_loop(self._guarded, self._attend)

    def interrupt(self, job: ActiveCall) -> None:
        if job.task is not None:
            self.on_loop(self._cancel_task, job)

    def on_loop(self, callback: Callable[[Any], None], argument: object) -> None:
        if (loop := self.loop) is not None:
            with suppress(RuntimeError):  # the run has just ended, and its loop has closed
                loop.call_soon_threadsafe(callback, argument)

    def thread_pool(self) -> ThreadPool:
        self._pool = self._pool or ThreadPool()
        return self._pool

    def can_start(self) -> bool:
        if not self.ready or self.halted or self.taken or (host := self._host) is None:
            return False
        if host.cancelling() > self._earlier_cancels:  # in its next turn it will halt the run
            return False
        return not self.stopping or self._put_free_call_first()

    def add_lanes(self) -> bool:
        """Whether any were needed."""
        assert self.loop is not None
        before = self.arriving
        with self.session.lock:
            while len(self.ready) > self.arriving and self.can_start():
                self.arriving += 1
                self.lanes.add(Lane(self, self.loop))
        return self.arriving > before

    async def yield_turn(self) -> None:
        self.calls_this_turn = 0
        self.arriving += 1
        try:
            await asyncio.sleep(0)
        finally:
            self.arriving -= 1

    async def commit_on_thread(self, journal: Journal, record: int) -> None:
        """Store this record, and the next call's step, while the host's other tasks go on."""
        session, run, ready = self.session, self.session.execution, self.ready
        self.arriving += 1
        try:
            while not session.unusable:
                with session.lock:
                    next_call = ready[0].number if ready else 0
                    if record <= session.committed_records and next_call <= session.committed_calls:
                        return
                    queued = run.calls_made, run.records
                try:
                    await on_spare_thread(journal.commit)
                except Exception:
                    session.commit()  # which meets the same failure, and stops the run
                with session.lock:
                    session.acknowledge(*queued)
        finally:
            self.arriving -= 1

    def announce_change(self) -> None:
        if self._changed is not None and not self._changed.done():
            self._changed.set_result(None)

    def _attach(self) -> asyncio.AbstractEventLoop:
        self.lanes, self.arriving, self.calls_this_turn = set(), 0, 0
        self.loop = loop = asyncio.get_running_loop()
        if self.session.journal is not None:
            self._heartbeat = loop.call_later(HEARTBEAT_SECONDS, self._guarded, self._beat)
        return loop

    def _put_free_call_first(self) -> bool:
        """Whether any ready call need not wait for the stopped ones."""
        machine, stopped = self.session.execution.machine, self.stopping.values()
        for index, call in enumerate(self.ready):
            if not machine.must_wait(call, stopped, len(self.active)):
                del self.ready[index]
                self.ready.appendleft(call)
                return True
        return False

    def _guarded(self, callback: Callable[[], None]) -> None:
        if self.session.driver is self:  # or else this driver has been released
            try:
                callback()
            except Exception as error:
                self.halt(error)

    def _attend(self) -> None:
        self.tend()
        self.session.commit()
        self.announce_change()  # the host adds the lanes, so that they inherit its context

    def _beat(self) -> None:
        if self.active:
            self.session.note(NoteKind.HEARTBEAT)
            self.session.commit()
        loop = asyncio.get_running_loop()
        self._heartbeat = loop.call_later(HEARTBEAT_SECONDS, self._guarded, self._beat)

    def _cancel_task(self, job: ActiveCall) -> None:
        if job.task is None:
            return
        job.was_cancelled = True
        job.task.cancel()
        if job.timer is not None:
            job.timer.cancel()
        loop = asyncio.get_running_loop()
        job.timer = loop.call_later(UNWIND_GRACE_SECONDS, self._cancel_task, job)
