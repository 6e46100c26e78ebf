"""All the snapshots of one run, and the list of its rewinds.

A workflow's nodes may work in several repositories. Each has a store, and is called by its path
from the run's own, which is ".". The main tree of a worktree is called by its absolute path, and
a node's own worktree by that node.
"""

import json
import os
import shutil
import threading
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from functools import cached_property
from hashlib import sha256
from pathlib import Path

from attrs import asdict, evolve, field, frozen

from loopchart.actors.workspace.repositories import Repository, root_of
from loopchart.actors.workspace.snapshots import Snapshots
from loopchart.actors.workspace.store import Store, link_or_copy
from loopchart.actors.workspace.worktree import NODE_SEPARATOR

MAIN_ROOT = "."
NODE_ROOT = "worktree:"
_REWINDS, _TRIAL = "rewinds.json", "trial.json"


def beside(log: Path) -> Path:
    return log.with_name(f"{log.name}.snapshots")


@frozen
class Rewind:
    """One time that a command replaced files.

    Attributes:
        action: What was done, in a few words.
        before: By root, the snapshot that undoes it.
        message: What an agent that goes on afterwards is told, if anything.
        undoes: The number of the rewind that it takes back. They count from 1.
        targets: By root, the snapshot that it puts in place.
        finishes_last: It began from what a killed rewind left, so the two are undone together.
        merged: For a merge, the worktree's root with the snapshot that was taken from it.
    """

    action: str
    before: dict[str, str]
    message: str = ""
    undoes: int | None = None
    targets: dict[str, str] = field(factory=dict)
    finishes_last: bool = False
    finished: bool = False
    merged: dict[str, str] = field(factory=dict)


class RunSnapshots:
    """`path` holds the stores. The other arguments are those of `Snapshots`."""

    def __init__(
        self, path: Path, folder: Path, ignore: Iterable[Path] = (), check: str = ""
    ) -> None:
        self.path = path
        self._folder = folder
        self._ignore = (path, *ignore)
        self._check = check
        self._stores: dict[str, Snapshots] = {}
        self._roots: dict[Path, str] = {}
        self._listing = threading.Lock()  # judges in several folders put files back at once

    @cached_property
    def main(self) -> Snapshots:
        return self._open("main", self._folder)

    def at(self, root: str) -> Snapshots:
        if root == MAIN_ROOT:
            return self.main
        if root not in self._stores:
            name = sha256(os.fsencode(root)).hexdigest()[:16]
            folder = root if os.path.isabs(root) else os.path.normpath(self.main.root / root)
            if root.startswith(NODE_ROOT):
                folder = f"{self._node_homes}{root.removeprefix(NODE_ROOT)}/{self.main.root.name}"
            self._stores[root] = self._open(name, Path(folder))
        return self._stores[root]

    def root_covering(self, folder: Path) -> str:
        if folder == self._folder:
            return MAIN_ROOT
        if str(folder).startswith(self._node_homes):
            return NODE_ROOT + str(folder).removeprefix(self._node_homes).partition("/")[0]
        if folder not in self._roots:
            root, main = root_of(folder), self.main.root
            if root.is_relative_to(main) and Repository.around(root) is None:
                root = main
            if not folder.is_dir():  # an earlier node may yet make it a repository
                return os.path.relpath(root, main)
            self._roots[folder] = os.path.relpath(root, main)
        return self._roots[folder]

    @cached_property
    def _node_homes(self) -> str:
        """What the path of every node's worktree starts with."""
        return f"{self.main.root.parent}{NODE_SEPARATOR}"

    def rewinds(self) -> list[Rewind]:
        return [Rewind(**each) for each in Store(self.path).read_json(_REWINDS) or ()]

    @contextmanager
    def rewinding(self, rewind: Rewind) -> Iterator[int]:
        """Notes it before any file changes, and again when it is over. Gives its number."""
        with self._listing:
            rewinds = self.rewinds()
            if rewinds and self._is_half_way(rewinds[-1], rewind.before):
                rewind = evolve(rewind, finishes_last=True)
            self._write(_REWINDS, [*map(asdict, rewinds), asdict(rewind)])
        yield (number := len(rewinds) + 1)
        with self._listing:
            rewinds = self.rewinds()
            rewinds[number - 1 : number] = [evolve(rewind, finished=True)]
            self._write(_REWINDS, list(map(asdict, rewinds)))

    def next_to_undo(self) -> int | None:
        """Undoing again and again walks back through the rewinds."""
        standing: list[int] = []
        for number, rewind in enumerate(self.rewinds(), 1):
            if rewind.undoes in standing and rewind.finished:
                standing = [each for each in standing if each < rewind.undoes]
            elif rewind.undoes not in standing and not rewind.finishes_last:
                standing.append(number)
        return standing[-1] if standing else None

    @contextmanager
    def trying(self, root: str, snapshot: str, paths: list[str]) -> Iterator[dict[str, str]]:
        """Has some files as in a snapshot for a while. Gives those that it could not change."""

        def note(saved: str) -> None:
            self._write(_TRIAL, [root, saved, paths])

        try:
            yield self.at(root).restore(snapshot, paths, on_saved=note).not_restored
        finally:
            self._end_trial()

    def recover(self) -> None:
        """After a kill within `trying`. A person may have edited since, so this can be undone."""
        if trial := Store(self.path).read_json(_TRIAL):
            before = {trial[0]: self.at(trial[0]).take()}
            with self.rewinding(Rewind("recovered after a kill", before)):
                self._end_trial()

    def delete(self) -> None:
        # Renamed first, so that a kill leaves no half of a store in use.
        doomed = self.path.with_name(f"{self.path.name}.deleted")
        shutil.rmtree(doomed, ignore_errors=True)
        if self.path.exists():
            shutil.rmtree(self.path.rename(doomed))

    def copy_to(self, path: Path) -> None:
        """For a fork. The two share their disk space."""
        others = shutil.ignore_patterns("lock", "*.draft", "*.lock", "tmp*")
        for store in self.path.glob("*/state.json"):
            path.mkdir(0o700, parents=True, exist_ok=True)
            with Store(store.parent).locked():
                target = path / store.parent.name
                shutil.copytree(store.parent, target, ignore=others, copy_function=link_or_copy)

    def _open(self, name: str, folder: Path) -> Snapshots:
        ignore = [self._folder / path for path in self._ignore]
        return Snapshots(self.path / name, folder, ignore=ignore, check=self._check)

    def _is_half_way(self, rewind: Rewind, now: dict[str, str]) -> bool:
        """Whether it was killed, and each file is still as before it or as it would be after."""
        if rewind.finished or rewind.undoes or rewind.targets.keys() != now.keys():
            return False
        for root, snapshot in now.items():
            ends = rewind.before[root], rewind.targets[root]
            old, new = ({c.path for c in self.at(root).changes(end, snapshot)} for end in ends)
            if old & new:
                return False
        return True

    def _end_trial(self) -> None:
        if trial := Store(self.path).read_json(_TRIAL):
            self.at(trial[0]).restore(*trial[1:])
            (self.path / _TRIAL).unlink()

    def _write(self, name: str, value: object) -> None:
        Store(self.path).write(name, json.dumps(value).encode())
