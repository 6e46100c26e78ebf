"""Token, cost and time budgets, of a node and of its graph."""

from typing import Any

from loopchart.engine import Call, Spend
from loopchart.engine.machine import Share
from loopchart.machines.graph.state import GraphContext, NodeContext


def node_refusal(node: NodeContext) -> str | None:
    """Why the node's own budget allows no launch, if it does not."""
    return _refusal("its", node.config, node.spent, node.time_ms)


def graph_refusal(graph: GraphContext) -> str | None:
    return _refusal("the graph's", graph.config, graph.spent, graph.elapsed_ms)


def loop_refusal(call: Call) -> str | None:
    """Why the budgets do not allow a call that a node's loop has asked for, if they do not."""
    if call.spec.is_check:
        return None
    part = call.part.parent
    assert part is not None
    node = part.context
    assert isinstance(node, NodeContext)
    # A node's own clock is brought up to date only when it takes an event.
    elapsed_ms = node.elapsed_ms + call.elapsed_ms - part.elapsed_mark
    time_ms = node.time_ms + elapsed_ms - node.attempt.launched_at_ms
    return _refusal("its", node.config, node.spent, time_ms) or graph_refusal(node.graph)


def _refusal(whose: str, limits: Any, spent: Spend, time_ms: int) -> str | None:
    if limits.max_tokens is not None and spent.tokens >= limits.max_tokens:
        return f"{whose} token budget is spent: {spent.tokens} of max_tokens={limits.max_tokens}"
    if limits.max_cost_usd is not None:
        limit = f"max_cost_usd={limits.max_cost_usd:g}"
        if spent.cost_usd >= limits.max_cost_usd:
            return f"{whose} cost budget is spent: {spent.cost_usd:g} of {limit}"
        if spent.unpriced_tokens:
            unpriced = f"{spent.unpriced_tokens} tokens were reported with no cost"
            return f"{whose} cost budget, {limit}, cannot be kept: {unpriced}"
    if limits.max_time_ms is not None and time_ms >= limits.max_time_ms:
        return f"{whose} time budget is spent: {time_ms} of max_time_ms={limits.max_time_ms}"
    return None


def share_of(node: NodeContext) -> Share:
    """For a node that has just begun to run.

    The graph's tokens and money are split evenly among the nodes that run side by side. Its time
    is not, since they all spend the same minutes.
    """
    graph, own = node.graph, node.config
    limits = graph.config
    ways = min(limits.max_parallel, len(graph.running) + len(graph.frontier))
    mine = _left(own, node.spent, node.time_ms, 1)
    ours = _left(limits, graph.spent, graph.elapsed_ms, ways)
    return Share(
        ours.cap("tokens", mine.tokens),
        ours.cap("cost_usd", mine.cost_usd),
        ours.cap("time_ms", mine.time_ms),
    )


def loop_share(call: Call) -> Share:
    """What is left for a call of a node's loop. Any other call has no limit from here."""
    parent = call.part.parent
    if parent is not None and isinstance(parent.context, NodeContext):
        return share_of(parent.context)
    return Share()


def _left(limits: Any, spent: Spend, time_ms: int, ways: int) -> Share:
    tokens, cost_usd, max_time_ms = limits.max_tokens, limits.max_cost_usd, limits.max_time_ms
    return Share(
        None if tokens is None else max(1, (tokens - spent.tokens) // ways),
        None if cost_usd is None else round(cost_usd - spent.cost_usd, 12) / ways,
        None if max_time_ms is None else max_time_ms - time_ms,
    )
