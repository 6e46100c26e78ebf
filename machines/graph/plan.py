"""A graph's shape, checked once. Nodes and edges go by number, so nothing here nests deeply."""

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


class OnCondition(NamedTuple):
    name: str
    test: Test
    wanted: bool


@frozen(eq=False, repr=False)
class Plan(Shared):
    """Nodes are numbered as they were declared, and edges in the order of their targets.

    Attributes:
        sources, targets: The two ends of each edge.
        first_input: Each node's first incoming edge, and last the number of edges.
        outputs: Each node's outgoing edges.
        on_signal, on_condition: What fires the edges that do not simply follow success.
        merging: The nodes that merge work from worktrees, each with the most works that it gets.
        spenders_after: For each node, about how many that spend can run side by side after it.
    """

    numbers: dict[str, int]
    sources: list[int]
    targets: list[int]
    first_input: list[int]
    outputs: list[list[int]]
    on_signal: dict[int, str]
    on_condition: dict[int, OnCondition]
    merging: dict[int, int]
    spenders_after: list[float]

    def inputs(self, node: int) -> range:
        return range(self.first_input[node], self.first_input[node + 1])


def make_plan(nodes: Sequence[Node], tests: Mapping[str, Test]) -> Plan:
    """Raises `ConfigError`, naming the node, if the nodes do not make a graph."""
    plan = Plan(_number(nodes), [], [], [0], [[] for _ in nodes], {}, {}, {}, [0.0] * len(nodes))
    numbers, sources, targets = plan.numbers, plan.sources, plan.targets
    for node, target in zip(nodes, numbers.values(), strict=True):
        try:
            key = "needs"
            for need in node.needs:
                sources.append(numbers[need])
            key = "on_signal"
            for need, signal in node.on_signal.items():
                plan.on_signal[len(sources)] = signal
                sources.append(numbers[need])
            key = "on_condition"
            for need, condition in node.on_condition.items():
                plan.on_condition[len(sources)] = _condition(node, condition, tests)
                sources.append(numbers[need])
        except KeyError:
            raise _unknown_node(node, key, need, numbers) from None
        targets += [target] * (len(sources) - len(targets))
        plan.first_input.append(len(sources))
    for edge, source in enumerate(sources):
        plan.outputs[source].append(edge)
    _find_merges(nodes, plan)
    _check_item_names(nodes, numbers)
    _check_revisions(nodes, plan, order := forward_order(nodes, plan))
    _count_spenders(nodes, plan, order)
    return plan


def _number(nodes: Sequence[Node]) -> dict[str, int]:
    numbers: dict[str, int] = {}
    for number, node in enumerate(nodes):
        if not isinstance(node, Node):
            raise ConfigError(f"nodes must hold only Node(...), not {node!r:.80}")
        if numbers.setdefault(node.id, number) != number:
            raise ConfigError(f"node {node.id!r} is declared twice; ids must be unique")
    return numbers


def _find_merges(nodes: Sequence[Node], plan: Plan) -> None:
    """A worktree whose only input is one other worktree starts from that, and merges nothing."""
    for source, outputs in zip(nodes, plan.outputs, strict=True):
        for target in map(plan.targets.__getitem__, outputs) if source.worktree else ():
            node = nodes[target]
            if not (node.worktree and node.input_count == 1 and source.for_each is None):
                plan.merging[target] = plan.merging.get(target, 0) + source.most_items


def _count_spenders(nodes: Sequence[Node], plan: Plan, order: Sequence[int]) -> None:
    """A join counts once, so each of its inputs gets an equal part of its count."""
    after = plan.spenders_after
    for number in reversed(order):
        node, inputs = nodes[number], plan.inputs(number)
        if node.revises is not None:
            after[number] = max(1, after[number])
        for edge in inputs:
            spenders = max(node.spends * node.most_items, after[number])
            after[plan.sources[edge]] += spenders / len(inputs)


def _check_item_names(nodes: Sequence[Node], numbers: Mapping[str, int]) -> None:
    fanning = {node.id for node in nodes if node.for_each is not None}
    for name in numbers if fanning else ():
        if (parent := declared_name(name)) in fanning:
            raise ConfigError(f"node {name!r} is named like an item of node {parent!r}; rename it")


def _unknown_node(node: Node, key: str, name: str, known: Mapping[str, int]) -> ConfigError:
    others = (other for other in known if other != node.id)
    return ConfigError(
        f"node {node.id!r}: {key} names the unknown node {name!r}{suggest(name, others)}"
    )


def _condition(node: Node, text: str, tests: Mapping[str, Test]) -> OnCondition:
    name = text.removeprefix(NEGATION)
    if name not in tests:
        raise ConfigError(
            f"node {node.id!r}: on_condition names the unknown condition {name!r}"
            f"{suggest(name, tests)}; there are: {', '.join(tests)}"
        )
    return OnCondition(name, tests[name], wanted=name == text)


def forward_order(nodes: Sequence[Node], plan: Plan) -> Sequence[int]:
    """The nodes in an order in which all edges lead forward. Refuses a cycle."""
    needs = {node: [plan.sources[edge] for edge in plan.inputs(node)] for node in range(len(nodes))}
    try:
        return list(TopologicalSorter(needs).static_order())
    except CycleError as error:
        cycle = [nodes[number].id for number in error.args[1]]
    if len(cycle) > _MAX_CYCLE_SHOWN:
        cycle[_MAX_CYCLE_SHOWN - 2 : -2] = ["..."]
    raise ConfigError(
        f"node {cycle[0]!r} is in a cycle: {' -> '.join(cycle)}. "
        "To send work back to an earlier node, use `revises`"
    )


def _check_revisions(nodes: Sequence[Node], plan: Plan, order: Sequence[int]) -> None:
    reviewers = [number for number, node in enumerate(nodes) if node.revises is not None]
    if not reviewers:
        return
    ranks = sorted(range(len(order)), key=order.__getitem__)  # each node's place in the order
    known_after: dict[int, set[int]] = {}
    for reviewer in sorted(reviewers, key=ranks.__getitem__):
        node = nodes[reviewer]
        assert node.revises is not None
        ancestor = plan.numbers.get(node.revises)
        if ancestor is None:
            raise _unknown_node(node, "revises", node.revises, plan.numbers)
        goals = known_after.setdefault(ancestor, {ancestor})
        if not _comes_after(plan, reviewer, goals, ranks, ranks[ancestor]):
            raise ConfigError(
                f"node {node.id!r}: revises must name an ancestor, "
                f"and no path leads from {node.revises!r} to it"
            )
        goals.add(reviewer)


def _comes_after(plan: Plan, node: int, goals: set[int], ranks: Sequence[int], floor: int) -> bool:
    queue, seen = [node], {node}
    for number in queue:
        for edge in plan.inputs(number):
            source = plan.sources[edge]
            if source in goals:
                return True
            if source not in seen and ranks[source] > floor:
                seen.add(source)
                queue.append(source)
    return False
