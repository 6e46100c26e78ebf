"""What can be read of a graph run. These are snapshots: later steps do not change them."""

from itertools import chain
from typing import Any

from attrs import frozen

from loopchart.machines.building import unchecked
from loopchart.machines.graph import ledger
from loopchart.machines.graph.state import (
    GraphContext,
    GraphOutcome,
    GraphPhase,
    NodeContext,
    NodeStatus,
)


@frozen(weakref_slot=False)
class NodeResult:
    """One node. The fields from `sessions_spawned` on cover all its lifecycles, and only grow.

    Attributes:
        result: Its answer; while it is blocked, the answer that awaits a verdict.
        reason: Why it failed, was skipped or cancelled, or is waiting.
        cause: The id of the node where its failure began, which may be its own.
        signals: The latest payload of each signal in this lifecycle.
        retry_at_ms: When its backoff ends, in milliseconds since the epoch.
        sessions_spawned: How often it was launched.
        traversal_count: How often a revision sent it round again.
        retry_count: How often it was the target of a manual retry.
    """

    status: NodeStatus
    result: Any
    reason: str | None
    cause: str | None
    prompt: str
    task_id: str | None
    signals: dict[str, Any]
    retry_at_ms: int | None
    sessions_spawned: int
    tokens_consumed: int
    cost_usd: float
    time_ms: int
    traversal_count: int
    retry_count: int


_new_node_result = unchecked(NodeResult)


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
    history: tuple[ledger.Signal, ...]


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


def verdict_of(graph: GraphContext) -> tuple[GraphOutcome, str | None]:
    """For a run that is at rest."""
    if graph.outcome is None:
        return GraphOutcome.WAITING, f"waiting for a verdict on {graph.names_of(graph.blocked)}"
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
    return _new_node_result(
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
