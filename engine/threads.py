"""Threads for sync actors, and for a slow disk."""

import threading
from collections.abc import Callable
from concurrent.futures import Future
from queue import SimpleQueue
from typing import Any


class DaemonThreads:
    """Grows to as many threads as there are calls at once.

    They are daemons, unlike those of `concurrent.futures`, because an actor that ignores its
    signal must not keep the process from exiting. A function that is submitted must not raise.
    """

    def __init__(self) -> None:
        self._work: SimpleQueue[tuple[Callable[[], Any], Future[Any]] | None] = SimpleQueue()
        self._lock = threading.Lock()
        self._threads = self._busy = 0

    def submit(self, function: Callable[[], Any]) -> "Future[Any]":
        future: Future[Any] = Future()
        future.set_running_or_notify_cancel()
        with self._lock:
            self._busy += 1
            if self._busy > self._threads:
                threading.Thread(target=self._serve, name="loopchart-worker", daemon=True).start()
                self._threads += 1
        self._work.put((function, future))
        return future

    def close(self) -> None:
        """Each thread ends once it is idle."""
        for _ in range(self._threads):
            self._work.put(None)

    def _serve(self) -> None:
        while (work := self._work.get()) is not None:
            function, future = work
            value = function()
            with self._lock:
                self._busy -= 1
            future.set_result(value)
