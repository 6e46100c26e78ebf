"""`loopchart prune`"""

import click

from loopchart.cli.options import DURATION_MS
from loopchart.cli.terminal import say
from loopchart.engine.wording import counted
from loopchart.runs.pruning import prunable_runs, prune_run
from loopchart.runs.store import RunStore
from loopchart.runs.workspace import RunWorkspace


@click.command()
@click.argument("runs", metavar="[RUN]...", nargs=-1)
@click.option(
    "--older-than",
    type=DURATION_MS,
    default="30d",
    show_default=True,
    help="With no RUN: every run, of any folder, that ended and was last used this long ago.",
)
@click.option("--dry-run", is_flag=True, help="List the runs, and delete nothing.")
def prune(runs: tuple[str, ...], older_than: int, dry_run: bool) -> None:
    """Free the space of old runs' snapshots.

    Their logs stay, but they can no longer be diffed or rewound. This cannot be undone.
    """
    chosen = list(map(RunWorkspace, runs)) or list(prunable_runs(RunStore(), older_than))
    freed = 0
    for run in chosen:
        freed += (size := prune_run(run, dry_run=dry_run))
        say(f"{run.stored.header.run}  {size / 1e6:,.1f} MB")
    verb = "Would free" if dry_run else "Freed"
    say(f"{verb} {freed / 1e6:,.1f} MB, of {counted(len(chosen), 'run')}.")
