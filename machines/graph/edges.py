"""How a finished node reaches the nodes after it, and what that means for races and the outcome."""

from typing import Any

from loopchart.engine.errors import describe_error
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
    attempt, quorum = node.attempt, node.quorum
    if quorum is None:
        return not attempt.unresolved or bool(attempt.failed)
    return attempt.fired >= quorum or attempt.fired + attempt.unresolved < quorum


def holds(node: NodeContext) -> bool:
    attempt = node.attempt
    if node.parent_number is not None:
        return node.is_listed
    if node.quorum is not None:
        return attempt.fired >= node.quorum
    if attempt.unresolved or attempt.failed:
        return False
    if node.config.join == "settled":
        return attempt.fired > 0
    first_input = node.graph.plan.first_input
    return attempt.fired == first_input[node.number + 1] - first_input[node.number]


def inputs_of(node: NodeContext) -> dict[str, Any]:
    """By source, the result of each edge that fired or, for a handler, what went wrong."""
    graph = node.graph
    nodes, states, sources = graph.nodes, graph.edges, graph.plan.sources
    inputs: dict[str, Any] = {}
    for edge in graph.plan.inputs(node.number):
        if states[edge] is EdgeState.FIRED:
            source = nodes[sources[edge]]
            cause = source.attempt.cause
            inputs[source.config.id] = source.attempt.result if cause is None else cause.reason
    return inputs


def spread_success(node: NodeContext) -> None:
    graph, attempt = node.graph, node.attempt
    plan = graph.plan
    for edge in node.outputs:
        if edge in plan.on_signal:
            signal = plan.on_signal[edge]
            sent = signal == "answer" or signal == attempt.last_signal == "need_approval"
            _resolve(graph, edge, EdgeState.FIRED if sent else EdgeState.NOT_TAKEN)
        elif edge in plan.on_condition:
            _test_condition(node, edge)
        else:
            _resolve(graph, edge, EdgeState.FIRED)


def _test_condition(node: NodeContext, edge: int) -> None:
    graph, node_id = node.graph, node.config.id
    name, test, wanted = graph.plan.on_condition[edge]
    try:
        passed = bool(test(node.attempt.result)) is wanted
    except Exception as error:
        reason = f"condition {name!r} could not test node {node_id!r}: {describe_error(error)}"
        graph.failures[node.number] = None
        _resolve(graph, edge, EdgeState.FAILED, Cause(node_id, reason))
    else:
        _resolve(graph, edge, EdgeState.FIRED if passed else EdgeState.NOT_TAKEN)


def spread_failure(node: NodeContext) -> None:
    """Fire the handlers' edges if there are any, and else fail the edges that wanted success."""
    graph = node.graph
    outputs, on_signal = node.outputs, graph.plan.on_signal
    handlers = _handler_edges(node)
    for edge in outputs:
        if edge in handlers:
            _resolve(graph, edge, EdgeState.FIRED)
        elif handlers or on_signal.get(edge, "answer") not in ("answer", "need_approval"):
            _resolve(graph, edge, EdgeState.NOT_TAKEN)
        else:
            _resolve(graph, edge, EdgeState.FAILED, node.attempt.cause)


def _handler_edges(node: NodeContext) -> set[int]:
    plan, signal = node.graph.plan, node.attempt.last_signal
    if node.status is NodeStatus.CANCELLED:  # the operator wants less to run, not more
        return set()
    signals = ("escalate", signal) if signal in ("revise_needed", "timeout") else ("escalate",)
    return {edge for edge in node.outputs if plan.on_signal.get(edge) in signals}


def spread_nothing(node: NodeContext) -> None:
    for edge in node.outputs:
        _resolve(node.graph, edge, EdgeState.NOT_TAKEN)


def _resolve(graph: GraphContext, edge: int, state: EdgeState, cause: Cause | None = None) -> None:
    graph.edges[edge] = state
    target = graph.nodes[graph.plan.targets[edge]]
    attempt = target.attempt
    attempt.unresolved -= 1
    if state is EdgeState.FIRED:
        attempt.fired += 1
    elif cause is not None:
        attempt.failed = attempt.failed or {}
        attempt.failed[edge] = cause
    if target.status is NodeStatus.PENDING and is_decided(target):
        graph.undecided.append(target)


def retract(node: NodeContext) -> None:
    """Take back all that a node has told its neighbours, since it starts afresh."""
    graph = node.graph
    for edge in node.outputs:
        if (state := graph.edges[edge]) is not None:
            graph.edges[edge] = None
            attempt = graph.target_of(edge).attempt
            attempt.unresolved += 1
            attempt.fired -= state is EdgeState.FIRED
            if attempt.failed:
                attempt.failed.pop(edge, None)
    for edge in node.attempt.let_go:
        if released := graph.source_of(edge).released:
            del released[edge]


def let_go(node: NodeContext, as_losers: bool) -> None:
    """Stop waiting for the inputs that have not come. A loser that all let go is cancelled."""
    graph, attempt = node.graph, node.attempt
    if not attempt.unresolved or attempt.let_go:
        return
    plan = graph.plan
    attempt.let_go = tuple(edge for edge in plan.inputs(node.number) if graph.edges[edge] is None)
    for edge in attempt.let_go:
        source = graph.source_of(edge)
        source.released = source.released or {}
        source.released[edge] = as_losers
        if len(source.released) == len(plan.outputs[source.number]):
            graph.losers.append(source)


def has_lost(node: NodeContext) -> bool:
    released = node.released or {}
    return node.status in UNFINISHED and any(released.values())


def standing_failure(graph: GraphContext) -> Cause | None:
    """The first failure that was neither handled nor absorbed, on some path that it took."""
    seen: set[int] = set()
    for origin in graph.failures:
        if graph.nodes[origin].parent_number is not None:  # an item's failure is its node's
            continue
        reached = [(graph.nodes[origin], graph.nodes[origin].attempt.cause)]
        while reached:
            node, cause = reached.pop()
            failed = [e for e in node.outputs if graph.edges[e] is EdgeState.FAILED]
            if not failed and not _handler_edges(node):
                return cause
            for edge in failed:
                target = graph.target_of(edge)
                attempt = target.attempt
                if holds(target) or attempt.lost or target.number in seen:
                    continue
                assert attempt.failed is not None
                if attempt.cause is None or attempt.cause.node_id == target.config.id:
                    return cause or attempt.failed[edge]  # it was forced to run, or cancelled
                seen.add(target.number)
                reached.append((target, cause or attempt.failed[edge]))
    return None
