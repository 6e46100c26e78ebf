"""`loopchart runs`"""

import json
from typing import Any

import click
import msgspec

from loopchart.cli.commands import WholeNumber
from loopchart.cli.terminal import COLOURS, one_line, print_table, say, styled, tell
from loopchart.engine import StateKind
from loopchart.engine.amounts import format_duration, format_spend
from loopchart.engine.clock import SYSTEM_CLOCK
from loopchart.runs.listing import ListedRun, list_runs
from loopchart.runs.store import RunStore, current_folder

_ROWS = 40


@click.command()
@click.option("--all", "everywhere", is_flag=True, help="List the runs of every folder.")
@click.option("--waiting", is_flag=True, help="Only those that wait for a person.")
@click.option(
    "--limit",
    type=WholeNumber(1),
    help=f"The most to list.  [default: {_ROWS}, or all with --json]",
)
@click.option("--json", "as_json", is_flag=True, help="Print the list as JSON.")
def runs(everywhere: bool, waiting: bool, limit: int | None, as_json: bool) -> None:
    """List this folder's runs, newest first.

    If there are too many, those that wait for a person and those that are live are kept.
    """
    found = list_runs(RunStore(), None if everywhere else current_folder())
    found = [each for each in found if each.needs_person or not waiting]
    rows = _foremost(found, limit or (len(found) if as_json else _ROWS))
    if as_json:
        click.echo(json.dumps({"runs": list(map(_as_json, rows))}))
    elif rows:
        _print_rows(rows, everywhere)
    elif waiting:
        say("No run waits for a person.")
    else:
        say("No runs yet." if everywhere else "No runs in this folder; --all looks in all.")
    if len(rows) < len(found) and not as_json:
        tell(styled(f"and {len(found) - len(rows):,} more; --limit lists more", dim=True))


def _foremost(rows: list[ListedRun], limit: int) -> list[ListedRun]:
    by_need = sorted(rows, key=lambda row: (not row.needs_person, row.kind is not StateKind.ACTIVE))
    return sorted(by_need[:limit], key=lambda row: row.started_ms, reverse=True)


def _as_json(row: ListedRun) -> dict[str, Any]:
    return msgspec.structs.asdict(row) | {"spent": row.spent._asdict()}


def _print_rows(rows: list[ListedRun], everywhere: bool) -> None:
    now_ms, some_wait = SYSTEM_CLOCK.now_ms(), any(row.needs_person for row in rows)
    cells = [
        (
            styled(row.run),
            styled(row.machine),
            styled(row.cause or row.status, fg=COLOURS[row.kind]),
            *([styled(_need(row), fg="yellow")] if some_wait else []),
            format_spend(row.spent) or "-",
            format_duration(max(0, now_ms - row.started_ms)),
            *([one_line(row.folder or "-", 200)] if everywhere else []),
            one_line(row.title, 60),
        )
        for row in rows
    ]
    long = ["folder", "task"] if everywhere else ["task"]
    columns = ("run", "machine", "status", *["needs you"] * some_wait, "spend", "age", *long)
    print_table(columns, cells)


def _need(row: ListedRun) -> str:
    return one_line(", ".join(row.waiting), 24) or ("yes" if row.needs_person else "")
