"""What can be read of a graph run. These are snapshots: later steps do not change them."""

from itertools import chain, takewhile
from typing import Any

from attrs import frozen

from loopchart.machines.graph.state import (
    GATE,
    REVIEW,
    GraphContext,
    GraphOutcome,
    GraphPhase,
    NodeContext,
    NodeResult,
    Signal,
    first,
    names_of,
)

_LOOKED_AT = 20


@frozen(repr=False)
class GraphResult:
    """`waiting` lists the blocked nodes. `cost_usd` leaves out tokens reported with no cost."""

    outcome: GraphOutcome
    reason: str | None
    nodes: dict[str, NodeResult]
    waiting: list[str]
    tokens_consumed: int
    cost_usd: float

    def __repr__(self) -> str:
        reason = f": {self.reason}" if self.reason else ""
        return f"<GraphResult of {len(self.nodes)} nodes, {self.outcome}{reason}>"


@frozen
class LedgerEntry:
    """A node's signals in its present lifecycle. `history` is empty unless it was asked for."""

    signals: dict[str, Any]
    last_signal_at: int
    history: tuple[Signal, ...]


@frozen
class GraphStatus:
    """`outcome` is None until the graph is complete. Pass `point` as `since` to get what is new."""

    phase: GraphPhase
    outcome: GraphOutcome | None
    nodes: dict[str, NodeResult]
    ledger: dict[str, LedgerEntry]
    waiting: list[str]
    tokens_consumed: int
    cost_usd: float
    point: int


def cause_of(graph: GraphContext) -> str | None:
    """What all the blocked nodes wait for, unless that is a gate."""
    causes = {node.attempt.waits_for for node in first(graph.blocked, _LOOKED_AT)}
    return causes.pop() if len(causes) == 1 and GATE not in causes else None


def verdict_of(graph: GraphContext) -> tuple[GraphOutcome, str | None]:
    """For a run that is at rest."""
    if graph.outcome is None:
        if cause_of(graph) in (None, REVIEW):
            nodes = first(graph.blocked, _LOOKED_AT)
            what = "a person at" if any(node.is_stopped for node in nodes) else "a verdict on"
            return GraphOutcome.WAITING, f"waiting for {what} {names_of(graph.blocked)}"
        node = next(iter(graph.blocked.values()))
        return GraphOutcome.WAITING, f"node {node.id!r}: {node.attempt.reason}"
    return graph.outcome, graph.reason


def result_of(graph: GraphContext) -> GraphResult:
    outcome, reason = verdict_of(graph)
    spent = graph.spent
    return GraphResult(
        outcome, reason, _all_nodes(graph), list(graph.blocked), spent.tokens, spent.cost_usd
    )


def status_of(
    phase: str, graph: GraphContext, since: int | None, include_history: bool
) -> GraphStatus:
    if since is None:
        covered, nodes = list(graph.nodes.values()), _all_nodes(graph)
    else:
        covered = _changed_since(graph, since)
        nodes = {node.id: _node_result(node) for node in covered}
    entries = {
        node.id: LedgerEntry(
            _latest_payloads(node), signals[-1].time_ms, signals if include_history else ()
        )
        for node in covered
        if (signals := tuple(each for each in node.attempt.signals if each.point > (since or 0)))
    }
    return GraphStatus(
        GraphPhase(phase),
        graph.outcome,
        nodes,
        entries,
        list(graph.blocked),
        graph.spent.tokens,
        graph.spent.cost_usd,
        graph.history.point,
    )


def _changed_since(graph: GraphContext, point: int) -> list[NodeContext]:
    """In the order of their last changes, at no cost for the nodes that have not changed."""
    changed = graph.history.changed
    latest_first = takewhile(lambda node_id: changed[node_id] > point, reversed(changed))
    return [graph.nodes[node_id] for node_id in latest_first][::-1]


def _all_nodes(graph: GraphContext) -> dict[str, NodeResult]:
    history = graph.history
    has_all = len(history.results) == len(graph.nodes)
    stale = _changed_since(graph, history.results_point) if has_all else graph.nodes.values()
    for node in chain(stale, graph.running.values()):  # a loop spends without its node changing
        history.results[node.id] = _node_result(node)
    history.results_point = history.point
    return history.results.copy()


def _latest_payloads(node: NodeContext) -> dict[str, Any]:
    return {signal.name: signal.payload for signal in node.attempt.signals}


def _node_result(node: NodeContext) -> NodeResult:
    attempt = node.attempt
    return NodeResult(
        node.status,
        attempt.result,
        attempt.reason,
        None if attempt.cause is None else attempt.cause.node_id,
        node.prompt,
        attempt.task_id,
        _latest_payloads(node),
        attempt.retry_at_ms,
        node.sessions_spawned,
        node.spent.tokens,
        node.spent.cost_usd,
        node.time_ms,
        node.traversal_count,
        node.retry_count,
    )
