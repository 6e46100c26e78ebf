"""Keeps track of signals and changes. The ledger is read off the nodes, so it cannot disagree."""

from collections.abc import Iterator
from typing import Any, NamedTuple

from loopchart.machines.graph.state import GraphContext, NodeContext

HISTORY_LENGTH = 20
"""Signals kept for each node. The latest of each kind is never the one to go."""


class Signal(NamedTuple):
    """One entry of the ledger. `point` places it among all the changes of the run."""

    name: str
    payload: Any
    task_id: str | None
    time_ms: int
    point: int


def touch(node: NodeContext) -> int:
    """Note that a node has changed, and return the point of that change."""
    history = node.graph.history
    history.point = point = history.point + 1
    history.changed.pop(node.number, None)
    history.changed[node.number] = point
    return point


def changed_since(graph: GraphContext, point: int) -> Iterator[NodeContext]:
    """Latest first, at no cost for the nodes that have not changed."""
    for number, changed_at in reversed(graph.history.changed.items()):
        if changed_at <= point:
            return
        yield graph.nodes[number]


def record(node: NodeContext, name: str, payload: Any, now_ms: int) -> None:
    attempt = node.attempt
    signals = (*attempt.signals, (name, payload, attempt.task_id, now_ms, touch(node)))
    if len(signals) > HISTORY_LENGTH:
        latest = {signal[0]: signal for signal in signals}
        oldest = next(at for at, each in enumerate(signals) if latest[each[0]] is not each)
        signals = signals[:oldest] + signals[oldest + 1 :]
    attempt.signals = signals


def latest_payloads(node: NodeContext) -> dict[str, Any]:
    return {signal[0]: signal[1] for signal in node.attempt.signals}


def signals_after(node: NodeContext, point: int) -> tuple[Signal, ...]:
    return tuple(
        signal for signal in map(Signal._make, node.attempt.signals) if signal.point > point
    )
