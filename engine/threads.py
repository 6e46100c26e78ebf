"""Threads for sync actors, and for a slow disk.

An actor's is a daemon, unlike those of `concurrent.futures`, because an actor that ignores its
signal must not keep the process from exiting.
"""

import asyncio
import threading
from collections.abc import Callable
from concurrent import futures
from contextlib import suppress
from contextvars import copy_context
from queue import SimpleQueue
from typing import Any
from weakref import WeakValueDictionary

_MOST_SPARE_THREADS = 16
_spare_threads: WeakValueDictionary[object, asyncio.Semaphore] = WeakValueDictionary()


async def on_spare_thread(function: Callable[[], object]) -> None:
    """Not in the loop's own executor, which the host's long jobs may have filled."""
    loop = asyncio.get_running_loop()
    async with _spare_threads.setdefault(loop, asyncio.Semaphore(_MOST_SPARE_THREADS)):
        one_thread = futures.ThreadPoolExecutor(1, "loopchart-disk")
        done = loop.run_in_executor(one_thread, function)
        one_thread.shutdown(wait=False)
        await done


class ThreadCall:
    """One function call on another thread. `finished` resolves when it has a value or error."""

    value: Any = None
    error: BaseException | None = None
    done = False
    on_late: "Callable[[ThreadCall], None] | None" = None

    def __init__(self, function: Callable[..., Any], args: tuple[Any, ...]) -> None:
        self._run = (copy_context(), function, args)
        self.finished: asyncio.Future[None] = asyncio.get_running_loop().create_future()

    def run(self) -> None:
        context, function, args = self._run
        try:
            self.value = context.run(function, *args)
        except BaseException as error:
            self.error = error


class ThreadPool:
    """Grows to as many threads as there are calls at once. Belongs to one event loop."""

    def __init__(self) -> None:
        self._loop = asyncio.get_running_loop()
        self._waiting: SimpleQueue[ThreadCall | None] = SimpleQueue()
        self._ended: list[ThreadCall] = []
        self._threads = self._busy = 0
        self.lock = threading.Lock()

    def submit(self, call: ThreadCall) -> None:
        with self.lock:
            self._busy += 1
            short = self._busy > self._threads
            self._threads += short
        self._waiting.put(call)
        if short:
            threading.Thread(target=self._serve, name="loopchart-actor", daemon=True).start()

    def close(self) -> None:
        for _ in range(self._threads):
            self._waiting.put(None)

    def _serve(self) -> None:
        while (call := self._waiting.get()) is not None:
            call.run()
            with self.lock:
                call.done = True
                self._busy -= 1
                self._ended.append(call)
                first = len(self._ended) == 1
            if call.on_late is not None:
                call.on_late(call)
            if first:  # one wake-up serves all the calls that end before the loop gets to it
                with suppress(RuntimeError):  # the loop has closed
                    self._loop.call_soon_threadsafe(self._announce)

    def _announce(self) -> None:
        with self.lock:
            ended, self._ended = self._ended, []
        for call in ended:
            if not call.finished.done():
                call.finished.set_result(None)


class Portal:
    """An event loop on a thread of its own, so that sync callers need none and may have one."""

    def __init__(self) -> None:
        self.loop = asyncio.new_event_loop()
        self._closed: asyncio.Future[None] = self.loop.create_future()
        self._thread = threading.Thread(target=self._serve, name="loopchart-loop", daemon=True)
        self._thread.start()

    def close(self) -> None:
        self.loop.call_soon_threadsafe(self._closed.set_result, None)
        self._thread.join()

    def _serve(self) -> None:
        with asyncio.Runner(loop_factory=lambda: self.loop):  # for its tidy shutdown
            while not self._closed.done():
                # These burst out of the loop, but also reach whoever awaits the task that raised.
                with suppress(SystemExit, KeyboardInterrupt):
                    self.loop.run_until_complete(self._closed)
