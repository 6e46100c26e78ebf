"""A chart as the step reads it: for each state and event, the transitions in priority order."""

from collections.abc import Callable
from typing import Any, Self

from attrs import define, field, frozen

from loopchart.engine.states import StateKind

Rule = Callable[[Any, Any], Any]
"""A guard, validator or action: a pure function of a context and an event's payload."""


class Shared:
    """Declared once and never changed, so copies of a run share it."""

    __slots__ = ()

    def __deepcopy__(self, _memo: object) -> Self:
        return self


@define(eq=False, repr=False)
class State(Shared):
    """A state, with its ways out by event name."""

    name: str
    kind: StateKind
    resting: bool
    transitions: dict[str, tuple["Transition", ...]] = field(factory=dict)


@define(eq=False, repr=False)
class Transition(Shared):
    """A transition. `guard` says in words why it is the one taken."""

    source: State
    event: str
    target: State
    guard: str | None = None
    validators: tuple[Rule, ...] = ()
    guards: tuple[tuple[Rule, bool], ...] = ()  # each with the answer that lets the event pass
    actions: tuple[tuple[Rule, str | None], ...] = ()  # each with the actor that it calls

    def __repr__(self) -> str:
        guard = f" [{self.guard}]" if self.guard else ""
        return f"{self.source.name} --{self.event}{guard}--> {self.target.name}"


@frozen(eq=False, repr=False)
class Table(Shared):
    initial: State
    states: dict[str, State]
    transitions: tuple[Transition, ...]
