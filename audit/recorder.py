"""Turns a run's records into the lines of its log."""

from typing import Any

from msgspec.structs import replace

from loopchart.audit.codec import Codec
from loopchart.audit.deltas import RecentValues
from loopchart.audit.format import (
    FORMAT_VERSION,
    Header,
    Upgrade,
    encode,
    fingerprint,
    sealed,
    to_record,
)
from loopchart.audit.reader import LogReader
from loopchart.audit.results import has_result, stored_result
from loopchart.audit.versions import versions_of
from loopchart.engine import Machine, Note, Spend, Step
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

    def start(
        self, machine: Machine[Any], run_id: str, time_ms: int, meta: dict[str, Any] | None = None
    ) -> Execution[Any]:
        """Queue a new run's header. The run has the machine as a reader of that will get it."""
        charts, versions = machine.outlines(), versions_of(machine)
        machine, config = self.codec.round_trip_machine(machine)
        header = Header(
            FORMAT_VERSION, run_id, time_ms, machine.name, fingerprint(charts), config, charts
        )
        header.meta, header.versions = self.codec.dump(meta or {}), versions
        self._queue(encode(header))
        return Execution(machine, run_id)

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
        arguments = self.codec.arguments
        try:
            line = to_record(record, stored_payload, run, self._spent, arguments.as_data)
            line.upgrade, self._upgrade = self._upgrade, None
            if has_result(line, run):
                line.result = stored_result(run, self.codec.long_texts)
            self._queue(self._recent.encode(line))
        except (UnloggableValue, UnicodeError) as error:
            raise ChartError(f"step {record.number} cannot be logged: {error}") from None
        self._spent = run.root.context.spent
        for call in record.calls if isinstance(record, Step) else ():
            arguments.detach(call)

    def _queue(self, text: bytes) -> None:
        self._hash, line = sealed(self._hash, memoryview(text)[:-1])
        self._queued.append(line)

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
