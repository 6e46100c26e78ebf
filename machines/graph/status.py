"""What can be read of a graph run. These are snapshots: later steps do not change them."""

from itertools import chain, islice
from typing import Any

from attrs import frozen

from loopchart.machines.graph import ledger
from loopchart.machines.graph.state import (
    GATE,
    REVIEW,
    GraphContext,
    GraphOutcome,
    GraphPhase,
    NodeContext,
    NodeResult,
    Signal,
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
    causes = {graph.nodes[number].attempt.waits_for for number in islice(graph.blocked, _LOOKED_AT)}
    return causes.pop() if len(causes) == 1 and GATE not in causes else None


def verdict_of(graph: GraphContext) -> tuple[GraphOutcome, str | None]:
    """For a run that is at rest."""
    if graph.outcome is None:
        if cause_of(graph) in (None, REVIEW):
            nodes = (graph.nodes[number] for number in islice(graph.blocked, _LOOKED_AT))
            what = "a person at" if any(node.is_stopped for node in nodes) else "a verdict on"
            return GraphOutcome.WAITING, f"waiting for {what} {graph.names_of(graph.blocked)}"
        node = graph.nodes[next(iter(graph.blocked))]
        return GraphOutcome.WAITING, f"node {node.config.id!r}: {node.attempt.reason}"
    return graph.outcome, graph.reason


def result_of(graph: GraphContext) -> GraphResult:
    outcome, reason = verdict_of(graph)
    spent = graph.spent
    return GraphResult(
        outcome, reason, _all_nodes(graph), _waiting(graph), spent.tokens, spent.cost_usd
    )


def status_of(
    phase: str, graph: GraphContext, since: int | None, include_history: bool
) -> GraphStatus:
    if since is None:
        covered, nodes = graph.nodes, _all_nodes(graph)
    else:
        covered = list(ledger.changed_since(graph, since))[::-1]
        nodes = {node.config.id: _node_result(node) for node in covered}
    entries = {
        node.config.id: LedgerEntry(
            ledger.latest_payloads(node), signals[-1].time_ms, signals if include_history else ()
        )
        for node in covered
        if (signals := ledger.signals_after(node, since or 0))
    }
    return GraphStatus(
        GraphPhase(phase),
        graph.outcome,
        nodes,
        entries,
        _waiting(graph),
        graph.spent.tokens,
        graph.spent.cost_usd,
        graph.history.point,
    )


def _waiting(graph: GraphContext) -> list[str]:
    return [graph.nodes[number].config.id for number in graph.blocked]


def _all_nodes(graph: GraphContext) -> dict[str, NodeResult]:
    history = graph.history
    stale = ledger.changed_since(graph, history.results_point) if history.results else graph.nodes
    # A nested loop spends without its node changing.
    for node in chain(stale, map(graph.nodes.__getitem__, graph.running)):
        history.results[node.config.id] = _node_result(node)
    history.results_point = history.point
    return history.results.copy()


def _node_result(node: NodeContext) -> NodeResult:
    attempt = node.attempt
    return NodeResult(
        node.status,
        attempt.result,
        attempt.reason,
        None if attempt.cause is None else attempt.cause.node_id,
        node.prompt,
        attempt.task_id,
        ledger.latest_payloads(node),
        attempt.retry_at_ms,
        node.sessions_spawned,
        node.spent.tokens,
        node.spent.cost_usd,
        node.time_ms,
        node.traversal_count,
        node.retry_count,
    )
