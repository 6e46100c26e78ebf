"""A chart as plain data: all that a diagram needs. A log holds it, less any default values."""

from collections.abc import Iterator
from typing import Literal

from msgspec import Struct

from loopchart.engine.states import StateKind

EVENTLESS = ""
"""The event of a transition that is taken as soon as its guard holds."""


class TransitionOutline(Struct, frozen=True, omit_defaults=True):
    """A transition as it was declared, for one event. Either end may be a compound state.

    Attributes:
        calls: The actors that its actions call.
        target: The source again, for a transition that has no target.
        internal: Whether it does not leave its source. Set only where that makes a difference.
        other_targets: The states that it enters beside `target`, in other parallel regions.
    """

    source: str
    event: str
    guard: str | None
    actions: tuple[str, ...]
    calls: tuple[str, ...]
    target: str
    internal: bool = False
    other_targets: tuple[str, ...] = ()


class StateOutline(Struct, frozen=True, omit_defaults=True):
    """Where a state lies, and what it does.

    Attributes:
        initial: The states within it that are entered with it, unless it is parallel.
        invoke: The work that lasts as long as the state does.
        enter_calls: The actors that its enter actions call. Likewise `exit_calls`.
    """

    parent: str | None = None
    initial: tuple[str, ...] = ()
    parallel: bool = False
    history: Literal["shallow", "deep"] | None = None
    enter: tuple[str, ...] = ()
    exit: tuple[str, ...] = ()
    invoke: tuple[str, ...] = ()
    enter_calls: tuple[str, ...] = ()
    exit_calls: tuple[str, ...] = ()


PLAIN_STATE = StateOutline()


class Outline(Struct, frozen=True, omit_defaults=True):
    """`states` has every state, each after its parent. `details` leaves out the plain ones."""

    name: str
    initial: str
    states: dict[str, StateKind]
    transitions: tuple[TransitionOutline, ...]
    details: dict[str, StateOutline] = {}

    def state(self, name: str) -> StateOutline:
        return self.details.get(name, PLAIN_STATE)

    def lineage(self, name: str | None) -> Iterator[str]:
        """The state, and then each one round it, from the inside out."""
        while name is not None:
            yield name
            name = self.state(name).parent

    def entered(self, name: str) -> str:
        """The innermost state that a transition to `name` enters by default."""
        while initial := self.state(name).initial:
            name = initial[0]
        return name

    def is_whole(self) -> bool:
        """Whether every name is a state's, and the states form a tree. A log's may be forged."""
        order = {name: index for index, name in enumerate(self.states)}
        named = {self.initial, *self.details}
        for each in self.transitions:
            named |= {each.source, each.target, *each.other_targets}
        return named <= order.keys() and all(
            (state.parent is None or order.get(state.parent, len(order)) < order[name])
            and all(order.get(inner, -1) > order[name] for inner in state.initial)
            for name, state in self.details.items()
        )
