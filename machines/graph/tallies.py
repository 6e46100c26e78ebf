"""Keeps the graph's sets and counts of nodes true as each node changes status."""

from loopchart.machines.graph import shares
from loopchart.machines.graph.state import AT_WORK, UNFINISHED, NodeContext, NodeStatus

_STATUSES = {status.value: status for status in NodeStatus}


def entered(node: NodeContext, state: str) -> None:
    graph, old = node.graph, node.status
    node.status = new = _STATUSES[state]
    node.touch()
    if old is NodeStatus.READY:
        graph.frontier.pop(node.id, None)
        graph.awaiting_share.pop(node.id, None)
        graph.retrying.pop(node.id, None)
        node.attempt.retry_at_ms = None
    elif old in AT_WORK:
        _stop_work(node)
    elif old is NodeStatus.BLOCKED:
        del graph.blocked[node.id]
    if new in AT_WORK:
        graph.running[node.id] = node
        attempt = node.attempt
        attempt.launched_at_ms, attempt.graph_ms_at_launch = node.elapsed_ms, graph.elapsed_ms
        attempt.time_limit_ms, attempt.waited_ms = graph.config.max_time_ms, 0
    elif new is NodeStatus.BLOCKED:
        graph.blocked[node.id] = node
    if more := (new in UNFINISHED) - (old in UNFINISHED):
        graph.unfinished += more
        if (parent := node.parent) is not None:
            parent.unfinished_items += more
            if not parent.unfinished_items and parent.status is NodeStatus.FANNED_OUT:
                graph.undecided.append(parent)


def _stop_work(node: NodeContext) -> None:
    graph, ran_ms = node.graph, node.running_ms
    del graph.running[node.id]
    if graph.awaiting_share:  # what it has not spent is free again
        shares.wake_those_waiting(graph)
    node.time_ms += ran_ms
    if (parent := node.parent) is not None:
        parent.touch()
        parent.time_ms += ran_ms
