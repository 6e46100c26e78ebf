"""The picture of a graph's nodes and edges."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import msgspec

from loopchart.diagrams.picture import Arrow, Box, Line, Picture, TextRole
from loopchart.engine import StateKind
from loopchart.engine.outline import Outline
from loopchart.engine.part import declared_name

NODE_CHART = "node"
_AT_WORK = ("running", "fanned_out", "merging", "opening", "saving")
SKIPPED = "skipped"
"""A node that no edge led to. It did not complete, but nothing went wrong."""


class NodeOutline(msgspec.Struct):
    """What is drawn of a `Node`. It is read alike from the object and from a log's header."""

    id: str
    needs: tuple[str, ...] = ()
    on_signal: dict[str, str] = {}
    on_condition: dict[str, str] = {}
    join: str = "all"
    quorum: int | None = None
    gate: bool = False
    revises: str | None = None
    max_revisions: int | None = None
    max_retries: int = 0
    loop: Any = None
    for_each: str | None = None
    max_items: int = 0
    worktree: bool = False
    data: dict[str, Any] = {}

    @property
    def waits_for_person(self) -> bool:
        """A workflow's bare gate that revises is no `gate`: its worker puts the question."""
        return self.gate or "question" in self.data

    @property
    def inputs(self) -> list[str]:
        return [*self.needs, *self.on_signal, *self.on_condition]


class _GraphConfig(msgspec.Struct):
    nodes: list[NodeOutline]


class WorkflowOutline(NamedTuple):
    """`lifecycles` has each version of the nodes' chart, oldest first."""

    nodes: list[NodeOutline]
    lifecycles: list[Outline]

    @property
    def initial(self) -> str:
        return self.lifecycles[0].entered(self.lifecycles[0].initial)

    @property
    def kinds(self) -> dict[str, StateKind]:
        """Of each state that a node can be in."""
        return {
            name: kind
            for chart in self.lifecycles
            for name, kind in chart.states.items()
            if not chart.state(name).initial
        }


def read_workflow(charts: Sequence[Outline], config: Any) -> WorkflowOutline | None:
    """None unless `config`, a machine or its stored form, is a graph."""
    if not (lifecycles := [chart for chart in charts[1:] if chart.name == NODE_CHART]):
        return None
    try:
        nodes = msgspec.convert(config, _GraphConfig, from_attributes=True).nodes
    except msgspec.ValidationError:  # a machine of the user's own, with a part of that name
        return None
    return WorkflowOutline(nodes, lifecycles)


def workflow_picture(
    nodes: Sequence[NodeOutline], statuses: Mapping[str, str], kinds: Mapping[str, StateKind]
) -> Picture:
    """`statuses` has each node's and item's state, or is empty if there is no run."""
    indexes = {node.id: index for index, node in enumerate(nodes)}
    arrows = tuple(arrow for node in nodes for arrow in _arrows(node, indexes))
    items: dict[str, Counter[str]] = defaultdict(Counter)
    for name, state in statuses.items():
        if name not in indexes and name.endswith("]") and state != SKIPPED:
            items[declared_name(name)][state] += 1
    boxes = tuple(
        _box(node, statuses.get(node.id), items.get(node.id, {}), kinds) for node in nodes
    )
    return Picture("workflow", boxes, arrows, sideways=True)


def _box(
    node: NodeOutline, state: str | None, items: Mapping[str, int], kinds: Mapping[str, StateKind]
) -> Box:
    lines: list[Line] = [((TextRole.NAME, node.id),), *((each,) for each in _traits(node))]
    if state is None:
        return Box(
            tuple(lines), StateKind.PAUSE if node.waits_for_person else StateKind.ACTIVE, node.id
        )
    tallies = (f"{count:,} {status}" for status, count in sorted(items.items()))
    return Box(
        (*lines, *(((TextRole.ASIDE, text),) for text in (state, *tallies))),
        StateKind.ACTIVE if state == SKIPPED else kinds.get(state, StateKind.ACTIVE),
        node.id,
        current=state in _AT_WORK,
        faint=state in (SKIPPED, "pending"),
    )


def _traits(node: NodeOutline) -> Iterator[tuple[TextRole, str]]:
    inputs = len(node.inputs)
    if node.quorum is not None:
        yield TextRole.GUARD, f"join: {node.quorum} of {inputs}"
    elif inputs > 1:
        yield TextRole.GUARD, f"join: {node.join}"
    if node.for_each is not None:
        yield TextRole.CALL, f"for each of {node.for_each}, at most {node.max_items:,}"
    if node.loop is not None:
        name = node.loop.get("machine") if isinstance(node.loop, dict) else node.loop.name
        yield TextRole.CALL, f"{name} loop"
    if node.worktree:
        yield TextRole.CALL, "worktree"
    if node.max_retries:
        yield TextRole.CALL, f"retries: {node.max_retries}"
    if node.waits_for_person:
        yield TextRole.CALL, "human gate"


def _arrows(node: NodeOutline, indexes: Mapping[str, int]) -> Iterator[Arrow]:
    here = indexes[node.id]
    for source in node.needs:
        yield Arrow(indexes[source], here)
    for source, signal in node.on_signal.items():
        yield Arrow(indexes[source], here, (((TextRole.EVENT, f"on {signal}"),),))
    for source, condition in node.on_condition.items():
        yield Arrow(indexes[source], here, (((TextRole.GUARD, f"[{condition}]"),),))
    if node.revises is not None:
        cap = "" if node.max_revisions is None else f", at most {node.max_revisions}×"
        yield Arrow(here, indexes[node.revises], (((TextRole.PLAIN, f"revises{cap}"),),), back=True)
