"""Time that stands still while this process is suspended, as by Ctrl-Z or SIGSTOP.

No clock of the system does that. So a thread looks at the time five times a second, and a long
gap between two looks, in which the processor was not busy either, is left out. An event loop
could not keep this watch, because an actor that blocks the loop would then stop the time.
"""

import os
import threading
from math import inf
from time import monotonic, process_time, sleep

_SECONDS_BETWEEN_LOOKS = 0.2
_LONGEST_GAP_SECONDS = 0.6


class SuspensionWatch:
    """Suspensions are noticed while somebody is within `with watch:`."""

    def __init__(self) -> None:
        self._lock = threading.RLock()
        self._users = 0
        # When the watch last looked, or infinity while it is off; and the seconds left out so far.
        self._last_look = inf, 0.0
        self._processor_seconds = 0.0

    def awake_ms(self) -> int:
        """Like `time.monotonic`, less the time spent suspended."""
        looked_at, suspended = self._last_look
        now = monotonic()
        if now - looked_at > _LONGEST_GAP_SECONDS:  # this thread has woken before the watch's own
            now, suspended = self._look()
        return int((now - suspended) * 1000)

    def __enter__(self) -> None:
        with self._lock:
            self._users += 1
            if self._last_look[0] == inf:
                threading.Thread(target=self._watch, name="loopchart-clock", daemon=True).start()
                self._last_look = monotonic(), self._last_look[1]
                self._processor_seconds = process_time()

    def __exit__(self, *_exception: object) -> None:
        with self._lock:
            self._users = max(0, self._users - 1)

    def _look(self) -> tuple[float, float]:
        with self._lock:
            (looked_at, suspended), now, busy = self._last_look, monotonic(), process_time()
            idle = now - looked_at - (busy - self._processor_seconds)
            suspended += max(0, idle - _LONGEST_GAP_SECONDS)
            if looked_at < inf:
                self._last_look, self._processor_seconds = (now, suspended), busy
            return now, suspended

    def _watch(self) -> None:
        while True:
            sleep(_SECONDS_BETWEEN_LOOKS)
            with self._lock:
                _, suspended = self._look()
                if not self._users:
                    self._last_look = inf, suspended
                    return

    def _forget_threads(self) -> None:
        self._lock, self._users = threading.RLock(), 0
        self._last_look = inf, self._last_look[1]


SUSPENSIONS = SuspensionWatch()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=SUSPENSIONS._forget_threads)
