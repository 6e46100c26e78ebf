"""All the snapshots of one run, and the list of its rewinds.

A workflow's nodes may work in several repositories. Each has a store, and is called by its path
from the run's own, which is ".".
"""

import json
import os
import shutil
from collections.abc import Iterable
from functools import cached_property
from hashlib import sha256
from pathlib import Path

from attrs import asdict, frozen

from loopchart.actors.workspace.repositories import Repository, root_of
from loopchart.actors.workspace.snapshots import Snapshots
from loopchart.actors.workspace.store import Store, link_or_copy

MAIN_ROOT = "."
_REWINDS = "rewinds.json"


def beside(log: Path) -> Path:
    return log.with_name(f"{log.name}.snapshots")


@frozen
class Rewind:
    """One time that a command replaced files.

    Attributes:
        before: By root, the snapshot that undoes it.
        message: What an agent that goes on afterwards is told, if anything.
    """

    before: dict[str, str]
    message: str = ""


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

    @cached_property
    def main(self) -> Snapshots:
        return self._open("main", self._folder)

    def at(self, root: str) -> Snapshots:
        if root == MAIN_ROOT:
            return self.main
        if root not in self._stores:
            name = sha256(os.fsencode(root)).hexdigest()[:16]
            self._stores[root] = self._open(name, Path(os.path.normpath(self.main.root / root)))
        return self._stores[root]

    def root_covering(self, folder: Path) -> str:
        if folder == self._folder:
            return MAIN_ROOT
        if folder not in self._roots:
            root, main = root_of(folder), self.main.root
            if root.is_relative_to(main) and Repository.around(root) is None:
                root = main
            if not folder.is_dir():  # an earlier node may yet make it a repository
                return os.path.relpath(root, main)
            self._roots[folder] = os.path.relpath(root, main)
        return self._roots[folder]

    def rewinds(self) -> list[Rewind]:
        return [Rewind(**each) for each in Store(self.path).read_json(_REWINDS) or ()]

    def note_rewind(self, rewind: Rewind) -> None:
        listed = [asdict(each) for each in (*self.rewinds(), rewind)]
        Store(self.path).write(_REWINDS, json.dumps(listed).encode())

    def copy_to(self, path: Path) -> None:
        """For a fork. The two share their disk space."""
        others = shutil.ignore_patterns("lock", "*.draft", "*.lock", "tmp_*", _REWINDS)
        for store in self.path.glob("*/state.json"):
            path.mkdir(0o700, parents=True, exist_ok=True)
            with Store(store.parent).locked():
                target = path / store.parent.name
                shutil.copytree(store.parent, target, ignore=others, copy_function=link_or_copy)

    def _open(self, name: str, folder: Path) -> Snapshots:
        ignore = [self._folder / path for path in self._ignore]
        return Snapshots(self.path / name, folder, ignore=ignore, check=self._check)
