"""Drives a run for a caller that has no event loop, or must not block the one it has."""

import asyncio
import sys
import threading
from collections.abc import Awaitable, Coroutine
from contextlib import suppress
from contextvars import Context
from inspect import isawaitable
from typing import Any

from loopchart.engine.active_call import ActiveCall
from loopchart.engine.actors import BoundActor
from loopchart.engine.driver import Driver
from loopchart.engine.effects import Call
from loopchart.engine.owner import HostStopped
from loopchart.engine.session import Journal


class BlockingDriver(Driver):
    """The caller's thread owns the run. It needs an event loop only for calls that are not inline.

    A call is made inline when it is sync, has no deadline, and nothing else needs attention.
    """

    _to_await: tuple[ActiveCall, Context, Awaitable[Any]] | None = None
    _runner: "asyncio.Runner | LoopThread | None" = None

    def advance_blocking(self) -> None:
        """Like `advance`."""
        try:
            while not self.is_serving:
                self.read_inbox()
                self.commit()
                if self.new_steps or self.halted or not self.queue.waiting:
                    return
                if not self._make_inline_calls():
                    break
            self._run_on_loop(self.wait_for_news())
        except BaseException as error:
            self._stop(error)

    def close_blocking(self) -> None:
        if sys.is_finalizing():  # an iteration left half way, whose thread no longer runs
            return
        try:
            if self.is_serving:
                self._stop(HostStopped("the host stopped iterating"))
        finally:
            self.release()
            if self._runner is not None:
                self._runner.close()

    def on_cancel(self) -> None:
        # The owner cannot attend to it while it is within an inline actor.
        if not self.is_serving:
            for active in list(self.queue.running.values()):
                active.warn()
        super().on_cancel()

    async def sync(self, journal: Journal) -> None:
        """The event loop is the run's own, so `commit` holds up no task of the host's."""

    def start_calls(self) -> None:
        to_await, self._to_await = self._to_await, None
        if to_await is not None:
            self.start(*to_await)
        super().start_calls()

    def next_call(self) -> Call | None:
        return None if self._inline_actor() else super().next_call()

    def _inline_actor(self) -> BoundActor | None:
        """That of the only call that waits, if it can be made inline."""
        queue = self.queue
        if len(queue.waiting) != 1 or queue.running or self.session.execution.paused:
            return None
        call = queue.next_call()
        if call is None or call.timeout_ms is not None or call.budget_ms is not None:
            return None
        actor = self.actors.bind(call)
        return None if actor.is_async else actor

    def _make_inline_calls(self) -> bool:
        """Returns False if the next call needs the event loop."""
        session, outcome = self.session, None
        while True:
            with session.lock:
                if outcome is not None:
                    self.take_outcome(outcome)
                    session.commit()
                if self.new_steps or self.halted:
                    return True
                if (actor := self._inline_actor()) is None:
                    return not self.queue.waiting
                active, context = self.begin(self.queue.waiting[0], actor)
            outcome = context.run(active.make_inline)
            if hasattr(outcome.value, "__await__") and isawaitable(outcome.value):
                self._to_await = active, context, outcome.value  # as from a lambda
                return False
            if active.stopped is not None:
                outcome = active.concluded(outcome)

    def _stop(self, cause: BaseException) -> None:
        """The actors get to clean up, unless there is a second Ctrl-C."""
        self.halt(cause)
        while self._task is not None and not self._task.done():
            with suppress(SystemExit):  # one in an actor's own task also bursts out of the loop
                self._run_on_loop(asyncio.wait([self._task]))
        self.commit()

    def _run_on_loop(self, work: Coroutine[Any, Any, Any]) -> None:
        self._runner = self._runner or self._new_runner()
        self._runner.run(work)

    def _new_runner(self) -> "asyncio.Runner | LoopThread":
        """A thread only if the caller has a loop already, or calls go on between its steps."""
        try:
            asyncio.get_running_loop()
        except RuntimeError:
            if not self._iterating:
                return asyncio.Runner(loop_factory=asyncio.new_event_loop)
        return LoopThread()


class LoopThread:
    """Like `asyncio.Runner`, but its event loop runs all the time, on a thread of its own."""

    def __init__(self) -> None:
        self._loop = asyncio.new_event_loop()
        self._closed: asyncio.Future[None] = self._loop.create_future()
        self._thread = threading.Thread(target=self._serve, name="loopchart-loop", daemon=True)
        self._thread.start()

    def run(self, work: Coroutine[Any, Any, Any]) -> None:
        asyncio.run_coroutine_threadsafe(work, self._loop).result()

    def close(self) -> None:
        self._loop.call_soon_threadsafe(self._closed.set_result, None)
        self._thread.join()

    def _serve(self) -> None:
        with asyncio.Runner(loop_factory=lambda: self._loop):  # for its tidy shutdown
            while not self._closed.done():
                # These burst out of the loop, but also reach whoever awaits the task that raised.
                with suppress(SystemExit, KeyboardInterrupt):
                    self._loop.run_until_complete(self._closed)
