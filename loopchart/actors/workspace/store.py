"""The private git directory that holds a run's snapshots.

    objects/      what was borrowed from the user's repository, as hard links
    written/      the objects that we wrote
    snapshots/    one small file for each snapshot, named by its hash
    state.json    what the next snapshot starts from. It names the index that goes with it

Every file is written whole and then renamed, and each change to the index is made on a copy with
a new name. So a kill leaves the state before or the state after, and no lock that matters.
"""

import json
import os
import re
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cached_property
from hashlib import sha256
from pathlib import Path
from typing import Any

from attrs import asdict, field, frozen

from loopchart.actors.workspace.git import Git, WorkspaceError, stop_if_cancelled
from loopchart.audit.disk import write_atomically
from loopchart.audit.lock import try_lock, unlock

EMPTY_TREE = "4b825dc642cb6eb9a060e54bf8d69288fbee4904"
_SKELETON = {
    ".gitignore": "*\n",
    "config": """\
[core]
repositoryformatversion = 0
attributesFile = /dev/null
excludesFile = /dev/null
hooksPath = /dev/null
protectNTFS = false
protectHFS = false
quotePath = false
untrackedCache = false
fsync = loose-object,index
fsyncMethod = batch
[gc]
auto = 0
""",
    # It overrules the project's .gitattributes, so that the bytes on disk are what is stored.
    "info/attributes": "* -text -eol -filter -ident -working-tree-encoding !diff !merge\n",
    "objects/info/alternates": "../written\n",
    "HEAD": "ref: refs/heads/none\n",
}


@frozen
class LeftOut:
    """A file that a snapshot does not hold. Its size and time still show when it changes."""

    reason: str
    size: int
    modified_ns: int


@frozen
class Manifest:
    """One snapshot: a git tree, and what a tree cannot say.

    Attributes:
        usual_modes: Of a plain file and of an executable one.
        modes: Of each file whose permissions are not the usual ones.
    """

    tree: str
    usual_modes: list[int]
    modes: dict[str, int] = field(factory=dict)
    left_out: dict[str, LeftOut] = field(factory=dict)


@frozen(slots=False)
class Store:
    path: Path

    @cached_property
    def git(self) -> Git:
        """For reading objects. None of the user's settings, hooks or filters apply."""
        return Git(self.path).using(
            GIT_DIR=self.path,
            GIT_CONFIG_GLOBAL=os.devnull,
            GIT_CONFIG_NOSYSTEM="1",
            GIT_CONFIG_COUNT="0",
            GIT_CONFIG_PARAMETERS="",
            GIT_ATTR_NOSYSTEM="1",
            GIT_ALLOW_PROTOCOL="none",
            GIT_LITERAL_PATHSPECS="1",
        )

    def git_in(self, root: Path, index: str) -> Git:
        # It cannot see the borrowed objects: git touches an object that it would have written,
        # and through a hard link that would be a write to the user's repository.
        return Git(root, self.git.environment).using(
            GIT_WORK_TREE=root,
            GIT_INDEX_FILE=self.path / index,
            GIT_OBJECT_DIRECTORY=self.path / "written",
        )

    @contextmanager
    def locked(self) -> Iterator[None]:
        """Makes the store if need be. The system frees the lock when its holder dies."""
        for folder in (self.path.parent, self.path):
            folder.mkdir(0o700, parents=True, exist_ok=True)
        with open(self.path / "lock", "wb") as lock:
            while not try_lock(lock.fileno(), exclusive=True, for_seconds=0.1):
                stop_if_cancelled()
            try:
                if not (self.path / "HEAD").exists():
                    self._lay_out()
                yield
            finally:
                unlock(lock.fileno())

    def _lay_out(self) -> None:
        for folder in ("info", "objects/info", "objects/pack", "refs", "snapshots", "written"):
            (self.path / folder).mkdir(parents=True, exist_ok=True)
        for name, text in _SKELETON.items():
            self.write(name, text.encode())

    def write(self, name: str, content: bytes) -> None:
        write_atomically(self.path / name, content)

    def read_json(self, name: str) -> Any:
        """None if there is no such file."""
        try:
            return json.loads((self.path / name).read_bytes())
        except (FileNotFoundError, NotADirectoryError):
            return None
        except ValueError:
            raise WorkspaceError(f"{self.path / name} is damaged") from None

    def save(self, manifest: Manifest) -> str:
        content = json.dumps(asdict(manifest), sort_keys=True).encode()
        snapshot = sha256(content).hexdigest()[:40]
        if not self.has(snapshot):
            self.write(f"snapshots/{snapshot}", content)
        return snapshot

    def link_objects_of(self, other: "Store") -> None:
        for folder in ("objects", "written"):
            for file in sorted(other.path.glob(f"{folder}/*/*"), reverse=True):  # .pack, then .idx
                if re.fullmatch(r"[0-9a-f]{38}|pack-\w+\.(pack|idx)", file.name):
                    target = self.path / "objects" / file.parent.name
                    target.mkdir(exist_ok=True)
                    link_or_copy(file, target / file.name)

    def has(self, snapshot: str) -> bool:
        is_hash = re.fullmatch("[0-9a-f]{40}", snapshot) is not None
        return is_hash and (self.path / "snapshots" / snapshot).exists()

    def manifest(self, snapshot: str) -> Manifest:
        if not self.has(snapshot):
            raise WorkspaceError(f"the snapshot {snapshot[:12]!r} is not in {self.path}")
        stored = self.read_json(f"snapshots/{snapshot}")
        left_out = {path: LeftOut(**each) for path, each in stored.pop("left_out").items()}
        return Manifest(**stored, left_out=left_out)


def link_or_copy(source: str | Path, target: str | Path) -> None:
    """For files that are never changed in place."""
    try:
        os.link(source, target)
    except FileExistsError:
        pass
    except OSError:
        shutil.copy2(source, target)
