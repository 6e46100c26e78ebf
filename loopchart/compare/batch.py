"""Runs the cells of an experiment that have no result yet."""

import asyncio
import tempfile
from collections.abc import Iterable
from pathlib import Path
from typing import Any, Protocol

from loopchart.actors.process.command import run_command
from loopchart.compare.arms import describe_budget, machine_for
from loopchart.compare.budget import require_budget_match
from loopchart.compare.cell import CellRun, end_killed_try
from loopchart.compare.context import RunnerCtx, make_bench_clock
from loopchart.compare.experiment import Cell, Experiment, located
from loopchart.compare.rows import CellResult, Results
from loopchart.compare.temp_folders import (
    TempFolders,
    abandoned_marks,
    clear_leftovers,
    open_temp_folders,
)
from loopchart.engine.errors import ConfigError
from loopchart.sessions import new_run_id


class BatchWatcher(Protocol):
    def began(self, cells: int, stopped_processes: int) -> None:
        """This many cells are to run, now that a dead batch's processes have been stopped."""

    def started(self, cell: Cell) -> None: ...

    def finished(self, row: CellResult) -> None: ...


def preflight(experiment: Experiment, out: Path) -> None:
    """Build every arm of every task, and put them to the guard. Nothing runs or is written."""
    experiment.require_hidden(out, "the results folder")
    experiment.require_hidden(Path(tempfile.gettempdir()), "the temporary folder")
    planned: list[dict[str, Any]] = []
    for name, task in experiment.tasks.items():
        with located(experiment.path, name):
            for arm in experiment.arms:
                machine = machine_for(arm, task, experiment)
                budget = describe_budget(arm, machine, experiment.budget)
                planned.append({"arm": arm, "task_id": name, "budget": budget})
    require_budget_match(planned)


async def run_batch(
    experiment: Experiment, results: Results, parallel: int, watcher: BatchWatcher
) -> list[CellResult]:
    """Returns a row for every cell. One that had an infrastructure failure is run again."""
    notes, cells = results.folder / "live", experiment.cells()
    killed = [log for cell in cells for log in results.unrecorded_logs(cell)]
    endings = (end_killed_try(log, experiment.agent.build()) for log in killed)
    stopped = sum(await asyncio.gather(*endings)) if abandoned_marks(notes) else 0
    clear_leftovers(notes)
    # A failed cell is no result, and mending its cause may well have changed the file.
    rows = {cell: row for cell, row in results.rows.items() if row.infrastructure_error is None}
    _require_same_experiment(experiment, rows.values(), results.path)
    _guard(rows.values())
    due = [(number, cell) for number, cell in enumerate(cells, 1) if cell not in rows]
    watcher.began(len(due), stopped)
    run_id = next((row.run_id for row in results.rows.values()), new_run_id())
    git_sha = await _git_sha(experiment.path.absolute().parent)
    queue = iter(due)

    async def take_cells(temp: TempFolders) -> None:
        for number, cell in queue:
            watcher.started(cell)
            ctx = RunnerCtx(experiment.budget, make_bench_clock(), run_id, git_sha)
            row = await CellRun(experiment, cell, ctx, results, temp, f"cell-{number}").run()
            results.append(row)
            watcher.finished(row)

    try:
        with open_temp_folders(notes) as temp:
            async with asyncio.TaskGroup() as lanes:
                for _ in range(min(parallel, len(due))):
                    lanes.create_task(take_cells(temp))
    except ExceptionGroup as errors:
        raise errors.exceptions[0] from None
    finished = [results.rows[cell] for cell in cells]
    _guard(finished)
    return finished


def _guard(rows: Iterable[CellResult]) -> None:
    require_budget_match({"arm": r.arm, "task_id": r.task_id, "budget": r.budget} for r in rows)


def _require_same_experiment(
    experiment: Experiment, rows: Iterable[CellResult], path: Path
) -> None:
    """More tasks, arms or repeats may be added. Results may be neither mixed nor dropped."""
    cells = set(experiment.cells())
    for row in rows:
        if (cell := row.cell) not in cells:
            why = f"has a result for {cell}, which is no longer in {experiment.path}"
        elif row.fingerprint != experiment.tasks[cell.task_id].fingerprint:
            why = f"has results for {cell.task_id!r}, whose settings or files have changed since"
        else:
            continue
        raise ConfigError(f"{path} {why}. Undo the change, or give --out a new folder")


async def _git_sha(folder: Path) -> str:
    found = await run_command(["git", "rev-parse", "HEAD"], folder=folder, timeout=30)
    return found.stdout.strip() if found.ok else "unknown"
