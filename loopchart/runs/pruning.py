"""Frees the space of runs' snapshots. Their logs stay."""

import os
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
    used_before = time.time() - older_than_ms / 1000
    for entry in store.entries():
        with suppress(LoopchartError, OSError):
            if os.path.getmtime(entry.log) > used_before:  # most, whose logs need not be read
                continue
            stored = StoredRun.read(store, Path(entry.log))
            if os.path.getmtime(stored.snapshots.path) <= used_before and not stored.awaits_merge:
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
