"""The commands that people have given a run, as its log has them."""

from collections import Counter
from contextlib import suppress

from attrs import evolve, frozen

from loopchart.audit.errors import LogError
from loopchart.audit.format import Record
from loopchart.audit.tags import plain
from loopchart.engine import NoteKind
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
            waiting, marked = _undelivered(stored), []
            for each in reversed(commands):
                if each.name == "tell":
                    node = each.subject if stored.header.machine == "graph" else None
                    waiting[node, each.text] -= 1
                    each = evolve(each, delivered=waiting[node, each.text] < 0)
                marked.append(each)
            return marked[::-1]
    return commands


def _undelivered(stored: StoredRun) -> Counter[tuple[str | None, str | None]]:
    # Here, so that a run with no instruction is shown without loading the machines.
    from loopchart.history import replay
    from loopchart.machines.turns.context import TurnContext
    from loopchart.machines.turns.values import Tell

    waiting: Counter[tuple[str | None, str | None]] = Counter()
    for part in replay(stored.log)._execution.parts.values():
        if isinstance(ctx := part.context, TurnContext):
            waiting.update((part.node, text) for text in ctx.undelivered)
            if isinstance(held := getattr(getattr(ctx, "attempt", None), "event", None), Tell):
                waiting[part.node, held.text] += 1
    return waiting
