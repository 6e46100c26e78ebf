"""Looks at stored runs, live or not, without their machines' code and without taking them over."""

import time
from collections.abc import Iterator
from pathlib import Path

from attrs import field, frozen

from loopchart.audit import LogError
from loopchart.audit.format import Record
from loopchart.audit.reader import LogReader
from loopchart.audit.spare import is_live
from loopchart.audit.status import RunStatus
from loopchart.engine import Spend, StateKind
from loopchart.runs.store import IndexEntry, RunStore

_POLL_SECONDS = 0.2


@frozen(kw_only=True)
class ListedRun:
    """One line of a list of runs. The title of an unreadable one says what is wrong."""

    run: str
    log: str
    started_ms: int
    machine: str = ""
    folder: str | None = None
    spent: Spend = field(factory=Spend)
    status: str = "unreadable"
    cause: str | None = None
    kind: StateKind = StateKind.FAILURE
    title: str


def list_runs(store: RunStore, folder: Path | None = None) -> list[ListedRun]:
    """The runs of one folder, or of all. The newest is first."""
    return [_listed(entry) for entry in store.entries(folder)]


def follow(reader: LogReader) -> Iterator[Record]:
    """The reader's records, and then each new one for as long as the run is live."""
    while True:
        live = is_live(reader.path)
        yield from reader
        if not live:
            return
        time.sleep(_POLL_SECONDS)


def _listed(entry: IndexEntry) -> ListedRun:
    try:
        with LogReader(entry.log) as reader:
            if reader.header.run != entry.run:
                raise LogError(f"{entry.log} now holds another run")
            status = RunStatus(reader.header, reader.path)
            for record in reader:
                status.read(record)
    except LogError as error:
        return ListedRun(
            run=entry.run, log=entry.log, started_ms=entry.started_ms, title=str(error)
        )
    rest = status.rest()
    return ListedRun(
        run=entry.run,
        log=entry.log,
        started_ms=entry.started_ms,
        machine=status.header.machine,
        folder=status.header.meta.get("folder"),
        spent=status.spent,
        status=rest.status,
        cause=rest.cause,
        kind=rest.kind,
        title=status.title,
    )
