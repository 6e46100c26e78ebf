"""Visits every state, breadth first, so that the first fault found is the nearest.

A run with no operator is explored first, then all that one command can add, and so on. A state
that was reached with fewer commands can do all that it could with more, so it is never redone.
The paths from a state are taken once for all the states that differ from it only in counts that
no rule told apart.
"""

from collections import Counter
from collections.abc import Iterable
from heapq import heappop, heappush
from math import inf
from typing import Any, NamedTuple

from loopchart.engine.machine import Machine
from loopchart.engine.prover.checks import fault_in_words
from loopchart.engine.prover.declaration import Declaration
from loopchart.engine.prover.inputs import Input, InputKind
from loopchart.engine.prover.space import Arcs, Route, Space
from loopchart.engine.prover.stand_ins import Origin, Unsupported, names_of
from loopchart.engine.prover.symbolic_run import Successor, SymbolicRun
from loopchart.engine.prover.witness import Witness
from loopchart.engine.states import StateKind

_TRIES_TO_SHOW_A_FAULT = 12
_FIRINGS_KEPT = 30
_FIRST_LOOK_FOR_CYCLES = 500
_OUTCOMES, _COMMANDS, _ENDINGS = range(3)


class Violated(Exception):
    """Real inputs that show a fault, the last `cycle` of which can repeat for ever."""

    def __init__(self, reason: str, inputs: list[Input], cycle: int = 0) -> None:
        super().__init__(reason)
        self.inputs, self.cycle = inputs, cycle


class NotProved(Exception):
    """Something may go wrong, as far as the search can tell. It depends on these."""

    def __init__(self, reason: str, origins: Iterable[Origin] = ()) -> None:
        super().__init__(reason)
        self.origins = set(origins)


class TooLarge(NotProved):
    """The search reached its limit."""


class _Summary(NamedTuple):
    """What follows a shape while each count is within its range."""

    made_for: int
    ranges: list[tuple[int, float, float]]
    outcomes: list[Successor]


