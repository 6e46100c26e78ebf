"""The folder in which a loop's commands run, and who watches them."""

import os
from collections.abc import AsyncIterator, Mapping
from contextlib import AbstractAsyncContextManager, asynccontextmanager
from hashlib import sha256
from pathlib import Path
from typing import Self

from attrs import evolve, field, frozen

from loopchart.actors.process.command import CommandResult, OnOutput, OnTree, run_command
from loopchart.actors.process.orphans import recording_trees, stop_orphans
from loopchart.actors.workspace.snapshots import Snapshots
from loopchart.actors.workspace.turn_recorder import TurnRecorder
from loopchart.actors.workspace.worktree import RunWorktree, Worktree
from loopchart.engine.active_call import current_call


class Watcher:
    """What hears commands at work: override its methods. `node` is None outside a graph."""

    def output(self, node: str | None, text: str) -> None:
        """Masked output, as it arrives."""

    def notice(self, node: str | None, text: str) -> None:
        """Something that a person should know, such as a denied permission."""


def _absolute(folder: str | os.PathLike[str]) -> Path:
    return Path(folder).absolute()


@frozen(eq=False)
class WorkFolder:
    """The folder that a run works in, with what its actors need of this process.

    Attributes:
        state_folder: Where things are kept that outlive the run.
        worktree: The run's own, if it has one.
        environment: Added to that of every command. A worktree needs it, to be the tree that runs.
    """

    path: Path = field(default=Path(), converter=_absolute)
    watcher: Watcher = field(factory=Watcher)
    state_folder: Path = field(kw_only=True)
    recorder: TurnRecorder = field(kw_only=True)
    worktree: RunWorktree | None = field(default=None, kw_only=True)
    environment: Mapping[str, str] = field(factory=dict, kw_only=True)

    @property
    def snapshots(self) -> Snapshots:
        """The store that covers this folder."""
        stores = self.recorder.snapshots
        return stores.at(stores.root_covering(self.path))

    @property
    def path_from_root(self) -> str:
        return os.path.relpath(self.path.resolve(), self.snapshots.root)

    async def start_snapshot(self) -> str:
        """The files before the first turn of the current loop or node."""
        return await self.recorder.start_snapshot(self.path)

    @asynccontextmanager
    async def turn(self) -> AsyncIterator[str]:
        """Around one turn, which it snapshots. Gives what to tell an agent about a rewind."""
        call = current_call()
        await stop_orphans(call.call.run_id, call.recall)
        async with self.recorder.turn(self.path) as news:
            yield news

    def editing(self) -> AbstractAsyncContextManager[None]:
        """Around a node's call, which waits until no other node edits this folder."""
        return self.recorder.edit_queue.editing(self.path)

    def in_worktree(self, tree: Worktree) -> Self:
        """This folder of the run's own worktree, in that of a node."""
        assert self.worktree is not None
        path = tree.path / self.path.relative_to(self.worktree.tree.path)
        return evolve(self, path=path, environment=tree.environment)

    def joined(self, folder: str) -> Self:
        """The folder that a recipe names, from this one."""
        return evolve(self, path=self.path / os.path.expanduser(folder))

    @asynccontextmanager
    async def supervision(self) -> AsyncIterator[tuple[OnOutput, OnTree]]:
        """The callbacks for one command of the current call, once no orphan is in its way."""
        call = current_call()
        await stop_orphans(call.call.run_id, call.recall)

        def on_output(_stream: str, text: str) -> None:
            self.watcher.output(call.node, text)
            self.recorder.hear(call.id, text)
            call.emit(text)

        with recording_trees(call.call.run_id, call.recall, call.remember_all) as on_tree:
            yield on_output, on_tree

    async def run(
        self, command: str, *, stdin: str = "", timeout: float | None, once: bool = False
    ) -> CommandResult:
        """Run a shell command for the current call.

        Args:
            once: If it finishes, a repeat of this call gets its result and does not run it again.
        """
        call = current_call().call
        keep = self.kept_results(call.run_id) / str(call.number) if once else None
        if keep is not None and keep.exists():
            self.notice("its command had finished before the interruption, so it is not run again")
        async with self.supervision() as (on_output, on_tree):
            return await run_command(
                command,
                folder=self.path,
                stdin=stdin,
                env=self.environment,
                timeout=timeout,
                on_output=on_output,
                on_tree=on_tree,
                keep=keep,
            )

    def kept_results(self, run_id: str) -> Path:
        return self.state_folder / "results" / sha256(run_id.encode()).hexdigest()[:16]

    def notice(self, text: str) -> None:
        self.watcher.notice(current_call().node, text)
