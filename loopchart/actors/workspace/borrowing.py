"""Starts a store from the user's index and objects, so that unchanged files need not be hashed."""

import os
import shutil
from collections.abc import Callable, Collection
from contextlib import suppress
from pathlib import Path

from loopchart.actors.workspace.git import Git, GitFailed, joined, split
from loopchart.actors.workspace.repositories import Repository
from loopchart.actors.workspace.store import Store

_SUBMODULE = "160000"
_HASH_LENGTH = 40


def borrow(
    repository: Repository,
    store: Store,
    index: str,
    status_of: Callable[[str], os.stat_result | None],
) -> tuple[list[str], list[str]]:
    """Copy the user's index to `index`, and link the objects that it names.

    Returns the tracked files, and those of them whose entries must be dropped: an entry holds what
    git's filters made of a file, which need not be the bytes on disk.
    """
    users, ours = Git(repository.top), store.git_in(repository.top, index)
    try:
        shutil.copy2(repository.index_file, store.path / index)  # git compares files with its time
        entries = split(ours.run("ls-files", "--stage", "-v", "-z"))
    except (OSError, GitFailed):  # there is none, or it is split, sparse or of another hash
        (store.path / index).unlink(missing_ok=True)
        return [], []
    blobs, unusable = {}, set()
    for entry in entries:
        description, _, path = entry.partition("\t")
        if description[0] == "H" and description[2:8] != _SUBMODULE:
            blobs[path] = description[9 : 9 + _HASH_LENGTH]
        else:  # in conflict, or one that git was told not to look at
            unusable.add(path)
    tracked = [*blobs, *unusable]
    _link_objects(repository, store, set(blobs.values()))
    wanted = "".join([f"{blob}\n" for blob in blobs.values()]).encode()
    sizes = store.git.run("cat-file", "--batch-check=%(objectsize)", "--buffer", stdin=wanted)
    for path, size in zip(blobs, sizes.decode().splitlines(), strict=True):
        if (status := status_of(path)) is None or str(status.st_size) != size:
            unusable.add(path)
    return tracked, [*unusable, *_filtered(users, blobs)]


def _filtered(users: Git, paths: Collection[str]) -> list[str]:
    """A change of line ends shows in a file's size, but one by a filter need not."""
    fields = split(users.run("check-attr", "--all", "--stdin", "-z", stdin=joined(paths)))
    return [
        path
        for path, attribute in zip(fields[::3], fields[1::3], strict=True)
        if attribute in ("filter", "working-tree-encoding")
    ]


def _link_objects(repository: Repository, store: Store, blobs: set[str]) -> None:
    """Links outlast the user's `.git`. Whatever cannot be linked is hashed afresh."""
    source, target = repository.git_folder / "objects", store.path / "objects"
    if source.stat().st_dev != target.stat().st_dev:
        _copy_objects(repository, target, blobs)
        return
    for listing in source.glob("pack/pack-*.idx"):
        with suppress(OSError):
            for file in (listing.with_suffix(".pack"), listing):
                os.link(file, target / "pack" / file.name)
    for folder in source.glob("[0-9a-f][0-9a-f]"):
        with suppress(OSError):
            names = [name for name in os.listdir(folder) if folder.name + name in blobs]
            (target / folder.name).mkdir(exist_ok=True)
            for name in names:
                os.link(f"{folder}/{name}", f"{target}/{folder.name}/{name}")


def _copy_objects(repository: Repository, target: Path, blobs: set[str]) -> None:
    """From another file system, only the present files are copied, and not the history."""
    if any(repository.git_folder.glob("objects/pack/*.promisor")):  # git would fetch what it lacks
        return
    wanted = "".join([f"{blob}\n" for blob in blobs]).encode()
    # The user's objects as an alternate, since git drafts a pack in its own object folder.
    git = Store(target.parent).git.using(
        GIT_ALTERNATE_OBJECT_DIRECTORIES=repository.git_folder / "objects"
    )
    with suppress(GitFailed):
        git.run("pack-objects", "-q", "--window=0", target / "pack/pack", stdin=wanted)
