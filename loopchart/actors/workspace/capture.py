"""Taking one snapshot: git finds the files that may have changed, and stores those that fit."""

import json
import os
import re
import shutil
import stat
import time
from collections import Counter
from collections.abc import Iterable
from concurrent.futures import ThreadPoolExecutor
from itertools import chain, islice
from pathlib import Path
from uuid import uuid4

from attrs import asdict, define, field

from loopchart.actors.workspace import ignore_rules
from loopchart.actors.workspace.borrowing import borrow, borrow_trees
from loopchart.actors.workspace.git import Git, folders_of, joined, split
from loopchart.actors.workspace.repositories import Repository, is_another_checkout, tracked_files
from loopchart.actors.workspace.statuses import Statuses
from loopchart.actors.workspace.store import LeftOut, Manifest, Store

MAX_FILE_BYTES = 50 * 2**20
MAX_STORE_BYTES = 4 * 2**30
# No file takes more than this part of the room that is left, so small ones fit to the last.
_PARTS_OF_ROOM = 16
_FOLDERS_SEARCHED = 1000
_RECENT_NS = 1_100_000_000
_PLACEHOLDER = "100644 e69de29bb2d1d6434b8b29ae775ad8c2e48c5391\t{}/" + ignore_rules.PARTIAL_FILE
_RULES = "info/exclude"


@define
class StoreState:
    """What one snapshot hands to the next.

    Attributes:
        committed: The tree of the user's latest commit at the start, if there was one.
        skipped: Paths that are no part of the work.
        absent: Files that were once listed and are not in the index now. They are looked for by
            name, since a tracked file belongs to the work even where a rule ignores it.
        recent: The change times of files that were fresh at the last snapshot. Git compares whole
            seconds, and so could miss a second change.
        folder_modes: The last known permissions of folders that others may not read.
        empty_folders: Those that were there with no file at the start, which no rewind removes.
    """

    root: str
    index: str = ""
    snapshot: str = ""
    committed: str = ""
    stored_bytes: int = 0
    skipped: list[str] = field(factory=list)
    absent: list[str] = field(factory=list)
    recent: dict[str, int] = field(factory=dict)
    folder_modes: dict[str, int] = field(factory=dict)
    empty_folders: list[str] = field(factory=list)

    @classmethod
    def of(cls, store: Store) -> "StoreState | None":
        stored = store.read_json("state.json")
        return stored and cls(**stored)

    def save(self, store: Store) -> None:
        store.write("state.json", json.dumps(asdict(self, recurse=False)).encode())


def listing_options(store: Store, state: StoreState) -> list[str]:
    """Make `git ls-files` list what is not in the index, by the rules of the start."""
    ours = [ignore_rules.PARTIAL_FILE, *map(ignore_rules.exactly, state.skipped)]
    rules = [f"--exclude-from={store.path / _RULES}", *(f"--exclude={rule}" for rule in ours)]
    return ["--others", "-z", *rules]


