"""Time for drivers."""

import asyncio
from collections.abc import Callable
from time import time_ns
from typing import Protocol

from loopchart.engine.suspension import SUSPENSIONS


class Timer(Protocol):
    def cancel(self) -> object: ...


class Clock:
    """A source of time. Subclass it to inject your own."""

    def now_ms(self) -> int:
        """The time of day, in milliseconds since the epoch."""
        return time_ns() // 1_000_000

    def steady_ms(self) -> int:
        """The time that deadlines and running time are measured in. It never jumps."""
        return self.now_ms()

    def call_at(self, steady_ms: float, callback: Callable[[], object]) -> Timer:
        """Call back on the running event loop, at about that time."""
        seconds = (steady_ms - self.steady_ms()) / 1000
        return asyncio.get_running_loop().call_later(seconds, callback)

    async def sleep(self, ms: float) -> None:
        await asyncio.sleep(ms / 1000)


class SystemClock(Clock):
    """Its steady time ignores changes to the time of day, and stands still during a suspension."""

    steady_ms = staticmethod(SUSPENSIONS.awake_ms)


SYSTEM_CLOCK = SystemClock()
