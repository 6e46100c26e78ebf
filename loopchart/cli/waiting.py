"""What a run asks of a person: the question, the changes that it is about, and each choice."""

from collections.abc import Iterator
from datetime import datetime
from itertools import islice
from typing import Any

from loopchart.cli.terminal import Fact
from loopchart.engine.execution import Execution
from loopchart.machines.graph.merge import CONFLICT
from loopchart.machines.graph.state import GATE, GraphContext, NodeContext
from loopchart.runs.choices import first_choices, next_commands
from loopchart.runs.gates import as_text, gate_diff, question_of
from loopchart.runs.notifying import is_wait
from loopchart.runs.prices import price_list
from loopchart.runs.stored_run import StoredRun

_NODES_LISTED, _LINES_OF_AN_ANSWER, _LINES_OF_A_DIFF, _LONGEST_LINE = 3, 20, 40, 2000


def gate_facts(stored: StoredRun, run: Execution[Any]) -> Iterator[Fact]:
    """A backlog's table has its questions, and a review of edits to tests has a diff of its own."""
    graph = run.root.context
    if isinstance(graph, GraphContext) and not stored.recipe().is_backlog:
        for node in islice(graph.blocked.values(), _NODES_LISTED):
            label = node.attempt.waits_for if node.is_stopped else "to approve"
            yield label, under_review(node, _LINES_OF_AN_ANSWER)
            if node.attempt.waits_for == GATE:
                yield "diff", diff_at(stored, node, _LINES_OF_A_DIFF)
            elif node.attempt.waits_for == CONFLICT:
                yield "to do", f"mend the files in {stored.folder}, and then resume"


def retry_facts(run: Execution[Any]) -> list[Fact]:
    """When a live run next tries what has failed, as in an outage."""
    waits = (call for part in run.parts.values() for call in part.calls if is_wait(call))
    lines = []
    for call in islice(waits, _NODES_LISTED):
        when = datetime.fromtimestamp((call.asked_at_ms + call.args[0]) / 1000).astimezone()
        lines.append(f"{when:%b %d %H:%M:%S}" + (f", for {call.node}" if call.node else ""))
    return [("next try", "\n".join(lines))]


def choice_facts(stored: StoredRun, run: Execution[Any], *, is_live: bool) -> list[Fact]:
    offered = first_choices(run, stored, is_live=is_live)
    return [("price", price_list(run, offered)), ("next", next_commands(offered, stored.name))]


def under_review(node: NodeContext, most_lines: int) -> str:
    """A blocked node's question, and the answer that awaits the verdict."""
    text = f"{node.config.id}: {question_of(node)}\n{as_text(node.attempt.result)}"
    heading, _, rest = text.rstrip().partition("\n")
    quoted = _quoted(rest, most_lines, "loopchart report")
    return f"{heading[:_LONGEST_LINE]}\n{quoted}".rstrip()


def diff_at(stored: StoredRun, node: NodeContext, most_lines: int) -> str:
    return _quoted(gate_diff(stored, node), most_lines, f"loopchart diff {stored.name}")


def _quoted(text: str, most_lines: int, command: str) -> str:
    lines = text.removesuffix("\n").split("\n") if text else []
    shown = [f"│ {line[:_LONGEST_LINE]}" for line in lines[:most_lines]]
    if len(lines) > most_lines or any(len(line) > _LONGEST_LINE for line in lines):
        shown.append(f"[cut short; `{command}` has all of it]")
    return "\n".join(shown)
