"""Visits every state, breadth first, so that the first fault found is the nearest.

A run with no operator is explored first, then all that one command can add, and so on. A state
that was reached with fewer commands can do all that it could with more, so it is never redone.
A path through a step is taken once for all the states that agree on what it reads.
"""

from collections import Counter, defaultdict
from collections.abc import Iterable
from heapq import heappop, heappush
from typing import Any

from loopchart.engine.prover.checks import fault_in_words
from loopchart.engine.prover.inputs import Input, InputKind
from loopchart.engine.prover.memo import Memo, Reads, narrow
from loopchart.engine.prover.nested import WayToRest
from loopchart.engine.prover.space import Arcs, Route, Space
from loopchart.engine.prover.stand_ins import Origin, Refine, Source, Unsupported, names_of
from loopchart.engine.prover.symbolic_run import Subject, Successor, SymbolicRun
from loopchart.engine.prover.witness import Witness

_TRIES_TO_SHOW_A_FAULT = 12
_FIRINGS_KEPT = 30
_LEAST_STEPS = 4_000
_MOST_STATES_COMMANDED = 25_000
_FIRST_LOOK_FOR_CYCLES = 500
_OUTCOMES, _COMMANDS, _ENDINGS = range(3)
_MAY_CHANGE_NOTHING = (InputKind.REPORT, InputKind.LOOP)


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


class Explorer:
    """One search, with the fields that are tracked so far. It raises `Refine` if it needs more.

    Attributes:
        endings: Each way in which a run can rest.
        commands: How many were tried in one run. Each multiplies the states, so a large search
            has fewer than were declared.
    """

    def __init__(self, subject: Subject, max_states: int, tracked: set[Any], steps: int) -> None:
        self._machine, self._declaration = subject.machine, subject.declarations[0]
        machines = [subject.machine, *(inner for _, inner in subject.machine.nested())]
        actors = (name for each in machines for name in each.actors if each.needs_actor(name))
        self.space = Space(tuple(dict.fromkeys(actors)))
        self.run = SymbolicRun(subject, self.space.actors, tracked)
        self.run.paths_taken, self._is_real = steps, subject.is_real
        self._max_steps = _LEAST_STEPS + max_states // 8
        self.endings: dict[WayToRest, None] = {}
        self.commands, self._tracked = 0, tracked
        self._max_states = max_states
        self._states: list[tuple[int, tuple[int, ...]]] = [(0, ())]
        self._numbers: dict[tuple[int, tuple[int, ...]], int] = {}
        self._summaries: dict[tuple[int, int], Memo[list[Successor]]] = defaultdict(Memo)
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
            for commands in range(self._declaration.max_commands + 1):
                if len(states) > _MOST_STATES_COMMANDED and not self._declaration.explore_up_to:
                    break
                self.commands = commands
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
                    if self.run.paths_taken > self._max_steps:
                        self._ending_order()
                        raise self._doubt or TooLarge(
                            f"the search stopped at its limit of {self._max_steps:,} steps"
                        )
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
            self.run.oracle.forget()
            self.run.known_paths.clear()  # sooner done than the collector's walk through them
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
        for state in self._first_to_rest if self._is_real else ():
            witness = Witness(self._machine, is_hasty=True)
            if fault := witness.fault_after(self.space.route_to(state)):
                raise Violated(fault, witness.inputs)

    def _look_back(self) -> None:
        self._next_look *= 8
        self._ending_order()
        if len(self._states) > self._max_states:
            reason = f"the search stopped at its limit of {self._max_states:,} states"
            if growing := self.run.abstraction.counted_fields:
                reason += f", counting {' and '.join(growing)}"
            raise self._doubt or TooLarge(reason)

    def _expand(self, state: int, kind: int) -> None:
        arcs: Arcs = {}
        for each in self._summary(state, kind):
            target = self._target(state, each)
            if target != state or each.path.input.kind not in _MAY_CHANGE_NOTHING:
                arcs.setdefault((target, each.cost), each.path)
        if kind == _OUTCOMES:
            self.space.arcs[state] = arcs
        elif arcs:
            self.space.commands[state] = arcs

    def _target(self, state: int, outcome: Successor) -> int:
        slots = self._states[state][1]
        key = (
            outcome.shape,
            tuple([n if at is None else slots[at] + n for at, n in outcome.updates]),
        )
        if (target := self._numbers.get(key)) is None:
            target = self._numbers[key] = self.space.add(state, outcome.path)
            self._states.append(key)
        return target

    def _summary(self, state: int, kind: int) -> list[Successor]:
        """One path for each place that the state leads to."""
        shape, slots = self._states[state]
        memo = self._summaries[shape, kind]
        if (summary := memo.get(slots)) is not None:
            return summary
        reads: Reads = {}
        distinct: dict[object, Successor] = {}
        for each, read in self._paths(state, kind):
            narrow(reads, read)
            if type(each) is WayToRest:
                self.endings[each] = None
            elif each is not None and each.fault is not None:
                self._show(state, each, is_step=kind != _ENDINGS)
            elif each is not None:
                key = *each[1:4], bool(each.path.transitions)
                kept = distinct.setdefault(key, each).path
                if kept.input[:2] == each.path.input[:2] and len(each.path.answers) < len(
                    kept.answers
                ):
                    distinct[key] = each  # real values are likelier to be found for it
                for transition in each.path.transitions:
                    if len(firings := self.space.fired[transition]) < _FIRINGS_KEPT:
                        firings.append((state, each.path, self._target(state, each)))
        memo.put(reads, summary := [*distinct.values()])
        return summary

    def _paths(self, state: int, kind: int) -> list[tuple[Any, Reads]]:
        shape, self.run.oracle.slots = self._states[state]
        while True:
            try:
                if kind == _ENDINGS:
                    return [*self.run.endings(shape)]
                return [*self.run.outcomes(shape, kind == _COMMANDS)]
            except Refine as more:
                branches = {each.key for each in more.origins if each.source is Source.JOIN}
                if branches <= self._tracked:
                    raise
                # No state holds what a branch gave, so all that was found so far still stands.
                self._tracked |= branches
                self.run.known_paths.clear()

    def _show(self, state: int, outcome: Successor, is_step: bool) -> None:
        """No real run may take the path, so a fault counts only if real values show it."""
        fault, route = outcome.fault, self.space.route_to(state)
        if not isinstance(fault, Exception):
            raise Unsupported(fault)
        reason = _in_words(fault)
        self._tries[reason] += 1
        if self._is_real and self._tries[reason] <= _TRIES_TO_SHOW_A_FAULT:
            witness = Witness(self._machine)
            if shown := witness.fault_after([*route, outcome.path] if is_step else route):
                raise Violated(shown, witness.inputs)
        if self._doubt is None and not outcome.is_deliberate:
            self._doubt = doubt(f"it may be that {reason}", [outcome.path])

    def _ending_order(self) -> list[int]:
        space = self.space
        if len(order := space.ending_order()) == len(space.arcs):
            return order
        stem, cycle = space.shortest_lasso(order)
        witness = Witness(self._machine) if self._is_real else None
        if witness and witness.goes_round(stem, cycle):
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
