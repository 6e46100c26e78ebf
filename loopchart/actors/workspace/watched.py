"""A workspace whose baseline is kept in the run's log, and so holds across a resume."""

import asyncio
import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any
from weakref import WeakValueDictionary

from attrs import define, field

from loopchart.actors.work_folder import WorkFolder
from loopchart.actors.workspace.changes import Inspection
from loopchart.actors.workspace.inspection import Workspace
from loopchart.engine.active_call import current_call

_in_use: WeakValueDictionary[tuple[Path, str], Workspace] = WeakValueDictionary()
"""By folder and baseline. Each knows which files it has read, so it need not read them again."""


@define(eq=False, repr=False)
class WatchedWorkspace:
    """The arguments are those of `Workspace.begin`."""

    folder: WorkFolder
    check: str | None = None
    protect: Sequence[str] = ()
    allow: Sequence[str] = ()
    ignore: Sequence[str | os.PathLike[str]] = ()
    _opened: tuple[str, Workspace] | None = field(default=None, init=False)

    async def take_baseline(self) -> Workspace:
        """Call it before the agent's every turn. Only the run's first call takes one."""
        call = current_call()
        key = _baseline_key(call.node)
        if (baseline := call.recall(key)) is not None:
            return await asyncio.to_thread(self._restored, baseline)
        workspace = await asyncio.to_thread(
            Workspace.begin,
            self.folder.path,
            check=self.check,
            protect=self.protect,
            allow=self.allow,
            ignore=[*self.folder.own_files, *self.ignore],
        )
        call.remember(key, baseline := workspace.baseline)
        self._hold(baseline, workspace)
        return workspace

    async def inspect(self) -> Inspection:
        return await asyncio.to_thread((await self.take_baseline()).inspect)

    def inspect_stored(
        self, memos: Mapping[str, Any], node: str | None = None
    ) -> Inspection | None:
        """Like `inspect`, from outside a call. None if the agent has not had a turn."""
        baseline = memos.get(_baseline_key(node))
        if baseline is None:
            return None
        return (_in_use.get((self.folder.path, baseline)) or self._restored(baseline)).inspect()

    def _restored(self, baseline: str) -> Workspace:
        if self._opened is None or self._opened[0] != baseline:
            return self._hold(baseline, Workspace.restore(self.folder.path, baseline))
        return self._opened[1]

    def _hold(self, baseline: str, workspace: Workspace) -> Workspace:
        self._opened = (baseline, workspace)
        _in_use[self.folder.path, baseline] = workspace
        return workspace


def nodes_with_baselines(memos: Mapping[str, Any]) -> list[str]:
    """In the order in which they first started."""
    prefix = _baseline_key("")
    return [key.removeprefix(prefix) for key in memos if key.startswith(prefix)]


def _baseline_key(node: str | None) -> str:
    return "baseline" if node is None else f"baseline:{node}"
