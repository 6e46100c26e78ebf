"""`loopchart show`"""

import re
import shutil
import sys
from collections.abc import Iterable, Iterator
from contextlib import suppress
from datetime import datetime
from itertools import takewhile
from operator import attrgetter
from typing import Any

import click

from loopchart.audit import LogError
from loopchart.audit.format import Move, Record
from loopchart.audit.reader import LogReader
from loopchart.audit.spare import is_live
from loopchart.audit.status import RunStatus
from loopchart.audit.tags import plain
from loopchart.cli.files import FileSummary, worktree_facts
from loopchart.cli.lookup import find_log
from loopchart.cli.terminal import COLOURS, Fact, excerpt, facts, inert, one_line, styled
from loopchart.cli.turn_lines import turn_lines
from loopchart.engine import NoteKind, StateKind
from loopchart.engine.amounts import format_duration, format_spend
from loopchart.engine.errors import ConfigError, LoopchartError, suggest
from loopchart.engine.records import MEMO_PROMPT
from loopchart.runs.commands import GivenCommand, command_in, with_deliveries
from loopchart.runs.following import RunFollower
from loopchart.runs.store import RunStore
from loopchart.runs.stored_run import StoredRun
from loopchart.runs.turns import RecordedTurn, TurnReader, prompt_sent

_BOOKKEEPING = {NoteKind.MEMO, NoteKind.HEARTBEAT}
_MARGIN = " " * 15
_is_over = attrgetter("is_over")
_MORE = "loopchart diff {0} --turn N\nloopchart show {0} --step N-M"


def _step_range(_ctx: click.Context, _option: click.Parameter, text: str | None) -> range | None:
    if text is None:
        return None
    match = re.fullmatch(r"([0-9]{1,15})(?:(-|\.\.|:)([0-9]{0,15}))?", text.strip())
    if match is None:
        raise click.BadParameter("give a step such as 7, or a range such as 7-12 or 7-")
    first, dash, last = match.groups()
    return range(int(first), int(last or sys.maxsize - 1 if dash else first) + 1)


@click.command()
@click.argument("run")
@click.option("--follow", "-f", is_flag=True, help="Keep printing while the run is live.")
@click.option("--node", metavar="ID", help="Only this graph node, and the loop within it.")
@click.option(
    "--step",
    "steps",
    metavar="N[-M]",
    callback=_step_range,
    help="Show these steps instead, with their guards, prompts and output in full.",
)
def show(run: str, follow: bool, node: str | None, steps: range | None) -> None:
    """Print a run's turns, each with its changes, cost and verdict.

    A run that has no turns, such as one with actors of your own, is shown by its steps.
    """
    stored = StoredRun.read(RunStore(), find_log(run))
    with LogReader(stored.log) as reader:
        header = reader.header
        status = RunStatus(header, reader.path)
        started = datetime.fromtimestamp(header.t / 1000).astimezone()
        click.echo(styled(f"{header.machine} run {header.run}", bold=True))
        rows = [("task", one_line(status.title)), ("started", f"{started:%Y-%m-%d %H:%M:%S %Z}")]
        if header.parent is not None:
            rows.append(("forked from", f"{header.parent.run} at step {header.parent.step}"))
        click.echo(facts(row for row in rows if row[1]) + "\n")

        given: list[GivenCommand] = []
        records = _read_into(status, given, _followed(stored, reader, node) if follow else reader)
        by_turns = steps is None and _tells_by_turns(stored, node, follow)
        if by_turns:
            _print_turns(records, status, node, follow)
        else:
            _print_steps(records, node, steps, _prompts_sent(stored, steps))

        rest = status.rest()
        click.echo("\n" + styled(rest.word, fg=COLOURS[rest.kind], bold=True))
        closing = [
            ("why", rest.reason and excerpt(rest.reason)),
            *(_file_facts(stored) if by_turns else ()),
            ("commands", "\n".join(map(_command_line, with_deliveries(stored, given)))),
            ("spend", format_spend(status.spent)),
            ("torn end", reader.torn and f"{len(reader.torn)} bytes, which a resume sets aside"),
            ("last hash", reader.last_hash),
            ("more", by_turns and _MORE.format(stored.name)),
            ("next", stored.has_recipe and _next_commands(stored, rest.kind)),
        ]
        click.echo(facts(row for row in closing if row[1]))


