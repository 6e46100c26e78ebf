"""The worst case that follows from a graph's nodes, by arithmetic alone."""

from collections import Counter
from collections.abc import Sequence
from functools import lru_cache
from math import ceil, inf
from typing import Any

from loopchart.engine import Brief, Machine
from loopchart.engine.machine import Share
from loopchart.engine.prover import Bound
from loopchart.engine.prover.verify import explored_bound
from loopchart.machines.graph.config import GraphConfig
from loopchart.machines.graph.merge import most_calls
from loopchart.machines.graph.node import Join, Node
from loopchart.machines.graph.node_rules import MAX_DOUBLINGS, retry_wait_ms
from loopchart.machines.graph.plan import forward_order
from loopchart.machines.graph.state import GATE, UNFINISHED, NodeContext, NodeStatus
from loopchart.machines.graph.worktrees import OPENING_MS, SAVING_MS
from loopchart.machines.turns import proof as turns

_MOST_STATES_OF_AN_OWN_LOOP = 20_000


def bound(graph: GraphConfig, progress: Sequence[NodeContext] | None = None) -> Bound | None:
    """A node is launched once, once for each retry, and once for each revision that resets it.

    The counters of retries and revisions outlive a reset, so these add and do not multiply. A node
    with `for_each` counts as many times as it may have items.

    Args:
        progress: The nodes of a run, to bound only what is still to come.
    """
    calls: Counter[str] = Counter()
    explored: dict[int, Bound | None] = {}
    budget_ms = graph.max_time_ms
    backoff_ms = time_ms = overrun_ms = 0.0
    all_resets = _resets(graph, progress)
    owed = [
        _owed(node, progress[number] if progress else None)
        for number, node in enumerate(graph.nodes)
    ]
    for node, resets, firsts in zip(graph.nodes, all_resets, owed, strict=True):
        copies = node.most_items if resets else firsts
        if not (launches := firsts + copies * (node.max_retries + resets)):
            continue
        launch_ms = graph.timeout_ms_of(node) or inf
        waits_ms = _retry_waits_ms(node.max_retries, node.backoff_ms)
        inner_waits_ms, is_cut_off = 0.0, False
        if node.loop is None:
            inner_waits_ms = launches * turns.backoff_ms(node.turn_policy)
            tries = turns.tries(node.turn_policy)
            calls["worker"] += launches * tries
            last_launch_ms, launch_ms = launch_ms, tries * launch_ms + inner_waits_ms / launches
            if node.turn_policy is not None:
                last_launch_ms += node.turn_policy.limit_wait_ms
        elif (inner := _bound_of_loop(node.loop, budget_ms, explored)) is None:
            return None
        else:
            for actor, count in inner.calls.items():
                calls[actor] += launches * count
            inner_waits_ms = launches * inner.backoff_ms
            is_cut_off = budget_ms is not None and _keeps_to_its_share(node.loop)
            if launch_ms == inf and inner.time_ms is not None:
                launch_ms = inner.time_ms
            last_launch_ms = launch_ms
        past_budget_ms = (
            0 if graph.hard_limits else waits_ms + (0 if is_cut_off else last_launch_ms)
        )
        backoff_ms += inner_waits_ms + copies * waits_ms
        time_ms += launches * launch_ms + copies * waits_ms
        overrun_ms = max(overrun_ms, past_budget_ms)
    for number, node in enumerate(graph.nodes):
        if (
            node.worktree
            and progress
            and progress[number].status in UNFINISHED
            and not owed[number]
        ):
            calls["save_worktree"] += node.most_items  # once its gate is approved
            time_ms += node.most_items * SAVING_MS
        if not (activations := bool(owed[number]) + all_resets[number]):
            continue
        if node.worktree:
            opened = node.most_items * (activations + node.max_retries)
            calls.update(open_worktree=opened, save_worktree=opened)
            time_ms += opened * (OPENING_MS + SAVING_MS)
        if works := graph.plan.merging.get(number):
            merges = most_calls(activations * works, graph.merge_policy, graph.merge_checks)
            calls.update(merges.calls)
            backoff_ms, time_ms = backoff_ms + merges.backoff_ms, inf
    if budget_ms is not None:  # nothing is launched after it, but what runs may finish
        time_ms = min(time_ms, budget_ms + overrun_ms)
        backoff_ms = min(backoff_ms, time_ms)
    return Bound(dict(calls), int(backoff_ms), None if time_ms == inf else ceil(time_ms))


def _bound_of_loop(
    loop: Machine[Any], budget_ms: int | None, explored: dict[int, Bound | None]
) -> Bound | None:
    briefed = loop if budget_ms is None else loop.briefed(Brief(share=Share(time_ms=budget_ms)))
    if (stated := briefed.bound()) is not None:
        return stated
    if id(loop) not in explored:
        explored[id(loop)] = explored_bound(loop, _MOST_STATES_OF_AN_OWN_LOOP)
    return explored[id(loop)]


def _keeps_to_its_share(loop: Machine[Any]) -> bool:
    """Whether it ends with the graph's time, however little is left when it starts."""
    stated = loop.briefed(Brief(share=Share(time_ms=1))).bound()
    return stated is not None and stated.time_ms is not None and stated.time_ms <= 1


@lru_cache
def _retry_waits_ms(retries: int, first_ms: float) -> int:
    doubling = min(retries, MAX_DOUBLINGS)
    steady_ms = (retries - doubling) * retry_wait_ms(first_ms, doubling)
    return steady_ms + sum(retry_wait_ms(first_ms, used) for used in range(doubling))


def _owed(node: Node, ctx: NodeContext | None) -> int:
    """How many first launches the node, or its items, can still have."""
    if ctx is None:
        return node.most_items
    if ctx.status is NodeStatus.FANNED_OUT:
        return sum(_owed(item.config, item) for item in ctx.listed_items)
    has_answered = ctx.status is NodeStatus.BLOCKED and ctx.attempt.waits_for == GATE
    return node.most_items * (ctx.status in UNFINISHED and not has_answered)


def _resets(graph: GraphConfig, progress: Sequence[NodeContext] | None) -> list[int]:
    """For each node, at least as many as the revisions that can reset it."""
    plan, resets = graph.plan, [0] * len(graph.nodes)
    if progress and not any(each.config.revises and _owed(each.config, each) for each in progress):
        return resets
    for number, node in enumerate(graph.nodes):
        if node.revises is not None:
            used = progress[number].revisions_used if progress else 0
            resets[plan.numbers[node.revises]] += max(0, node.max_revisions - used)
    total = sum(resets)
    # A revision also reopens the losers of a race, which may stand anywhere.
    if not total or any(node.join in (Join.ANY, Join.QUORUM) for node in graph.nodes):
        return [total] * len(resets)
    for number in forward_order(graph.nodes, plan):
        for target in map(plan.targets.__getitem__, plan.outputs[number]):
            resets[target] = min(total, resets[target] + resets[number])
    return resets
