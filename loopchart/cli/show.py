"""`loopchart show`"""

import re
import sys
from collections.abc import Iterator
from contextlib import suppress
from datetime import datetime

import click

from loopchart.audit import LogError
from loopchart.audit.format import Record
from loopchart.audit.reader import LogReader
from loopchart.audit.spare import is_live
from loopchart.cli.commands import importing
from loopchart.cli.files import file_facts, known_files
from loopchart.cli.output_lines import OutputLines
from loopchart.cli.step_lines import print_steps
from loopchart.cli.terminal import COLOURS, Fact, excerpt, facts, one_line, styled, tell
from loopchart.cli.turn_lines import print_turns
from loopchart.engine import StateKind
from loopchart.engine.amounts import format_spend
from loopchart.engine.errors import LoopchartError
from loopchart.runs.commands import GivenCommand, command_in, with_deliveries
from loopchart.runs.following import RunFollower
from loopchart.runs.stored_run import StoredRun
from loopchart.runs.turns import TurnReader
from loopchart.runs.workspace import RunWorkspace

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
    stored = StoredRun.find(run)
    header, workspace = stored.header, RunWorkspace(stored, records=())
    started = datetime.fromtimestamp(header.t / 1000).astimezone()
    opening = [
        ("task", one_line(workspace.title)),
        ("started", f"{started:%Y-%m-%d %H:%M:%S %Z}"),
        ("forked from", header.parent and f"{header.parent.run} at step {header.parent.step}"),
    ]
    click.echo(styled(f"{header.machine} run {header.run}", bold=True) + f"\n{facts(opening)}\n")
    given: list[GivenCommand] = []

    def records(reader: LogReader) -> Iterator[Record]:
        for record in _followed(stored, reader, node) if follow else reader:
            workspace.read(record)
            given.extend(filter(None, [command_in(record)]))
            yield record

    with LogReader(stored.log) as reader:
        if by_turns := steps is None and _tells_by_turns(stored, node, follow):
            print_turns(workspace, records(reader), node, follow)
        else:
            print_steps(stored, records(reader), node, steps)
    rest = workspace.status
    closing = [
        ("why", rest.reason and excerpt(rest.reason)),
        *(_file_facts(workspace) if by_turns else ()),
        ("commands", "\n".join(map(_command_line, with_deliveries(stored, given)))),
        ("spend", format_spend(workspace.spent)),
        (
            "torn end",
            f"{len(reader.torn)} bytes, which a resume sets aside" if reader.torn else None,
        ),
        ("last hash", reader.last_hash),
        ("more", _MORE.format(stored.name) * by_turns),
        *(_waiting_facts(stored, rest.kind) if stored.has_recipe else ()),
    ]
    click.echo(f"\n{styled(rest.word, fg=COLOURS[rest.kind], bold=True)}\n{facts(closing)}")


def _file_facts(run: RunWorkspace) -> list[Fact]:
    rewinds = [f"{n}: {each.action}" for n, each in enumerate(run.snapshots.rewinds(), 1)]
    return [*file_facts(run.stored, known_files(run.stored, run)), ("rewinds", "\n".join(rewinds))]


def _waiting_facts(stored: StoredRun, kind: StateKind) -> list[Fact]:
    if kind is StateKind.SUCCESS and not stored.awaits_merge:
        return []
    # These load the machines, which a run with nothing left to do can be shown without.
    with importing():
        from loopchart.cli.waiting import choice_facts, gate_facts, retry_facts
        from loopchart.history import replay

    try:
        run = replay(stored.log)._execution
    except LoopchartError:  # a log that today's code cannot take on is still shown
        return []
    is_live = kind is StateKind.ACTIVE
    return [
        *(retry_facts(run) if is_live else ()),
        *gate_facts(stored, run),
        ("note", "its worktree is gone, so the run cannot go on" * stored.lost_worktree),
        *choice_facts(stored, run, is_live=is_live),
    ]


def _command_line(given: GivenCommand) -> str:
    when = datetime.fromtimestamp(given.time_ms / 1000).astimezone()
    what = " ".join(filter(None, (given.name.replace("_", " "), given.subject)))
    delivery = {True: ", delivered", False: ", not delivered", None: ""}[given.delivered]
    said = "".join(f": {one_line(each, 200)}" for each in (given.text, given.comment) if each)
    return one_line(f"{what} by {given.by}, {when:%b %d %H:%M:%S}{delivery}", 200) + said


def _followed(stored: StoredRun, reader: LogReader, node: str | None) -> Iterator[Record]:
    """Chunks go to standard error, where the run's own process prints them too."""
    output = OutputLines(tell)
    for item in RunFollower(stored.store, reader).items():
        if isinstance(item, Record):
            if item.note is None:
                output.finish([item.part, (item.part or "").rpartition("/")[0]])
            yield item
        elif node in (None, item.node):
            output.add(item.node, str(item.data) + "\n" * (item.kind == "progress"))
    output.finish()


def _tells_by_turns(stored: StoredRun, node: str | None, follow: bool) -> bool:
    turns = TurnReader()
    with LogReader(stored.log) as reader, suppress(LogError):  # the showing reports it
        for record in reader:
            turns.read(record)
            if turns.began_earlier or any(node in (None, each.node) for each in turns.turns[-1:]):
                return not turns.began_earlier
    return follow and node is None and stored.has_recipe and is_live(stored.log)
