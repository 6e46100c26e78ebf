"""A clock on which waiting is free."""

import asyncio
import threading
from collections.abc import Callable
from heapq import heappop, heappush
from itertools import count

from attrs import define

from loopchart.engine.clock import Clock, Timer

_TURNS_TO_SETTLE = 12
"""Turns of the event loop that other tasks get, to react, before virtual time jumps again."""


@define(eq=False)
class _VirtualTimer:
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
        self._timers: list[tuple[float, int, _VirtualTimer]] = []  # a heap, by time and then age
        self._ages = count()
        self._sleepers: dict[asyncio.AbstractEventLoop, set[Timer]] = {}
        self._lock = threading.RLock()

    def now_ms(self) -> int:
        return int(self._now_ms)

    def advance(self, ms: float) -> None:
        """Move the time on, from any thread, and fire the timers that fall due."""
        if not ms >= 0:
            raise ValueError(f"time cannot advance by {ms!r} ms")
        with self._lock:
            self._now_ms += ms
            while self._timers and self._timers[0][0] <= self._now_ms:
                if not (timer := heappop(self._timers)[-1]).cancelled:
                    timer.loop.call_soon_threadsafe(timer.callback)

    def call_at(self, steady_ms: float, callback: Callable[[], object]) -> Timer:
        timer = _VirtualTimer(asyncio.get_running_loop(), callback)
        with self._lock:
            heappush(self._timers, (steady_ms, next(self._ages), timer))
            self.advance(0)
        return timer

    async def sleep(self, ms: float) -> None:
        loop, woken = asyncio.get_running_loop(), asyncio.Event()
        if not (sleepers := self._sleepers.setdefault(loop, set())):
            loop.call_soon(self._pass_time, sleepers, _TURNS_TO_SETTLE)
        sleepers.add(own := self.call_at(self._now_ms + ms, woken.set))
        try:
            await woken.wait()
        finally:
            own.cancel()
            sleepers.remove(own)
            if not sleepers:
                del self._sleepers[loop]

    def _pass_time(self, sleepers: set[Timer], turns_left: int) -> None:
        """While any of them sleeps, jump to the next timer after every few turns."""
        if sleepers and not turns_left:
            with self._lock:
                while self._timers and self._timers[0][-1].cancelled:
                    heappop(self._timers)
                self.advance(self._timers[0][0] - self._now_ms if self._timers else 0)
        if sleepers:
            turns_left = turns_left - 1 if turns_left else _TURNS_TO_SETTLE
            asyncio.get_running_loop().call_soon(self._pass_time, sleepers, turns_left)
