"""Frees the space of runs' snapshots. Their logs stay."""

import time
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from loopchart.engine import StateKind
from loopchart.engine.errors import ConfigError, LoopchartError
from loopchart.runs.store import RunStore
from loopchart.runs.stored_run import StoredRun
from loopchart.runs.workspace import RunWorkspace


def prunable_runs(store: RunStore, older_than_ms: int) -> Iterator[RunWorkspace]:
    """Those that have ended, have nothing left to merge, and have not been used for so long."""
    for entry in store.entries():
        with suppress(LoopchartError, OSError):
            stored = StoredRun.read(store, Path(entry.log))
            used = max(path.stat().st_mtime for path in (stored.log, stored.snapshots.path))
            if (time.time() - used) * 1000 >= older_than_ms and not stored.awaits_merge:
                run = RunWorkspace(stored)
                if run.status.kind not in (StateKind.ACTIVE, StateKind.PAUSE):
                    yield run


def prune_run(run: RunWorkspace, *, dry_run: bool = False) -> int:
    """Returns the bytes that no other run or repository shares."""
    run.require_idle()
    if run.stored.awaits_merge:
        raise ConfigError(f"merge or remove its worktree first: {run.stored.folder}")
    files = [file.lstat() for file in run.snapshots.path.rglob("*") if not file.is_dir()]
    if not dry_run:
        run.snapshots.delete()
    return sum(status.st_size for status in files if status.st_nlink == 1)
