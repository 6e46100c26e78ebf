"""A chart as the step reads it: for each state and event, the transitions in priority order."""

import operator
from collections.abc import Callable
from typing import Any, Self

from attrs import define, field, frozen

from loopchart.engine.outline import EVENTLESS
from loopchart.engine.states import StateKind

Rule = Callable[[Any, Any], Any]
"""A guard, validator or action: a pure function of a context and an event's payload."""
DONE = "done_state_"
"""With a compound state's name, the event that follows on entering a final state within it."""


def is_automatic(event: str) -> bool:
    """Whether the chart takes it by itself, in the step of the transition before it."""
    return event == EVENTLESS or event.startswith(DONE)


class Shared:
    """Declared once and never changed, so copies of a run share it."""

    __slots__ = ()

    def __deepcopy__(self, _memo: object) -> Self:
        return self


@define(eq=False, repr=False)
class State(Shared):
    """An innermost state, with its own and its inherited transitions by event name.

    Attributes:
        within: Its own name, and those of the compound states round it.
        may_move_on: Whether it has an eventless transition, or finishes a compound state.
    """

    name: str
    kind: StateKind
    resting: bool
    within: frozenset[str] = frozenset()
    transitions: dict[str, tuple["Transition", ...]] = field(factory=dict)
    may_move_on: bool = False
    is_pause: bool = False
    is_review: bool = False

    @property
    def events(self) -> tuple[str, ...]:
        """Those that it takes from outside."""
        return tuple(name for name, row in self.transitions.items() if not row[0].is_automatic)

    def first_enabled(
        self, name: str, ctx: object, event: object, decide: Callable[..., Any] = operator.call
    ) -> "Transition | None":
        """The first transition on the event `name` whose guards pass. A validator may raise."""
        for transition in self.transitions.get(name, ()):
            for validator in transition.validators:
                decide(validator, ctx, event)
            for guard, wanted in transition.guards:
                if (not decide(guard, ctx, event)) is wanted:
                    break
            else:
                return transition
        return None


@define(eq=False, repr=False)
class Transition(Shared):
    """A transition between innermost states.

    Attributes:
        guard: Says in words why it is the one taken.
        guards: Each with the answer that lets the event pass.
        actions: Exit actions, its own, and enter actions, each with the actor that it calls.
        owners: The state of each enter action, to which that action's calls belong.
        leaves: The states whose calls it withdraws.
        raises: The `DONE` event of the compound state that it finishes.
    """

    source: State
    event: str
    target: State
    guard: str | None = None
    validators: tuple[Rule, ...] = ()
    guards: tuple[tuple[Rule, bool], ...] = ()
    actions: tuple[tuple[Rule, str | None], ...] = ()
    owners: dict[Rule, str] = field(factory=dict)
    leaves: frozenset[str] = frozenset()
    raises: str | None = None

    @property
    def is_automatic(self) -> bool:
        return is_automatic(self.event)

    def __repr__(self) -> str:
        label = " ".join(filter(None, (self.event, self.guard and f"[{self.guard}]")))
        return f"{self.source.name} --{label}--> {self.target.name}"


@frozen(eq=False, repr=False)
class Table(Shared):
    initial: State
    states: dict[str, State]
    transitions: tuple[Transition, ...]
