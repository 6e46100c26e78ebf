"""All text reaches the terminal through here, so that none of it can act as an escape code."""

import json
import os
import re
import sys
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from textwrap import fill
from typing import Any

import attrs
import click

from loopchart.audit.tags import as_key, plain
from loopchart.engine.errors import ConfigError, UnloggableValue
from loopchart.engine.wording import shortened

Fact = tuple[str, object]
"""A label and its value."""

_ESCAPE_SEQUENCE = re.compile(r"\x1b\[[0-?]*[ -/]*[@-~]|\x1b\][^\x07\x1b\n]*(?:\x07|\x1b\\)")
_CONTROL = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]")
_LONGEST_LINE = 1000
_MARGIN = 14
_NARROWEST_COLUMN = 12

COLOURS = {
    "success": "green",
    "failure": "red",
    "pause": "yellow",
    "active": "cyan",
    "ended": "blue",
}
"""By `StateKind`."""


def inert(text: object) -> str:
    """The text without its colours and the like, and with other control characters spelt out."""
    plain = _ESCAPE_SEQUENCE.sub("", str(text)).replace("\r\n", "\n")
    return _CONTROL.sub(lambda match: ascii(match[0])[1:-1], plain)


def spelt_out(text: object) -> str:
    """Like `inert`, but it drops no escape sequence, in which a command or a name could hide."""
    return inert(str(text).replace("\x1b", "\\x1b"))


def one_line(text: object, width: int = 100) -> str:
    return shortened(" ".join(inert(str(text)[: width * 8]).split()), width)


def excerpt(text: str, last_lines: int = 8) -> str:
    """The first line, which says what happened, and the end of any output that follows it."""
    lines = text.split("\n")
    if (left_out := len(lines) - 1 - last_lines) > 1:
        lines[1 : 1 + left_out] = [f"[{left_out:,} lines not shown]"]
    return "\n".join(shortened(line, _LONGEST_LINE) for line in lines)


def styled(text: object, **style: Any) -> str:
    return click.style(inert(text), **style)


def say(text: object = "", **style: Any) -> None:
    """Print a result on standard output."""
    click.echo(styled(text, **style) if style else inert(text))


def tell(line: str) -> None:
    """Print `styled` progress on standard error. A closed terminal must not stop a run."""
    with suppress(OSError):
        click.echo(line, err=True)


def complain(error: object) -> None:
    tell(styled("error: ", fg="red", bold=True) + inert(error))


def at_a_terminal() -> bool:
    return sys.stdin.isatty() and sys.stderr.isatty()


def require_trust() -> None:
    why = "This log was not written by your loopchart on this machine"
    if not sys.stdin.isatty():
        raise ConfigError(f"{why}. To run the commands above, as you, pass --yes")
    if not click.confirm(f"{why}. Run the commands above, as you?", err=True):
        raise ConfigError("nothing was run")


def facts(rows: Iterable[Fact]) -> str:
    """Labelled values in two columns, `styled`. An empty one is left out."""
    margin = "\n" + " " * _MARGIN
    return "\n".join(
        styled(f"  {label:<12}", dim=True) + inert(value).replace("\n", margin)
        for label, value in rows
        if value not in (None, "")
    )


def fitted(prose: str) -> str:
    """For `facts` on standard error: broken between words, if that is a terminal."""
    try:
        width = os.get_terminal_size(2).columns - _MARGIN
    except OSError:
        return prose
    return fill(prose, width) if width > _MARGIN else prose


def print_table(columns: Sequence[str], rows: Iterable[Sequence[str]]) -> None:
    """Print `styled` cells on standard output. On a terminal, the last column wraps."""
    table = [[styled(column, dim=True) for column in columns], *rows]
    widths = [max(len(click.unstyle(cell)) for cell in cells) for cells in zip(*table, strict=True)]
    margin = sum(width + 2 for width in widths[:-1])
    room = os.get_terminal_size(1).columns - margin if os.isatty(1) else 0
    for *cells, last in table:
        if _NARROWEST_COLUMN <= room < len(click.unstyle(last)):
            last = fill(click.unstyle(last), room).replace("\n", "\n" + " " * margin)
        gaps = (
            width + 2 - len(click.unstyle(cell))
            for cell, width in zip(cells, widths[:-1], strict=True)
        )
        click.echo("".join(cell + " " * gap for cell, gap in zip(cells, gaps, strict=True)) + last)


def print_json(value: object) -> None:
    """One object on one line of standard output, in ASCII."""
    click.echo(json.dumps(plain_json(value)))


def plain_json(value: Any) -> Any:
    """As a log has it, less the tags. A context can hold what no log can, which is described."""
    from loopchart.audit.codec import Codec  # slow to import, and few commands need it

    if attrs.has(type(value)):
        value = attrs.asdict(value, recurse=False)
    elif hasattr(value, "_asdict"):
        value = value._asdict()
    if isinstance(value, Mapping):
        return {as_key(plain_json(key)): plain_json(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [plain_json(item) for item in value]
    try:
        return value if isinstance(value, str) else plain(Codec().dump(value))
    except UnloggableValue:
        return str(value)