def _next_commands(stored: StoredRun, kind: StateKind) -> str | None:
    if kind is StateKind.ACTIVE or (kind is StateKind.SUCCESS and not stored.awaits_merge):
        return None
    # These load the machines, which a run with nothing left to do can be shown without.
    from loopchart.history import replay
    from loopchart.runs.choices import next_commands

    try:
        run = replay(stored.log)._execution
    except LoopchartError:  # a log that today's code cannot take on is still shown
        return None
    if run.rest() is None:
        return f"loopchart resume {stored.name}"
    return next_commands(run, stored, stored.name)


def _command_line(given: GivenCommand) -> str:
    when = datetime.fromtimestamp(given.time_ms / 1000).astimezone()
    what = " ".join(filter(None, (given.name.replace("_", " "), given.subject)))
    delivery = {True: ", delivered", False: ", not delivered", None: ""}[given.delivered]
    said = "".join(f": {one_line(each, 200)}" for each in (given.text, given.comment) if each)
    return one_line(f"{what} by {given.by}, {when:%b %d %H:%M:%S}{delivery}", 200) + said


def _followed(stored: StoredRun, reader: LogReader, node: str | None) -> Iterator[Record]:
    """Chunks go to standard error, where the run's own process prints them too."""
    is_mid_line = False
    for item in RunFollower(stored.store, reader).items():
        if isinstance(item, Record):
            if is_mid_line:
                click.echo(err=True)
            is_mid_line = False
            yield item
        elif node in (None, item.node):
            text = str(item.data) + "\n" * (item.kind == "progress")
            for line in inert(text).splitlines(keepends=True):
                margin = "" if is_mid_line else f"{one_line(item.node or '', 20):>8} │ "
                click.echo(styled(margin + line, dim=True), err=True, nl=False)
                is_mid_line = not line.endswith("\n")


def _read_into(
    status: RunStatus, given: list[GivenCommand], records: Iterable[Record]
) -> Iterator[Record]:
    for record in records:
        status.read(record)
        given += filter(None, [command_in(record)])
        yield record


def _tells_by_turns(stored: StoredRun, node: str | None, follow: bool) -> bool:
    turns = TurnReader()
    with LogReader(stored.log) as reader, suppress(LogError):  # the showing reports it
        for record in reader:
            turns.read(record)
            if turns.began_earlier or any(node in (None, each.node) for each in turns.turns[-1:]):
                return not turns.began_earlier
    return follow and node is None and stored.has_recipe and is_live(stored.log)


def _print_turns(
    records: Iterable[Record], status: RunStatus, node: str | None, follow: bool
) -> None:
    width = max(20, shutil.get_terminal_size((160, 24)).columns - len(_MARGIN))
    reader, seen = TurnReader(), 0
    waiting: list[RecordedTurn] = []
    for record in records:
        reader.read(record)
        new = [turn for turn in reader.turns[seen:] if node in (None, turn.node)]
        seen = len(reader.turns)
        # In order, except that a slow node must not hold up the news of the others.
        over = filter(_is_over, waiting) if follow else takewhile(_is_over, waiting)
        for turn in list(over):
            waiting.remove(turn)
            click.echo(turn_lines(turn, False, width))
        for turn in new if follow else ():
            click.echo(styled(one_line(f"turn {turn.number} starts {turn.node or ''}"), dim=True))
        waiting += new
    for turn in waiting:
        click.echo(turn_lines(turn, status.rest().kind is StateKind.ACTIVE, width))


def _file_facts(stored: StoredRun) -> list[Fact]:
    rewinds = [f"{n}: {each.action}" for n, each in enumerate(stored.snapshots.rewinds(), 1)]
    return [
        *FileSummary.of(stored).facts(),
        *worktree_facts(stored),
        ("rewinds", "\n".join(rewinds)),
    ]


def _prompts_sent(stored: StoredRun, steps: range | None) -> dict[int, str]:
    """By number, for the calls that these steps ask for. An actor adds to what its chart gives."""
    asked: set[int] = set()
    sent: dict[int, str] = {}
    with LogReader(stored.log) as reader, suppress(LogError):
        for record in reader if steps else ():
            asked.update(call.id for call in record.calls if record.n in (steps or ()))
            if record.call in asked and (prompt := prompt_sent(record)) is not None:
                sent.setdefault(record.call, prompt)
    return sent


