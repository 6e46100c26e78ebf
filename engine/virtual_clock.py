"""A clock on which waiting is free."""

import asyncio
import threading
from collections.abc import Callable

from attrs import define

from loopchart.engine.clock import Clock, Timer

_TURNS_TO_SETTLE = 12
"""Turns of the event loop that other tasks get, to react, before virtual time jumps again."""


@define(eq=False)
class _VirtualTimer:
    due_ms: float
    loop: asyncio.AbstractEventLoop
    callback: Callable[[], object]
    cancelled: bool = False

    def cancel(self) -> None:
        self.cancelled = True


class VirtualClock(Clock):
    """Time that passes only by `sleep` or `advance`, and then at once.

    A deadline never moves the time itself, so an actor that does real work is not timed out.
    An actor that should take long sleeps on this clock, or advances it.
    """

    def __init__(self, start_ms: int = 0) -> None:
        self._now_ms: float = start_ms
        self._timers: list[_VirtualTimer] = []
        self._jumps = 0
        self._lock = threading.RLock()

    def now_ms(self) -> int:
        return int(self._now_ms)

    def advance(self, ms: float) -> None:
        """Move the time on, from any thread, and fire the timers that fall due."""
        if not ms >= 0:
            raise ValueError(f"time cannot advance by {ms!r} ms")
        with self._lock:
            self._now_ms += ms
            live = [timer for timer in self._timers if not timer.cancelled]
            self._timers = [timer for timer in live if timer.due_ms > self._now_ms]
            due = [timer for timer in live if timer.due_ms <= self._now_ms]
        for timer in sorted(due, key=lambda timer: timer.due_ms):
            timer.loop.call_soon_threadsafe(timer.callback)

    def call_at(self, steady_ms: float, callback: Callable[[], object]) -> Timer:
        timer = _VirtualTimer(steady_ms, asyncio.get_running_loop(), callback)
        with self._lock:
            self._timers.append(timer)
            if steady_ms <= self._now_ms:
                self.advance(0)
        return timer

    async def sleep(self, ms: float) -> None:
        woken = asyncio.Event()
        own = self.call_at(self._now_ms + ms, woken.set)
        try:
            while not woken.is_set():
                jumps = self._jumps
                for _ in range(_TURNS_TO_SETTLE):
                    await asyncio.sleep(0)
                    if woken.is_set():
                        return
                if jumps == self._jumps:  # or another sleeper jumped, and that must settle first
                    self._jump_to_next_timer()
        finally:
            own.cancel()

    def _jump_to_next_timer(self) -> None:
        with self._lock:
            self._jumps += 1
            due = (timer.due_ms for timer in self._timers if not timer.cancelled)
            self.advance(max(0, min(due, default=0) - self._now_ms))
