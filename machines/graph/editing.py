"""Carries a run's state over to an edited graph.

Completed work stands. So an edit may add any node, and may remove or rewire one that has neither
completed nor is under way. Such a node, and all after it, start afresh in the run's next step.
"""

from attrs import fields

from loopchart.engine.errors import EventRefused
from loopchart.machines.graph import edges, resets
from loopchart.machines.graph.merge import MergeLoop
from loopchart.machines.graph.node import Node
from loopchart.machines.graph.review import CommandReview
from loopchart.machines.graph.state import UNFINISHED, GraphContext, NodeContext, NodeStatus

_FOR_THE_NEXT_LAUNCH = {
    *("prompt", "data", "loop", "gate", "turn_policy", "timeout_ms", "spends"),
    *("max_retries", "backoff_ms", "max_revisions", "max_tokens", "max_cost_usd", "max_time_ms"),
}
_WIRING = [each.name for each in fields(Node) if each.name not in _FOR_THE_NEXT_LAUNCH]


def take_edit(graph: GraphContext) -> None:
    """`graph.config` is the edited one already. After `EventRefused`, the state is of no use."""
    fresh, states = GraphContext(graph.config), graph.edges
    edited = {node_id: None for node_id in fresh.nodes if node_id not in graph.plan.nodes}
    for node_id, old in graph.plan.nodes.items():
        _require_history_fits(graph.nodes[node_id], new := fresh.plan.nodes.get(node_id))
        if new is None:
            _remove(graph.nodes[node_id])
        if new is None or _wiring(old) != _wiring(new):
            edited[node_id] = None

    _carry_nodes_over(graph, fresh)
    _resolve_again(graph)
    edited |= {e.target: None for e, state in graph.edges.items() if states.get(e) is not state}

    graph.edited |= edited
    for node in resets.edited_scope(graph).downstream:
        if node.declared is node and (why := _why_it_stands(node)):
            how = "rewires" if node.id in edited else "changes what comes before"
            raise EventRefused(f"it {how} node {node.id!r}, which {why}")


def _remove(node: NodeContext) -> None:
    """It has finished or has not begun, so no other tally can have it."""
    graph = node.graph
    waiting = graph.frontier, graph.awaiting_share
    for tally in (graph.nodes, *waiting, graph.failures, graph.cancelled, graph.refused):
        tally.pop(node.id, None)
    graph.history.changed.pop(node.id, None)
    for item in node.items:
        _remove(item)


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


def _carry_nodes_over(graph: GraphContext, fresh: GraphContext) -> None:
    """The declared nodes take their new order, and the items follow them."""
    graph.plan, graph.nodes = fresh.plan, fresh.nodes | graph.nodes
    for node in graph.nodes.values():
        config = graph.plan.nodes[node.declared.id]
        if (config.prompt, config.loop) != (node.config.prompt, node.config.loop):
            node.attempt.keeps_loop = False
        # An instruction that a retry has put before the prompt stays.
        node.prompt = node.prompt.removesuffix(node.config.prompt) + config.prompt
        node.graph, node.config = graph, config.for_item(node.index) if node.parent else config
        node.attempt.let_go = tuple(edge for edge in node.attempt.let_go if edge in fresh.edges)
        if node.released:
            node.released = {e: lost for e, lost in node.released.items() if e in fresh.edges}
    graph.unfinished = sum(node.status in UNFINISHED for node in graph.nodes.values())
    graph.history.results = {}


def _resolve_again(graph: GraphContext) -> None:
    """Every finished node tells the nodes after it once more how it ended."""
    declared = [graph.nodes[node_id] for node_id in graph.plan.nodes]
    graph.edges = dict.fromkeys(graph.plan.edges)
    for node in declared:
        node.unresolved, node.fired, node.failed = node.config.input_count, 0, None
    for node in declared:
        if node.status is NodeStatus.COMPLETED:
            graph.failures.pop(node.id, None)  # a condition may now be able to test it
            edges.spread_success(node)
        elif node.status is NodeStatus.SKIPPED or node.attempt.lost:
            edges.spread_nothing(node)
        elif node.status not in UNFINISHED:
            edges.spread_failure(node)
    graph.undecided.clear()
