"""Keeps track of signals and changes. The ledger is read off the nodes, so it cannot disagree."""

from collections.abc import Iterator
from typing import Any

from loopchart.machines.graph.state import GraphContext, NodeContext, Signal

HISTORY_LENGTH = 20
"""Signals kept for each node. The latest of each kind is never the one to go."""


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
    signals = (*attempt.signals, Signal(name, payload, attempt.task_id, now_ms, touch(node)))
    if len(signals) > HISTORY_LENGTH:
        latest = {signal.name: signal for signal in signals}
        oldest = next(at for at, each in enumerate(signals) if latest[each.name] is not each)
        signals = signals[:oldest] + signals[oldest + 1 :]
    attempt.signals = signals


def latest_payloads(node: NodeContext) -> dict[str, Any]:
    return {signal.name: signal.payload for signal in node.attempt.signals}


def signals_after(node: NodeContext, point: int) -> tuple[Signal, ...]:
    return tuple(signal for signal in node.attempt.signals if signal.point > point)
