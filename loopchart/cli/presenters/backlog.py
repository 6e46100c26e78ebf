"""The words for a backlog: a workflow whose summary is a table of its tickets."""

import shutil
import sys
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

from attrs import frozen
from rich.cells import cell_len, set_cell_size

from loopchart.actors.work_folder import WorkFolder
from loopchart.cli import node_table
from loopchart.cli.presenters.evidence import diff_facts
from loopchart.cli.presenters.graph import GraphPresenter
from loopchart.cli.terminal import Fact, counted, excerpt, inert, one_line
from loopchart.engine.amounts import format_spend
from loopchart.engine.execution import Execution
from loopchart.machines.graph import Graph
from loopchart.machines.judge.values import Evidence
from loopchart.runs.approving import in_review
from loopchart.runs.backlog import TicketRow
from loopchart.workflow.backlog import TICKET

_COLUMNS = ("ticket", "ending", "evidence", "lines", "cost", "branch", "next")
_ON_THE_FIRST_LINE = 5
_TITLE_WIDTH = 30
_EXPLAINED = 10


@frozen
class BacklogPresenter(GraphPresenter):
    def limits(self, machine: Graph) -> Iterable[str]:
        _, *budgets = super().limits(machine)
        node = machine.nodes[machine.plan.numbers[TICKET]]
        turns = counted(getattr(node.loop, "max_iterations", 0), "turn")
        tickets = f"{counted(node.max_items, 'ticket')} of at most {turns}"
        return [tickets, f"{machine.max_parallel:,} at a time", *budgets]

    def progress(self, run: Execution[Any]) -> str:
        node = node_table.graph_of(run).node(TICKET)
        finished = len(node.items) - node.unfinished_items
        return f"{finished:,}/{node.config.max_items:,} tickets finished"

    def closing_facts(self, run: Execution[Any], folder: WorkFolder) -> Iterable[Fact]:
        for work in in_review(run, self.recipe, folder)[:_EXPLAINED]:
            yield from ((label, f"{work.node}:\n{diff}") for label, diff in diff_facts(work, run))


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
    edits = [
        f"{row.node}: {edit}"
        for row in rows
        if row.evidence is not None
        for edit in (
            *(f"{n} (removed)" for n in row.evidence.removed_tests),
            *row.evidence.test_edits,
        )
    ]
    if edits:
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
