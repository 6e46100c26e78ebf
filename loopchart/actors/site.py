"""Where a loop's commands run, and who watches them."""

import os
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from pathlib import Path

from attrs import field, frozen

from loopchart.actors.process.command import CommandResult, OnOutput, OnTree, run_command
from loopchart.actors.process.orphans import recording_trees, stop_orphans
from loopchart.engine.active_call import current_call


class Watcher:
    """Override these to see commands at work. `node` is None outside a graph."""

    def output(self, node: str | None, text: str) -> None:
        """Masked output, as it arrives."""

    def notice(self, node: str | None, text: str) -> None:
        """Something that a person should know, such as a denied permission."""


def _absolute(folder: str | os.PathLike[str]) -> Path:
    return Path(folder).absolute()


@frozen(eq=False)
class Site:
    folder: Path = field(default=Path(), converter=_absolute)
    watcher: Watcher = field(factory=Watcher)

    @asynccontextmanager
    async def supervision(self) -> AsyncIterator[tuple[OnOutput, OnTree]]:
        """The callbacks for one command of the current call, once no orphan is in its way."""
        call = current_call()
        await stop_orphans(call.call.run_id, call.recall)
        with recording_trees(call) as on_tree:
            yield (lambda _stream, text: self.watcher.output(call.node, text)), on_tree

    async def run(self, command: str, *, stdin: str = "", timeout: float | None) -> CommandResult:
        """Run a shell command for the current call."""
        async with self.supervision() as (on_output, on_tree):
            return await run_command(
                command,
                folder=self.folder,
                stdin=stdin,
                timeout=timeout,
                on_output=on_output,
                on_tree=on_tree,
            )

    def notice(self, text: str) -> None:
        self.watcher.notice(current_call().node, text)
