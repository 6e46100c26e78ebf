"""The stretch of a run's log that one workflow run holds."""

from typing import Any

from loopchart.audit.codec import detached, round_trip
from loopchart.audit.format import Header, Record, encode, to_record
from loopchart.engine import Note, Spend, Step
from loopchart.engine.errors import ChartError
from loopchart.engine.execution import Execution


class Segment:
    """A journal in memory, which Temporal rebuilds by replay. Lines get their hashes on export."""

    last_hash = ""
    admit = staticmethod(round_trip)

    def __init__(self, spent: Spend) -> None:
        self.lines = bytearray()
        self._spent = spent

    def append(self, record: Step | Note, stored_payload: Any, run: Execution[Any]) -> None:
        try:
            self.add(to_record(record, stored_payload, run, self._spent))
        except (TypeError, UnicodeError) as error:
            raise ChartError(f"step {record.number} cannot be logged: {error}") from None
        self._spent = run.root.context.spent
        for call in record.calls if isinstance(record, Step) else ():
            call.args = detached(call.args)

    def add(self, line: Header | Record) -> None:
        self.lines += encode(line) + b"\n"

    def commit(self) -> None:
        """The history is stored before any activity starts."""

    def repair(self) -> None:
        pass

    def close(self) -> None:
        pass
