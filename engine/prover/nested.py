"""A nested loop in the search of the machine round it, where its own proof stands in for it.

That proof has shown that the loop comes to rest, in which ways, and at what cost. So here it has
one state for all its work, in which it may ask for any call or come to any of those rests.
"""

from collections import defaultdict
from collections.abc import Callable
from typing import Any, NamedTuple

from loopchart.engine.effects import SLEEP, Call
from loopchart.engine.machine import Machine, Rest
from loopchart.engine.part import Part
from loopchart.engine.prover.declaration import Bound
from loopchart.engine.prover.domains import ANYTHING, Cases, Exactly
from loopchart.engine.prover.oracle import Oracle
from loopchart.engine.prover.stand_ins import Origin, Source
from loopchart.engine.states import StateKind
from loopchart.engine.table import Shared, State, Transition

AT_WORK = State("at work", StateKind.ACTIVE, resting=False)
LEFT_BEHIND = State("left behind", StateKind.FAILURE, resting=True)
"""Wherever it rests once the part that nests it has ended. It takes no event there."""


class WayToRest(NamedTuple):
    """One way to rest. Its cause is `...` if that can be any."""

    state: State
    status: str
    kind: StateKind
    cause: Any


class Figures(NamedTuple):
    """What a search found: the most with no operator, the most with one, and the ways to rest.

    Attributes:
        first_calls: The actors that its start can call. None if it can do anything else.
    """

    most: Bound
    with_commands: Bound
    endings: tuple[WayToRest, ...]
    first_calls: tuple[str, ...] | None


class NestedLoops(Shared):
    """Takes the steps of nested loops.

    Attributes:
        charged: The loops that the present step has set going, each with all that it may cost.
    """

    def __init__(self, oracle: Oracle, figures_of: Callable[[Machine[Any]], Figures]) -> None:
        self._oracle, self._figures_of = oracle, figures_of
        self._figures: dict[int, tuple[Machine[Any], Figures]] = {}
        self._endings: list[WayToRest] = []
        self.charged: list[tuple[Part, Bound]] = []

    def figures(self, loop: Machine[Any]) -> Figures:
        if id(loop) not in self._figures:
            self._figures[id(loop)] = loop, self._figures_of(loop)
        return self._figures[id(loop)][1]

    def select(self, part: Part, name: str) -> Transition | None:
        source, figures = part.state, self.figures(part.machine)
        if source is not AT_WORK and name not in source.events:
            return None
        definition = part.machine.compiled
        actors, event = definition.actors, definition.event_types.get(name)
        if name == "start":
            self.charged.append((part, figures.most))
        elif source is not AT_WORK or not any(event in each.returns for each in actors.values()):
            self.charged.append((part, figures.with_commands))
        # The machine round it can tell a check from any other call, and no more.
        first = name == "start" and figures.first_calls
        kinds = {actors[each].is_check: each for each in first or (SLEEP, *figures.most.calls)}
        alike = defaultdict(list)
        for each in () if first else figures.endings:
            alike[each.kind, each.cause, each.state.events, each.state.is_review].append(each)
        ways: list[str | list[WayToRest]] = [*kinds.values(), *alike.values()]
        way = ways[self._oracle.choose(len(ways))]
        leaves = frozenset([source.name])
        if isinstance(way, str):
            return Transition(source, name, AT_WORK, actions=((_ask, way),), leaves=leaves)
        self._endings = way
        return Transition(source, name, way[0].state, leaves=leaves)

    def rest(self) -> Rest:
        """That of the loop which has just come to one."""
        _, _, kind, cause = self._endings[0]
        status = self.anything(tuple(Exactly(each.status) for each in self._endings))
        return Rest(status, kind, self.anything(), self.anything() if cause is ... else cause)

    def anything(self, cases: Cases = ANYTHING) -> Any:
        return self._oracle.unknown(Origin(Source.INPUT, "what a nested loop gives"), cases)


def _ask(_ctx: object, _event: object) -> Call:
    return Call(0)
