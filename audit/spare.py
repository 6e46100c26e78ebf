"""The spare: a second copy of a live run's log, out of reach of whatever tidies the log's folder.

It lies in the user's temporary folder under a name made from the log's path, and is locked like
the log. So a second driver is refused even while the log itself is gone or replaced. It is never
synced, and is removed when the run closes. One that a killed driver left is used on resume.
"""

import os
import stat
import tempfile
import weakref
from contextlib import suppress
from hashlib import sha256
from pathlib import Path

from loopchart.audit.errors import LogError, LogLocked
from loopchart.audit.lock import is_held, lock_for_writing, unlock

_FLAGS = os.O_RDWR | os.O_APPEND | os.O_CREAT


def stored_at(log: str | os.PathLike[str]) -> str | os.PathLike[str]:
    """Where to read a log: at its own path or, if it was deleted or emptied, at its spare's."""
    if _holds_something(log):
        return log
    if (spare := _spare_path(log)) is not None and _holds_something(spare):
        return spare
    return log


def is_stored(log: str | os.PathLike[str]) -> bool:
    return os.path.exists(stored_at(log))


def is_live(log: Path) -> bool:
    """Whether some process is driving this run now."""
    return is_held(log) or ((spare := _spare_path(log)) is not None and is_held(spare))


class Spare:
    """An open, locked spare. It still holds whatever a killed driver left in it."""

    def __init__(self, path: Path, descriptor: int) -> None:
        self.descriptor = descriptor
        self._release = weakref.finalize(self, _release, path, descriptor, os.getpid())

    @classmethod
    def take(cls, log: Path) -> "Spare | None":
        """None if there is no place for one. Raises `LogLocked` if the run is live."""
        while (path := _spare_path(log, create=True)) is not None:
            try:
                descriptor = os.open(path, _FLAGS, 0o600)
            except OSError:
                break
            try:
                lock_for_writing(descriptor, path, known_as=log)
            except LogError as error:
                os.close(descriptor)
                if isinstance(error, LogLocked):
                    raise
                break
            if os.fstat(descriptor).st_nlink:  # or else its last holder has just removed it
                return cls(path, descriptor)
            os.close(descriptor)
        return None

    @property
    def size(self) -> int:
        return os.fstat(self.descriptor).st_size

    def close(self, keep: bool = False) -> None:
        if not keep:
            self._release()
        elif self._release.detach():
            unlock(self.descriptor)
            os.close(self.descriptor)


def _release(path: Path, descriptor: int, owner: int) -> None:
    if os.getpid() == owner:
        with suppress(OSError):
            if os.fstat(descriptor).st_nlink:
                os.unlink(path)
        unlock(descriptor)
    os.close(descriptor)


def spare_folder() -> Path:
    return Path(tempfile.gettempdir(), f"loopchart-{os.geteuid()}")


def _spare_path(log: str | os.PathLike[str], create: bool = False) -> Path | None:
    """None unless the folder is this user's alone, since a spare can stand in for the log."""
    if not hasattr(os, "geteuid"):
        return None
    try:
        folder = spare_folder()
        if create:
            folder.mkdir(0o700, exist_ok=True)
        found = folder.lstat()
        name = sha256(os.fsencode(os.path.realpath(log))).hexdigest()[:32]
    except OSError:
        return None
    is_private = found.st_uid == os.geteuid() and not found.st_mode & 0o077
    return folder / name if is_private and stat.S_ISDIR(found.st_mode) else None


def _holds_something(path: str | os.PathLike[str]) -> bool:
    try:
        return os.stat(path).st_size > 0
    except OSError:
        return False
