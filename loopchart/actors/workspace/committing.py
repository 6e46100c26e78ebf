"""Commits merged files in the user's repository, without taking in any edit of the user's."""

import os
from collections.abc import Collection
from pathlib import Path
from tempfile import TemporaryDirectory

from loopchart.actors.workspace.git import Git, folders_of, joined, split

_UNDER_WAY = ("MERGE_HEAD", "CHERRY_PICK_HEAD", "REVERT_HEAD", "rebase-merge", "rebase-apply")


def obstacle_to_commit(top: Path, paths: Collection[str]) -> str | None:
    """Why a change to these files could not be committed alone. Ask before making it."""
    git = Git(top)
    if any((top / git.line("rev-parse", "--git-path", name)).exists() for name in _UNDER_WAY):
        return "a merge or a rebase of yours is under way"
    if git.ask("var", "GIT_COMMITTER_IDENT") is None or git.ask("var", "GIT_AUTHOR_IDENT") is None:
        return "git does not know your name and email address"
    if nested := [each for each in folders_of(paths) if os.path.lexists(top / each / ".git")]:
        return f"{min(nested)} is a repository of its own"
    status = git.run("status", "--porcelain", "-z", "--untracked-files=all", "--no-renames")
    if edited := {line[3:] for line in split(status)}.intersection(paths):
        return f"you have uncommitted changes to {min(edited)}"
    return None


def commit(top: Path, paths: Collection[str], message: str, branch: str) -> str | None:
    """Commit these files as they are on disk, and leave the rest of the index as it is.

    The commit also merges `branch`, if that has commits and they touch no other files.
    Returns its hash, or None if git ignores all the files.
    """
    git = Git(top)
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
    touched = set((git.ask("log", *history) or "").split("\0")) - {""}
    if touched and touched.issubset(paths):
        parents += ["-p", f"refs/heads/{branch}"]
    made = git.line("commit-tree", tree, *parents, stdin=message.encode(errors="replace"))
    git.run(*updating, stdin=wanted)
    git.run("update-ref", "-m", f"merge {branch}", "HEAD", made, head)
    return made
