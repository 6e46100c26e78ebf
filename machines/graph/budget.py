"""Whether the token, cost and time budgets of a node and of its graph allow more work."""

from typing import Any

from loopchart.engine import Call, Spend
from loopchart.engine.machine import Share
from loopchart.machines.graph.state import GraphContext, NodeContext, NodeStatus
from loopchart.machines.turns.budget import (
    COST,
    MAX_UNKNOWN_TURNS,
    TOKENS,
    spent_budget,
    why_not_kept,
)


def limits_of(config: Any) -> Share:
    return Share(config.max_tokens, config.max_cost_usd, config.max_time_ms)


def launch_refusal(node: NodeContext) -> str | None:
    return node_refusal(node) or graph_refusal(node.graph)


def node_refusal(node: NodeContext) -> str | None:
    """Why the node's own budget allows no launch, if it does not."""
    node = node.declared
    return _refusal("its", node.config, node.spent, node.time_ms, node.written_off)


def graph_refusal(graph: GraphContext, written_off: int | None = None) -> str | None:
    written_off = graph.written_off if written_off is None else written_off
    written_off += _leeway(graph, written_off)
    return _refusal("the graph's", graph.config, graph.spent, graph.elapsed_ms, written_off)


def _leeway(graph: GraphContext, written_off: int) -> int:
    """One stop leaves the spend of every node at work unknown, and each gets one more turn."""
    if (
        not limits_spend(graph.config)
        or graph.spent.unknown_turns < written_off + MAX_UNKNOWN_TURNS
    ):
        return 0
    at_work = (NodeStatus.READY, NodeStatus.RUNNING)
    return max(0, sum(n.spent.unknown_turns > 0 and n.status in at_work for n in graph.nodes) - 1)


def time_to_stop_ms(node: NodeContext) -> int | None:
    """How soon a time budget stops the launch, if one does."""
    if not node.graph.config.hard_limits:
        return None
    graphs_ms, own_ms = node.time_left_ms(), node.own_time_left_ms()
    if graphs_ms is None or own_ms is None:
        return own_ms if graphs_ms is None else graphs_ms
    return min(graphs_ms, own_ms)


def _unseen_ms(node: NodeContext, call: Call) -> int:
    """A node's own clock is brought up to date only when it takes an event."""
    unseen_ms: int = call.elapsed_ms - call.part.parent.elapsed_mark
    return unseen_ms


def is_time_up(node: NodeContext, call: Call) -> bool:
    left_ms = time_to_stop_ms(node) if node.status is NodeStatus.RUNNING else None
    return left_ms is not None and left_ms <= _unseen_ms(node, call)


def call_refusal(node: NodeContext, call: Call) -> str | None:
    """Why the budgets do not allow a call that the node's loop has asked for, if they do not."""
    owner = node.declared
    time_ms = owner.time_ms + node.running_ms + _unseen_ms(node, call)
    own = _refusal("its", owner.config, owner.spent, time_ms, owner.written_off)
    return own or graph_refusal(node.graph)


def _refusal(whose: str, config: Any, spent: Spend, time_ms: int, written_off: int) -> str | None:
    if not has_budget(config) or not _is_spent(config, spent, time_ms, written_off):
        return None
    return f"{whose} {_why_spent(config, spent, time_ms, written_off)}"


def _is_spent(config: Any, spent: Spend, time_ms: int, written_off: int) -> bool:
    return spent_budget(limits_of(config), spent, time_ms, written_off) is not None


def _why_spent(config: Any, spent: Spend, time_ms: int, written_off: int) -> str:
    limits = limits_of(config)
    budget = spent_budget(limits, spent, time_ms, written_off)
    assert budget is not None
    if budget == TOKENS:
        noun, used, limit = "token", f"{spent.tokens}", f"max_tokens={limits.tokens}"
    elif budget == COST:
        noun, used, limit = "cost", f"{spent.cost_usd:g}", f"max_cost_usd={limits.cost_usd:g}"
    else:
        noun, used, limit = "time", f"{time_ms}", f"max_time_ms={limits.time_ms}"
    if unknown := why_not_kept(budget, limits, spent):
        return f"{noun} budget, {limit}, cannot be kept: {unknown}"
    return f"{noun} budget is spent: {used} of {limit}"


def has_budget(config: Any) -> bool:
    return limits_spend(config) or config.max_time_ms is not None


def limits_spend(config: Any) -> bool:
    return config.max_tokens is not None or config.max_cost_usd is not None
