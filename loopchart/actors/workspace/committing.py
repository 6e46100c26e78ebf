"""Commits merged files in the user's repository, without taking in any edit of the user's."""

import os
from collections.abc import Collection
from pathlib import Path
from tempfile import TemporaryDirectory

from loopchart.actors.workspace.git import Git, folders_of, joined, split

_SUBJECT_LENGTH = 72
_UNDER_WAY = ("MERGE_HEAD", "CHERRY_PICK_HEAD", "REVERT_HEAD", "rebase-merge", "rebase-apply")
NO_USER = {
    f"GIT_{role}_{field}": value
    for role in ("AUTHOR", "COMMITTER")
    for field, value in (("NAME", "loopchart"), ("EMAIL", ""))
}


def obstacle_to_commit(top: Path, paths: Collection[str]) -> str | None:
    """Why a change to these files could not be committed alone. Ask before making it."""
    git = Git(top)
    if any((top / git.line("rev-parse", "--git-path", name)).exists() for name in _UNDER_WAY):
        return "a merge or a rebase of yours is under way"
    if not _knows_user(git):
        return "git does not know your name and email address"
    if nested := [each for each in folders_of(paths) if os.path.lexists(top / each / ".git")]:
        return f"{min(nested)} is a repository of its own"
    status = git.run("status", "--porcelain", "-z", "--untracked-files=all", "--no-renames")
    if edited := {line[3:] for line in split(status)}.intersection(paths):
        return f"you have uncommitted changes to {min(edited)}"
    return None


def subject(text: str) -> str:
    return text.strip().partition("\n")[0].replace("\0", "")[:_SUBJECT_LENGTH]


def commit_work(worktree: Path, main: Path, paths: Collection[str], message: str) -> None:
    """On a worktree's own branch. Files of a repository within `main` stay uncommitted."""
    git = Git(worktree)
    if not _knows_user(git):
        git = git.using(**NO_USER)
    nested = tuple(f"{each}/" for each in folders_of(paths) if (main / each / ".git").exists())
    if own := [path for path in paths if not path.startswith(nested)]:
        commit(git, own, f"{message}\n")


def _knows_user(git: Git) -> bool:
    return all(git.ask("var", f"GIT_{role}_IDENT") for role in ("COMMITTER", "AUTHOR"))


def commit(git: Git, paths: Collection[str], message: str, branch: str | None = None) -> str | None:
    """Commit these files as they are on disk, and leave the rest of the index as it is.

    The commit also merges `branch`, if that has commits and they touch no other files.
    Returns its hash, or None if git ignores all the files.
    """
    dotted = joined(f"./{path}" for path in paths)  # or a leading colon would be read as magic
    ignored = set(split(git.run("check-ignore", "--stdin", "-z", stdin=dotted, ok=(0, 1))))
    wanted = joined(path for path in paths if f"./{path}" not in ignored)
    updating = "update-index", "--add", "--remove", "--replace", "-z", "--stdin"
    head = git.line("rev-parse", "HEAD")
    with TemporaryDirectory() as temp:
        apart = git.using(GIT_INDEX_FILE=f"{temp}/index")
        apart.run("read-tree", head)
        apart.run(*updating, stdin=wanted)
        tree = apart.line("write-tree")
    if tree == git.line("rev-parse", "HEAD^{tree}"):
        return None
    parents = ["-p", head]
    history = "--format=", "--name-only", "--no-renames", "-z", f"{head}..refs/heads/{branch}", "--"
    touched = set(((branch and git.ask("log", *history)) or "").split("\0")) - {""}
    if touched and touched.issubset(paths):
        parents += ["-p", f"refs/heads/{branch}"]
    made = git.line("commit-tree", tree, *parents, stdin=message.encode(errors="replace"))
    git.run(*updating, stdin=wanted)
    git.run("update-ref", "-m", f"merge {branch}" if branch else "commit", "HEAD", made, head)
    return made
