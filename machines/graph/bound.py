"""The worst case that follows from a graph's nodes, by arithmetic alone."""

from collections import Counter
from collections.abc import Mapping
from functools import lru_cache
from math import ceil, inf
from typing import Any, NamedTuple

from loopchart.engine import Brief, Machine
from loopchart.engine.machine import Share
from loopchart.engine.prover import Bound
from loopchart.engine.prover.verify import explored_bound
from loopchart.machines.graph.config import GraphConfig
from loopchart.machines.graph.merge import most_calls
from loopchart.machines.graph.node import Node
from loopchart.machines.graph.node_rules import MAX_DOUBLINGS, retry_wait_ms
from loopchart.machines.graph.state import GATE, UNFINISHED, NodeContext, NodeStatus
from loopchart.machines.graph.worktrees import OPENING_MS, SAVING_MS
from loopchart.machines.turns import proof as turns

_MOST_STATES_OF_AN_OWN_LOOP = 20_000


class _Launch(NamedTuple):
    """The most for one launch. `overrun_ms` is how long it can go on past a soft time budget."""

    calls: Mapping[str, int]
    backoff_ms: float
    time_ms: float
    overrun_ms: float


def bound(graph: GraphConfig, progress: Mapping[str, NodeContext] | None = None) -> Bound | None:
    """A node is launched once, once for each retry, and once for each revision that resets it.

    The counters of retries and revisions outlive a reset, so these add and do not multiply. A node
    with `for_each` counts as many times as it may have items.

    Args:
        progress: The nodes of a run, to bound only what is still to come.
    """
    calls: Counter[str] = Counter()
    explored: dict[int, Bound | None] = {}
    backoff_ms = time_ms = overrun_ms = 0.0
    all_resets = _resets(graph, progress)
    for node in graph.nodes:
        ctx, resets = progress[node.id] if progress else None, all_resets[node.id]
        firsts = _owed(node, ctx)
        if node.worktree and ctx and ctx.status in UNFINISHED and not firsts:
            calls["save_worktree"] += node.most_items  # once its gate is approved
            time_ms += node.most_items * SAVING_MS
        if not (activations := bool(firsts) + resets):
            continue
        if (launch := _launch(graph, node, explored)) is None:
            return None
        copies = node.most_items if resets else firsts
        launches = firsts + copies * (node.max_retries + resets)
        waits_ms = _retry_waits_ms(node.max_retries, node.backoff_ms)
        for actor, count in launch.calls.items():
            calls[actor] += launches * count
        backoff_ms += launches * launch.backoff_ms + copies * waits_ms
        time_ms += launches * launch.time_ms + copies * waits_ms
        overrun_ms = max(overrun_ms, waits_ms + launch.overrun_ms)
        if node.worktree:
            opened = node.most_items * (activations + node.max_retries)
            calls.update(open_worktree=opened, save_worktree=opened)
            time_ms += opened * (OPENING_MS + SAVING_MS)
        if works := graph.plan.merging.get(node.id):
            merges = most_calls(activations * works, graph.merge_policy, graph.merge_checks)
            calls.update(merges.calls)
            backoff_ms, time_ms = backoff_ms + merges.backoff_ms, inf
    if (end_ms := latest_end_ms(graph)) is not None:  # under soft limits, what runs may finish
        time_ms = min(time_ms, end_ms + (0 if graph.hard_limits else overrun_ms))
        backoff_ms = min(backoff_ms, time_ms)
    return Bound(dict(calls), int(backoff_ms), None if time_ms == inf else ceil(time_ms))


def latest_end_ms(graph: GraphConfig) -> int | None:
    """The end of its time budget, and of saving a worktree: work that is done is never cut off."""
    budget_ms = graph.max_time_ms
    return None if budget_ms is None else budget_ms + SAVING_MS * graph.has_worktrees


def _launch(graph: GraphConfig, node: Node, explored: dict[int, Bound | None]) -> _Launch | None:
    timeout_ms, budget_ms = graph.timeout_ms_of(node) or inf, graph.max_time_ms
    if node.loop is None:
        tries, waits_ms = turns.tries(node.turn_policy), turns.backoff_ms(node.turn_policy)
        last_try_ms = timeout_ms + (node.turn_policy.limit_wait_ms if node.turn_policy else 0)
        return _Launch({"worker": tries}, waits_ms, tries * timeout_ms + waits_ms, last_try_ms)
    if (loop := _bound_of_loop(node.loop, budget_ms, explored)) is None:
        return None
    time_ms = timeout_ms if timeout_ms < inf or loop.time_ms is None else loop.time_ms
    is_cut_off = budget_ms is not None and _keeps_to_its_share(node.loop)
    return _Launch(loop.calls, loop.backoff_ms, time_ms, 0 if is_cut_off else time_ms)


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


def _resets(graph: GraphConfig, progress: Mapping[str, NodeContext] | None) -> dict[str, int]:
    """For each node, at least as many as the revisions that can reset it."""
    plan = graph.plan
    resets = dict.fromkeys(plan.nodes, 0)
    if progress and not any(n.revises and _owed(n, progress[n.id]) for n in graph.nodes):
        return resets
    for node in graph.nodes:
        if node.revises is not None:
            used = progress[node.id].revisions_used if progress else 0
            resets[node.revises] += max(0, node.max_revisions - used)
    total = sum(resets.values())
    # A revision also reopens the losers of a race, which may stand anywhere.
    if not total or any(node.race_quorum for node in graph.nodes):
        return dict.fromkeys(resets, total)
    for node_id in plan.order:
        for edge in plan.outputs[node_id]:
            resets[edge.target] = min(total, resets[edge.target] + resets[node_id])
    return resets
