"""Appends a run's records to its log."""

import threading
from collections.abc import Callable
from pathlib import Path
from typing import Any

from loopchart.audit.codec import Codec
from loopchart.audit.errors import LogLocked, WriteFailed
from loopchart.audit.format import HASH_LENGTH
from loopchart.audit.log_file import LogFile, cannot_write
from loopchart.audit.reader import LogReader
from loopchart.audit.recorder import Recorder
from loopchart.engine import Machine, Note, Step
from loopchart.engine.execution import Execution

_LAST_HASH = slice(-HASH_LENGTH - len(b'"}\n'), -len(b'"}\n'))


class LogWriter(Recorder):
    """The journal of a logged run. It holds the log's lock until it is closed.

    After a failed write it writes nothing more, so the worst that it leaves is a torn end.
    One thread may `commit` while another appends.
    """

    _file: LogFile

    def __init__(self, path: Path, fsync: bool, codec: Codec) -> None:
        """The file is not touched until `start` or `lock`."""
        super().__init__(codec)
        self.path = path
        self._fsync = fsync
        self._committed_hash = b""
        self._lacks_newline = False
        self._writing = threading.RLock()
        self._failure: BaseException | None = None

    def start(
        self, machine: Machine[Any], run_id: str, time_ms: int, meta: dict[str, Any] | None = None
    ) -> Execution[Any]:
        """The header is synced with the first record, before any call is made."""
        run = super().start(machine, run_id, time_ms, meta)
        self._file = LogFile.create(self.path, [self.take_lines()], sync=False)
        self._committed_hash = self._hash
        return run

    def lock(self) -> None:
        """Take a stored log, to read it and then `continue_after`."""
        self._file = LogFile(self.path, create=False)

    def continue_after(self, reader: LogReader, run: Execution[Any]) -> None:
        """Go on from the end of what `reader` has read. A torn end moves to `<log>.torn`."""
        super().continue_after(reader, run)
        self._committed_hash = self._hash
        if reader.torn and self._file.refusal is None:
            try:
                self._file.set_aside(reader.offset)
            except OSError as error:
                raise self._write_failed(error) from None
        self._lacks_newline = not reader.ends_in_newline

    @property
    def last_hash(self) -> str:
        """Of the last line that is safely written."""
        return self._committed_hash.decode()

    def take_repairs(self) -> list[str]:
        """What has befallen the log since this was last asked, such as `deleted`."""
        repairs, self._file.repairs = self._file.repairs, []
        return repairs

    def append(self, record: Step | Note, stored_payload: Any, run: Execution[Any]) -> None:
        if self._file.refusal is not None:
            raise self._file.refusal
        super().append(record, stored_payload, run)

    def commit(self) -> None:
        with self._writing:
            if self._queued or self._failure:
                self._attempt(self._write)

    def repair(self) -> None:
        """Put the log back if it has been deleted, moved, truncated or replaced. It never waits.

        Every commit does so too. Raises `WriteFailed` if it cannot be done.
        """
        if self._writing.acquire(blocking=False):
            try:
                self._attempt(self._file.repair)
            finally:
                self._writing.release()

    def close(self) -> None:
        with self._writing:
            self._file.close(may_repair=self._failure is None)

    def _attempt(self, write: Callable[[], None]) -> None:
        if self._failure is None and not self._file.closed and self._file.refusal is None:
            try:
                write()
            except OSError as error:
                self._failure = self._write_failed(error)
            except LogLocked as error:
                self._failure = WriteFailed(f"the log was replaced, and {error}. This run stops")
            except BaseException as error:
                self._failure = error
        if self._failure is not None:
            raise self._failure

    def _write(self) -> None:
        data = self.take_lines()
        if self._lacks_newline:
            data, self._lacks_newline = b"\n" + data, False
        self._file.append(data)
        if self._fsync:
            self._file.sync()
        self._committed_hash = data[_LAST_HASH]

    def _write_failed(self, error: OSError) -> WriteFailed:
        return WriteFailed(
            f"{cannot_write(self.path, error)}. "
            "The run has stopped, and can be resumed once that is put right"
        )
