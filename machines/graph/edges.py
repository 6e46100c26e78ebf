"""How a finished node reaches the nodes after it, and what that means for races and the outcome."""

from typing import Any

from loopchart.engine.errors import describe_error
from loopchart.machines.graph.conditions import NEGATION
from loopchart.machines.graph.plan import Edge
from loopchart.machines.graph.state import (
    UNFINISHED,
    Cause,
    EdgeState,
    GraphContext,
    NodeContext,
    NodeStatus,
)


def is_decided(node: NodeContext) -> bool:
    """Whether the join has held, failed or been passed by.

    Outside a race, a skip waits for every edge. A failure then wins in any order of completion.
    """
    if (quorum := node.config.race_quorum) is None:
        return not node.unresolved or bool(node.failed)
    return node.fired >= quorum or node.fired + node.unresolved < quorum


def holds(node: NodeContext) -> bool:
    if node.parent is not None:
        return node.is_listed
    if (quorum := node.config.race_quorum) is not None:
        return node.fired >= quorum
    if node.unresolved or node.failed:
        return False
    return node.fired > 0 if node.config.join == "settled" else node.fired == len(node.inputs)


def fired_sources(node: NodeContext) -> list[NodeContext]:
    nodes, states = node.graph.nodes, node.graph.edges
    return [nodes[edge.source] for edge in node.inputs if states[edge] is EdgeState.FIRED]


def inputs_of(node: NodeContext) -> dict[str, Any]:
    """By source, the result of each edge that fired or, for a handler, what went wrong."""
    return {
        source.id: source.attempt.cause.reason if source.attempt.cause else source.attempt.result
        for source in fired_sources(node)
    }


def spread_success(node: NodeContext) -> None:
    for edge in node.outputs:
        if edge.condition is not None:
            _test_condition(node, edge, edge.condition)
        elif edge.signal in (None, "answer") or (
            edge.signal == node.attempt.last_signal == "need_approval"
        ):
            _resolve(node.graph, edge, EdgeState.FIRED)
        else:
            _resolve(node.graph, edge, EdgeState.NOT_TAKEN)


def _test_condition(node: NodeContext, edge: Edge, condition: str) -> None:
    graph, name = node.graph, condition.removeprefix(NEGATION)
    try:
        passed = bool(graph.plan.tests[name](node.attempt.result)) is (name == condition)
    except Exception as error:
        reason = f"condition {name!r} could not test node {node.id!r}: {describe_error(error)}"
        graph.failures[node.id] = node
        _resolve(graph, edge, EdgeState.FAILED, Cause(node.id, reason))
    else:
        _resolve(graph, edge, EdgeState.FIRED if passed else EdgeState.NOT_TAKEN)


def spread_failure(node: NodeContext) -> None:
    """Fire the handlers' edges if there are any, and else fail the edges that wanted success."""
    handlers = _handler_edges(node)
    for edge in node.outputs:
        if edge in handlers:
            _resolve(node.graph, edge, EdgeState.FIRED)
        elif handlers or edge.signal not in (None, "answer", "need_approval"):
            _resolve(node.graph, edge, EdgeState.NOT_TAKEN)
        else:
            _resolve(node.graph, edge, EdgeState.FAILED, node.attempt.cause)


def _handler_edges(node: NodeContext) -> set[Edge]:
    if node.status is NodeStatus.CANCELLED:  # the operator wants less to run, not more
        return set()
    signal = node.attempt.last_signal
    signals = ("escalate", signal) if signal in ("revise_needed", "timeout") else ("escalate",)
    return {edge for edge in node.outputs if edge.signal in signals}


def spread_nothing(node: NodeContext) -> None:
    for edge in node.outputs:
        _resolve(node.graph, edge, EdgeState.NOT_TAKEN)


def _resolve(graph: GraphContext, edge: Edge, state: EdgeState, cause: Cause | None = None) -> None:
    graph.edges[edge] = state
    target = graph.nodes[edge.target]
    target.unresolved -= 1
    if state is EdgeState.FIRED:
        target.fired += 1
    elif cause is not None:
        target.failed = target.failed or {}
        target.failed[edge] = cause
    if target.status is NodeStatus.PENDING and is_decided(target):
        graph.undecided.append(target)


def retract(node: NodeContext) -> None:
    """Take back all that a node has told its neighbours and the graph of how it ended."""
    graph = node.graph
    for edge in node.outputs:
        if (state := graph.edges[edge]) is not None:
            graph.edges[edge] = None
            target = graph.nodes[edge.target]
            target.unresolved += 1
            target.fired -= state is EdgeState.FIRED
            if target.failed:
                target.failed.pop(edge, None)
    for edge in node.attempt.let_go:
        if released := graph.nodes[edge.source].released:
            del released[edge]
    for tally in (graph.failures, graph.cancelled, graph.refused):
        tally.pop(node.id, None)


def let_go(node: NodeContext, as_losers: bool) -> None:
    """Stop waiting for the inputs that have not come. A loser that all let go is cancelled."""
    graph, attempt = node.graph, node.attempt
    if not node.unresolved or attempt.let_go:
        return
    attempt.let_go = tuple(edge for edge in node.inputs if graph.edges[edge] is None)
    for edge in attempt.let_go:
        source = graph.nodes[edge.source]
        source.released = source.released or {}
        source.released[edge] = as_losers
        if len(source.released) == len(source.outputs):
            graph.losers.append(source)


def has_lost(node: NodeContext) -> bool:
    released = node.released or {}
    return node.status in UNFINISHED and any(released.values())


def standing_failure(graph: GraphContext) -> Cause | None:
    """The first failure that was neither handled nor absorbed, on some path that it took."""
    seen: set[str] = set()
    for origin in graph.failures.values():
        if origin.parent is not None:  # an item's failure is its node's
            continue
        reached = [(origin, origin.attempt.cause)]
        while reached:
            node, cause = reached.pop()
            failed = [e for e in node.outputs if graph.edges[e] is EdgeState.FAILED]
            if not failed and not _handler_edges(node):
                return cause
            for edge in failed:
                target = graph.nodes[edge.target]
                attempt = target.attempt
                if holds(target) or attempt.lost or target.id in seen:
                    continue
                assert target.failed is not None
                if attempt.cause is None or attempt.cause.node_id == target.id:
                    return cause or target.failed[edge]  # it was forced to run, or cancelled
                seen.add(target.id)
                reached.append((target, cause or target.failed[edge]))
    return None
