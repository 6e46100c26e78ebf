"""Starts a store from the user's index and objects, so that unchanged files need not be hashed."""

import os
import shutil
from collections.abc import Collection, Iterable
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, suppress

from loopchart.actors.workspace.git import Git, GitFailed, joined, split
from loopchart.actors.workspace.repositories import Repository
from loopchart.actors.workspace.statuses import Statuses
from loopchart.actors.workspace.store import Store

_SUBMODULE = "160000"


def borrow(
    repository: Repository, store: Store, index: str, statuses: Statuses
) -> tuple[list[str], list[str]]:
    """Copy the user's index to `index`, and link the objects that it names.

    Returns the tracked files, and those of them whose entries must be dropped: an entry holds what
    git's filters made of a file, which need not be the bytes on disk.
    """
    try:
        shutil.copy2(repository.index_file, store.path / index)  # git compares files with its time
        entries = split(store.git_in(repository.top, index).run("ls-files", "--stage", "-v", "-z"))
    except (OSError, GitFailed):  # there is none, or it is split, sparse or of another hash
        (store.path / index).unlink(missing_ok=True)
        return [], []
    # An entry reads "H MODE HASH 0<tab>PATH", unless it is in conflict or git was told to skip it.
    blobs = {
        each[52:]: each[9:49] for each in entries if each[0] == "H" and each[2:8] != _SUBMODULE
    }
    tracked = [each[52:] for each in entries]
    # Through our own settings, so that nothing is fetched and nothing written there.
    reader = store.git.using(GIT_OBJECT_DIRECTORY=repository.git_folder / "objects")
    with ThreadPoolExecutor() as pool:
        sizing = pool.submit(_sizes, reader, blobs.values())
        filtering = pool.submit(_filtered, Git(repository.top), blobs)
        found = statuses.of_files(blobs)
        linked_all = _link_objects(repository, store, set(blobs.values()))
    sizes = sizing.result()
    if not linked_all:
        held = (blob for blob, size in zip(blobs.values(), sizes, strict=True) if size.isdigit())
        _copy_objects(repository, store, set(held), "objects")
        sizes = _sizes(store.git, blobs.values())
    unusable = [
        path
        for path, size in zip(blobs, sizes, strict=True)
        if path not in found or str(found[path].st_size) != size
    ]
    return tracked, [*unusable, *filtering.result(), *(p for p in tracked if p not in blobs)]


def _lines(hashes: Iterable[str]) -> bytes:
    return "".join([f"{each}\n" for each in hashes]).encode()


def _sizes(git: Git, blobs: Iterable[str]) -> list[str]:
    """A blob that is missing has words in place of a number."""
    options = "--batch-check=%(objectsize)", "--buffer"
    return git.run("cat-file", *options, stdin=_lines(blobs)).decode().splitlines()


def _filtered(users: Git, paths: Collection[str]) -> list[str]:
    """A change of line ends shows in a file's size, but one by a filter need not."""
    fields = split(users.run("check-attr", "--all", "--stdin", "-z", stdin=joined(paths)))
    return [
        path
        for path, attribute in zip(fields[::3], fields[1::3], strict=True)
        if attribute in ("filter", "working-tree-encoding")
    ]


def _link_objects(repository: Repository, store: Store, blobs: set[str]) -> bool:
    """Links outlast the user's `.git`. Returns whether they reach all that it has."""
    source, target = repository.git_folder / "objects", store.path / "objects"
    try:
        # Loose objects first, since a `git gc` that runs meanwhile moves them into a pack.
        for folder in source.glob("[0-9a-f][0-9a-f]"):
            (target / folder.name).mkdir(exist_ok=True)
            with ExitStack() as opened:
                old, new = (os.open(each, os.O_RDONLY) for each in (folder, target / folder.name))
                opened.callback(os.close, old)
                opened.callback(os.close, new)
                prefix = folder.name
                for name in os.listdir(old):
                    if prefix + name in blobs:
                        os.link(name, name, src_dir_fd=old, dst_dir_fd=new)
        for listing in source.glob("pack/*.idx"):
            for file in (listing.with_suffix(".pack"), listing):
                os.link(file, target / "pack" / file.name)
    except OSError:
        return False
    return not (source / "info/alternates").exists()


def borrow_trees(repository: Repository, store: Store) -> str:
    """Those of the latest commit, which spares git writing one for each folder. Gives the top."""
    users = Git(repository.top)
    with suppress(GitFailed):  # there is no commit, or a partial clone lacks its trees
        top = users.line("rev-parse", "--verify", "HEAD^{tree}")
        trees = [each[12:52] for each in split(users.run("ls-tree", "-rdz", top)) if each[0] == "0"]
        _copy_objects(repository, store, {top, *trees}, "written")
        return top
    return ""


def _copy_objects(repository: Repository, store: Store, hashes: set[str], folder: str) -> None:
    """Only these, and not the history. What is not copied is hashed afresh."""
    (store.path / folder / "pack").mkdir(exist_ok=True)
    git = store.git.using(GIT_ALTERNATE_OBJECT_DIRECTORIES=repository.git_folder / "objects")
    with suppress(GitFailed):
        pack = store.path / folder / "pack/pack"
        git.run("pack-objects", "-q", "--window=0", pack, stdin=_lines(hashes))
