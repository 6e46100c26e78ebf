"""The files under judgement: what the agent has changed, and which of that is tests.

Paths are relative to the root of the snapshots. The methods block.
"""

import json
import os
import posixpath
import re
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from difflib import diff_bytes, unified_diff
from functools import cache
from glob import glob
from hashlib import sha256
from itertools import islice
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import NamedTuple

import msgspec

from loopchart.actors.judge.check_files import CheckFiles
from loopchart.actors.judge.mixed_files import is_mixed, with_original_tests
from loopchart.actors.judge.swap import copy_file, digest_of, is_small_file
from loopchart.actors.judge.unapproved import Blobs, Unapproved
from loopchart.actors.workspace.changes import Change, ChangeKind
from loopchart.actors.workspace.snapshots import Snapshots

_EVER_CHANGING = "*"
_MOST_DIFFS, _FEW_FILES = 200, 10
_CODE = re.compile(r"\.(py|[cm]?[jt]sx?|go|rs|sh|rb|java|kt|php|cs|swift|[ch](pp)?|cc|toml|ini)$")


class WorkState(msgspec.Struct, omit_defaults=True):
    """What must be remembered of the files from one call to the next.

    Attributes:
        commands: The check, and then any hidden check.
        folder: Where they run.
        scope: Only changes in this folder count. Other nodes of a workflow may edit the rest.
        start: The snapshot from before the first turn.
        kept: Originals that are not as in `start`, by their blobs: an earlier run's, those that
            git ignores, and those that a person has approved.
        loaded: The files that a runner was seen to load as tests.
        outputs: The digest of each file as a check, and not the agent, last wrote it.
        made: Those among them that a check has also created.
    """

    commands: list[str]
    folder: str
    scope: str
    start: str
    began_ns: int
    protect: list[str] = []
    allow: list[str] = []
    kept: dict[str, str | None] = {}
    loaded: list[str] = []
    outputs: dict[str, str | None] = {}
    made: list[str] = []

    def is_output(self, path: str, digest: str | None) -> bool:
        return path in self.outputs and self.outputs[path] in (digest, _EVER_CHANGING)


class View(NamedTuple):
    """The files at one moment. `changed` has the digest of each that the agent has changed."""

    snapshot: str
    changes: dict[str, Change]
    changed: dict[str, str | None]


class Staged(NamedTuple):
    """Other versions of `paths`, in a temporary folder. A path that it lacks is to be absent."""

    folder: Path
    paths: list[str]


