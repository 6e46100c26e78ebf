"""Gives a new run a worktree."""

import asyncio
import os
from pathlib import Path

from loopchart.actors.process.command import run_command
from loopchart.actors.recipe import Recipe
from loopchart.actors.work_folder import Watcher
from loopchart.actors.workspace.main_tree import require_reads_worktree
from loopchart.actors.workspace.repositories import root_of
from loopchart.actors.workspace.worktree import RunWorktree, Worktree
from loopchart.engine.errors import ConfigError
from loopchart.runs.store import RunStore
from loopchart.runs.stored_run import run_snapshots

_SETUP_SECONDS = 3600


def new_worktree(
    store: RunStore, log: Path, run_id: str, recipe: Recipe, folder: Path, watcher: Watcher
) -> RunWorktree:
    """One that starts from the files around `folder`. If that fails, nothing is left."""
    stores = run_snapshots(store, log, run_id, recipe, folder)
    own = stores.at(str(root_of(folder)))
    worktree = None
    try:
        origin = own.take()
        worktree = Worktree.create(
            own, origin, store.root / "worktrees" / run_id, f"loopchart/{run_id}"
        )
        work = worktree.counterpart(folder)
        work.mkdir(parents=True, exist_ok=True)
        _require_apart(recipe, worktree, work)
        if recipe.setup is not None:
            _set_up(recipe.setup, worktree, work, watcher)
        base = run_snapshots(store, log, run_id, recipe, work).main.take()
        return RunWorktree(worktree, origin, base)
    except BaseException:
        if worktree is not None:
            worktree.remove()
        if not log.exists():
            stores.delete()
        raise


def _require_apart(recipe: Recipe, worktree: Worktree, work: Path) -> None:
    for job in (recipe, *recipe.jobs):
        folder = (work / os.path.expanduser(job.folder)).resolve()
        if not folder.is_relative_to(worktree.path):
            raise ConfigError(f"the folder {job.folder!r} is outside the worktree")
        if job.check is not None:
            require_reads_worktree(job.check.command, worktree.main, worktree.path, folder)


def _set_up(command: str, worktree: Worktree, work: Path, watcher: Watcher) -> None:
    running = run_command(
        command,
        folder=work,
        env=worktree.environment,
        timeout=_SETUP_SECONDS,
        on_output=lambda _stream, text: watcher.output("setup", text),
    )
    if not (result := asyncio.run(running)).ok:
        raise ConfigError(f"the set-up command {result.description}, so the run was not started")
