"""Says where stored runs stand, without their machines' code and without taking them over.

Each folder's runs share a file of summaries, so that a list costs one `stat` for each run. It is
only a cache: a summary counts while its log has the size and time that it had then.
"""

import os
from contextlib import closing, suppress
from pathlib import Path

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from loopchart.audit.disk import write_atomically
from loopchart.audit.errors import LogError
from loopchart.audit.format import Move, Record
from loopchart.audit.reader import LogReader
from loopchart.audit.spare import is_live, is_stored
from loopchart.audit.status import RunStatus
from loopchart.engine import Rest, Spend, StateKind
from loopchart.runs.store import IndexEntry, RunStore, read_entry, run_ids

_SUMMARIES = "summaries"
_SPARE_LINES = 100


class ListedRun(Struct, kw_only=True, frozen=True, gc=False):
    """Where a run stands. The title of an unreadable one says what is wrong.

    Attributes:
        status: Its ending or pause, or else `running` or `interrupted`.
        cause: Tells apart the ways into one status, such as a question and a stall.
        needs_person: Whether all or part of it waits for a verdict or an answer.
        waiting: Each node that waits, with the number of the record at which it began to.
        records: The number of its last record.
    """

    run: str
    log: str
    started_ms: int
    machine: str = ""
    folder: str | None = None
    spent: Spend = Spend()
    status: str = "unreadable"
    cause: str | None = None
    kind: StateKind = StateKind.FAILURE
    title: str
    reason: str | None = None
    needs_person: bool = False
    waiting: dict[str, int] = {}
    records: int = 0


class CachedRun(Struct, array_like=True, gc=False):
    stamp: tuple[int, int]
    is_under_way: bool
    listed: ListedRun


_decode_summary = msgspec.json.Decoder(CachedRun).decode


class RunReader:
    """Reads a log as far as it goes, and on from there at each `catch_up`.

    Attributes:
        commands: The step that each command became, by its key.
        last_steps: The number of the last step that moved each node, and under None any part.
    """

    def __init__(self, log: str | Path) -> None:
        self.commands: dict[str, int] = {}
        self.last_steps: dict[str | None, int] = {}
        self._reader = LogReader(log)
        self._status = RunStatus(self._reader.header, self._reader.path)
        self._nodes: set[str | None] = set()
        self._waiting: dict[str, int] = {}
        self._records = 0
        self._is_under_way = True

    def catch_up(self) -> None:
        for record in self._reader:
            self._status.read(record)
            self._records = record.n
            if record.note is None:
                self._read_step(record)

    def summary(self) -> CachedRun:
        stamp = _stamp(str(self._reader.path))  # first, so that it is never newer than the rest
        self.catch_up()
        status, header = self._status, self._reader.header
        rest = status.rest()
        waits = waits_for_person(rest) and not self._is_under_way
        worktree = header.meta.get("worktree")  # a person knows the run by their own folder
        folder = worktree.get("main") if isinstance(worktree, dict) else header.meta.get("folder")
        listed = ListedRun(
            run=header.run,
            log=str(self._reader.path),
            started_ms=header.t,
            machine=header.machine,
            folder=folder if isinstance(folder, str) else None,
            spent=status.spent,
            status=rest.status,
            cause=rest.cause,
            kind=rest.kind,
            title=status.title,
            reason=rest.reason,
            needs_person=waits or bool(self._waiting),
            waiting=dict(self._waiting),
            records=self._records,
        )
        return CachedRun(stamp, self._is_under_way, listed)

    def close(self) -> None:
        self._reader.close()

    def _read_step(self, record: Record) -> None:
        self._is_under_way, self.last_steps[None] = record.rest is None, record.n
        if record.sender is not None:
            self.commands[record.sender.key] = record.n
        moves: list[Record | Move] = [record, *record.moves]
        for move in moves:
            if move.event == "launch":
                self._nodes.add(move.part)
            if move.part is not None and move.part in self._nodes:
                self.last_steps[move.part] = record.n
                self._waiting.pop(move.part, None)
                if move.target == "blocked":
                    self._waiting[move.part] = record.n


def waits_for_person(rest: Rest) -> bool:
    """A goal's question or stall is an ending too, but one that an answer reopens."""
    from loopchart.machines.turns.rules import QUESTION, STALLED  # which a cached list never needs

    return rest.kind is StateKind.PAUSE or rest.cause in (QUESTION, STALLED)


def list_runs(store: RunStore, folder: Path | None = None) -> list[ListedRun]:
    """The runs of one folder, or of all. The newest is first."""
    found = [each for index in store.indexes(folder) for each in _list_index(index)]
    return sorted(found, key=lambda each: each.started_ms, reverse=True)


def read_listed(log: Path) -> ListedRun:
    with closing(RunReader(log)) as reader:
        return reader.summary().listed


def listed_run(entry: IndexEntry) -> ListedRun:
    return _summarise(entry).listed


def _list_index(index: Path) -> list[ListedRun]:
    known, lines = _read_summaries(index / _SUMMARIES)
    kept, new = [], []
    for run in run_ids(index):
        summary = known.get(run)
        if summary is not None and summary.stamp == _stamp(summary.listed.log) != (0, 0):
            kept.append(summary)
        elif (entry := read_entry(index, run)) and is_stored(entry.log):
            new.append(_summarise(entry))
    if lines > 2 * len(kept) + _SPARE_LINES:
        with suppress(OSError):
            write_atomically(index / _SUMMARIES, msgspec.json.Encoder().encode_lines(kept))
    keep_summaries(index, [each for each in new if each.stamp != (0, 0)])
    return [*map(_as_it_is_now, kept), *(each.listed for each in new)]


def _as_it_is_now(summary: CachedRun) -> ListedRun:
    listed = summary.listed
    if not summary.is_under_way:
        return listed
    if is_live(Path(listed.log)):
        return replace(listed, status="running", kind=StateKind.ACTIVE, reason=None)
    return replace(listed, status="interrupted", kind=StateKind.PAUSE)


def _summarise(entry: IndexEntry) -> CachedRun:
    try:
        with closing(RunReader(entry.log)) as reader:
            summary = reader.summary()
        if summary.listed.run != entry.run:
            raise LogError(f"{entry.log} now holds another run")
    except LogError as why:
        listed = ListedRun(
            run=entry.run, log=entry.log, started_ms=entry.started_ms, title=str(why)
        )
        return CachedRun((0, 0), False, listed)
    return summary


def _stamp(log: str) -> tuple[int, int]:
    try:
        found = os.stat(log)
    except OSError:
        return 0, 0
    return found.st_size, found.st_mtime_ns


def _read_summaries(path: Path) -> tuple[dict[str, CachedRun], int]:
    try:
        lines = path.read_bytes().splitlines()
    except OSError:
        return {}, 0
    known = {}
    for line in lines:
        try:
            summary = _decode_summary(line)
        except (msgspec.DecodeError, UnicodeError):
            continue
        known[summary.listed.run] = summary
    return known, len(lines)


def keep_summaries(index: Path, summaries: list[CachedRun]) -> None:
    """Spare the next listing the reading of these logs."""
    if summaries:
        with (
            suppress(OSError, UnicodeError),
            open(index / _SUMMARIES, "ab", opener=_private) as file,
        ):
            file.write(msgspec.json.Encoder().encode_lines(summaries))


def _private(path: str, flags: int) -> int:
    return os.open(path, flags, 0o600)
