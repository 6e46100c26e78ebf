"""Snapshots of the files that a run works on."""

import os
import posixpath
import re
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from functools import cached_property
from itertools import filterfalse, groupby
from pathlib import Path
from typing import NamedTuple

from loopchart.actors.workspace.capture import Capture, StoreState, listing_options
from loopchart.actors.workspace.changes import Change, ChangeKind
from loopchart.actors.workspace.git import GitFailed, WorkspaceError, folders_of, split
from loopchart.actors.workspace.merging import Merged, merge, replaced
from loopchart.actors.workspace.repositories import committed_trees, root_of
from loopchart.actors.workspace.restoring import TreeEntry, remove_files, write_files
from loopchart.actors.workspace.statuses import Statuses
from loopchart.actors.workspace.store import EMPTY_TREE, Manifest, Store
from loopchart.actors.workspace.uncommitted import drops_edits

_KINDS = {"A": ChangeKind.ADDED, "D": ChangeKind.DELETED}
_TRIES = 3
_Path = str | os.PathLike[str]

_PAIR_OF_TREES = re.compile(rb"^[0-9a-f]{40,} [0-9a-f]{40,}\n", re.MULTILINE)


class Restored(NamedTuple):
    """What `Snapshots.restore` did.

    Attributes:
        before: The snapshot that undoes it.
        after: The files as they are now.
        not_restored: Each file that still differs from what was asked for, with the reason.
    """

    before: str
    after: str
    not_restored: dict[str, str]


