"""The part of the budgets that each running node may spend.

Tokens and money are set aside for each node that runs, so the shares that are out at one time
never add up to more than is left. Time is not, since all nodes spend the same minutes. The items
of a node share its budget as nodes share the graph's.
"""

from math import ceil

from loopchart.engine import SLEEP, Call, Spend
from loopchart.engine.machine import Share
from loopchart.machines.graph.config import NO_LIMIT
from loopchart.machines.graph.state import GraphContext, NodeContext, first
from loopchart.machines.turns.budget import least_of, left_of, spent_budget
from loopchart.machines.turns.context import TurnContext

_LEAST_DOLLARS = 1e-6


def set_aside(node: NodeContext) -> Share:
    """The share of a node that runs: an even part, beside those that have one or may need one."""
    if not node.graph.config.has_budget:
        return NO_LIMIT
    graph, attempt, owner = node.graph, node.attempt, node.declared
    others = _others(node)
    slots = max(0, graph.config.max_parallel - 1 - len(others))
    ready = _first_ready(graph, slots)
    to_come = min(slots, _spenders_to_come(node, ready, slots))
    ours = _part_of(graph.limits, graph.spent, graph.elapsed_ms, others, to_come)
    siblings, to_come = _siblings(node, others), min(slots, len(_siblings(node, ready)))
    own = _part_of(owner.limits, owner.spent, owner.time_ms, siblings, to_come)
    attempt.share, attempt.spent_before_share = least_of(ours, own), node.spent
    return attempt.share


def renew_share(node: NodeContext) -> None:
    """Under hard limits, each call of a loop has its own, which leaves some for other nodes."""
    if node.graph.config.hard_limits and not all_set_aside(node):
        set_aside(node)
        wake_those_waiting(node.graph)


def wake_those_waiting(graph: GraphContext) -> None:
    graph.frontier.update(graph.awaiting_share)
    graph.awaiting_share.clear()


def all_set_aside(node: NodeContext) -> bool:
    """Whether the shares of other nodes leave nothing for this one."""
    if not node.config.spends:
        return False
    others = _others(node)
    return _is_all_out(node.graph, others) or _is_all_out(node.declared, _siblings(node, others))


def share_is_spent(node: NodeContext) -> bool:
    used = node.spent_of_share()  # an agent is told its dollars rounded down
    rounded_up = Spend(used.tokens, used.cost_usd + _LEAST_DOLLARS)
    return spent_budget(node.attempt.share, rounded_up, 0, 0) is not None


def lacks_share(node: NodeContext, call: Call) -> bool:
    return node.graph.config.hard_limits and call.actor != SLEEP and all_set_aside(node)


def turn_must_wait(node: NodeContext, call: Call) -> bool:
    loop = call.part.context
    return lacks_share(node, call) and isinstance(loop, TurnContext) and loop.policy is not None


def _others(node: NodeContext) -> list[NodeContext]:
    """The other running nodes that have a share."""
    running = node.graph.running.values()
    return [each for each in running if each is not node and each.config.spends]


def _siblings(item: NodeContext, nodes: list[NodeContext]) -> list[NodeContext]:
    return [] if item.parent is None else [each for each in nodes if each.parent is item.parent]


def _first_ready(graph: GraphContext, count: int) -> list[NodeContext]:
    in_line = (first(graph.frontier, count) + first(graph.awaiting_share, count))[:count]
    retrying = first(graph.retrying, count)
    return [*in_line, *(each for each in retrying if each.attempt.retry_at_ms is not None)]


def _spenders_to_come(node: NodeContext, ready: list[NodeContext], slots: int) -> int:
    """How many more may need a share while this node runs, on all the other branches."""
    running = [each for each in node.graph.running.values() if each is not node]
    count = sum(max(each.config.spends, _spenders_after(each)) for each in ready)
    count += sum(max(0, _spenders_after(each) - each.config.spends) for each in running)
    count += sum(_spenders_after(each) for each in first(node.graph.blocked, slots))
    return ceil(round(count, 9))


def _spenders_after(node: NodeContext) -> float:
    """Under soft limits a loop gets no second share, so less is kept back from its first."""
    after = node.graph.plan.spenders_after[node.declared.id]
    return after if node.graph.config.hard_limits and node.declared is node else min(1, after)


def _committed(spent: Spend, holders: list[NodeContext]) -> Spend:
    """What is spent, and what is still set aside for these."""
    tokens, cost_usd = spent.tokens, spent.cost_usd
    for each in holders:
        share, used = each.attempt.share, each.spent_of_share()
        tokens += max(0, (share.tokens or 0) - used.tokens)
        cost_usd += max(0.0, (share.cost_usd or 0) - used.cost_usd)
    return Spend(tokens, cost_usd)


def _is_all_out(owner: GraphContext | NodeContext, holders: list[NodeContext]) -> bool:
    tokens, cost_usd = owner.config.max_tokens, owner.config.max_cost_usd
    if not holders or (tokens is None and cost_usd is None):
        return False
    committed = _committed(owner.spent, holders)
    return (tokens is not None and committed.tokens >= tokens) or (
        cost_usd is not None and committed.cost_usd + _LEAST_DOLLARS > cost_usd
    )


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
