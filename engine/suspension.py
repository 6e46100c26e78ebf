"""Time that stands still while this process is suspended, as by Ctrl-Z or SIGSTOP.

No clock of the system does that. So a thread looks at the time five times a second, and a long
gap in which no thread looked, and the processor was not busy either, is left out. An event loop
could not keep this watch, because an actor that blocks the loop would then stop the time.
"""

import os
import threading
from time import monotonic, process_time, sleep

_SECONDS_BETWEEN_LOOKS = 0.2
_SHORTEST_SUSPENSION_SECONDS = 1.0


class SuspensionWatch:
    """Suspensions are noticed while somebody is within `with watch:`."""

    _users: int
    _watching: bool

    def __init__(self) -> None:
        self._suspended_seconds = self._looked_at = self._processor_seconds = 0.0
        self._forget_threads()

    def awake_seconds(self) -> float:
        """Like `time.monotonic`, less the time spent suspended."""
        with self._lock:
            now = monotonic()
            if self._watching and now - self._looked_at > _SHORTEST_SUSPENSION_SECONDS:
                busy = process_time() - self._processor_seconds
                self._suspended_seconds += max(0, now - self._looked_at - busy)
            self._looked_at = now
            return now - self._suspended_seconds

    def __enter__(self) -> None:
        with self._lock:
            self._users += 1
            if not self._watching:
                self._looked_at, self._processor_seconds = monotonic(), process_time()
                threading.Thread(target=self._watch, name="loopchart-clock", daemon=True).start()
                self._watching = True

    def __exit__(self, *_exception: object) -> None:
        with self._lock:
            self._users = max(0, self._users - 1)

    def _watch(self) -> None:
        while True:
            sleep(_SECONDS_BETWEEN_LOOKS)
            with self._lock:
                self.awake_seconds()
                self._processor_seconds = process_time()
                if not self._users:
                    self._watching = False
                    return

    def _forget_threads(self) -> None:
        self._lock, self._users, self._watching = threading.RLock(), 0, False


SUSPENSIONS = SuspensionWatch()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=SUSPENSIONS._forget_threads)
