"""The user's repositories: the one around a folder, and those inside it. They are only read."""

import os
from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from loopchart.actors.workspace.git import Git, GitFailed, split

_RECENT_COMMITS = 1000
_SEARCH_DEPTH, _SEARCH_WIDTH = 2, 100


class Repository(NamedTuple):
    """`git_folder` has the objects and settings, which a repository's worktrees share."""

    top: Path
    git_folder: Path
    index_file: Path

    @classmethod
    def around(cls, folder: Path) -> "Repository | None":
        if not any(os.path.lexists(up / ".git") for up in (folder, *folder.parents)):
            return None
        questions = ["--show-toplevel"], ["--git-common-dir"], ["--git-path", "index"]
        try:
            answers = [Git(folder).line("rev-parse", *question) for question in questions]
        except GitFailed:
            return None
        return cls(*((folder / answer).resolve() for answer in answers))


def root_of(folder: str | os.PathLike[str]) -> Path:
    """What a run in this folder works on: the whole repository, or else the folder alone."""
    folder = Path(folder).resolve()
    if os.path.lexists(folder / ".git") or (repository := Repository.around(folder)) is None:
        return folder
    top = repository.top
    # A repository of dotfiles is no project, and neither is one that ignores the folder.
    if top not in folder.parents or Path(os.path.expanduser("~")).resolve().is_relative_to(top):
        return folder
    ways = [up for up in folder.parents if up.is_relative_to(top)]
    if any((up / ".gitignore").is_fifo() for up in ways):
        return top
    ignored = Git(top).ask("check-ignore", f"./{folder.relative_to(top)}")
    return top if ignored is None else folder


def tracked_files(top: Path) -> list[str]:
    try:
        return split(Git(top).run("ls-files", "-z"))
    except GitFailed:
        return []


def is_another_checkout(root: Path, nested: str) -> bool:
    """Whether a repository inside the root is a worktree or a clone of the root's own."""
    commits = Git(root / nested).ask("rev-list", f"--max-count={_RECENT_COMMITS}", "HEAD", "--")
    if not commits or not os.path.lexists(root / ".git"):
        return False
    with suppress(GitFailed):
        known = Git(root).line("rev-list", "--no-walk", "--ignore-missing", *commits.split(), "--")
        return bool(known)
    return False


def committed_trees(root: Path, folders: Iterable[str]) -> dict[str, str]:
    """What is committed in each repository that is in these folders, or not far below."""
    found = (each for folder in folders for each in _repositories_in(root, folder, _SEARCH_DEPTH))
    return {
        nested: tree
        for nested in found
        if (tree := Git(root / nested).ask("rev-parse", "--verify", "--quiet", "HEAD^{tree}"))
        and not is_another_checkout(root, nested)
    }


def _repositories_in(root: Path, folder: str, depth: int) -> Iterator[str]:
    if os.path.lexists(f"{root}/{folder}/.git"):
        yield folder
    elif depth and not folder.endswith("__pycache__"):
        with suppress(OSError), os.scandir(root / folder) as entries:
            names = [entry.name for entry in entries if entry.is_dir(follow_symlinks=False)]
            for name in names:  # a wide folder holds packages, which are not searched
                below = depth - 1 if len(names) <= _SEARCH_WIDTH else 0
                yield from _repositories_in(root, f"{folder}/{name}", below)
