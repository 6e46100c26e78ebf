"""A graph's shape, checked once. Nodes are named by id, so nothing here nests deeply."""

from collections.abc import Mapping, Sequence
from graphlib import CycleError, TopologicalSorter
from typing import NamedTuple

from attrs import frozen

from loopchart.engine.errors import ConfigError, suggest
from loopchart.engine.part import declared_name
from loopchart.engine.table import Shared
from loopchart.machines.graph.conditions import NEGATION, Test
from loopchart.machines.graph.node import Node

_MAX_CYCLE_SHOWN = 20


class Edge(NamedTuple):
    """Its source's success fires it, unless it has a `signal` or a `condition`."""

    source: str
    target: str
    signal: str | None = None
    condition: str | None = None


@frozen(eq=False, repr=False)
class Plan(Shared):
    """Its dicts are by node id, in the order in which the nodes were declared.

    Attributes:
        order: The nodes in an order in which all edges lead forward.
        tests: By name, those that conditions refer to.
        merging: The nodes that merge work from worktrees, each with the most works that it gets.
        spenders_after: For each node, about how many that spend can run side by side after it.
    """

    nodes: dict[str, Node]
    inputs: dict[str, list[Edge]]
    outputs: dict[str, list[Edge]]
    edges: list[Edge]
    order: list[str]
    tests: Mapping[str, Test]
    merging: dict[str, int]
    spenders_after: dict[str, float]


def make_plan(declared: Sequence[Node], tests: Mapping[str, Test]) -> Plan:
    """Raises `ConfigError`, naming the node, if the nodes do not make a graph."""
    nodes = _by_id(declared)
    inputs = {node.id: _inputs(node, nodes, tests) for node in declared}
    outputs: dict[str, list[Edge]] = {node_id: [] for node_id in nodes}
    edges, order = [edge for each in inputs.values() for edge in each], _forward_order(inputs)
    for edge in edges:
        outputs[edge.source].append(edge)
    plan = Plan(nodes, inputs, outputs, edges, order, tests, {}, dict.fromkeys(nodes, 0))
    _check_item_names(nodes)
    _check_revisions(plan)
    _find_merges(plan)
    _count_spenders(plan)
    return plan


def _by_id(declared: Sequence[Node]) -> dict[str, Node]:
    nodes: dict[str, Node] = {}
    for node in declared:
        if not isinstance(node, Node):
            raise ConfigError(f"nodes must hold only Node(...), not {node!r:.80}")
        if node.id in nodes:
            raise ConfigError(f"node {node.id!r} is declared twice; ids must be unique")
        nodes[node.id] = node
    return nodes


def _inputs(node: Node, nodes: Mapping[str, Node], tests: Mapping[str, Test]) -> list[Edge]:
    edges = []
    for source in node.needs:
        _require_known(node, "needs", source, nodes)
        edges.append(Edge(source, node.id))
    for source, signal in node.on_signal.items():
        _require_known(node, "on_signal", source, nodes)
        edges.append(Edge(source, node.id, signal=signal))
    for source, condition in node.on_condition.items():
        _require_known(node, "on_condition", source, nodes)
        edges.append(Edge(source, node.id, condition=condition))
        if (name := condition.removeprefix(NEGATION)) not in tests:
            raise ConfigError(
                f"node {node.id!r}: on_condition names the unknown condition {name!r}"
                f"{suggest(name, tests)}; there are: {', '.join(tests)}"
            )
    return edges


def _require_known(node: Node, key: str, name: str, nodes: Mapping[str, Node]) -> None:
    if name not in nodes:
        others = (other for other in nodes if other != node.id)
        raise ConfigError(
            f"node {node.id!r}: {key} names the unknown node {name!r}{suggest(name, others)}"
        )


def _forward_order(inputs: Mapping[str, list[Edge]]) -> list[str]:
    """Refuses a cycle."""
    needs = {node_id: [edge.source for edge in edges] for node_id, edges in inputs.items()}
    try:
        return list(TopologicalSorter(needs).static_order())
    except CycleError as error:
        cycle = error.args[1]
    if len(cycle) > _MAX_CYCLE_SHOWN:
        cycle[_MAX_CYCLE_SHOWN - 2 : -2] = ["..."]
    raise ConfigError(
        f"node {cycle[0]!r} is in a cycle: {' -> '.join(cycle)}. "
        "To send work back to an earlier node, use `revises`"
    )


def _check_item_names(nodes: Mapping[str, Node]) -> None:
    fanning = {node.id for node in nodes.values() if node.for_each is not None}
    for name in nodes if fanning else ():
        if (parent := declared_name(name)) in fanning:
            raise ConfigError(f"node {name!r} is named like an item of node {parent!r}; rename it")


def _check_revisions(plan: Plan) -> None:
    ranks = {node_id: rank for rank, node_id in enumerate(plan.order)}
    known_after: dict[str, set[str]] = {}
    for node in map(plan.nodes.__getitem__, plan.order):
        if (ancestor := node.revises) is None:
            continue
        _require_known(node, "revises", ancestor, plan.nodes)
        goals = known_after.setdefault(ancestor, {ancestor})
        if not _comes_after(plan, node.id, goals, ranks, ranks[ancestor]):
            raise ConfigError(
                f"node {node.id!r}: revises must name an ancestor, "
                f"and no path leads from {ancestor!r} to it"
            )
        goals.add(node.id)


def _comes_after(plan: Plan, node: str, goals: set[str], ranks: dict[str, int], floor: int) -> bool:
    queue, seen = [node], {node}
    for each in queue:
        for source, *_ in plan.inputs[each]:
            if source in goals:
                return True
            if source not in seen and ranks[source] > floor:
                seen.add(source)
                queue.append(source)
    return False


def _find_merges(plan: Plan) -> None:
    """A worktree whose only input is one other worktree starts from that, and merges nothing."""
    for source in plan.nodes.values():
        for edge in plan.outputs[source.id] if source.worktree else ():
            node = plan.nodes[edge.target]
            if not (node.worktree and node.input_count == 1 and source.for_each is None):
                plan.merging[node.id] = plan.merging.get(node.id, 0) + source.most_items


def _count_spenders(plan: Plan) -> None:
    """A join counts once, so each of its inputs gets an equal part of its count."""
    after = plan.spenders_after
    for node in map(plan.nodes.__getitem__, reversed(plan.order)):
        if node.revises is not None:
            after[node.id] = max(1, after[node.id])
        spenders = max(node.spends * node.most_items, after[node.id])
        for edge in plan.inputs[node.id]:
            after[edge.source] += spenders / node.input_count
