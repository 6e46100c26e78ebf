"""The commands that people have given a run, as its log has them."""

from collections import Counter
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

from attrs import evolve, frozen

from loopchart.audit.errors import LogError
from loopchart.audit.format import Record
from loopchart.audit.tags import plain
from loopchart.engine import NoteKind
from loopchart.engine.execution import Execution
from loopchart.history import replay
from loopchart.machines.turns.values import Tell
from loopchart.runs.stored_run import StoredRun


@frozen(kw_only=True)
class GivenCommand:
    """One command or mend.

    Attributes:
        subject: The launch or the snapshot that it judged, or else the node that it named.
        text: What it told the agent, or what it changed.
        delivered: For an instruction, whether a turn has had it. None if that cannot be told.
    """

    step: int
    time_ms: int
    name: str
    by: str
    comment: str | None = None
    subject: str | None = None
    text: str | None = None
    delivered: bool | None = None


def command_in(record: Record) -> GivenCommand | None:
    if record.sender is None and record.note is not NoteKind.MENDED:
        return None
    fields = plain(record.payload) if isinstance(record.payload, dict) else {}
    if record.sender is None:
        changes = "; ".join(map(str, fields.get("changes") or ()))
        by = str(fields.get("by"))
        return GivenCommand(step=record.n, time_ms=record.t, name="mend", by=by, text=changes)
    said = (fields.get(name) for name in ("text", "feedback", "modify_prompt"))
    limits = fields.get("limits") if record.event == "extend" else None
    return GivenCommand(
        step=record.n,
        time_ms=record.t,
        name=record.event or "",
        by=record.sender.by,
        comment=record.sender.comment,
        subject=fields.get("task_id")
        or str(fields.get("snapshot") or "")[:12]
        or next((move.part for move in record.moves), None),
        text=next((each for each in said if isinstance(each, str)), limits and str(limits)),
    )


def with_deliveries(stored: StoredRun, commands: list[GivenCommand]) -> list[GivenCommand]:
    """Instructions are delivered in order, so of two alike it is the later that still waits."""
    if any(each.name == "tell" for each in commands):
        with suppress(LogError):  # such as for a machine that is not built in
            waiting, marked = Counter(undelivered(replay(stored.log)._execution)), []
            for each in reversed(commands):
                if each.name == "tell":
                    node = each.subject if stored.header.machine == "graph" else None
                    told = node, each.text or ""
                    waiting[told] -= 1
                    each = evolve(each, delivered=waiting[told] < 0)
                marked.append(each)
            return marked[::-1]
    return commands


def undelivered(run: Execution[Any]) -> Iterator[tuple[str | None, str]]:
    """Each instruction that no turn has had, with its node."""
    for part in run.parts.values():
        yield from ((part.node, text) for text in getattr(part.context, "undelivered", ()))
        if isinstance(held := getattr(getattr(part.context, "attempt", None), "event", None), Tell):
            yield part.node, held.text