def _print_steps(
    records: Iterable[Record], node: str | None, steps: range | None, sent: dict[int, str]
) -> None:
    timeline, last_step = _Timeline(node, steps is not None, sent), 0
    for record in records:
        last_step = record.n
        timeline.read(record)
        if (steps is None or record.n in steps) and (lines := list(timeline.lines(record))):
            timeline.shown += 1
            click.echo("\n".join(lines))
    if node is not None and not timeline.shown and node not in timeline.nodes:
        raise ConfigError(f"no node {node!r} has a step{suggest(node, timeline.nodes)}")
    if steps is not None and not timeline.shown:
        of_node = "" if node is None else f" for {node!r}"
        raise ConfigError(f"--step matches nothing{of_node}; the run's last is {last_step}")


class _Timeline:
    def __init__(self, node: str | None, full: bool, sent: dict[int, str]) -> None:
        self._sent = sent
        self._node = node
        self._full = full
        self._width = max(20, shutil.get_terminal_size((160, 24)).columns - len(_MARGIN) - 3)
        self._last_brief = ""
        self._origin_ms = self.shown = 0
        self.nodes: set[str] = set()

    def read(self, record: Record) -> None:
        self._origin_ms = self._origin_ms or record.t
        parts = (record.part, *(move.part for move in record.moves))
        self.nodes.update(filter(None, parts))

    def lines(self, record: Record) -> Iterator[str]:
        if record.note in _BOOKKEEPING and not self._full:
            return
        if record.call in self._sent and prompt_sent(record) == self._sent[record.call]:
            return  # it stands under its call
        self._last_brief = ""
        margin = styled(
            f"{record.n:>5} {format_duration(record.t - self._origin_ms):>7}  ", dim=True
        )
        for line in self._entries(record):
            yield margin + line
            margin = _MARGIN

    def _entries(self, record: Record) -> Iterator[str]:
        if self._wanted(record.part):
            if record.note is not None:
                call = "" if record.call is None else f" call {record.call}"
                yield _label(record.part) + styled(f"{record.note}{call}", fg="yellow")
            else:
                source, target = record.source or "", record.target or ""
                yield _move(Move(record.part, record.event or "", source, target, record.guard))
            if record.event != "start":
                yield from self._texts(record.payload)
        for move in record.moves:
            if self._wanted(move.part) and (self._full or move.source != move.target):
                yield _move(move)
        for asked in record.calls:
            if self._wanted(asked.part):
                yield _label(asked.part) + styled(
                    f"calls {asked.actor} (call {asked.id})", fg="cyan"
                )
                sent = self._sent.get(asked.id)
                yield from self._texts(asked.args if sent is None else {MEMO_PROMPT: sent})

    def _wanted(self, part: str | None) -> bool:
        node = self._node
        return node is None or part == node or (part or "").startswith(f"{node}/")

    def _texts(self, value: Any) -> Iterator[str]:
        leaves = list(_leaves(plain(value), ""))
        if self._full:
            for name, leaf in leaves:
                text = inert(leaf).rstrip().replace("\n", f"\n{_MARGIN}    ")
                yield "  " + styled(name and f"{name}: ", dim=True) + text
            return
        # In brief: the text that says most, unless the step has shown it already.
        prose = next((leaf for _, leaf in leaves if type(leaf) is str and " " in leaf), None)
        brief = prose or ", ".join(f"{name and f'{name}: '}{leaf}" for name, leaf in leaves[:8])
        if brief and brief != self._last_brief:
            self._last_brief = brief
            yield "  " + styled(one_line(brief, self._width), dim=True)


def _label(part: str | None) -> str:
    return "" if part is None else styled(f"{one_line(part)}: ", bold=True)


def _move(move: Move) -> str:
    guard = f" [{move.guard}]" if move.guard else ""
    when = f"on {move.event}" if move.event else "at once"
    cause = styled(one_line(f"{when}{guard}", 200), dim=True)
    return f"{_label(move.part)}{one_line(f'{move.source} → {move.target}')}  {cause}"


def _leaves(value: Any, name: str) -> Iterator[tuple[str, Any]]:
    """Every value that is not empty, with the key that it stands under."""
    if isinstance(value, dict):
        for key, item in value.items():
            yield from _leaves(item, one_line(key, 40))
    elif isinstance(value, list):
        for item in value:
            yield from _leaves(item, name)
    elif value is not None and value != "":
        yield name, value