class Capture:
    """Use it once, with the store locked. `skipped` and `check` are as for `Snapshots`."""

    def __init__(self, store: Store, state: StoreState, skipped: Iterable[str], check: str) -> None:
        self._skipped_before, state.skipped = state.skipped, sorted({*state.skipped, *skipped})
        self._store, self._state, self._root, self._check = store, state, Path(state.root), check
        self._statuses = Statuses(self._root)
        self._index = state.index
        self._draft = f"index-{uuid4().hex}"
        self._began_ns = time.time_ns()
        self._entered: set[str] = set()

    def take(self) -> str:
        state = self._state
        if not state.snapshot:
            return self._take_first()
        last = self._store.manifest(state.snapshot)
        stale = self._stale()
        unnoticed = [
            path
            for path, status in self._statuses.of_files(state.recent.keys() - stale).items()
            if status.st_ctime_ns != state.recent[path]
        ]
        new = self._untracked(stale)
        paths = {*stale, *unnoticed, *new, *self._statuses.of_files(state.absent), *last.left_out}
        if newly_skipped := set(state.skipped) - set(self._skipped_before):
            paths.update(split(self._git().run("ls-files", "-z", "--", *newly_skipped)))
        self._drop(unnoticed)
        return self._record(last, paths, indexed=stale, seen=self._statuses.of_files(paths))

    def _take_first(self) -> str:
        self._index = self._draft
        repository = Repository.around(self._root)
        tracked: list[str] = []
        unusable: list[str] = []
        if repository is not None and repository.top == self._root:
            with ThreadPoolExecutor() as pool:
                committed = pool.submit(borrow_trees, repository, self._store)
                tracked, unusable = borrow(repository, self._store, self._draft, self._statuses)
            self._state.committed = committed.result()
            self._drop(unusable)
            if not tracked:
                tracked = unusable = tracked_files(self._root)
        else:
            repository = None
        stale = self._stale()
        new = self._freeze_rules(repository, tracked, stale)
        paths = {*unusable, *stale, *new, *self._skipped_among(tracked)}
        for nested in self._entered:
            paths.update(f"{nested}/{path}" for path in tracked_files(self._root / nested))
        seen = self._statuses.of_files([*tracked, *paths])
        modes = Counter(status.st_mode for status in seen.values())
        usual = max(
            (0o644, 0o664, 0o666, 0o640, 0o600), key=lambda mode: modes[stat.S_IFREG | mode]
        )
        self._state.empty_folders = self._empty_folders()
        blank = Manifest("", [usual, usual | (usual & 0o444) >> 2])
        return self._record(blank, paths, indexed=stale, seen=seen)

    def _freeze_rules(
        self, repository: Repository | None, tracked: list[str], stale: list[str]
    ) -> list[str]:
        """Returns the untracked files. Each listing may show more .gitignore files."""
        general = ignore_rules.general_rules(self._root, repository and repository.git_folder)
        files = {".gitignore", *_ignore_files(tracked)}
        while True:
            rules = [*general, *ignore_rules.rules_in(self._root, files)]
            self._store.write(_RULES, os.fsencode("".join(f"{rule}\n" for rule in rules)))
            new = self._untracked(stale, "--exclude=!.gitignore")
            if files.issuperset(_ignore_files(new)):
                return self._untracked(stale) if _ignore_files(new) else new
            files.update(_ignore_files(new))

    def _empty_folders(self) -> list[str]:
        options = listing_options(self._store, self._state)
        listed = split(self._git().run("ls-files", "--directory", *options))
        tops = (self._root / path for path in listed if path.endswith("/"))
        walks = (islice(os.walk(top), _FOLDERS_SEARCHED) for top in tops)
        return [
            os.path.relpath(folder, self._root)
            for folder, folders, files in chain.from_iterable(walks)
            if not folders and not files
        ]

    def _stale(self) -> list[str]:
        return split(self._git().run("diff-files", "--name-only", "-z"))

    def _untracked(self, stale: list[str], *options: str) -> list[str]:
        options = (*options, *listing_options(self._store, self._state))
        # Git lists no repository that has taken a file's place.
        hidden = [path for path in stale if self._statuses.of(f"{path}/.git")]
        while True:
            listed = split(self._git().run("ls-files", *options))
            nested = {*hidden, *(path[:-1] for path in listed if path.endswith("/"))}
            nested = set(filter(self._belongs, nested - self._entered))
            if not nested:
                return self._without_generated([p for p in listed if not p.endswith("/")])
            # Git enters a nested repository only if the index already has a file in it.
            self._entered |= nested
            entries = joined(map(_PLACEHOLDER.format, nested))
            self._editing().run("update-index", "--replace", "-z", "--index-info", stdin=entries)

    def _belongs(self, nested: str) -> bool:
        is_named = re.search(rf"(?<![\w.-]){re.escape(nested)}(?![\w.-])", self._check)
        return bool(is_named) or not is_another_checkout(self._root, nested)

    def _without_generated(self, new: list[str]) -> list[str]:
        marks = (path.rpartition("/") for path in new)
        folders = {up for up, _, name in marks if name in ignore_rules.GENERATED_FOLDER_MARKS}
        generated = tuple(
            f"{folder}/"
            for folder in folders
            if folder and not self._git().run("ls-files", "--", folder)
        )
        return [path for path in new if not path.startswith(generated)]

    def _skipped_among(self, paths: Iterable[str]) -> list[str]:
        prefixes = tuple(f"{path}/" for path in self._state.skipped)
        return [path for path in paths if f"{path}/".startswith(prefixes)] if prefixes else []

    def _record(
        self, last: Manifest, paths: set[str], indexed: list[str], seen: dict[str, os.stat_result]
    ) -> str:
        """Store `paths` anew. Of them, `indexed` have entries that are out of date.

        `seen` are all the files whose permissions may have changed.
        """
        state, skipped = self._state, self._skipped_among(paths)
        present = self._statuses.of_files(paths.difference(skipped))
        left_out = self._choose_left_out(present)
        kept = present.keys() - left_out.keys()
        placeholders = [f"{nested}/{ignore_rules.PARTIAL_FILE}" for nested in self._entered]
        self._drop([*(path for path in indexed if path not in kept), *skipped, *placeholders])
        if kept:
            adding = "--add", "--remove", "--replace", "-z", "--stdin"
            self._editing().run("update-index", *adding, stdin=joined(sorted(kept)))
        edited = self._index == self._draft
        tree = self._git().line("write-tree", "--missing-ok") if edited else last.tree

        held = seen.copy()
        for path in paths - kept:
            held.pop(path, None)
        modes = {path: mode for path, mode in last.modes.items() if path not in paths}
        usual = {stat.S_IFREG | mode for mode in last.usual_modes}
        for path, status in held.items():
            if status.st_mode not in usual and stat.S_ISREG(status.st_mode):
                modes[path] = stat.S_IMODE(status.st_mode)
        snapshot = self._store.save(Manifest(tree, last.usual_modes, modes, left_out))
        if edited or snapshot != state.snapshot or state.skipped != self._skipped_before:
            state.snapshot, state.index = snapshot, self._index
            state.absent = sorted({*state.absent, *paths}.difference(kept, skipped))
            self._note_recent_and_private(held)
            state.save(self._store)
            for file in self._store.path.glob("index-*"):
                if file.name != state.index:
                    file.unlink(missing_ok=True)
        return snapshot

    def _note_recent_and_private(self, held: dict[str, os.stat_result]) -> None:
        state, since = self._state, self._began_ns - _RECENT_NS
        state.recent = {path: changed for path, changed in state.recent.items() if changed > since}
        state.recent |= {
            p: each.st_ctime_ns for p, each in held.items() if each.st_ctime_ns > since
        }
        for folder in folders_of(held):
            if (status := self._statuses.of(folder)) and not status.st_mode & stat.S_IROTH:
                state.folder_modes[folder] = stat.S_IMODE(status.st_mode)

    def _choose_left_out(self, present: dict[str, os.stat_result]) -> dict[str, LeftOut]:
        left_out = {}
        if present and self._state.stored_bytes > MAX_STORE_BYTES - _PARTS_OF_ROOM * MAX_FILE_BYTES:
            # The count so far allows for no compression and no repeats, and now it matters.
            objects = self._store.path.glob("written/*/*")
            self._state.stored_bytes = sum(file.stat().st_size for file in objects)
        for path, status in sorted(present.items(), key=lambda item: item[1].st_size):
            size, is_link = status.st_size, stat.S_ISLNK(status.st_mode)
            parts = path.lower().split("/")
            if size > MAX_FILE_BYTES:
                reason = f"it is over {MAX_FILE_BYTES // 2**20} MB"
            elif size * _PARTS_OF_ROOM > MAX_STORE_BYTES - self._state.stored_bytes:
                reason = "the run's snapshots have no room for it"
            elif not (is_link or os.access(f"{self._root}/{path}", os.R_OK)):
                reason = "it cannot be read"
            elif ".git" in parts or (is_link and ".gitmodules" in parts):
                reason = "git refuses its name"
            else:
                self._state.stored_bytes += size
                continue
            left_out[path] = LeftOut(reason, size, status.st_mtime_ns)
        return left_out

    def _drop(self, paths: list[str]) -> None:
        if paths:
            self._editing().run(
                "update-index", "--force-remove", "-z", "--stdin", stdin=joined(paths)
            )

    def _git(self) -> Git:
        return self._store.git_in(self._root, self._index)

    def _editing(self) -> Git:
        if self._index != self._draft:
            if (self._store.path / self._index).exists():  # git writes none for an empty folder
                shutil.copy2(self._store.path / self._index, self._store.path / self._draft)
            self._index = self._draft
        return self._git()


def _ignore_files(paths: Iterable[str]) -> list[str]:
    return [path for path in paths if path.endswith("/.gitignore")]
