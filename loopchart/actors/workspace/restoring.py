"""Writes a snapshot's files into a folder: never through a link, and each whole or not at all."""

import os
import stat
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from tempfile import TemporaryFile
from typing import NamedTuple

from loopchart.actors.workspace.git import WorkspaceError, folders_of
from loopchart.actors.workspace.ignore_rules import PARTIAL_FILE
from loopchart.actors.workspace.store import Manifest, Store

LINK, _EXECUTABLE = "120000", "100755"


class TreeEntry(NamedTuple):
    path: str
    git_mode: str
    blob: str

    def mode_in(self, manifest: Manifest) -> int | None:
        """Its permissions. A link has none."""
        usual = manifest.usual_modes[self.git_mode == _EXECUTABLE]
        return None if self.git_mode == LINK else manifest.modes.get(self.path, usual)


def remove_files(root: Path, paths: Iterable[str], keep_folders: Iterable[str] = ()) -> None:
    """Folders that this leaves empty go too."""
    paths = list(paths)
    for path in paths:
        with suppress(OSError):  # the comparison afterwards reports it
            os.unlink(root / path)
    for folder in sorted(folders_of(paths).difference(keep_folders), reverse=True):
        with suppress(OSError):
            (root / folder / PARTIAL_FILE).unlink(missing_ok=True)
            os.rmdir(root / folder)


def write_files(
    store: Store,
    manifest: Manifest,
    entries: Sequence[TreeEntry],
    root: Path,
    folder_modes: Mapping[str, int],
) -> dict[str, str]:
    """Replaces files and links, but no folder with files in it. Returns each failure's reason."""
    failures = {}
    folders = {""}
    for entry, content in zip(entries, _contents(store, entries), strict=True):
        try:
            _make_folder(root, entry.path.rpartition("/")[0], folders, folder_modes)
            _write(root / entry.path, content, entry.mode_in(manifest))
        except OSError as error:
            in_the_way = isinstance(error, FileExistsError)
            reason = "files that no snapshot holds are in its way" if in_the_way else None
            failures[entry.path] = reason or f"it cannot be written: {error.strerror}"
    return failures


def _contents(store: Store, entries: Sequence[TreeEntry]) -> Iterator[bytes]:
    wanted = "".join([f"{entry.blob}\n" for entry in entries]).encode()
    with TemporaryFile(dir=store.path) as batch:
        store.git.run("cat-file", "--batch=%(objectsize)", "--buffer", stdin=wanted, into=batch)
        batch.seek(0)
        for entry in entries:
            if not (size := batch.readline().strip()).isdigit():
                raise WorkspaceError(f"{store.path} is damaged: it lacks {entry.path!r}")
            yield batch.read(int(size))
            batch.read(1)


def _make_folder(root: Path, folder: str, made: set[str], modes: Mapping[str, int]) -> None:
    if folder not in made:
        _make_folder(root, folder.rpartition("/")[0], made, modes)
        if (root / folder).is_symlink() or not (root / folder).is_dir():
            os.mkdir(root / folder, modes.get(folder, 0o777) | stat.S_IRWXU)
        made.add(folder)


def _write(target: Path, content: bytes, mode: int | None) -> None:
    """With no `mode` it is a link."""
    if target.is_dir() and not target.is_symlink():
        tree = list(os.walk(target, topdown=False))
        if any(files for _, _, files in tree):
            raise FileExistsError
        for folder, _, _ in tree:
            os.rmdir(folder)
    partial = target.with_name(PARTIAL_FILE)
    partial.unlink(missing_ok=True)
    try:
        if mode is None:
            os.symlink(content, partial)
        else:
            with open(os.open(partial, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600), "wb") as file:
                file.write(content)
                file.flush()
                os.fchmod(file.fileno(), mode)
        partial.replace(target)
    except OSError:
        partial.unlink(missing_ok=True)
        raise