class Explorer:
    """One search, with the fields that are tracked so far. It raises `Refine` if it needs more.

    Attributes:
        endings: Each status at which a run can rest.
    """

    def __init__(
        self,
        machine: Machine[Any],
        declarations: list[Declaration],
        max_states: int,
        tracked: set[Any],
        keeps_time: bool,
    ) -> None:
        self.machine, self.declaration = machine, declarations[0]
        machines = [machine, *(inner for _, inner in machine.nested())]
        actors = (name for each in machines for name in each.actors if each.needs_actor(name))
        self.space = Space(tuple(dict.fromkeys(actors)))
        self.run = SymbolicRun(machine, declarations, self.space.actors, tracked, keeps_time)
        self.endings: dict[str, StateKind] = {}
        self._max_states = max_states
        self._states: list[tuple[int, tuple[int, ...]]] = [(0, ())]
        self._numbers: dict[tuple[int, tuple[int, ...]], int] = {}
        self._summaries: dict[tuple[int, int], list[_Summary]] = {}
        self._tries: Counter[str] = Counter()
        self._first_to_rest: list[int] = []
        self._doubt: NotProved | None = None
        self._next_look = _FIRST_LOOK_FOR_CYCLES

    def explore(self) -> list[int]:
        """Gives the states, each after all that it leads to."""
        space, shapes, states = self.space, self.run.shapes, self._states
        space.add(0, None)
        agenda, untried = [(0, 0, _OUTCOMES)], 0
        try:
            for _ in range(self.declaration.max_commands + 1):
                while agenda:
                    depth, state, kind = heappop(agenda)
                    known = len(states)
                    self._expand(state, kind)
                    for found in range(known, len(states)):
                        if shapes[states[found][0]].rests_in is not None:
                            self._rest(found)
                        else:
                            heappush(agenda, (depth + 1, found, _OUTCOMES))
                    if len(states) > min(self._next_look, self._max_states):
                        self._look_back()
                open_ = (
                    s for s in range(untried, len(states)) if not shapes[states[s][0]].is_final
                )
                agenda = sorted((space.depths[state], state, _COMMANDS) for state in open_)
                untried = len(states)
            order = self._ending_order()
            self._make_results()
        except Unsupported as why:
            raise NotProved(_unfollowed(why)) from None
        finally:
            self.run.abstraction.undo()
        if self._doubt is not None:
            raise self._doubt
        return order

    def has_ended(self, state: int) -> bool:
        rests_in = self.run.shapes[self._states[state][0]].rests_in
        return rests_in is not None and rests_in.kind.is_ending

    def _rest(self, state: int) -> None:
        known = len(self.endings)
        self._summary(state, _ENDINGS)
        if len(self.endings) > known:
            self._first_to_rest.append(state)

    def _make_results(self) -> None:
        """A result decides nothing, so it is made only of one real run for each ending."""
        for state in self._first_to_rest:
            witness = Witness(self.machine, self.declaration, is_hasty=True)
            if fault := witness.fault_after(self.space.route_to(state)):
                raise Violated(fault, witness.inputs)

    def _look_back(self) -> None:
        self._next_look *= 8
        self._ending_order()
        if len(self._states) > self._max_states:
            growing = self.run.abstraction.counted_fields
            most = max(self._states, key=lambda state: max(map(abs, state[1]), default=0))[1]
            reason = f"the search stopped at its limit of {self._max_states:,} states"
            if most and max(map(abs, most)) > 1000 and growing:
                reason += f", with {' or '.join(growing)} past {max(map(abs, most)) - 1:,}"
            raise self._doubt or TooLarge(reason)

    def _expand(self, state: int, kind: int) -> None:
        counts, numbers = self._states[state][1], self._numbers
        arcs: Arcs = {}
        summary = self._summary(state, kind)
        for path, shape, updates, cost, _ in summary.outcomes:
            key = shape, tuple([add if at is None else counts[at] + add for at, add in updates])
            if (target := numbers.get(key)) is None:
                target = numbers[key] = self.space.add(state, path)
                self._states.append(key)
            if target != state or path.input.kind is not InputKind.REPORT:
                arcs.setdefault((target, cost), path)
            for transition in path.transitions if summary.made_for == state else ():
                firings = self.space.fired.setdefault(transition, [])
                if len(firings) < _FIRINGS_KEPT:
                    firings.append((state, path, target))
        if summary.made_for == state:  # now that its transitions are noted, only targets matter
            distinct: dict[object, Successor] = {}
            for each in summary.outcomes:
                distinct.setdefault((*each[1:4], bool(each.path.transitions)), each)
            summary.outcomes[:] = distinct.values()
        if kind == _OUTCOMES:
            self.space.arcs[state] = arcs
        elif arcs:
            self.space.commands[state] = arcs

    def _summary(self, state: int, kind: int) -> _Summary:
        shape, counts = self._states[state]
        summaries = self._summaries.setdefault((shape, kind), [])
        for summary in summaries[::-1]:
            for at, least, most in summary.ranges:
                if not least <= counts[at] <= most:
                    break
            else:
                return summary
        oracle = self.run.oracle
        distinct: dict[object, Successor] = {}
        oracle.counts, oracle.alike = counts, [[-inf, inf] for _ in counts]
        paths = (
            self.run.endings(shape)
            if kind == _ENDINGS
            else self.run.outcomes(shape, kind == _COMMANDS)
        )
        for each in paths:
            if not isinstance(each, Successor):
                self.endings.setdefault(*each)
            elif each.fault is not None:
                self._show(state, each, is_step=kind != _ENDINGS)
            else:
                distinct.setdefault((*each[1:4], *each.path.transitions), each)
        ranges = [
            (at, ends[0], ends[1]) for at, ends in enumerate(oracle.alike) if ends != [-inf, inf]
        ]
        summaries.append(_Summary(state, ranges, [*distinct.values()]))
        return summaries[-1]

    def _show(self, state: int, outcome: Successor, is_step: bool) -> None:
        """No real run may take the path, so a fault counts only if real values show it."""
        fault, route = outcome.fault, self.space.route_to(state)
        if not isinstance(fault, Exception):
            raise Unsupported(fault)
        is_deliberate = fault is self.run.interpreter.raised_on_purpose
        reason = _in_words(fault)
        self._tries[reason] += 1
        if self._tries[reason] <= _TRIES_TO_SHOW_A_FAULT:
            witness = Witness(self.machine, self.declaration)
            if shown := witness.fault_after([*route, outcome.path] if is_step else route):
                raise Violated(shown, witness.inputs)
        if self._doubt is None and not is_deliberate:
            self._doubt = doubt(f"it may be that {reason}", [outcome.path])

    def _ending_order(self) -> list[int]:
        space = self.space
        if len(order := space.ending_order()) == len(space.arcs):
            return order
        stem, cycle = space.shortest_lasso(order)
        witness = Witness(self.machine, self.declaration)
        if witness.goes_round(stem, cycle):
            inputs = witness.inputs[: len(stem) + len(cycle)]
            raise Violated("a run can go round for ever with no person", inputs, len(cycle))
        steps = ", ".join(f"`{path.transitions[0]}`" for path in cycle if path.transitions)
        raise doubt(
            f"a run may go round {steps or 'on reports'} for ever",
            cycle,
            "Count the rounds in the context, and end at a cap",
        )


def doubt(what: str, route: Route, fix: str = "Decide on a flag, an enum or a count") -> NotProved:
    origins = {o for path in route for question, _ in path.answers for o in question.depends_on}
    cause = f", depending on {names_of(origins)}" if origins else ""
    return NotProved(f"{what}{cause}. {fix}", origins)


def _in_words(fault: Exception) -> str:
    try:
        return fault_in_words(fault).removeprefix("it is ").replace("not true that", "this fails:")
    except Unsupported:
        return f"a rule raises {type(fault).__name__}"


def _unfollowed(why: object) -> str:
    reason = str(why)
    if ". " in reason:
        return reason
    if "in no file" in reason:
        return f"{reason}. Put the rules in a file"
    if "outside the context" in reason:
        return f"{reason}. Keep it in a field of the context"
    return f"{reason}. Let the actor do that, and return a flag, an enum or a count"
