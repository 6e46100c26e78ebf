"""How outcomes, reports and commands reach the task that owns a run."""

import asyncio
from collections import deque
from collections.abc import Callable
from concurrent.futures import Future
from contextlib import suppress
from threading import get_ident
from typing import Any

from attrs import define, field

from loopchart.engine.outcome import Outcome

_READS_PER_TURN = 64
"""Actors that never wait must not starve the event loop's other tasks."""


@define(eq=False)
class ThreadRequest:
    """Something that another thread wants the owner to do, such as to take a command."""

    action: Callable[[], Any]
    reply: "Future[Any]" = field(factory=Future)


class Inbox:
    """A queue with one reader. A message of None only wakes it."""

    def __init__(self) -> None:
        self._read: Callable[[], None] | None = None
        self.messages: deque[Outcome | ThreadRequest | None] = deque()
        self.loop: asyncio.AbstractEventLoop | None = None
        self._thread = self._reads = 0
        self._arrival: asyncio.Future[None] | None = None

    def open(self, read: Callable[[], None]) -> None:
        """The current task is the reader from now on. `read` takes the messages that are there."""
        self._read, self._thread, self.loop = read, get_ident(), asyncio.get_running_loop()

    def close(self) -> None:
        self._read = self.loop = None

    @property
    def is_open(self) -> bool:
        return self.loop is not None

    @property
    def is_read_elsewhere(self) -> bool:
        """Whether there is a reader, on a thread other than the caller's."""
        return self.loop is not None and self._thread != get_ident()

    def catch_up(self) -> None:
        """On the reader's thread, have what came earlier taken before the caller acts."""
        if self.messages and self._read is not None and self._thread == get_ident():
            self._read()

    def put(self, message: Outcome | ThreadRequest | None) -> None:
        """From the reader's thread."""
        self.messages.append(message)
        if self._arrival is not None and not self._arrival.done():
            self._arrival.set_result(None)

    def post(self, request: ThreadRequest | None = None) -> None:
        """From any thread, or from a signal handler."""
        if request is not None:
            self.messages.append(request)
        if (loop := self.loop) is not None:
            with suppress(RuntimeError):  # the loop has just closed
                loop.call_soon_threadsafe(self.put, None)

    async def wait(self) -> None:
        """Return once there is a message."""
        assert self.loop is not None
        self._reads += 1
        if not self.messages or self._reads % _READS_PER_TURN == 0:
            await asyncio.sleep(0)  # a call that has just started, and never waits, ends meanwhile
        if not self.messages:
            self._arrival = self.loop.create_future()
            await self._arrival
