"""One position in one chart."""

from collections.abc import Mapping
from typing import Any, TypeVar

from attrs import define, field

from loopchart.engine.context import Context
from loopchart.engine.effects import Call
from loopchart.engine.machine import Machine, Nest
from loopchart.engine.table import State

T = TypeVar("T")


def item_name(node: str, index: int) -> str:
    """The name of a part that the part `node` adds for one item of a list."""
    return f"{node}[{index}]"


def declared_name(item: str) -> str:
    return item.rpartition("[")[0]


def of_node(by_node: Mapping[Any, T], node: str | None) -> T:
    """What a mapping has for a node. An item takes that of the node that added it."""
    return by_node[node if node is None or node in by_node else declared_name(node)]


@define(eq=False, repr=False, weakref_slot=False)
class Part:
    """The root of a run, one of its machine's `parts`, or a machine that a part nests.

    Attributes:
        name: None for the root; `build/goal` for the loop that node `build` nests.
        node: The name of the root's own part that this one is, or is nested in.
        parent: Whose spend includes this part's.
        nested: Whether `parent` is told when this part comes to rest.
        elapsed_mark: The run's running time when this part's was last brought up to date.
        child: The machine that this part nests now, at the request `nest`.
        stopped_calls: Those that it was waiting for when its parent stopped it.
    """

    name: str | None
    machine: Machine[Any]
    state: State
    context: Context[Any]
    node: str | None = None
    parent: "Part | None" = None
    nested: bool = False
    elapsed_mark: int = 0
    calls: list[Call] = field(factory=list)
    child: "Part | None" = None
    nest: Nest | None = None
    children_started: int = 0
    stopped_calls: tuple[Call, ...] = ()

    @property
    def awaits_resume(self) -> bool:
        """Whether recovering the run takes it on from where it rests."""
        state = self.state
        return state.is_pause and "resume" in state.transitions and not state.is_review
