"""`loopchart compare`"""

import sys
from contextlib import AbstractContextManager, nullcontext
from importlib import import_module
from pathlib import Path

import click
from rich.console import Console
from rich.status import Status
from rich.text import Text

from loopchart.actors.process.masks import storable
from loopchart.actors.secrets import Secrets
from loopchart.cli.background_output import BackgroundOutput
from loopchart.cli.commands import WholeNumber
from loopchart.cli.exit_codes import ExitCode
from loopchart.cli.options import json_option
from loopchart.cli.signals import Signalled, run_until_signalled
from loopchart.cli.terminal import (
    Fact,
    facts,
    one_line,
    print_json,
    print_table,
    say,
    styled,
    tell,
)
from loopchart.compare import set_s1_debug_git, wording
from loopchart.compare.batch import preflight, run_batch
from loopchart.compare.experiment import Cell, Experiment, read_experiment
from loopchart.compare.page import verdict_page
from loopchart.compare.rows import CellResult, Results, total_spend
from loopchart.compare.verdict import Comparison, judge
from loopchart.engine.amounts import format_dollars, format_duration
from loopchart.engine.wording import counted
from loopchart.integrations.extras import needs_extra


@click.command()
@click.argument("file", type=click.Path(path_type=Path))
@click.option(
    "--out",
    type=click.Path(path_type=Path),
    metavar="DIR",
    help="Where rows, logs and the page go.  [default: beside FILE, as NAME.results]",
)
@click.option(
    "--parallel", type=WholeNumber(1), help="How many cells run at once.  [default: as in FILE]"
)
@json_option
@click.option("--dry-run", is_flag=True, help="Check FILE, print the plan and its cost, and stop.")
@click.option("--debug-git", is_flag=True, help="Trace what is copied, left out, run and graded.")
def compare(
    file: Path,
    out: Path | None,
    parallel: int | None,
    as_json: bool,
    dry_run: bool,
    debug_git: bool,
) -> ExitCode:
    """Find out whether a supervisor or a team beats one agent on the same budget.

    FILE is an experiment in TOML. Run the same command again to go on after a stop.
    """
    set_s1_debug_git(debug_git)
    experiment = read_experiment(file)
    out = out or file.with_suffix(".results")
    preflight(experiment, out)
    with needs_extra("compare"):  # before any spend, though the slow part waits for the verdict
        import_module("scipy")
    plan = _plan(experiment)
    if dry_run:
        print_json(dict(plan)) if as_json else click.echo(facts(plan))
        return ExitCode.SUCCESS
    with Results(out) as results, BackgroundOutput() as output:
        tell(styled(f"compare {file}", bold=True) + "\n" + facts(plan) + "\n")
        progress = _BatchDisplay(len(experiment.cells()))
        batch = run_batch(experiment, results, parallel or experiment.file.parallel, progress)
        try:
            with progress.live():
                rows = run_until_signalled(batch)
        except Signalled as stopped:
            output.hurry()
            if as_json:
                print_json({"status": "interrupted", "error": str(stopped)})
            tell(styled(f"{stopped}; the same command goes on from here", fg="yellow"))
            return stopped.exit_code
        verdict, commits = judge(rows), ", ".join(sorted({row.git_sha for row in rows}))
        setup = [*plan, ("batch", rows[0].run_id), ("commit", commits)]
        html = verdict_page(verdict, f"Comparison: {file.name}", setup, results)
        (page := out / "report.html").touch(0o600)
        page.write_text(storable(html), "utf-8")
    files = [("spend", total_spend(results)), ("rows", results.path), ("page", page)]
    if as_json:
        tell(facts(files))
        print_json(verdict)
    else:
        _print_verdict(verdict)
        click.echo("\n" + facts(files))
    return ExitCode.INTERRUPTED if verdict.infrastructure_failures else ExitCode.SUCCESS


def _plan(experiment: Experiment) -> list[Fact]:
    file, budget, cells = experiment.file, experiment.budget, len(experiment.cells())
    arms = ", ".join(arm.name for arm in experiment.arms)
    tasks, most = counted(len(file.tasks), "task"), format_dollars(cells * budget.max_cost_usd)
    return [
        ("stand-in" if file.stand_in_agent else "agent", Secrets().hide(str(experiment.agent))),
        ("cells", f"{cells:,}: {tasks}, {counted(file.repeats, 'repeat')}, {arms}"),
        (
            "each cell",
            f"{budget.max_tokens:,} tokens, {format_dollars(budget.max_cost_usd)}, "
            f"{budget.max_turns} turns, {budget.max_rounds} rounds, "
            f"{format_duration(file.budget.timeout)}",
        ),
        (
            "review",
            f"{format_duration(file.review.time)} each, modelled; "
            f"SUP gets {counted(budget.sup_auto_budget, 'approval')} free",
        ),
        ("in all", f"a budget of {most} (a single turn may overshoot)"),
    ]


class _BatchDisplay:
    """A line for each finished cell and, on a terminal, the cells that are at work."""

    def __init__(self, total: int) -> None:
        self._total = total
        self._done = 0
        self._running: list[Cell] = []
        self._status: Status | None = None

    def live(self) -> AbstractContextManager[object]:
        if sys.stderr.isatty():
            self._status = Console(stderr=True).status("", spinner_style="cyan")
        return self._status or nullcontext()

    def began(self, cells: int, stopped_processes: int) -> None:
        self._done = self._total - cells
        if stopped_processes:
            self._print(styled(f"stopped {stopped_processes} process(es) left by the last batch"))
        if self._done:
            self._print(styled(f"{self._done} of {self._total} cells are done already"))

    def started(self, cell: Cell) -> None:
        self._running.append(cell)
        self._show_running()

    def finished(self, row: CellResult) -> None:
        self._done += 1
        self._running.remove(row.cell)
        self._show_running()
        colour = {"passed": "green", "broke down": "yellow"}.get(row.outcome, "red")
        self._print(
            styled(f"{f'{self._done}/{self._total}':>9} ", dim=True)
            + styled(f"{row.outcome:<12}", fg=colour)
            + one_line(row.cell)
            + styled(f"  {one_line(row.infrastructure_error or row.spend)}", dim=True)
        )

    def _show_running(self) -> None:
        if self._status is not None:
            self._status.update(Text(one_line(", ".join(map(str, self._running)), 200)))

    def _print(self, line: str) -> None:
        if self._status is None:
            tell(line)
        else:
            self._status.console.print(Text.from_ansi(line), soft_wrap=True)


def _print_verdict(verdict: Comparison) -> None:
    def show(table: wording.TextTable) -> None:
        if table.rows:
            say()
            print_table(
                table.columns, [[one_line(cell, 300) for cell in row] for row in table.rows]
            )

    show(wording.arm_table(verdict))
    show(wording.difference_table(verdict))
    say()
    for difference in verdict.differences:
        say(wording.conclusion(difference), bold=True)
    for note in wording.notes(verdict):
        say(note, dim=True)
    if verdict.stand_in:
        say(wording.STAND_IN, fg="yellow")
    if failures := verdict.infrastructure_failures:
        how_many = counted(len(failures), "infrastructure failure")
        say(f"\n{how_many}, left out of every figure.", fg="yellow")
        say("The same command runs those cells again.")
        show(wording.failure_table(verdict))
