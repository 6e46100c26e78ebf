"""Which snapshots descend from which, so that a merge can find where two lines of work parted.

Each version is a git commit in the snapshots' own store, whose message is the snapshot's name.
"""

from collections.abc import Iterable

from loopchart.actors.workspace.committing import NO_USER
from loopchart.actors.workspace.snapshots import Snapshots
from loopchart.actors.workspace.store import EMPTY_TREE, Store

# Fixed, so that a call that is made again after a crash makes the same version.
_DATES = dict.fromkeys(("GIT_AUTHOR_DATE", "GIT_COMMITTER_DATE"), "2000-01-01T00:00:00Z")


class FileHistory:
    """Its methods block."""

    def __init__(self, snapshots: Snapshots) -> None:
        self._git = Store(snapshots.store).git.using(**NO_USER, **_DATES)

    def add(self, snapshot: str, parents: Iterable[str] = ()) -> str:
        options = [word for parent in dict.fromkeys(parents) for word in ("-p", parent)]
        return self._git.line("commit-tree", EMPTY_TREE, *options, "-m", snapshot)

    def snapshot_of(self, version: str) -> str:
        return self._git.line("cat-file", "commit", version).rpartition("\n")[2]

    def merge_base(self, one: str, other: str) -> str:
        return self._git.line("merge-base", one, other)

    def ancestors(self, version: str) -> set[str]:
        """With itself."""
        return set(self._git.line("rev-list", version).split())

    def independent(self, versions: Iterable[str]) -> set[str]:
        """Those from which none of the others descends."""
        return set(self._git.line("merge-base", "--independent", *versions).split())
