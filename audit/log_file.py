"""The file under a live run: locked, appended to, and put back if anything takes it away."""

import os
import stat
import tempfile
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, closing, suppress
from functools import partial
from io import FileIO
from pathlib import Path
from typing import Any, Self

from loopchart.audit.disk import sync_data, sync_folder
from loopchart.audit.errors import LogError, WriteFailed
from loopchart.audit.lock import lock_for_writing, unlock
from loopchart.audit.spare import Spare

_BLOCK_BYTES = 2**20
_FLAGS = os.O_RDWR | os.O_APPEND | getattr(os, "O_NONBLOCK", 0)


class LogFile:
    """One thread at a time may use it. Writing raises `OSError`.

    Attributes:
        refusal: Why a stored log could be opened only for reading, if so.
        repairs: What has happened to the file each time that it was put back, such as `deleted`.
    """

    def __init__(self, path: Path, create: bool) -> None:
        self.path = path
        self.refusal: LogError | None = None
        self.repairs: list[str] = []
        self._owner = os.getpid()
        self._moved: list[FileIO] = []
        self._is_new = create
        with ExitStack() as on_error:
            self._spare = spare = Spare.take(path)
            left_behind = spare is not None and spare.size > 0
            if spare is not None:
                on_error.callback(spare.close, keep=left_behind)
            try:
                self._real_path = os.path.realpath(path)
                if spare is not None and left_behind and not create:
                    self._recover(spare)
                self._adopt(on_error.enter_context(self._open(create)))
                if create and self._size:
                    raise LogError(
                        f"{path} exists already; resume that run, or choose another path"
                    )
                if create:
                    os.fchmod(self.fileno(), 0o600)
            except OSError as error:
                raise LogError(cannot_write(path, error)) from None
            # The spare's descriptor, for as long as that holds all that the log does.
            self._copy = spare.descriptor if spare is not None and self.refusal is None else None
            if left_behind:
                self._change_copy(os.ftruncate, 0)
            self._change_copy(partial(_copy, self.fileno()))
            on_error.pop_all()

    @classmethod
    def create(cls, path: Path, lines: Iterable[bytes], sync: bool) -> Self:
        """A new log with these lines. A file that holds anything is left alone."""
        file = cls(path, create=True)
        try:
            for line in lines:
                file.append(line)
            if sync:
                file.sync()
        except BaseException as error:
            with closing(file), suppress(OSError):
                file.truncate(0)  # half a header could be neither resumed nor replaced
            if isinstance(error, OSError):
                raise LogError(cannot_write(path, error)) from None
            raise
        return file

    @property
    def closed(self) -> bool:
        return self._file.closed

    def fileno(self) -> int:
        return self._file.fileno()

    def append(self, data: bytes) -> None:
        self.repair()
        self._change_copy(_write_all, data)
        _write_all(self._file.fileno(), data)
        self._size += len(data)

    def sync(self) -> None:
        sync_data(self._file.fileno())
        if self._is_new:
            sync_folder(os.path.dirname(self._real_path))
            self._is_new = False

    def truncate(self, size: int) -> None:
        self._file.truncate(size)
        self._size = size
        self._change_copy(os.ftruncate, size)

    def set_aside(self, start: int) -> None:
        """Move all from `start` on to `<log>.torn`."""
        self._keep_aside(self.fileno(), start)
        self.truncate(start)

    def repair(self) -> None:
        """Put the log back at its path, unless it is there as it was written."""
        try:
            found = os.stat(self._real_path)
        except (FileNotFoundError, NotADirectoryError):
            what = "moved" if os.fstat(self.fileno()).st_nlink else "deleted"
        else:
            if (found.st_dev, found.st_ino) != self._identity:
                what = "replaced"
            elif found.st_size != self._size:
                what = "truncated" if found.st_size < self._size else "added to"
            else:
                return
        source = self.fileno() if self._copy is None else self._copy
        if os.fstat(source).st_size != self._size:
            raise WriteFailed(
                f"the log {self.path} was {what} during the run, and the temporary folder had no "
                "room for a spare to put it back from. The run has stopped"
            )
        former = self._file
        self._adopt(self._put_back(source, held=former))
        self.repairs.append(what)
        if os.fstat(former.fileno()).st_nlink:
            self._moved.append(former)  # it stays locked, so that nobody drives that copy
        else:
            former.close()

    def close(self, may_repair: bool = True) -> None:
        """The spare is kept if the log may lack something that it has."""
        if self.closed:
            return
        is_owner = self._owner == os.getpid()
        is_safe = not is_owner or self.refusal is not None or self._secure(may_repair)
        for file in (self._file, *self._moved):
            if is_owner:
                unlock(file.fileno())
            file.close()
        if self._spare is not None:
            self._spare.close(keep=not is_safe)

    def _secure(self, may_repair: bool) -> bool:
        """Whether the log is at its path, and whole. After a failed write it is left as it is."""
        try:
            if may_repair:
                self.repair()
            found = os.stat(self._real_path)
        except (OSError, LogError):
            return False
        return (found.st_dev, found.st_ino) == self._identity and found.st_size >= self._size

    def _open(self, create: bool) -> FileIO:
        try:
            file = FileIO(os.open(self.path, _FLAGS | (os.O_CREAT * create), 0o600), "r+")
        except OSError as error:
            if create or not os.path.isfile(self.path):
                raise
            self.refusal = LogError(cannot_write(self.path, error))
            file = FileIO(self.path)
        with ExitStack() as on_error:
            on_error.enter_context(file)
            if not stat.S_ISREG(os.fstat(file.fileno()).st_mode):
                raise LogError(f"cannot write the log {self.path}: it is not a regular file")
            lock_for_writing(file.fileno(), self.path, shared=self.refusal is not None)
            on_error.pop_all()
        return file

    def _adopt(self, file: FileIO) -> None:
        found = os.fstat(file.fileno())
        self._file, self._identity, self._size = file, (found.st_dev, found.st_ino), found.st_size

    def _change_copy(self, change: Callable[..., None], *args: Any) -> None:
        """A full temporary folder stops no run. The spare then goes on only as a lock."""
        if (copy := self._copy) is not None:
            try:
                change(copy, *args)
            except OSError:
                self._copy = None
                with suppress(OSError):
                    os.ftruncate(copy, 0)

    def _recover(self, spare: Spare) -> None:
        """Put back what a killed driver had written, if the log has lost its end or is gone."""
        with suppress(FileNotFoundError), FileIO(self._real_path) as found:
            is_shorter = os.fstat(found.fileno()).st_size < spare.size
            if not (is_shorter and _starts_with(spare.descriptor, found.fileno())):
                return
        # A spare is not synced, so a power cut can leave holes in it.
        if not any(b"\0" in block for block in _blocks(spare.descriptor)):
            self._put_back(spare.descriptor).close()
            self.repairs.append("cut short")

    def _put_back(self, source: int, held: FileIO | None = None) -> FileIO:
        """A locked copy of `source` takes the log's path in one step. Nothing there is lost."""
        folder, name = os.path.split(self._real_path)
        os.makedirs(folder, exist_ok=True)
        with ExitStack() as on_exit:
            with suppress(FileNotFoundError):
                found = on_exit.enter_context(FileIO(os.open(self._real_path, _FLAGS), "r+"))
                if held is None or not os.path.sameopenfile(found.fileno(), held.fileno()):
                    lock_for_writing(found.fileno(), self.path)
                if not _starts_with(source, found.fileno()):
                    self._keep_aside(found.fileno(), 0)
            descriptor, draft = tempfile.mkstemp(".draft", f".{name[:50]}.", folder)
            on_exit.callback(os.close, descriptor)
            with ExitStack() as on_error:
                on_error.callback(Path(draft).unlink, missing_ok=True)
                file = on_error.enter_context(FileIO(os.open(draft, _FLAGS), "r+"))
                lock_for_writing(file.fileno(), self.path)
                _copy(source, file.fileno())
                sync_data(file.fileno())
                os.replace(draft, self._real_path)
                sync_folder(os.path.dirname(self._real_path))
                on_error.pop_all()
        return file

    def _keep_aside(self, source: int, start: int) -> None:
        flags = os.O_WRONLY | os.O_APPEND | os.O_CREAT
        with FileIO(os.open(f"{self.path}.torn", flags, 0o600), "a") as aside:
            _copy(source, aside.fileno(), start)
            aside.write(b"\n")


def cannot_write(path: Path, error: OSError) -> str:
    return f"cannot write the log {path}: {error.strerror}"


def _write_all(descriptor: int, data: bytes) -> None:
    while (written := os.write(descriptor, data)) < len(data):
        data = data[written:]


def _blocks(descriptor: int, offset: int = 0) -> Iterator[bytes]:
    while block := os.pread(descriptor, _BLOCK_BYTES, offset):
        yield block
        offset += len(block)


def _copy(source: int, destination: int, start: int = 0) -> None:
    for block in _blocks(source, start):
        _write_all(destination, block)


def _starts_with(whole: int, start: int) -> bool:
    blocks = _blocks(whole)
    return all(next(blocks, b"").startswith(block) for block in _blocks(start))
