"""A cancellation signal that threads, coroutines and signal handlers can share."""

import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager


class CancelToken:
    """Pass one to a run as `cancel=`; each call gets one of its own, as `current_call().signal`."""

    # No lock, so that a signal handler can cancel. In return a callback may run twice.
    __slots__ = ("_callbacks", "reason")

    def __init__(self) -> None:
        self.reason: str | None = None
        self._callbacks: list[Callable[[], object]] = []

    @property
    def cancelled(self) -> bool:
        return self.reason is not None

    def cancel(self, reason: str = "cancelled") -> None:
        if self.reason is None:
            self.reason = reason
            for callback in self._callbacks.copy():
                callback()

    @contextmanager
    def watch(self, callback: Callable[[], object]) -> Iterator[None]:
        """Within the block, have `callback` called on the thread that cancels."""
        self._callbacks.append(callback)
        try:
            if self.cancelled:
                callback()
            yield
        finally:
            self._callbacks.remove(callback)

    def wait(self, seconds: float | None = None) -> bool:
        """Block until it is cancelled or the time is up, and say whether it is cancelled."""
        woken = threading.Event()
        with self.watch(woken.set):
            return woken.wait(seconds)
