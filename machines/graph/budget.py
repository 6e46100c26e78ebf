"""Token, cost and time budgets, of a node and of its graph.

Tokens and money are set aside for each node that runs, so the shares that are out at one time
never add up to more than is left. Time is not, since all nodes spend the same minutes. The items
of a node share its budget as nodes share the graph's.
"""

from collections.abc import Iterable
from itertools import chain, islice
from typing import Any

from loopchart.engine import SLEEP, Call, Spend
from loopchart.engine.machine import Share
from loopchart.machines.graph.state import NO_LIMIT, GraphContext, NodeContext, NodeStatus
from loopchart.machines.turns.budget import (
    COST,
    MAX_UNKNOWN_TURNS,
    TOKENS,
    least_of,
    left_of,
    spent_budget,
    why_not_kept,
)

_LEAST_DOLLARS = 1e-6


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
    if _limits_spend(graph.config) and graph.spent.unknown_turns >= written_off + MAX_UNKNOWN_TURNS:
        written_off += max(0, _nodes_yet_to_tell(graph) - 1)
    return _refusal("the graph's", graph.config, graph.spent, graph.elapsed_ms, written_off)


def _nodes_yet_to_tell(graph: GraphContext) -> int:
    """Those at work with a turn of unknown spend. One stop cuts off all, and each gets one more."""
    at_work = (NodeStatus.READY, NodeStatus.RUNNING)
    return len([n for n in graph.nodes if n.spent.unknown_turns > 0 and n.status in at_work])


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


def lacks_share(node: NodeContext, call: Call) -> bool:
    return node.graph.config.hard_limits and call.actor != SLEEP and all_set_aside(node)


def turn_must_wait(node: NodeContext, call: Call) -> bool:
    has_policy = getattr(call.part.context, "policy", None) is not None
    return has_policy and lacks_share(node, call)


def renew_share(node: NodeContext) -> None:
    """Under hard limits, each call of a loop has its own, which leaves some for other nodes."""
    if node.graph.config.hard_limits and not all_set_aside(node):
        set_aside(node)
        wake_those_waiting(node.graph)


def wake_those_waiting(graph: GraphContext) -> None:
    graph.frontier.update(graph.awaiting_share)
    graph.awaiting_share.clear()


def _refusal(whose: str, config: Any, spent: Spend, time_ms: int, written_off: int) -> str | None:
    limits = limits_of(config)
    if (budget := spent_budget(limits, spent, time_ms, written_off)) is None:
        return None
    if budget == TOKENS:
        noun, used, limit = "token", f"{spent.tokens}", f"max_tokens={limits.tokens}"
    elif budget == COST:
        noun, used, limit = "cost", f"{spent.cost_usd:g}", f"max_cost_usd={limits.cost_usd:g}"
    else:
        noun, used, limit = "time", f"{time_ms}", f"max_time_ms={limits.time_ms}"
    if unknown := why_not_kept(budget, limits, spent):
        return f"{whose} {noun} budget, {limit}, cannot be kept: {unknown}"
    return f"{whose} {noun} budget is spent: {used} of {limit}"


def _others(node: NodeContext) -> list[NodeContext]:
    """The other running nodes that have a share."""
    nodes = node.graph.nodes
    running = [nodes[number] for number in node.graph.running if number != node.number]
    return [each for each in running if each.config.spends]


def _committed(spent: Spend, holders: list[NodeContext]) -> Spend:
    """What is spent, and what is still set aside for these."""
    tokens, cost_usd = spent.tokens, spent.cost_usd
    for each in holders:
        share, used = each.attempt.share, each.spent_of_share()
        tokens += max(0, (share.tokens or 0) - used.tokens)
        cost_usd += max(0.0, (share.cost_usd or 0) - used.cost_usd)
    return Spend(tokens, cost_usd)


def _siblings(item: NodeContext, nodes: list[NodeContext]) -> list[NodeContext]:
    if item.parent_number is None:
        return []
    return [each for each in nodes if each.parent_number == item.parent_number]


def all_set_aside(node: NodeContext) -> bool:
    """Whether the shares of other nodes leave nothing for this one."""
    graph, owner = node.graph, node.declared
    if not node.config.spends or not (_limits_spend(graph.config) or _limits_spend(owner.config)):
        return False
    others = _others(node)
    return _is_all_out(graph.config, graph.spent, others) or _is_all_out(
        owner.config, owner.spent, _siblings(node, others)
    )


def _limits_spend(config: Any) -> bool:
    return config.max_tokens is not None or config.max_cost_usd is not None


def _is_all_out(config: Any, spent: Spend, holders: list[NodeContext]) -> bool:
    if not holders:
        return False
    tokens, cost_usd, committed = config.max_tokens, config.max_cost_usd, _committed(spent, holders)
    return (tokens is not None and committed.tokens >= tokens) or (
        cost_usd is not None and committed.cost_usd + _LEAST_DOLLARS > cost_usd
    )


def share_is_spent(node: NodeContext) -> bool:
    used = node.spent_of_share()  # an agent is told its dollars rounded down
    rounded_up = Spend(used.tokens, used.cost_usd + _LEAST_DOLLARS)
    return spent_budget(node.attempt.share, rounded_up, 0, 0) is not None


def set_aside(node: NodeContext) -> Share:
    """The share of a node that runs: an even part, beside those that have one or may need one."""
    if not node.graph.config.has_budget:
        return NO_LIMIT
    graph, attempt, owner = node.graph, node.attempt, node.declared
    others = _others(node)
    next_up = _claimants(graph, max(0, graph.config.max_parallel - 1 - len(others)))
    ours = _part_of(limits_of(graph.config), graph.spent, graph.elapsed_ms, others, len(next_up))
    siblings, to_come = _siblings(node, others), len(_siblings(node, next_up))
    own = _part_of(owner.limits, owner.spent, owner.time_ms, siblings, to_come)
    attempt.share, attempt.spent_before_share = least_of(ours, own), node.spent
    return attempt.share


def _claimants(graph: GraphContext, slots: int) -> list[NodeContext]:
    """The nodes with no share that may need one soon, for themselves or for those after them."""
    before_spending = graph.plan.before_spending

    def first_of(numbers: Iterable[int]) -> list[NodeContext]:
        return [graph.nodes[number] for number in islice(numbers, slots)]

    retrying = [each for each in first_of(graph.retrying) if each.attempt.retry_at_ms is not None]
    ready = first_of(chain(graph.frontier, graph.awaiting_share)) + retrying
    at_work = [graph.nodes[number] for number in graph.running]
    free = [each for each in ready + at_work if not each.config.spends] + first_of(graph.blocked)
    spending = [each for each in ready if each.config.spends]
    return (spending + [each for each in free if each.declared.number in before_spending])[:slots]


def _part_of(
    limits: Share, spent: Spend, time_ms: int, holders: list[NodeContext], to_come: int
) -> Share:
    free = _split(left_of(limits, _committed(spent, holders), time_ms), 1 + to_come)
    even = _split(left_of(limits, spent, time_ms), 1 + to_come + len(holders))
    return least_of(free, even)


def _split(left: Share, ways: int) -> Share:
    return Share(
        None if left.tokens is None else max(1, left.tokens // ways),
        None if left.cost_usd is None else left.cost_usd / ways,
        left.time_ms,
    )
