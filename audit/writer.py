"""Appends a run's records to its log."""

import os
import stat
import threading
from io import FileIO
from pathlib import Path
from typing import Any, Self

from loopchart.audit.codec import Codec, detached
from loopchart.audit.deltas import LONG_VALUE, RecentValues
from loopchart.audit.errors import LogError, WriteFailed
from loopchart.audit.format import (
    FORMAT_VERSION,
    HASH_LENGTH,
    MAX_LINE_BYTES,
    SEAL_LENGTH,
    Header,
    Record,
    encode,
    fingerprint,
    seal,
    to_record,
)
from loopchart.audit.lock import lock_for_writing, unlock
from loopchart.audit.reader import LogReader
from loopchart.audit.tags import TYPE_IN_JSON
from loopchart.engine import Machine, Note, Spend, Step
from loopchart.engine.errors import ChartError, UnloggableValue
from loopchart.engine.execution import Execution

_sync_data = getattr(os, "fdatasync", os.fsync)  # macOS has no fdatasync
_LAST_HASH = slice(-HASH_LENGTH - len(b'"}\n'), -len(b'"}\n'))


def new_header(
    machine: Machine[Any], run_id: str, time_ms: int, meta: dict[str, Any] | None = None
) -> tuple[Machine[Any], Header]:
    """A new run's header, and the machine as a reader of that header will get it."""
    codec = Codec()
    machine, config = codec.round_trip_machine(machine)
    charts = machine.outlines()
    meta = codec.dump(meta) if meta else {}
    name = machine.name
    return machine, Header(
        FORMAT_VERSION, run_id, time_ms, name, fingerprint(charts), config, charts, meta
    )


class LogWriter:
    """The journal of a logged run. It holds the log's lock until it is closed.

    After a failed write it writes nothing more, so the worst that it leaves is a torn end.
    One thread may `commit` while another appends.
    """

    __slots__ = (
        "_committed_hash",
        "_failure",
        "_file",
        "_fsync",
        "_hash",
        "_is_new",
        "_lacks_newline",
        "_locked_by",
        "_queued",
        "_recent",
        "_spent",
        "_writing",
        "codec",
        "path",
    )

    def __init__(self, path: Path, fsync: bool, create: bool = False) -> None:
        """Open and lock a log. Nothing is written until `start` or `continue_after`."""
        self.path = path
        self.codec = Codec()
        self._fsync = fsync
        self._hash = self._committed_hash = b""
        self._queued: list[bytes | memoryview] = []
        self._spent = Spend()
        self._recent = RecentValues()
        self._is_new = self._lacks_newline = False
        self._failure: BaseException | None = None
        self._writing = threading.RLock()
        self._locked_by: int | None = None
        flags = os.O_WRONLY | os.O_APPEND | os.O_NONBLOCK | (os.O_CREAT if create else 0)
        try:
            self._file = FileIO(os.open(path, flags, 0o600), "a")
        except OSError as error:
            raise LogError(_cannot_write(path, error)) from None
        try:
            if not stat.S_ISREG(os.fstat(self._file.fileno()).st_mode):
                raise LogError(f"cannot write the log {path}: it is not a regular file")
            lock_for_writing(self._file.fileno(), path)
            self._locked_by = os.getpid()
        except BaseException:
            self.close()
            raise

    @classmethod
    def start(cls, path: Path, header: Header, fsync: bool) -> Self:
        """Begin a new log. A file that holds anything is left alone."""
        writer = cls(path, fsync, create=True)
        try:
            descriptor = writer._file.fileno()
            if os.fstat(descriptor).st_size:
                raise LogError(f"{path} exists already; resume that run, or choose another path")
            os.fchmod(descriptor, 0o600)
            writer.queue(header)
            try:
                writer._write(sync=False)  # the first commit syncs it, before any call is made
            except OSError as error:
                writer._file.truncate(0)  # half a header could be neither resumed nor replaced
                raise LogError(_cannot_write(path, error)) from None
            writer._is_new = True
        except BaseException:
            writer.close()
            raise
        return writer

    def continue_after(self, reader: LogReader, run: Execution[Any]) -> None:
        """Go on from the end of what `reader` has read. A torn end moves to `<log>.torn`."""
        self._hash = self._committed_hash = reader.last_hash.encode()
        self._spent = run.root.context.spent
        self._recent = reader.recent
        if reader.torn:
            try:
                flags = os.O_WRONLY | os.O_APPEND | os.O_CREAT
                with open(os.open(f"{self.path}.torn", flags, 0o600), "ab") as aside:
                    aside.write(reader.torn + b"\n")
                self._file.truncate(reader.offset)
            except OSError as error:
                raise self._write_failed(error) from None
        self._lacks_newline = not reader.ends_in_newline

    @property
    def last_hash(self) -> str:
        """Of the last line that is safely written."""
        return self._committed_hash.decode()

    def repair(self) -> None:
        """A file that is open for appending needs none."""

    def admit(self, payload: Any) -> tuple[Any, Any]:
        return self.codec.round_trip(payload)

    def append(self, record: Step | Note, stored_payload: Any, run: Execution[Any]) -> None:
        line = to_record(record, stored_payload, run, self._spent)
        self._spent = run.root.context.spent
        try:
            for asked in line.calls:
                asked.args = self.codec.dump_args(asked.args)
            self.queue(line)
        except (UnloggableValue, TypeError, ValueError) as error:
            raise ChartError(f"the calls of step {line.n} cannot be logged: {error}") from None
        if isinstance(record, Step):
            for call in record.calls:
                call.args = detached(call.args)

    def queue(self, line: Header | Record) -> None:
        text = encode(line)
        line.typed = TYPE_IN_JSON in text
        if len(text) >= LONG_VALUE and isinstance(line, Record):
            self._recent.shorten(line)
        if line.typed or len(text) >= LONG_VALUE:
            text = encode(line)
        body = memoryview(text)[:-1]
        if len(body) + SEAL_LENGTH > MAX_LINE_BYTES:
            raise LogError(f"a line of {self.path} would pass {MAX_LINE_BYTES >> 20} MiB")
        self._hash, ending = seal(self._hash, body)
        self._queued.extend((body, ending, b"\n"))

    def commit(self) -> None:
        with self._writing:
            if self._failure is None and (self._queued or self._is_new) and not self._file.closed:
                try:
                    self._write(self._fsync)
                except OSError as error:
                    self._failure = self._write_failed(error)
                except BaseException as error:
                    self._failure = error
            if self._failure is not None:
                raise self._failure

    def _write(self, sync: bool) -> None:
        pieces = self._queued[:]
        del self._queued[: len(pieces)]
        data = b"".join(pieces)
        last_hash = data[_LAST_HASH] or self._committed_hash
        if self._lacks_newline:
            data, self._lacks_newline = b"\n" + data, False
        while (written := self._file.write(data)) < len(data):
            data = data[written:]
        if sync:
            _sync_data(self._file.fileno())
            if self._is_new:
                _sync_folder(self.path.parent)
        self._is_new = False
        self._committed_hash = last_hash

    def close(self) -> None:
        with self._writing:
            if self._locked_by == os.getpid() and not self._file.closed:
                unlock(self._file.fileno())
            self._file.close()

    def _write_failed(self, error: OSError) -> WriteFailed:
        return WriteFailed(
            f"{_cannot_write(self.path, error)}. "
            "The run has stopped, and can be resumed once that is put right"
        )


def _cannot_write(path: Path, error: OSError) -> str:
    return f"cannot write the log {path}: {error.strerror}"


def _sync_folder(folder: Path) -> None:
    descriptor = os.open(folder, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)
