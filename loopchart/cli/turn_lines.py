"""How `loopchart show` words a run's turns."""

import shutil
from collections.abc import Iterable
from itertools import takewhile
from operator import attrgetter

import click

from loopchart.audit.format import Record
from loopchart.cli.files import change_lines, reason_fact
from loopchart.cli.terminal import COLOURS, Fact, facts, one_line, styled
from loopchart.engine import StateKind
from loopchart.engine.amounts import format_duration, format_spend
from loopchart.runs.turns import RecordedTurn, tone_of
from loopchart.runs.workspace import RunWorkspace

_is_over = attrgetter("is_over")


def print_turns(
    run: RunWorkspace, records: Iterable[Record], node: str | None, follow: bool
) -> None:
    """`run` has read each record by the time that it is given here."""
    seen = 0
    waiting: list[RecordedTurn] = []
    for _ in records:
        new = [turn for turn in run.turns[seen:] if node in (None, turn.node)]
        seen = len(run.turns)
        # In order, except that a slow node must not hold up the news of the others.
        for turn in list(filter(_is_over, waiting) if follow else takewhile(_is_over, waiting)):
            waiting.remove(turn)
            click.echo(_turn_lines(turn, is_live=False))
        for turn in new if follow else ():
            click.echo(styled(one_line(f"turn {turn.number} starts {turn.node or ''}"), dim=True))
        waiting += new
    for turn in waiting:
        click.echo(_turn_lines(turn, is_live=run.status.kind is StateKind.ACTIVE))


def _turn_lines(turn: RecordedTurn, is_live: bool) -> str:
    heading = [styled(f"turn {turn.number}", bold=True)]
    if turn.node is not None:
        heading.append(styled(one_line(turn.node), bold=True))
    verdict = turn.verdict or ("under way" if is_live else "cut short")
    heading.append(styled(one_line(verdict), fg=COLOURS[tone_of(verdict)]))
    amounts = [] if turn.ended_ms is None else [format_duration(turn.ended_ms - turn.started_ms)]
    amounts += [format_spend(turn.spent)] * bool(turn.spent.tokens or turn.spent.cost_usd)
    amounts.append(f"steps {turn.first_step}-{turn.last_step}")
    heading.append(styled(", ".join(amounts), dim=True))
    rows: list[Fact] = []
    if turn.after is not None:
        rows.append(("changed", change_lines(turn.changes, turn.changed)))
    rows.append(reason_fact("not saved", turn.left_out))
    if turn.explanation:
        lines = turn.explanation.strip().split("\n")
        brief = lines[0] if len(lines) == 1 else f"{lines[0]} … {lines[-1]}"
        rows.append(
            ("outcome", one_line(brief, max(20, shutil.get_terminal_size((160, 24)).columns - 15)))
        )
    return "\n".join(filter(None, ["  ".join(heading), facts(rows)]))
