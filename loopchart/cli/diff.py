"""`loopchart diff`"""

import sys
from collections.abc import Sequence

import click

from loopchart.actors.workspace.changes import Change
from loopchart.cli.commands import WholeNumber
from loopchart.cli.files import line_counts, path_line, reason_fact
from loopchart.cli.terminal import facts, inert, styled, tell
from loopchart.engine.wording import counted
from loopchart.runs.workspace import RunWorkspace

_COLOURS = {"+": "green", "-": "red", "@": "cyan"}
_BAR_WIDTH = 30


@click.command()
@click.argument("run")
@click.option("--turn", type=WholeNumber(), help="Only what this turn changed.")
@click.option("--stat", is_flag=True, help="List the files and count their lines instead.")
def diff(run: str, turn: int | None, stat: bool) -> None:
    """Print what a run changed, as a unified diff.

    On a terminal its secrets are masked. In a pipe it is exact, with binary files, and fit for
    `git apply`.
    """
    workspace = RunWorkspace(run)
    if stat:
        _print_stat(workspace.changes(turn))
    elif sys.stdout.isatty():
        _print_coloured(workspace.masked_diff(turn))
    else:
        sys.stdout.buffer.write(workspace.diff(turn, binary=True))
    if left_out := workspace.left_out(turn):
        changed = {change.path for change in workspace.changes(turn)}
        if unseen := {path: why for path, why in left_out.items() if path in changed}:
            tell(facts([reason_fact("not shown", unseen)]))
    if workspace.began_earlier:
        tell(facts([("note", "loopchart 0.1 began this run; turn 0 is where it was resumed")]))


def _print_coloured(patch: str) -> None:
    in_header = False
    for line in patch.replace("\r\n", "\n").split("\n")[:-1]:
        in_header = line.startswith("diff --git") or (in_header and not line.startswith("@@"))
        colour = None if in_header else _COLOURS.get(line[:1])
        # An escape sequence in a file is spelt out, since dropping it would hide part of a change.
        click.echo(click.style(inert(line.replace("\x1b", "\\x1b")), fg=colour, bold=in_header))


def _print_stat(changes: Sequence[Change]) -> None:
    names = [path_line(change.path) for change in changes]
    width = max(map(len, names), default=0)
    most = max([_BAR_WIDTH, *(each.lines_added + each.lines_removed for each in changes)])
    for name, (_, kind, added, removed) in zip(names, changes, strict=True):
        plus, minus = (-(-lines * _BAR_WIDTH // most) for lines in (added, removed))
        bar = styled("+" * plus, fg="green") + styled("-" * minus, fg="red")
        count = f"{added + removed:>6,} {bar}" if added or removed else ""
        click.echo(f"{name:<{width}}  {kind:<8}{count}".rstrip())
    click.echo(f"{counted(len(changes), 'file')} changed  {line_counts(changes)}".rstrip())
