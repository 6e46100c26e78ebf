"""A git worktree on a branch of its own, which starts from the user's files as they are."""

import os
import re
import shutil
import subprocess
from collections.abc import Iterable
from contextlib import suppress
from hashlib import sha256
from pathlib import Path
from typing import Any, Self

from attrs import asdict, evolve, frozen

from loopchart.actors.workspace import python_redirect
from loopchart.actors.workspace.capture import MAX_FILE_BYTES
from loopchart.actors.workspace.git import Git, WorkspaceError, split
from loopchart.actors.workspace.snapshots import Snapshots
from loopchart.engine.errors import ConfigError

INCLUDE_FILE = ".worktreeinclude"
NODE_SEPARATOR = "--"
"""Between the names of a run's worktree and of a node, in those of the node's folder and branch."""
_PLAIN_NODE = re.compile(r"([a-z0-9_][a-z0-9_-]{0,39})(?:\[(\d+)\])?")


@frozen
class Worktree:
    """`main` is the top of the user's own tree. The folder around `path` is the worktree's too."""

    main: Path
    path: Path
    branch: str

    @classmethod
    def create(
        cls, files: Snapshots, snapshot: str, home: Path, branch: str, start: str = "HEAD"
    ) -> Self:
        """Make it in the new folder `home`, from a snapshot of the main tree at `start`."""
        main, git = files.root, Git(files.root)
        if not os.path.lexists(main / ".git") or not git.ask("rev-parse", "--verify", "HEAD"):
            raise ConfigError(
                f"a worktree needs a git repository with a commit, and {main} is none"
            )
        if os.pathsep in str(home):
            raise ConfigError(f"a worktree cannot be in {home}: PYTHONPATH cannot hold its colon")
        home.mkdir(0o700, parents=True)
        worktree = cls(main, home.resolve() / (main.name or "root"), branch)
        try:
            git.run(
                "worktree", "add", "--quiet", "--no-checkout", "-B", branch, worktree.path, start
            )
            Git(worktree.path).run("read-tree", "HEAD")
            files.export(snapshot, worktree.path)
            worktree._copy([*files.left_out(snapshot), *_included(main)])
            worktree._redirect_folder.mkdir()
            shutil.copyfile(
                python_redirect.__file__, worktree._redirect_folder / "sitecustomize.py"
            )
        except BaseException:
            worktree.remove()
            raise
        return worktree

    @property
    def environment(self) -> dict[str, str]:
        """For every command that runs in it."""
        paths = filter(None, [str(self._redirect_folder), os.environ.get("PYTHONPATH")])
        return {
            "PYTHONPATH": os.pathsep.join(paths),
            python_redirect.MAIN_TREE: str(self.main),
            python_redirect.WORKTREE: str(self.path),
        }

    def of_node(self, node: str) -> Self:
        """Where a node or an item of this worktree's run has its own."""
        if plain := _PLAIN_NODE.fullmatch(node):
            name = ".".join(filter(None, plain.groups()))
        else:
            words = "-".join(re.findall("[a-z0-9]+", node.lower()))[:40]
            name = f"{words}+{sha256(node.encode(errors='replace')).hexdigest()[:8]}"
        home = self.path.parent
        path = home.with_name(f"{home.name}{NODE_SEPARATOR}{name}") / self.path.name
        return evolve(self, path=path, branch=f"{self.branch}{NODE_SEPARATOR}{name}")

    @property
    def owner_file(self) -> Path:
        """A run and its forks share the worktree. This names the one whose files it has."""
        return self.path.with_name(f"{self.path.name}.owner")

    def counterpart(self, path: Path) -> Path:
        """Of a path in the main tree."""
        return self.path / path.resolve().relative_to(self.main)

    def remove(self) -> bool:
        """Delete it with all its files. Returns whether its branch stays, for its own commits."""
        git = Git(self.main)
        # Its folder goes first, so that a kill leaves nothing that git cannot forget; and at one
        # stroke, because a later merge would take the missing half for the run's own deletions.
        folder = self.path.parent
        discarded = folder.with_name(f"{folder.name}.discarded")
        shutil.rmtree(discarded, ignore_errors=True)
        with suppress(OSError):
            folder.rename(discarded)
        for each in (discarded, folder):
            shutil.rmtree(each, ignore_errors=True)
        git.ask("worktree", "remove", "--force", "--force", self.path)
        if git.ask("merge-base", "--is-ancestor", f"refs/heads/{self.branch}", "HEAD") is not None:
            git.ask("branch", "--delete", "--force", self.branch)
        return git.ask("rev-parse", "--verify", f"refs/heads/{self.branch}") is not None

    @property
    def _redirect_folder(self) -> Path:
        return self.path.with_name(f"{self.path.name.replace(os.pathsep, '-')}.python")

    def _copy(self, paths: Iterable[str]) -> None:
        """Copies, since a tool that wrote through a link would change the user's own files."""
        for path in paths:
            source, target = self.main / path, self.path / path
            if os.path.lexists(target) or self.path.is_relative_to(source):
                continue
            try:
                target.parent.mkdir(parents=True, exist_ok=True)
                if source.is_symlink():
                    target.symlink_to(self._link_target(source.readlink()))
                elif source.is_dir() or source.stat().st_size > MAX_FILE_BYTES:
                    subprocess.run(["cp", "-RPp", source, target], check=True)  # it keeps holes
                elif os.access(source, os.R_OK):
                    shutil.copy2(source, target)
            except (OSError, subprocess.CalledProcessError) as error:
                raise WorkspaceError(f"cannot copy {path!r} into the worktree: {error}") from None

    def _link_target(self, target: Path) -> Path:
        inside = target.is_relative_to(self.main)
        return self.path / target.relative_to(self.main) if inside else target


@frozen
class RunWorktree:
    """A run's worktree, with the snapshots that merging it starts from.

    Attributes:
        origin: The user's files when it was made.
        base: Its own files, once it was set up.
    """

    tree: Worktree
    origin: str
    base: str

    def as_meta(self) -> dict[str, Any]:
        tree = {name: str(value) for name, value in asdict(self.tree).items()}
        return {"worktree": {**tree, "origin": self.origin, "base": self.base}}


def _included(main: Path) -> list[str]:
    if not (main / INCLUDE_FILE).is_file():
        return []
    options = "-z", "--others", "--ignored", f"--exclude-from={INCLUDE_FILE}"
    return split(Git(main).run("ls-files", *options))
