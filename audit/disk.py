"""Writing files so that a kill or a power cut leaves each of them whole."""

import os
import sys
import tempfile
from pathlib import Path


def sync_data(descriptor: int) -> None:
    """Return once what was written would survive a power cut."""
    if sys.platform != "darwin":
        os.fdatasync(descriptor)
        return
    import fcntl

    try:
        fcntl.fcntl(descriptor, fcntl.F_FULLFSYNC)  # there, fsync stops at the drive's cache
    except OSError:  # which is all that some file systems offer
        os.fsync(descriptor)


def sync_folder(folder: str | Path) -> None:
    """Return once the names in it would survive a power cut."""
    descriptor = os.open(folder, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


def write_atomically(path: Path, content: bytes) -> None:
    """Only its owner can read the file. A kill may leave a `*.draft` beside it."""
    descriptor, draft = tempfile.mkstemp(".draft", dir=path.parent)
    try:
        with open(descriptor, "wb") as file:
            file.write(content)
            file.flush()
            sync_data(descriptor)
        os.replace(draft, path)
    except OSError as error:
        os.unlink(draft)
        error.filename = str(path)  # a failed write names no file
        raise
