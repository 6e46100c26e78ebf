"""Reads a log into the steps that the page shows. run.js is the other side of this format."""

from typing import Any

from msgspec import Struct

from loopchart.audit.errors import LogError
from loopchart.audit.format import CallRecord, Record
from loopchart.audit.reader import LogReader
from loopchart.audit.tags import plain
from loopchart.diagrams.report.fields import Field, Texts, readable
from loopchart.diagrams.trace import Trace, TracedMove
from loopchart.diagrams.workflow import read_workflow
from loopchart.engine import NoteKind, Rest, Spend
from loopchart.engine.amounts import format_spend

MAX_RECORDS = 250_000
TEXT_BUDGET = 24_000_000
"""The characters of payload on one page. In a larger log, each record gets its share of them."""

_LEAST_ALLOWANCE = 1_200
_LONGEST_REASON = 2_000
_NOTHING = Spend()
_BOOKKEEPING = (NoteKind.HEARTBEAT, NoteKind.MEMO)

# A log holds arguments by position alone.
_ARGUMENT_NAMES = {
    ("dispatcher", 2): ("prompt", "attempt"),
    ("verifier", 2): ("result", "attempt"),
    ("respawn_worker", 3): ("task_id", "rejection", "attempt_number"),
    ("sleep", 1): ("milliseconds",),
}


class TimelineCall(Struct, omit_defaults=True):
    id: int
    actor: str
    fields: list[Field]
    part: str | None = None


class TimelineStep(Struct, omit_defaults=True):
    """A row of the timeline.

    Attributes:
        elapsed: Running time, which leaves out pauses and downtime.
        total: The run's tokens and dollars so far, if they have changed.
        used: What the call that it answers has spent.
    """

    n: int
    t: int
    elapsed: int
    fields: list[Field]
    note: NoteKind | None = None
    part: str | None = None
    call: int | None = None
    event: str | None = None
    moves: list[TracedMove] = []
    calls: list[TimelineCall] = []
    withdrawn: list[int] = []
    total: tuple[int, float] | None = None
    used: str = ""
    rest: Rest | None = None


class Timeline:
    """Give it each record in turn. Step 0 stands for the header, and shows the configuration.

    Attributes:
        pending: The calls that are still unanswered.
        last_spend: What the last record added to the run's spend.
    """

    def __init__(self, reader: LogReader) -> None:
        header = reader.header
        self.reader = reader
        self.trace = Trace(header)
        self.workflow = read_workflow(header.charts, header.config)
        self.texts = Texts()
        self.last_spend = self._total = self._listed_total = Spend()
        self._used: dict[int | None, Spend] = {}
        self.pending: set[int] = set()
        self._time, self._elapsed = header.t, 0
        self._share = TEXT_BUDGET / max(TEXT_BUDGET, reader.path.stat().st_size)
        settings = [
            field
            for each in (header.meta, header.config)
            for field in self.texts.fields(plain(each), self._allowance())
        ]
        self.steps = [TimelineStep(0, header.t, 0, settings)]

    def text(self, text: str) -> int:
        """Its index among the page's texts. It is cut like those of the record just read."""
        return self.texts.add(text, self._allowance())

    def read(self, record: Record) -> None:
        if record.n > MAX_RECORDS:
            raise LogError(
                f"{self.reader.path} has more than {MAX_RECORDS:,} records, which is too many "
                "for one page; read it with `loopchart show`"
            )
        if self.pending and record.note is not NoteKind.RESUMED:
            self._elapsed += max(0, record.t - self._time)
        self._time = record.t
        if record.note is None:
            self.pending.update(call.id for call in record.calls)
            self.pending.difference_update([record.call, *record.withdrawn])
        self._count(record)
        if record.note not in _BOOKKEEPING:
            self.steps.append(self._step(record))
            self._listed_total = self._total
        if record.upgrade is not None or record.note is NoteKind.MENDED:
            outlines = [chart.outline for chart in self.trace.charts]
            self.workflow = read_workflow(outlines, self.trace.config)

    def _count(self, record: Record) -> None:
        """An agent's spend comes in memos, which are no steps, ahead of its answer."""
        self.last_spend = _NOTHING
        if record.spent is not None:
            total = record.spent.as_spend()
            self.last_spend, self._total = total.since(self._total), total
            self._used[record.call] = self._used.get(record.call, _NOTHING).joined(self.last_spend)

    def _step(self, record: Record) -> TimelineStep:
        allowance = self._allowance() // (1 + len(record.calls))
        calls = [
            TimelineCall(
                call.id, call.actor, self.texts.fields(plain(_named(call)), allowance), call.part
            )
            for call in record.calls
        ]
        return TimelineStep(
            record.n,
            record.t,
            self._elapsed,
            self.texts.fields(plain(record.payload), allowance),
            record.note,
            record.part,
            record.call,
            record.event,
            self.trace.follow(record),
            calls,
            record.withdrawn,
            None if self._total == self._listed_total else self._total[:2],
            format_spend(self._used.pop(record.call, _NOTHING)),
            record.rest and readable_rest(record.rest),
        )

    def _allowance(self) -> int:
        # A short log can stand for far more text, since it stores what repeats as a delta.
        if self._share == 1 and self.texts.length < TEXT_BUDGET:
            return TEXT_BUDGET
        return max(int(len(self.reader.body) * self._share), _LEAST_ALLOWANCE)


def readable_rest(rest: Rest) -> Rest:
    reason = rest.reason and readable(rest.reason, _LONGEST_REASON)
    return Rest(rest.status, rest.kind, reason, rest.cause)


def _named(call: CallRecord) -> Any:
    if not isinstance(call.args, list):
        return call.args
    if names := _ARGUMENT_NAMES.get((call.actor, len(call.args))):
        return dict(zip(names, call.args, strict=True))
    return call.args[0] if len(call.args) == 1 else {"argument": call.args}
