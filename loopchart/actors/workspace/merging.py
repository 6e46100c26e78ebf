"""A three-way merge of snapshots. It touches no folder."""

from pathlib import Path
from tempfile import TemporaryDirectory
from typing import NamedTuple

from loopchart.actors.workspace.git import GitFailed, folders_of, joined
from loopchart.actors.workspace.restoring import LINK, TreeEntry
from loopchart.actors.workspace.store import Manifest, Store

_NO_BLOB = "0" * 40


class Merged(NamedTuple):
    """`conflicts` has the reason for each. With any, there is a snapshot only if it is marked."""

    snapshot: str | None
    conflicts: dict[str, str]


class _Side(NamedTuple):
    """One side's file. A link has no permissions."""

    git_mode: str
    blob: str
    mode: int | None


class _Conflict(Exception):
    """`marked` is the file to leave for whoever resolves it, if not ours."""

    def __init__(self, reason: str, marked: _Side | None = None) -> None:
        super().__init__(reason)
        self.marked = marked


def merge(
    store: Store,
    manifests: list[Manifest],
    entries: list[list[TreeEntry]],
    labels: tuple[str, str] | None,
) -> Merged:
    """Each list has the base, ours and theirs. The result is ours, with their changes."""
    base, ours, theirs = map(_sides, manifests, entries)
    old, own, other = (manifest.left_out for manifest in manifests)
    conflicts = {
        path: "it was left out of the snapshots, so it must be moved by hand"
        for path in {*old, *other}
        if old.get(path) != other.get(path)
    }
    result: dict[str, _Side | None] = {}
    with TemporaryDirectory(dir=store.path) as temp:
        for path in sorted({*base, *theirs} - conflicts.keys()):
            sides = base.get(path), ours.get(path), theirs.get(path)
            if sides[2] not in sides[:2]:
                try:
                    if path in own:
                        raise _Conflict(f"your version cannot be saved: {own[path].reason}")
                    result[path] = _merge_file(
                        store, Path(temp), *sides, labels or ("ours", "theirs")
                    )
                except _Conflict as conflict:
                    conflicts[path], result[path] = str(conflict), conflict.marked or sides[1]
        files = {path for path, version in (ours | result).items() if version}
        for path in files & folders_of(files):
            conflicts[path], result[path] = "it is a folder on one side", None
        if conflicts and labels is None:
            return Merged(None, conflicts)
        return Merged(_save(store, Path(temp), manifests[1], result), conflicts)


def replaced(store: Store, manifest: Manifest, paths: list[str], entries: list[TreeEntry]) -> str:
    """A snapshot that has these paths as `entries` has them, or else lacks them."""
    sides = _sides(manifest, entries)
    with TemporaryDirectory(dir=store.path) as temp:
        return _save(store, Path(temp), manifest, {path: sides.get(path) for path in paths})


def _sides(manifest: Manifest, entries: list[TreeEntry]) -> dict[str, _Side]:
    return {each.path: _Side(each.git_mode, each.blob, each.mode_in(manifest)) for each in entries}


def _merge_file(
    store: Store,
    temp: Path,
    base: _Side | None,
    ours: _Side | None,
    theirs: _Side | None,
    labels: tuple[str, str],
) -> _Side | None:
    if ours == base:
        return theirs
    if ours is None or theirs is None:
        raise _Conflict("one side changed it, and the other deleted it", ours or theirs)
    if LINK in (base and base.git_mode, ours.git_mode, theirs.git_mode):
        raise _Conflict("both sides changed it, and it is a link")
    permissions = theirs if base and ours.mode == base.mode else ours
    if base and len(blobs := {ours.blob, theirs.blob} - {base.blob}) < 2:
        return permissions._replace(blob=blobs.pop() if blobs else base.blob)
    files = {temp / "ours": ours, temp / "base": base, temp / "theirs": theirs}
    for file, version in files.items():
        file.write_bytes(store.git.run("cat-file", "blob", version.blob) if version else b"")
    reason = "both sides changed the same part of it" if base else "both sides added it"
    names = "-L", labels[0], "-L", "base", "-L", labels[1]
    try:
        store.git.run("merge-file", *names, *files)
        is_clean = base is not None
    except GitFailed:  # it has written markers, unless the file is binary
        is_clean = False
    content = (temp / "ours").read_bytes()
    blob = store.git_in(temp, "none").line("hash-object", "-w", "--stdin", stdin=content)
    if not is_clean:
        raise _Conflict(reason, permissions._replace(blob=blob))
    return permissions._replace(blob=blob)


def _save(store: Store, temp: Path, ours: Manifest, changed: dict[str, _Side | None]) -> str:
    index = str(temp / "index")
    store.git.using(GIT_INDEX_FILE=index).run("read-tree", ours.tree)
    lines = sorted(  # removals first
        f"{each.git_mode} {each.blob}\t{path}" if each else f"0 {_NO_BLOB}\t{path}"
        for path, each in changed.items()
    )
    git = store.git_in(temp, index)
    git.run("update-index", "-z", "--index-info", stdin=joined(lines))
    modes = {path: mode for path, mode in ours.modes.items() if path not in changed}
    for path, each in changed.items():
        if each is not None and each.mode is not None and each.mode not in ours.usual_modes:
            modes[path] = each.mode
    tree = git.line("write-tree", "--missing-ok")
    return store.save(Manifest(tree, ours.usual_modes, modes, ours.left_out))
