"""Carries a run's state over to an edited graph.

Completed work stands. So an edit may add any node, and may remove or rewire one that has neither
completed nor is under way. Such a node, and all after it, start afresh in the run's next step.
"""

from collections.abc import Iterator, Mapping
from typing import TypeVar

from attrs import fields

from loopchart.engine.errors import EventRefused
from loopchart.machines.graph import edges, resets
from loopchart.machines.graph.conditions import NEGATION
from loopchart.machines.graph.merge import MergeLoop
from loopchart.machines.graph.node import Node
from loopchart.machines.graph.review import CommandReview
from loopchart.machines.graph.state import (
    UNFINISHED,
    EdgeState,
    GraphContext,
    NodeContext,
    NodeStatus,
)

T = TypeVar("T")

_FOR_THE_NEXT_LAUNCH = {
    *("prompt", "data", "loop", "gate", "turn_policy", "timeout_ms"),
    *("max_retries", "backoff_ms", "max_revisions", "max_tokens", "max_cost_usd", "max_time_ms"),
}
_WIRING = [each.name for each in fields(Node) if each.name not in _FOR_THE_NEXT_LAUNCH]
_TALLIES = (
    *("frontier", "awaiting_share", "retrying", "running", "blocked"),
    *("failures", "cancelled", "refused"),
)

Edge = tuple[str, str, str | None, str | None]
"""Its source, its target, and the signal or the condition that fires it."""


def take_edit(graph: GraphContext) -> None:
    """`graph.config` is the edited one already. After `EventRefused`, the state is of no use."""
    fresh = GraphContext(graph.config)
    declared = [node for node in graph.nodes if node.declared is node]
    edited = {node.config.id: None for node in fresh.nodes if not graph.has_node(node.config.id)}
    for node in declared:
        new = fresh.node(node.config.id).config if fresh.has_node(node.config.id) else None
        _require_history_fits(node, new)
        if new is None or _wiring(node.config) != _wiring(new):
            edited[node.config.id] = None

    old_edges = _edges(graph)
    states = dict(zip(old_edges, graph.edges, strict=True))
    _renumber_nodes(graph, fresh)
    new_edges = _edges(graph)
    _renumber_edges(graph, old_edges, new_edges)
    for edge, state in zip(new_edges, _resolve_again(graph), strict=True):
        if states.get(edge) is not state:
            edited[edge[1]] = None

    graph.edited |= edited
    for node in resets.edited_scope(graph).downstream:
        if node.declared is node and (why := _why_it_stands(node)):
            how = "rewires" if node.config.id in edited else "changes what comes before"
            raise EventRefused(f"it {how} node {node.config.id!r}, which {why}")


def _wiring(node: Node) -> list[object]:
    loop = None if isinstance(node.loop, CommandReview) else node.loop  # it goes with the command
    return [type(loop), *(getattr(node, name) for name in _WIRING)]


def _why_it_stands(node: NodeContext) -> str | None:
    if node.status is NodeStatus.COMPLETED:
        return "has completed"
    is_untouched = node.status in (NodeStatus.PENDING, NodeStatus.READY)
    if node.status not in UNFINISHED or (is_untouched and node.attempt.task_id is None):
        return None
    return "is under way (cancel that node first)"


def _require_history_fits(node: NodeContext, new: Node | None) -> None:
    old, has_run = node.config, node.sessions_spawned or node.attempt.is_open
    if new is None:
        why = _why_it_stands(node) or (has_run and old.worktree and "has a worktree")
        if why:
            raise EventRefused(f"it removes node {old.id!r}, which {why}")
        return
    for name in ("worktree", "for_each"):
        if has_run and bool(getattr(old, name)) != bool(getattr(new, name)):
            raise EventRefused(f"it changes the {name} of node {old.id!r}, which has run")
    is_judged_otherwise = getattr(old.loop, "judge", None) != getattr(new.loop, "judge", None)
    if is_judged_otherwise and node.status in UNFINISHED and _why_it_stands(node):
        raise EventRefused(f"it changes how node {old.id!r} is judged, while that is under way")
    merge = node.attempt.nest and node.attempt.nest.machine
    checks = node.graph.config.merge_checks
    if isinstance(merge, MergeLoop) and node.status in UNFINISHED and merge.most_checks != checks:
        raise EventRefused(f"it adds or removes a check, while node {old.id!r} is merging")


def _edges(graph: GraphContext) -> list[Edge]:
    plan = graph.plan
    conditions = {n: NEGATION * (not on.wanted) + on.name for n, on in plan.on_condition.items()}
    return [
        (
            graph.source_of(edge).config.id,
            graph.target_of(edge).config.id,
            plan.on_signal.get(edge),
            conditions.get(edge),
        )
        for edge in range(len(plan.sources))
    ]


def _renumber_nodes(graph: GraphContext, fresh: GraphContext) -> None:
    kept = [node for node in graph.nodes if fresh.has_node(node.declared.config.id)]
    nodes = fresh.nodes
    numbers: dict[int, int] = {}
    for node in kept:  # items come after their nodes
        if node.parent_number is None:
            new = fresh.node(node.config.id)
            # An instruction that a retry has put before the prompt stays.
            node.prompt = node.prompt.removesuffix(node.config.prompt) + new.config.prompt
            node.config, node.quorum, number = new.config, new.quorum, new.number
            nodes[number] = node
        else:
            node.parent_number, number = numbers[node.parent_number], len(nodes)
            parent = nodes[node.parent_number]
            node.config, node.prompt = parent.config.for_item(node.index), parent.prompt
            nodes.append(node)
        numbers[node.number], node.number = number, number
    for node in nodes:
        node.graph, node.items = graph, [numbers[item] for item in node.items]
    graph.plan, graph.nodes = fresh.plan, nodes
    graph.item_numbers = {node.config.id: node.number for node in kept if node.declared is not node}
    graph.unfinished = sum(node.status in UNFINISHED for node in nodes)
    for name in _TALLIES:
        tally = getattr(graph, name)
        setattr(graph, name, type(tally)(_renumbered(tally, numbers)))
    graph.history.changed = dict(_renumbered(graph.history.changed, numbers))
    graph.history.results = {}


def _renumber_edges(graph: GraphContext, old: list[Edge], new: list[Edge]) -> None:
    places = {edge: number for number, edge in enumerate(new)}
    numbers = {number: places[edge] for number, edge in enumerate(old) if edge in places}
    for node in graph.nodes:
        node.attempt.let_go = tuple(numbers[n] for n in node.attempt.let_go if n in numbers)
        node.released = node.released and dict(_renumbered(node.released, numbers))


def _renumbered(by_number: Mapping[int, T], numbers: Mapping[int, int]) -> Iterator[tuple[int, T]]:
    return ((numbers[old], value) for old, value in by_number.items() if old in numbers)


def _resolve_again(graph: GraphContext) -> list[EdgeState | None]:
    """Every finished node tells the nodes after it once more how it ended."""
    declared = graph.nodes[: len(graph.config.nodes)]
    graph.edges = [None] * len(graph.plan.sources)
    for node in declared:
        attempt = node.attempt
        attempt.unresolved, attempt.fired, attempt.failed = node.config.input_count, 0, None
    for node in declared:
        if node.status is NodeStatus.COMPLETED:
            graph.failures.pop(node.number, None)  # a condition may now be able to test it
            edges.spread_success(node)
        elif node.status is NodeStatus.SKIPPED or node.attempt.lost:
            edges.spread_nothing(node)
        elif node.status not in UNFINISHED:
            edges.spread_failure(node)
    graph.undecided.clear()
    return graph.edges