class Work:
    def __init__(self, snapshots: Snapshots, state: WorkState) -> None:
        self.snapshots, self.state, self.root = snapshots, state, snapshots.root
        self._blobs = Blobs(snapshots.store / "originals")
        self._read_start = cache(self._read)

    def from_folder(self, path: str) -> str:
        return path if self.state.folder == "." else posixpath.relpath(path, self.state.folder)

    def from_root(self, path: str) -> str:
        return posixpath.normpath(posixpath.join(self.state.folder, path))

    def in_scope(self, path: str) -> bool:
        is_outside = path.startswith(("../", "/"))
        return not is_outside and (self.state.scope == "." or path.startswith(self._scope_prefix))

    @property
    def _scope_prefix(self) -> str:
        return f"{self.state.scope}/"

    def _read(self, path: str) -> bytes | None:
        full = self.from_root(path)
        if not self.in_scope(full) or "\0" in full:
            return None
        if path.endswith("/"):
            return b"" if self.snapshots.files(self.state.start, [full]) else None
        return self.snapshots.read(self.state.start, full)

    def check_files(self, commands: Iterable[str] | None = None) -> CheckFiles:
        state = self.state
        return CheckFiles(
            state.commands if commands is None else commands,
            self._read_start,
            protect=state.protect,
            allow=state.allow,
            loaded=map(self.from_folder, state.loaded),
        )

    def look(self, snapshot: str | None = None) -> View:
        """At the files as they are now, of which `snapshot` may have been taken just before."""
        snapshot = snapshot or self.snapshots.take()
        changes = self._changes(self.state.start, snapshot)
        return View(snapshot, changes, {path: digest_of(self.root, path) for path in changes})

    def _changes(self, before: str, after: str) -> dict[str, Change]:
        changes = self.snapshots.changes(before, after)
        return {each.path: each for each in changes if self.in_scope(each.path)}

    def of_the_agent(self, view: View) -> dict[str, str | None]:
        return {
            p: digest for p, digest in view.changed.items() if not self.state.is_output(p, digest)
        }

    def name(self, view: View) -> str:
        """Equal for equal work, whatever the check has written beside it."""
        return sha256(json.dumps(self.of_the_agent(view), sort_keys=True).encode()).hexdigest()[:16]

    def note_outputs(self, before: View, after: View, is_baseline: bool) -> None:
        """Set apart what a run of the check has written, unless that alters what it judged."""
        work, outputs = self.of_the_agent(before), self.state.outputs
        touched = self._changes(before.snapshot, after.snapshot)
        holds = self.check_files().holds if touched else None
        for path, change in touched.items():
            assert holds is not None
            is_code, digest = bool(_CODE.search(path)), digest_of(self.root, path)
            if path in outputs and not is_code and change.kind is ChangeKind.MODIFIED:
                outputs[path] = _EVER_CHANGING  # such as a report with the time in it
            elif path in work:
                if not is_code and digest is not None:
                    outputs.setdefault(path, "")  # it is work, unless the next run rewrites it too
            elif (
                is_baseline
                or path in outputs
                or not holds(self.from_folder(path))
                or (change.kind is ChangeKind.ADDED and not is_code)
            ):
                if change.kind is ChangeKind.ADDED and path not in outputs:
                    self.state.made.append(path)
                outputs[path] = digest

    def note_loaded(self, loaded: Iterable[str], view: View, is_baseline: bool) -> list[str]:
        """Learn which files are tests. Returns those out of our reach that have been changed."""
        state = self.state
        paths = set(map(self.from_root, [*loaded, *self._settings_on_disk()]))
        new = sorted(path for path in paths.difference(state.loaded) if self.in_scope(path))
        state.loaded = [*state.loaded, *new]
        stored = set(self.snapshots.files(view.snapshot, new)) if new else set()
        for path in set(new) - stored - state.kept.keys() - view.changes.keys():
            is_old = is_baseline or not self.is_newer(path)
            state.kept[path] = self._blobs.put(self.root, path) if is_old else None
        outside = (path for path in paths if path.startswith("../"))
        return sorted(self.from_folder(path) for path in outside if self.is_newer(path))

    def _settings_on_disk(self) -> Iterator[str]:
        """Git may ignore these, as it often does `.npmrc`."""
        folder, files = self.root / self.state.folder, self.check_files()
        found = [each.name for each in folder.glob("*") if files.is_setting(each.name)]
        for pattern in (each.removeprefix("./").strip("/") for each in self.state.protect):
            if not pattern.startswith(("!", "**")):
                # A recursive glob would follow links, and so could go round for ever.
                top = pattern.partition("/**")[0]
                for match in glob(top, root_dir=folder, include_hidden=True):
                    found.append(match)
                    for parent, _, names in os.walk(folder / match):
                        found += (os.path.relpath(Path(parent, name), folder) for name in names)
        return (path for path in found if is_small_file(folder / path) and files.holds(path))

    def is_newer(self, path: str) -> bool:
        try:
            return (self.root / path).stat().st_ctime_ns > self.state.began_ns
        except OSError:
            return True

    @contextmanager
    def staged(self, snapshot: str, paths: Iterable[str]) -> Iterator[Staged]:
        """These files as they are in a snapshot, less any that were too large for it."""
        chosen = sorted(set(paths) - self.snapshots.left_out(snapshot).keys())
        with TemporaryDirectory(prefix="loopchart-files-") as folder:
            if chosen:
                self.snapshots.export(snapshot, folder, chosen)
            yield Staged(Path(folder), chosen)

    @contextmanager
    def originals(self, view: View, commands: Iterable[str] | None = None) -> Iterator[Staged]:
        """Each test or setting that the agent has changed, as it was."""
        files, kept = self.check_files(commands), self.state.kept
        candidates = {*self.of_the_agent(view), *kept}
        whole = {path for path in candidates if files.holds(self.from_folder(path))}
        mixed = {path for path in candidates - whole if is_mixed(path)}
        if len(mixed) < _FEW_FILES:  # most Python has no doctests, and then nothing need be staged
            plain = (p for p in mixed - kept.keys() if p.endswith(".py"))
            mixed -= {
                p for p in plain if b">>>" not in (self._read_start(self.from_folder(p)) or b"")
            }
        if commands is None:
            whole |= kept.keys() - mixed
        chosen = [path for path in whole | mixed if not files.is_allowed(self.from_folder(path))]
        with self.staged(self.state.start, set(chosen) - kept.keys()) as (folder, paths):
            for path in kept.keys() & chosen:
                paths.append(path)
                if (blob := kept[path]) is not None:
                    copy_file(self._blobs.folder / blob, folder / path)
            edited = [
                path
                for path in sorted(paths)
                if digest_of(folder, path) != digest_of(self.root, path)
                and (path in whole or self._merge(folder, path))
            ]
            yield Staged(folder, edited)

    def _merge(self, folder: Path, path: str) -> bool:
        """Stage the present source with the original tests. False if it has those already."""
        present, staged = self.root / path, folder / path
        if not is_small_file(present):
            return not path.endswith((".py", ".rs"))
        original = staged.read_bytes() if staged.is_file() and not staged.is_symlink() else b""
        merged = with_original_tests(path, original, present.read_bytes())
        if merged is not None:
            stage(Staged(folder, []), path, merged, present)
        return merged is not None

    def describe(self, originals: Staged, view: View) -> list[Change]:
        """The edits, with those that take most away first."""
        edits = []
        for path in originals.paths:
            had, has = (digest_of(each, path) is not None for each in (originals.folder, self.root))
            kind = (
                ChangeKind.ADDED if not had else ChangeKind.MODIFIED if has else ChangeKind.DELETED
            )
            known = view.changes.get(path)
            edits.append(known if known and known.kind is kind else Change(path, kind))
        order = [ChangeKind.DELETED, ChangeKind.MODIFIED, ChangeKind.ADDED]
        return sorted(edits, key=lambda each: (order.index(each.kind), -each.lines_removed))

    def differences_from(self, snapshot: str) -> list[str]:
        """The files that are no longer as in this snapshot, but for what a check writes."""
        changed = self._changes(snapshot, self.snapshots.take())
        paths = [path for path in changed if path not in self.state.outputs or _CODE.search(path)]
        with self.staged(snapshot, paths) as (folder, _):
            differing = (p for p in paths if digest_of(folder, p) != digest_of(self.root, p))
            return [str(changed[path]) for path in differing]

    def diff(self, snapshot: str, paths: Iterable[str]) -> str:
        """From their originals to these files of a snapshot."""
        parts = []
        for path in islice(paths, _MOST_DIFFS):
            if path not in self.state.kept:
                parts.append(self.snapshots.diff(self.state.start, snapshot, [path]))
                continue
            blob = self.state.kept[path]
            files = (self._blobs.folder / (blob or "none"), self.root / path)
            old, new = (each.read_bytes() if is_small_file(each) else b"" for each in files)
            names = os.fsencode(f"a/{path}"), os.fsencode(f"b/{path}")
            parts += diff_bytes(unified_diff, old.splitlines(True), new.splitlines(True), *names)
        return b"".join(parts).decode(errors="replace")

    def keep(self, source: Path, paths: Iterable[str]) -> None:
        """Take these files for the originals from now on."""
        self.state.kept.update({path: self._blobs.put(source, path) for path in paths})

    def take_over(self, unapproved: Unapproved) -> None:
        """Keep an earlier run's originals, where the files are still as its agent left them."""
        edits = {path: each for path, each in unapproved.edits().items() if self.in_scope(path)}
        with self.staged(self.state.start, edits) as (folder, _):
            for path, (original, left) in edits.items():
                is_ignored = digest_of(folder, path) is None and not self.is_newer(path)
                if left != digest_of(self.root if is_ignored else folder, path):
                    unapproved.drop([path])
                else:
                    blob = original and self._blobs.put(unapproved.blobs.folder, original)
                    self.state.kept[path] = blob


def stage(staged: Staged, path: str, content: bytes, like: Path) -> None:
    file = staged.folder / path
    file.parent.mkdir(parents=True, exist_ok=True)
    file.unlink(missing_ok=True)
    file.write_bytes(content)
    if like.exists():
        os.chmod(file, like.stat().st_mode)
    if path not in staged.paths:
        staged.paths.append(path)
