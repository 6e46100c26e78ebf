"""Turns a run's records into the lines of its log."""

from typing import Any

from msgspec.structs import replace

from loopchart.audit.codec import Codec
from loopchart.audit.deltas import RecentValues
from loopchart.audit.errors import LogError
from loopchart.audit.format import (
    FORMAT_VERSION,
    MAX_LINE_BYTES,
    SEAL_LENGTH,
    Header,
    Upgrade,
    encode,
    fingerprint,
    seal,
    to_record,
)
from loopchart.audit.reader import LogReader
from loopchart.audit.results import has_result, stored_result
from loopchart.audit.versions import versions_of
from loopchart.engine import Note, Spend, Step
from loopchart.engine.errors import ChartError, UnloggableValue
from loopchart.engine.execution import Execution


class Recorder:
    """A journal in memory, whose owner takes the lines and stores them."""

    def __init__(self, codec: Codec) -> None:
        self.codec = codec
        self._hash = b""
        self._queued: list[bytes] = []
        self._spent = Spend()
        self._recent = RecentValues()
        self._upgrade: Upgrade | None = None

    def continue_after(self, reader: LogReader, run: Execution[Any]) -> None:
        """Go on from the end of what `reader` has read."""
        self._hash = reader.last_hash.encode()
        self._spent = run.root.context.spent
        self._recent = reader.recent
        charts, was = run.machine.outlines(), reader.written_by
        now = Upgrade(FORMAT_VERSION, versions_of(run.machine), fingerprint(charts), charts)
        if replace(was, charts=charts) != now:
            self._upgrade = now

    @property
    def last_hash(self) -> str:
        return self._hash.decode()

    def admit(self, payload: Any) -> tuple[Any, Any]:
        return self.codec.round_trip(payload)

    def append(self, record: Step | Note, stored_payload: Any, run: Execution[Any]) -> None:
        line = to_record(record, stored_payload, run, self._spent)
        line.upgrade, self._upgrade = self._upgrade, None
        if has_result(line, run):
            line.result = stored_result(run, self.codec.long_texts)
        self._spent = run.root.context.spent
        try:
            for asked in line.calls:
                asked.args = self.codec.dump_args(asked.args)
            self.queue_text(memoryview(self._recent.encode(line))[:-1])
        except (UnloggableValue, TypeError, ValueError) as error:
            raise ChartError(f"the calls of step {line.n} cannot be logged: {error}") from None
        if isinstance(record, Step):
            for call in record.calls:
                call.args = self.codec.detached(call.args)

    def queue(self, header: Header) -> None:
        self.queue_text(encode(header)[:-1])

    def queue_text(self, body: bytes | memoryview) -> None:
        """Queue a line as it is written, up to its hash."""
        if len(body) + SEAL_LENGTH > MAX_LINE_BYTES:
            raise LogError(f"a line of the log would pass {MAX_LINE_BYTES >> 20} MiB")
        self._hash, ending = seal(self._hash, body)
        self._queued.append(b"".join((body, ending, b"\n")))

    def take_lines(self) -> bytes:
        """Those that are queued. Another thread may go on appending."""
        lines = self._queued[:]
        del self._queued[: len(lines)]
        return b"".join(lines)

    def commit(self) -> None:
        pass

    def repair(self) -> None:
        pass

    def close(self) -> None:
        pass
