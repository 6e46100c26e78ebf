"""Says whose turn it is, and keeps the graph's tallies. The charts decide what then happens."""

from collections.abc import Sequence

from loopchart.engine import Call
from loopchart.machines.graph import budget, edges, resets
from loopchart.machines.graph.commands import (
    Drained,
    InputsResolved,
    ItemsFinished,
    Launch,
    Unneeded,
)
from loopchart.machines.graph.ledger import touch
from loopchart.machines.graph.signals import Escalate
from loopchart.machines.graph.state import (
    AT_WORK,
    UNFINISHED,
    GraphContext,
    Messages,
    NodeContext,
    NodeStatus,
)


def follow_ups(graph: GraphContext, asked: Sequence[Call]) -> Messages:
    """Launches come last, so that none is made for a node that the same step cancels."""
    for call in tuple(asked):
        if call.part.nested and call in call.part.calls and (why := budget.admit_loop_call(call)):
            yield call.node, Escalate(f"its loop was stopped, because {why}")
    held, graph.dispatch_held = graph.dispatch_held, False
    max_parallel = 0 if held else graph.config.max_parallel
    while True:
        if graph.orders:
            yield from graph.orders.pop()
        elif graph.edited and graph.executing:
            yield from resets.after_edit(graph)
        elif graph.undecided:
            batch, graph.undecided = graph.undecided, []
            for node in batch:
                if node.status is NodeStatus.PENDING and edges.is_decided(node):
                    yield node.config.id, InputsResolved()
                elif node.status is NodeStatus.FANNED_OUT and not node.unfinished_items:
                    yield node.config.id, ItemsFinished()
        elif graph.losers:
            if edges.has_lost(node := graph.losers.pop()):
                yield node.config.id, Unneeded()
        elif graph.frontier and len(graph.running) < max_parallel:
            yield graph.nodes[next(iter(graph.frontier))].config.id, Launch()
        else:
            break
    if graph.executing and not graph.unfinished:
        yield None, Drained()


def entered(node: NodeContext, state: str) -> None:
    graph, old = node.graph, node.status
    node.status = new = NodeStatus(state)
    touch(node)
    if old is NodeStatus.READY:
        graph.frontier.pop(node.number, None)
        graph.awaiting_share.pop(node.number, None)
        graph.retrying.pop(node.number, None)
        node.attempt.retry_at_ms = None
    elif old in AT_WORK:
        del graph.running[node.number]
        if graph.awaiting_share:  # what it has not spent is free again
            graph.frontier.update(graph.awaiting_share)
            graph.awaiting_share.clear()
        ran_ms = node.elapsed_ms - node.attempt.launched_at_ms
        node.time_ms += ran_ms
        if node.parent_number is not None:
            node.declared.time_ms += ran_ms
    elif old is NodeStatus.BLOCKED:
        del graph.blocked[node.number]
    if new in AT_WORK:
        graph.running[node.number] = None
        attempt = node.attempt
        attempt.launched_at_ms, attempt.graph_ms_at_launch = node.elapsed_ms, graph.elapsed_ms
        attempt.time_limit_ms = graph.config.max_time_ms
    elif new is NodeStatus.BLOCKED:
        graph.blocked[node.number] = None
    more = (new in UNFINISHED) - (old in UNFINISHED)
    graph.unfinished += more
    if node.parent_number is not None:
        touch(parent := node.declared)
        parent.unfinished_items += more
        if not parent.unfinished_items and parent.status is NodeStatus.FANNED_OUT:
            graph.undecided.append(parent)
