"""The table of tickets with which a backlog's summary starts."""

import shutil
import sys
from collections.abc import Iterator, Sequence

from rich.cells import cell_len, set_cell_size

from loopchart.cli.terminal import Fact, excerpt, inert, one_line
from loopchart.engine.amounts import format_spend
from loopchart.machines.judge.values import Evidence
from loopchart.runs.backlog import TicketRow
from loopchart.runs.evidence import grounds_of
from loopchart.workflow.backlog import TICKET

_COLUMNS = ("ticket", "ending", "evidence", "lines", "cost", "branch", "next")
_ON_THE_FIRST_LINE = 5
_TITLE_WIDTH = 30
_EXPLAINED = 10


def ticket_table(rows: Sequence[TicketRow]) -> str:
    """On a terminal that is too narrow, a ticket's branch and next command go below it."""
    cells = [_COLUMNS, *map(_cells, rows)]
    widths = [max(map(cell_len, column)) for column in zip(*cells, strict=True)]
    is_narrow = sys.stdout.isatty() and sum(widths) + 16 > shutil.get_terminal_size().columns
    split = _ON_THE_FIRST_LINE if is_narrow else len(_COLUMNS)
    lines = []
    for row in cells:
        lines.append("  " + "  ".join(map(set_cell_size, row[:split], widths)).rstrip())
        lines += [f"      {cell}" for cell in row[split:] if cell and row is not _COLUMNS]
    return "\n".join(lines)


def ticket_facts(rows: Sequence[TicketRow]) -> Iterator[Fact]:
    """What does not fit in the table: questions, reasons, and the edits to tests."""
    for row in [row for row in rows if row.reason and row.ending != "budget"][:_EXPLAINED]:
        yield row.node, excerpt(row.reason or "", 3)
    edited = (grounds_of(row.node, row.evidence, False) for row in rows if row.evidence)
    edits = (f"{each.node}: {edit}" for each in edited for edit in each.test_edits)
    yield "test edits", "\n".join(edits)


def _cells(row: TicketRow) -> tuple[str, ...]:
    lines = "" if row.lines_added is None else f"+{row.lines_added:,} -{row.lines_removed:,}"
    return (
        f"{row.node.removeprefix(TICKET)} {one_line(row.title, _TITLE_WIDTH)}",
        "merged" if row.merged else row.ending,
        "" if row.evidence is None else _strongest(row.evidence),
        lines,
        format_spend(row.spent) or "",
        row.branch or "",
        inert(row.next_command or ""),
    )


def _strongest(evidence: Evidence) -> str:
    if evidence.approved:
        return "edits approved"
    if evidence.turned_green:
        return f"{len(evidence.turned_green):,} red to green"
    if evidence.fail_on_old_code:
        return f"{len(evidence.fail_on_old_code):,} new, red before"
    return "nothing broke" if evidence.was_green else "check red to green"
