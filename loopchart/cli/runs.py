"""`loopchart runs`"""

import click

from loopchart.cli.terminal import COLOURS, one_line, print_json, print_table, say, styled
from loopchart.engine.amounts import format_duration, format_spend
from loopchart.engine.clock import SYSTEM_CLOCK
from loopchart.runs.listing import list_runs
from loopchart.runs.store import RunStore, current_folder


@click.command()
@click.option("--all", "everywhere", is_flag=True, help="List the runs of every folder.")
@click.option("--json", "as_json", is_flag=True, help="Print the list as JSON.")
def runs(everywhere: bool, as_json: bool) -> None:
    """List this folder's runs, newest first."""
    rows = list_runs(RunStore(), None if everywhere else current_folder())
    if as_json:
        print_json({"runs": rows})
    elif not rows:
        say("No runs yet." if everywhere else "No runs in this folder; --all looks in all.")
    else:
        now_ms = SYSTEM_CLOCK.now_ms()
        cells = [
            (
                styled(row.run),
                styled(row.machine),
                styled(row.cause or row.status, fg=COLOURS[row.kind]),
                format_spend(row.spent) or "-",
                format_duration(max(0, now_ms - row.started_ms)),
                *([one_line(row.folder or "-", 200)] if everywhere else []),
                one_line(row.title, 60),
            )
            for row in rows
        ]
        long = ["folder", "task"] if everywhere else ["task"]
        print_table(("run", "machine", "status", "spend", "age", *long), cells, len(long))
