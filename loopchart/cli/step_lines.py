"""How `loopchart show` words a run's steps."""

import shutil
from collections.abc import Iterable, Iterator
from contextlib import suppress
from typing import Any

import click

from loopchart.audit import LogError
from loopchart.audit.format import Move, Record
from loopchart.audit.reader import LogReader
from loopchart.audit.tags import plain
from loopchart.cli.terminal import inert, one_line, styled
from loopchart.engine import NoteKind
from loopchart.engine.amounts import format_duration
from loopchart.engine.errors import ConfigError, suggest
from loopchart.engine.records import MEMO_PROMPT
from loopchart.runs.stored_run import StoredRun
from loopchart.runs.turns import prompt_sent

_BOOKKEEPING = {NoteKind.MEMO, NoteKind.HEARTBEAT}
_MARGIN = " " * 15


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


def print_steps(
    stored: StoredRun, records: Iterable[Record], node: str | None, steps: range | None
) -> None:
    """In brief or, if some `steps` are asked for, those in full."""
    timeline, last_step = _Timeline(node, steps is not None, _prompts_sent(stored, steps)), 0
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
