"""Whether the token, cost and time budgets of a node and of its graph allow more work."""

from loopchart.engine import Call, Spend
from loopchart.engine.machine import Share
from loopchart.machines.graph.config import NO_LIMIT
from loopchart.machines.graph.state import GraphContext, NodeContext, NodeStatus, first
from loopchart.machines.turns.budget import MAX_UNKNOWN_TURNS, least, spent_budget, why_spent


def launch_refusal(node: NodeContext) -> str | None:
    return node_refusal(node) or graph_refusal(node.graph)


def call_refusal(node: NodeContext, call: Call) -> str | None:
    """Why the budgets do not allow a call that the node's loop has asked for, if they do not."""
    return node_refusal(node, node.running_ms + _unseen_ms(call)) or graph_refusal(node.graph)


def node_refusal(node: NodeContext, running_ms: int = 0) -> str | None:
    """Why the node's own budget allows no launch, if it does not."""
    node = node.declared
    if (limits := node.limits) == NO_LIMIT:
        return None
    return _refusal("its", limits, node.spent, node.time_ms + running_ms, node.written_off)


def graph_refusal(graph: GraphContext, written_off: int | None = None) -> str | None:
    if (limits := graph.limits) == NO_LIMIT:
        return None
    written_off = graph.written_off if written_off is None else written_off
    written_off += _leeway(graph, written_off)
    return _refusal("the graph's", limits, graph.spent, graph.elapsed_ms, written_off)


def _refusal(whose: str, limits: Share, spent: Spend, time_ms: int, written_off: int) -> str | None:
    budget = spent_budget(limits, spent, time_ms, written_off)
    return budget and f"{whose} {why_spent(budget, limits, spent, time_ms)}"


def _leeway(graph: GraphContext, written_off: int) -> int:
    """One stop leaves the spend of every node at work unknown, and each gets one more turn."""
    if graph.spent.unknown_turns < written_off + MAX_UNKNOWN_TURNS:
        return 0
    most, tallies = graph.config.max_parallel, (graph.running, graph.retrying, graph.frontier)
    at_work = {n.id for tally in tallies for n in first(tally, most) if n.spent.unknown_turns > 0}
    return max(0, min(len(at_work), most) - 1)


def time_to_stop_ms(node: NodeContext) -> int | None:
    """How soon a time budget stops the launch, if one does."""
    if not node.graph.config.hard_limits:
        return None
    return least(node.time_left_ms(), node.own_time_left_ms())


def is_time_up(node: NodeContext, call: Call) -> bool:
    left_ms = time_to_stop_ms(node) if node.status is NodeStatus.RUNNING else None
    return left_ms is not None and left_ms <= _unseen_ms(call)


def _unseen_ms(call: Call) -> int:
    """A node's own clock is brought up to date only when it takes an event."""
    unseen_ms: int = call.elapsed_ms - call.part.parent.elapsed_mark
    return unseen_ms