class Snapshots:
    """The snapshots in one store. Each is named by a hash, which is equal for equal files.

    They cover `root`: the repository around the folder, or else the folder. Paths are relative
    to that, and where a method takes `paths`, a folder stands for all that is in it. The methods
    block, and threads and processes may share a store.

    Args:
        store: Its folder, which the first snapshot makes.
        folder: The work folder. A store that has a snapshot remembers its own.
        ignore: Paths that are no part of the work, such as a log. The store remembers them.
        check: A command that judges the work. A nested checkout that it names is part of the work.
        whole_repository: False covers the folder alone.
    """

    def __init__(
        self,
        store: _Path,
        folder: _Path = ".",
        *,
        ignore: Iterable[_Path] = (),
        check: str = "",
        whole_repository: bool = True,
    ) -> None:
        self._store = Store(Path(store).resolve())
        self._folder = Path(folder).absolute()
        self._ignore = [self._store.path, *((self._folder / path).resolve() for path in ignore)]
        self._check = check
        self._whole_repository = whole_repository

    @property
    def store(self) -> Path:
        return self._store.path

    @cached_property
    def root(self) -> Path:
        if state := StoreState.of(self._store):
            return Path(state.root)
        return root_of(self._folder) if self._whole_repository else self._folder.resolve()

    def __contains__(self, snapshot: str) -> bool:
        return self._store.has(snapshot)

    def take(self) -> str:
        """Store the files as they are now."""
        with self._locked():
            return self._take()

    def changes(self, before: str, after: str) -> tuple[Change, ...]:
        """The files that differ, by path. Those that were left out count too."""
        old, new = self._store.manifest(before), self._store.manifest(after)
        found = {change.path: change for change, _ in self._differences(old, new)}
        for path in {*old.modes, *new.modes} - found.keys():
            if old.modes.get(path) != new.modes.get(path):
                found[path] = Change(path, ChangeKind.MODIFIED)
        for path in {*old.left_out, *new.left_out}:
            was, now = old.left_out.get(path), new.left_out.get(path)
            if was != now:
                one_sided = ChangeKind.ADDED if now else ChangeKind.DELETED
                in_both = path in found or (was and now)
                found[path] = Change(path, ChangeKind.MODIFIED if in_both else one_sided)
        return tuple(found[path] for path in sorted(found))

    def discarded(self, before: str, after: str) -> list[str]:
        """The files whose uncommitted work is gone, as after `git reset --hard` or `git clean`."""
        committed, git = self._state().committed, self._store.git
        old, new = map(self._store.manifest, (before, after))
        if not committed:
            return []
        command = "diff-tree", "-r", "-z", "--name-only", "--no-renames", committed
        try:
            edited, differing = (set(split(git.run(*command, each.tree))) for each in (old, new))
        except GitFailed:  # the repository's objects have another kind of hash
            return []
        changed = {each.path: each.kind for each in self.changes(before, after)}
        gone = [
            path
            for path, kind in changed.items()
            if path not in differing
            or (
                path in edited
                and kind is ChangeKind.MODIFIED
                and drops_edits(git, path, committed, old.tree, new.tree)
            )
        ]
        # The commit holds no file of a repository within it.
        nested = (each for each in folders_of(changed) if (self.root / each / ".git").exists())
        return sorted(filterfalse(_chooser(nested), set(gone).difference(new.left_out)))

    def as_committed(self, snapshot: str, paths: list[str]) -> str:
        """A snapshot with these files as they were committed at the start."""
        if not paths:
            return snapshot
        manifest = self._store.manifest(snapshot)
        entries = self._entries(Manifest(self._state().committed, manifest.usual_modes))
        with self._locked():
            return replaced(self._store, manifest, paths, entries)

    def diff(
        self,
        before: str,
        after: str,
        paths: Iterable[str] | None = None,
        *,
        exclude: Iterable[str] = (),
        prefix: str = "",
        binary: bool = False,
    ) -> bytes:
        """A unified diff.

        Args:
            prefix: Goes before each path.
            binary: Hold binary files too, in the form that `git apply` takes.
        """
        pairs = [(before, after)]
        return self.diffs(pairs, paths, exclude=exclude, prefix=prefix, binary=binary)[0]

    def diffs(
        self,
        pairs: Iterable[tuple[str, str]],
        paths: Iterable[str] | None = None,
        *,
        exclude: Iterable[str] = (),
        prefix: str = "",
        binary: bool = False,
    ) -> list[bytes]:
        """The `diff` of each pair of snapshots, from as few runs of git as can be."""
        manifests = [tuple(map(self._store.manifest, pair)) for pair in pairs]
        chosen, excluded = None if paths is None else list(paths), list(exclude)
        if chosen == []:
            return [b""] * len(manifests)
        wanted = [f":(literal){path}" for path in chosen or ()]
        prefixes = f"--src-prefix=a/{prefix}", f"--dst-prefix=b/{prefix}"
        options = ["--stdin", "-r", "--patch", *prefixes, *["--binary"] * binary]
        git, found = self._store.git.using(GIT_LITERAL_PATHSPECS="0"), []
        # A file that has outgrown the cap is not in the tree, but it has not been deleted.
        for left_out, alike in groupby(manifests, lambda two: {*two[0].left_out, *two[1].left_out}):
            unknown = [f":(exclude,literal){path}" for path in {*left_out, *excluded}]
            trees = "".join(f"{old.tree} {new.tree}\n" for old, new in alike).encode()
            output = git.run("diff-tree", *options, "--", *wanted, *unknown, stdin=trees)
            found += _PAIR_OF_TREES.split(output)[1:]
        if len(found) != len(manifests):  # git only warns of a tree that it cannot read
            raise WorkspaceError(f"a snapshot in {self._store.path} is damaged")
        return found

    def files(self, snapshot: str, paths: Iterable[str] | None = None) -> list[str]:
        chosen = ["."] if paths is None else list(paths)
        within = posixpath.commonpath(chosen or ["."]) or "."
        stored = (entry.path for entry in self._entries(self._store.manifest(snapshot), within))
        return list(filter(_chooser(None if "." in chosen else chosen), stored))

    def taken_ns(self, snapshot: str) -> int:
        """When these files were first stored."""
        return (self.store / "snapshots" / snapshot).stat().st_mtime_ns

    def left_out(self, snapshot: str) -> dict[str, str]:
        """The files that it lists but does not hold, each with the reason."""
        return {path: each.reason for path, each in self._store.manifest(snapshot).left_out.items()}

    def read(self, snapshot: str, path: str) -> bytes | None:
        """A file's content, or a link's target. None if the snapshot holds no such file."""
        tree = self._store.manifest(snapshot).tree
        try:
            return self._store.git.run("cat-file", "blob", f"{tree}:{path}")
        except GitFailed:
            return None

    def export(self, snapshot: str, folder: _Path, paths: Iterable[str] | None = None) -> None:
        """Write the files into another folder, over any of the same name. Nothing is deleted."""
        manifest, is_chosen = self._store.manifest(snapshot), _chooser(paths)
        entries = [entry for entry in self._entries(manifest) if is_chosen(entry.path)]
        os.makedirs(folder, exist_ok=True)
        modes = self._state().folder_modes
        for path, why in write_files(self._store, manifest, entries, Path(folder), modes).items():
            raise WorkspaceError(f"cannot put {path!r} into {os.fspath(folder)}: {why}")

    def restore(
        self,
        snapshot: str,
        paths: Iterable[str] | None = None,
        *,
        on_saved: Callable[[str], object] | None = None,
    ) -> Restored:
        """Make the files, or some of them, as they were. Files added since then are deleted.

        It takes a snapshot first, and never deletes or overwrites what that does not hold. If it
        is killed, every file is whole, and calling it again finishes the job.

        Args:
            on_saved: Gets that snapshot before any file changes, to note it somewhere safe.
        """
        target, is_chosen = self._store.manifest(snapshot), _chooser(paths)
        with self._locked():
            self.root.mkdir(parents=True, exist_ok=True)
            before = self._take()
            if on_saved:
                on_saved(before)
            reasons = self._put_back(self._store.manifest(before), target, is_chosen)
            after = self._take()
        differing = [each.path for each in self.changes(after, snapshot) if is_chosen(each.path)]
        unexplained = "it could not be changed, or something has changed it again"
        return Restored(before, after, {path: reasons.get(path, unexplained) for path in differing})

    def adopt(self, other: "Snapshots", *snapshots: str) -> None:
        """Make snapshots of another folder, such as a worktree, usable here."""
        with self._locked():
            self._store.link_objects_of(other._store)
            for snapshot in snapshots:
                self._store.save(other._store.manifest(snapshot))

    def merge(
        self, base: str, ours: str, theirs: str, *, labels: tuple[str, str] | None = None
    ) -> Merged:
        """A snapshot of `ours` with the changes from `base` to `theirs`, or else the conflicts.

        Args:
            labels: Of ours and theirs. With them there is a snapshot all the same, in which text
                has conflict markers, and any other file in conflict is ours, if we have one.
        """
        manifests = list(map(self._store.manifest, (base, ours, theirs)))
        with self._locked():
            return merge(self._store, manifests, list(map(self._entries, manifests)), labels)

    def without(self, snapshot: str, paths: list[str]) -> str:
        """A snapshot that lacks these files. The folder is not touched."""
        with self._locked():
            manifest = self._store.manifest(snapshot)
            return replaced(self._store, manifest, paths, []) if paths else snapshot

    def skipped(self) -> list[str]:
        """The paths that are no part of the work, such as a log."""
        return self._state().skipped

    def ignored(self) -> list[str]:
        """What the rules of the start ignore now. A folder ends in a slash, and is not entered."""
        with self._locked():
            if not (state := self._state()).snapshot or not self.root.exists():
                return []
            options = "--ignored", "--directory", *listing_options(self._store, state)
            listed = split(self._store.git_in(self.root, state.index).run("ls-files", *options))
        return sorted(path for path in listed if path.rstrip("/") not in state.skipped)

    def ignored_commits(self) -> dict[str, str]:
        """For each ignored repository inside the root, a hash of what is committed in it."""
        folders = [path[:-1] for path in self.ignored() if path.endswith("/")]
        return committed_trees(self.root, folders)

    @contextmanager
    def _locked(self) -> Iterator[None]:
        try:
            with self._store.locked():
                yield
        except OSError as error:
            raise WorkspaceError(f"cannot keep snapshots in {self.store}: {error}") from None

    def _state(self) -> StoreState:
        return StoreState.of(self._store) or StoreState(str(self.root))

    def _take(self) -> str:
        root = self.root
        if not root.exists() and (last := self._state().snapshot):  # an agent has deleted it
            return self._store.save(Manifest(EMPTY_TREE, self._store.manifest(last).usual_modes))
        skipped = [str(path.relative_to(root)) for path in self._ignore if root in path.parents]
        for _ in range(_TRIES - 1):
            with suppress(GitFailed):  # as it does on a file that changes while it is read
                return Capture(self._store, self._state(), skipped, self._check).take()
        return Capture(self._store, self._state(), skipped, self._check).take()

    def _put_back(
        self, now: Manifest, target: Manifest, is_chosen: Callable[[str], bool]
    ) -> dict[str, str]:
        """Returns the reasons why files were passed over."""
        state = self._state()
        reasons = {path: f"it was not saved: {e.reason}" for path, e in target.left_out.items()}
        for path, each in now.left_out.items():
            reasons.setdefault(path, f"it cannot be saved first: {each.reason}")
        differences = self._differences(now, target)
        listed = {change.path for change, _ in differences}
        if modes := {path for path, _ in now.modes.items() ^ target.modes.items()} - listed:
            same = [entry for entry in self._entries(target) if entry.path in modes]
            differences += [(Change(entry.path, ChangeKind.MODIFIED), entry) for entry in same]
        skipped = _chooser(state.skipped)
        doomed, wanted, statuses = [], [], Statuses(self.root)
        for change, entry in differences:
            if change.path in reasons or not is_chosen(change.path) or skipped(change.path):
                continue
            if change.kind is ChangeKind.DELETED:
                doomed.append(change.path)
            elif change.kind is ChangeKind.ADDED and statuses.of_files([change.path]):
                reasons[change.path] = "a file that no snapshot holds is in its place"
            else:
                wanted.append(entry)
        # The user's shell may stand in the work folder.
        spared = [os.path.relpath(self._folder.resolve(), self.root), *state.empty_folders]
        staying = [*(f"{folder}/" for folder in spared), *(each.path for each in wanted)]
        remove_files(self.root, doomed, folders_of(staying))
        return reasons | write_files(self._store, target, wanted, self.root, state.folder_modes)

    def _entries(self, manifest: Manifest, within: str = ".") -> list[TreeEntry]:
        lines = split(self._store.git.run("ls-tree", "-r", "-z", manifest.tree, "--", within))
        described = (line.split("\t", 1) for line in lines)
        return [TreeEntry(path, about[:6], about[-40:]) for about, path in described]

    def _differences(self, old: Manifest, new: Manifest) -> list[tuple[Change, TreeEntry]]:
        """Each comes with the file's entry in `new`."""
        if old.tree == new.tree:
            return []
        options = "-r", "-z", "--raw", "--numstat", "--no-renames"
        fields = split(self._store.git.run("diff-tree", *options, old.tree, new.tree))
        count = len(fields) // 3  # two raw fields for each file, and then its line counts
        found = []
        for about, counts in zip(fields[: 2 * count : 2], fields[2 * count :], strict=True):
            _, git_mode, _, blob, status = about.split()
            added, removed, path = counts.split("\t", 2)
            lines = (0, 0) if added == "-" else (int(added), int(removed))
            change = Change(path, _KINDS.get(status, ChangeKind.MODIFIED), *lines)
            found.append((change, TreeEntry(path, git_mode, blob)))
        return found


def _chooser(paths: Iterable[str] | None) -> Callable[[str], bool]:
    """Picks these paths, what is in them, and a file or link that stands where their folder was."""
    if paths is None:
        return lambda path: True
    chosen = {path.rstrip("/") for path in paths}
    reached = chosen | folders_of(chosen)
    return lambda path: path in reached or not chosen.isdisjoint(folders_of([path]))
