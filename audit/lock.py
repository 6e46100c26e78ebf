"""One writer to a log. The operating system holds the lock, so it goes when its process does."""

import os
import time
from contextlib import suppress
from pathlib import Path

from loopchart.audit.errors import LogError, LogLocked

_SECONDS_BETWEEN_TRIES = 0.005


def try_lock(descriptor: int, exclusive: bool, for_seconds: float = 0) -> bool:
    import fcntl  # here, so that a system without it can still read and replay logs

    deadline = time.monotonic() + for_seconds
    while True:
        with suppress(BlockingIOError):
            fcntl.flock(descriptor, (fcntl.LOCK_EX if exclusive else fcntl.LOCK_SH) | fcntl.LOCK_NB)
            return True
        if time.monotonic() >= deadline:
            return False
        time.sleep(_SECONDS_BETWEEN_TRIES)


def lock_for_writing(
    descriptor: int, path: Path, known_as: Path | None = None, shared: bool = False
) -> None:
    """A file that is open only for reading takes a `shared` lock, which keeps writers out too."""
    name = known_as or path
    try:
        if try_lock(descriptor, not shared, for_seconds=0.1):  # `is_held` takes it for an instant
            return
    except OSError as error:
        raise LogError(
            f"cannot lock {name}: {error.strerror}. Without locks two processes could drive one "
            "run, so keep it on a file system that has them, such as a local disk"
        ) from None
    raise LogLocked(f"{name} is in use by {_holder(path, descriptor)}")


def unlock(descriptor: int) -> None:
    """Closing is not enough: a forked child, such as a pool's worker, shares the lock."""
    import fcntl

    fcntl.flock(descriptor, fcntl.LOCK_UN)


def is_held(path: Path) -> bool:
    """Whether a writer has locked this file. None can if it is gone, or where locks are lacking."""
    with suppress(OSError), path.open("rb") as file:
        return not try_lock(file.fileno(), exclusive=False)
    return False


def _holder(path: Path, own_descriptor: int) -> str:
    import psutil

    real_path, own = os.path.realpath(path), (os.getpid(), own_descriptor)
    for process in psutil.process_iter(["open_files", "name"]):
        for file in process.info["open_files"] or ():
            writes = getattr(file, "mode", "a") != "r"
            if file.path == real_path and writes and (process.pid, file.fd) != own:
                if process.pid == os.getpid():
                    return f"this very process {process.pid}: close the Stepper that holds it"
                return f"process {process.pid} ({process.info['name']})"
    return "another process"
