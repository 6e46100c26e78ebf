"""Time for drivers."""

import asyncio
from collections.abc import Callable
from time import time_ns
from typing import Protocol


class Timer(Protocol):
    def cancel(self) -> object: ...


class Clock:
    """The system's clock. Subclass it to inject another."""

    def now_ms(self) -> int:
        """Milliseconds since the epoch."""
        return time_ns() // 1_000_000

    def call_at(self, time_ms: float, callback: Callable[[], object]) -> Timer:
        """Call back on the running event loop when that time has come."""
        return asyncio.get_running_loop().call_later((time_ms - self.now_ms()) / 1000, callback)

    async def sleep(self, ms: float) -> None:
        await asyncio.sleep(ms / 1000)


SYSTEM_CLOCK = Clock()
