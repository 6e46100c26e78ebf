"""The run store: the default place for logs, and the index of the runs started on this machine.

An entry in the index also vouches for a log's header, which holds the commands that resuming
would run.
"""

import json
import os
from collections.abc import Iterator
from hashlib import sha256
from itertools import islice
from pathlib import Path
from typing import NamedTuple

from attrs import field, frozen
from platformdirs import user_state_path

from loopchart.audit.disk import write_atomically
from loopchart.audit.format import Header
from loopchart.audit.reader import LogReader
from loopchart.audit.spare import is_stored
from loopchart.engine.errors import ConfigError

_UNDER_WAY = "under-way"


class UnknownRun(ConfigError):
    """No stored run has that id."""


class IndexEntry(NamedTuple):
    """A run in the index. `header_hash` is None if its commands came from somebody else's log."""

    run: str
    log: str
    started_ms: int
    header_hash: str | None


def state_folder() -> Path:
    chosen = os.environ.get("LOOPCHART_STATE_DIR")
    return Path(chosen).absolute() if chosen else user_state_path("loopchart")


def current_folder() -> Path:
    try:
        return Path.cwd()
    except FileNotFoundError:
        raise ConfigError("the current folder has been deleted; `cd` to one that exists") from None


def real_path(log: Path) -> Path:
    """One spelling for a log, to show and to find it by."""
    return Path(os.path.realpath(log))


