"""`loopchart runs`"""

from typing import Any

import click

from loopchart.amounts import format_duration, format_spend
from loopchart.audit import LogError
from loopchart.audit.reader import LogReader
from loopchart.audit.standing import Standing
from loopchart.cli import store
from loopchart.cli.terminal import COLOURS, one_line, print_json, print_table, say, styled
from loopchart.engine import Spend, StateKind
from loopchart.engine.clock import SYSTEM_CLOCK


@click.command()
@click.option("--all", "everywhere", is_flag=True, help="List the runs of every folder.")
@click.option("--json", "as_json", is_flag=True, help="Print the list as JSON.")
def runs(everywhere: bool, as_json: bool) -> None:
    """List this folder's runs, newest first."""
    rows = [_row(entry) for entry in store.entries(None if everywhere else store.current_folder())]
    if as_json:
        print_json({"runs": rows})
    elif not rows:
        say("No runs yet." if everywhere else "No runs in this folder; --all looks in all.")
    else:
        now_ms = SYSTEM_CLOCK.now_ms()
        cells = [
            (
                styled(row["run"]),
                styled(row["machine"]),
                styled(row["status"], fg=COLOURS[row["kind"]]),
                format_spend(row["spent"]) or "-",
                format_duration(max(0, now_ms - row["started_ms"])),
                *([one_line(row["folder"] or "-", 200)] if everywhere else []),
                one_line(row["title"], 60),
            )
            for row in rows
        ]
        long = ["folder", "task"] if everywhere else ["task"]
        print_table(("run", "machine", "status", "spend", "age", *long), cells, len(long))


def _row(entry: store.Entry) -> dict[str, Any]:
    row: dict[str, Any] = {"run": entry.run, "log": entry.log, "started_ms": entry.started_ms}
    try:
        with LogReader(entry.log) as reader:
            if reader.header.run != entry.run:
                raise LogError(f"{entry.log} now holds another run")
            standing = Standing(reader.header, reader.path)
            for record in reader:
                standing.read(record)
    except LogError as error:
        unreadable = {"status": "unreadable", "kind": StateKind.FAILURE, "title": str(error)}
        return {**row, "machine": "", "folder": None, "spent": Spend(), **unreadable}
    rest = standing.rest()
    return {
        **row,
        "machine": standing.header.machine,
        "folder": standing.header.meta.get("folder"),
        "spent": standing.spent,
        "status": rest.status,
        "kind": rest.kind,
        "title": standing.title,
    }
