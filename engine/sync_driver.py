"""Makes calls for a caller that has no event loop, or must not block the one it has."""

import asyncio
import sys
from collections.abc import Awaitable, Coroutine
from inspect import isawaitable
from typing import Any

from loopchart.engine.active_call import CURRENT_CALL, ActiveCall
from loopchart.engine.async_driver import AsyncDriver
from loopchart.engine.cast import Role
from loopchart.engine.effects import Call
from loopchart.engine.threads import Portal


class SyncDriver(AsyncDriver):
    """A lone sync actor with no deadline runs inline. The rest goes to lanes, through a portal."""

    _portal: Portal | None = None
    _inline: ActiveCall | None = None

    @property
    def steps_on_threads(self) -> bool:
        """A listener's context must be left where it was entered."""
        return not self._wrappers

    def advance_blocking(self) -> None:
        """Like `advance`."""
        try:
            while True:
                if self.cancel_asked:
                    self.tend()
                if self.taken:
                    return
                if self.loop is not None and self.lanes:
                    self._through_portal(self.advance())
                elif not self.ready or self.halted:
                    return
                elif (role := self._inline_role()) is not None:
                    self._call_inline(self.ready.popleft(), role)
                else:
                    self._through_portal(self.advance())
        except BaseException as error:
            self.halt(error)

    def close_blocking(self) -> None:
        if self._portal is None:
            self.release()
            return
        if sys.is_finalizing():  # an iteration left half way: the portal's thread no longer runs
            return
        try:
            self._through_portal(self.close())
        finally:
            self.loop = None
            self._portal.close()

    def wake(self) -> None:
        # Nothing can attend to a cancellation while the caller's thread is in the actor.
        if self.cancel_asked and (job := self._inline) is not None:
            job.cancel_pending = True
            if job.token is not None:
                job.token.cancel()
        super().wake()

    def can_start(self) -> bool:
        return super().can_start() and self._inline_role() is None

    def _inline_role(self) -> Role | None:
        """The next call's actor, if it can run inline."""
        if len(self.ready) != 1 or self.active or self.session.execution.paused:
            return None  # something else may need attention while it runs
        call = self.ready[0]
        if call.timeout_ms is not None or call.budget_ms is not None:
            return None
        role = self.cast.role(call)
        return None if role.is_async else role

    def _call_inline(self, call: Call, role: Role) -> None:
        session = self.session
        with session.lock:
            job = self._inline = self.begin(call)
        if job is None:
            return
        value = error = None
        try:
            value = job.run(role)
            if hasattr(value, "__await__") and isawaitable(value):
                value = self._through_portal(self._await_returned(job, value))
        except BaseException as raised:
            error = raised
        self._inline = None
        with session.lock:
            self.settle(job, value, error)
        if session.execution.records > session.committed_records:
            session.commit()

    async def _await_returned(self, job: ActiveCall, awaitable: Awaitable[Any]) -> Any:
        """For a plain function, such as a lambda, that turns out to return a coroutine."""
        if self.loop is None:
            self._attach()
        CURRENT_CALL.set(job)
        with self.session.lock:
            job.task = asyncio.current_task()
            if job.stopped is not None:
                self.interrupt(job)
        try:
            self.tend()
            return await awaitable
        except asyncio.CancelledError:
            raise RuntimeError("the actor was cancelled") from None
        finally:
            job.task = None

    def _through_portal(self, work: Coroutine[Any, Any, Any]) -> Any:
        self._portal = self._portal or Portal()
        future = asyncio.run_coroutine_threadsafe(work, self._portal.loop)
        try:
            return future.result()
        except KeyboardInterrupt as interrupt:
            self._portal.loop.call_soon_threadsafe(self.halt, interrupt)
            future.exception()  # the actors get to clean up; a second Ctrl-C skips that
            raise