@frozen
class RunStore:
    """The runs kept under `root`, grouped by the `folder` in which each was started."""

    root: Path = field(factory=state_folder)

    def runs_folder(self, folder: Path) -> Path:
        """Where the runs of a folder are kept. It is made if need be."""
        runs = self.root / "runs" / _key(folder)
        try:
            runs.parent.mkdir(0o700, parents=True, exist_ok=True)
            runs.mkdir(0o700, exist_ok=True)
        except OSError as error:
            raise ConfigError(
                f"cannot keep runs in {self.root}: {error.strerror}; "
                "LOOPCHART_STATE_DIR chooses another folder"
            ) from None
        return runs

    def default_log(self, folder: Path, run_id: str) -> Path:
        return self.runs_folder(folder) / f"{run_id}.jsonl"

    def snapshots_folder(self, log: Path, run_id: str, folder: Path | None = None) -> Path:
        """Beside the log, unless a `git clean` in the run's `folder` would delete them there."""
        # Listing runs must not wait for these to be imported.
        from loopchart.actors.workspace.repositories import root_of
        from loopchart.actors.workspace.run_snapshots import beside

        apart = self.root / "snapshots" / _key(log / run_id)
        if folder is None or not folder.is_dir():
            return apart if apart.exists() else beside(log)
        exposed = log.is_relative_to(root_of(folder)) and not log.is_relative_to(self.root)
        return apart if exposed or apart.exists() else beside(log)

    def register(self, folder: Path, log: Path, *, trusted: bool = True) -> None:
        with LogReader(log) as reader:
            header = reader.header
        entry = IndexEntry(header.run, str(log), header.t, header.hash if trusted else None)
        path = self.runs_folder(folder) / f"{entry.run}.json"
        write_atomically(path, json.dumps(entry._asdict()).encode())

    def entries(self, folder: Path | None = None, id_prefix: str = "") -> Iterator[IndexEntry]:
        """The runs of one folder, or of all, whose logs still exist. The newest is first."""
        found = [
            entry
            for index in self.indexes(folder)
            for run in run_ids(index)
            if run.startswith(id_prefix) and (entry := read_entry(index, run))
        ]
        found.sort(key=lambda entry: entry.started_ms, reverse=True)
        return (entry for entry in found if is_stored(entry.log))

    def entry(self, run: str) -> IndexEntry:
        """By its whole id, which may come from anybody: it is never taken for a path."""
        for _, entry in self._lookup(run):
            if is_stored(entry.log):
                return entry
        raise UnknownRun(f"no run has the id {run!r:.80}")

    def indexes(self, folder: Path | None = None) -> list[Path]:
        """Where the entries of one folder's runs are, or those of each folder."""
        return list(filter(Path.is_dir, self.root.glob(f"runs/{_key(folder) if folder else '*'}")))

    def index_of(self, run: str, log: Path) -> Path | None:
        return next((index for index, each in self._lookup(run) if Path(each.log) == log), None)

    def socket_of(self, log: Path) -> Path:
        return self.root / "sockets" / _key(log)

    def output_of(self, log: Path) -> Path:
        """Where a run in the background prints."""
        return self.root / "output" / f"{_key(log)}.txt"

    def mark_under_way(self, run: str, log: Path) -> None:
        """Only a run that is in the index is ever recovered."""
        if not self.is_under_way(run) and self.index_of(run, log) is not None:
            (self.root / _UNDER_WAY).mkdir(0o700, exist_ok=True)
            (self.root / _UNDER_WAY / run).symlink_to(log)

    def unmark_under_way(self, run: str, log: Path) -> None:
        if self.is_under_way(run) and (mark := self.root / _UNDER_WAY / run).readlink() == log:
            mark.unlink()

    def is_under_way(self, run: str) -> bool:
        """Whether it is live, or its process died or handed it on."""
        return run.isalnum() and os.path.lexists(self.root / _UNDER_WAY / run)

    def under_way(self) -> Iterator[tuple[str, Path]]:
        """The id and the log of each such run."""
        for mark in self.root.glob(f"{_UNDER_WAY}/*"):
            try:
                log = mark.readlink()
            except OSError:
                continue  # it has just come to rest
            if is_stored(log):
                yield mark.name, log

    def trusts(self, header: Header) -> bool:
        """Whether this very header, and so its commands, was written here."""
        return any(entry.header_hash == header.hash for _, entry in self._lookup(header.run))

    def vouch_for(self, recipe: object) -> None:
        """For a recipe that a person has put in the place of a header's."""
        (path := self._voucher(recipe)).parent.mkdir(0o700, exist_ok=True)
        path.touch(0o600)

    def vouches_for(self, recipe: object) -> bool:
        return self._voucher(recipe).exists()

    def _voucher(self, recipe: object) -> Path:
        return self.root / "mends" / sha256(json.dumps(recipe, sort_keys=True).encode()).hexdigest()

    def find_log(self, run: str) -> Path:
        """The log for a path, a run's id or the start of one, or this folder's `last`."""
        if is_stored(run) and (run != "last" or os.path.isfile(run)):
            return Path(run)
        if run == "last":
            found = list(islice(self.entries(current_folder()), 1))
        else:
            folders = (current_folder(), None) if run else ()
            found = next(filter(None, (list(self.entries(each, run)) for each in folders)), [])
        if len(found) > 1:
            raise ConfigError(f"{run!r} could be any of: {', '.join(each.run for each in found)}")
        if not found:
            why = "this folder has no runs" if run == "last" else f"no run or log is named {run!r}"
            raise ConfigError(f"{why}; `loopchart runs --all` lists the runs")
        return Path(found[0].log)

    def _lookup(self, run: str) -> Iterator[tuple[Path, IndexEntry]]:
        is_id = isinstance(run, str) and run.isascii() and run.isalnum()
        for index in self.indexes() if is_id else ():
            if entry := read_entry(index, run):
                yield index, entry


def run_ids(index: Path) -> list[str]:
    return [name.removesuffix(".json") for name in os.listdir(index) if name.endswith(".json")]


def read_entry(index: Path, run: str) -> IndexEntry | None:
    """An unreadable entry hides one run from the list, and vouches for none."""
    try:
        with open(f"{index}/{run}.json", "rb", buffering=0) as file:
            return IndexEntry(**json.loads(file.read()))
    except (OSError, ValueError, TypeError):
        return None


def _key(folder: Path) -> str:
    return sha256(os.fsencode(folder.resolve())).hexdigest()[:16]
