"""Reads a python-statemachine class into a table, refusing what the table would not honour.

Nesting is worked out here, once. The table has only the innermost states, each with the
transitions that it inherits after its own, and each transition has every action that it runs:
those of the states it leaves, then its own, then those of the states it enters.

Only this module, `chart_faults`, `outline_reader` and `callback_names` know the library's insides.
"""

from collections.abc import Iterator, Sequence
from functools import cache
from typing import Any

from statemachine import State as DeclaredState
from statemachine import StateChart
from statemachine.transition import Transition as DeclaredTransition

from loopchart.engine.chart_faults import chart_faults, given_rules
from loopchart.engine.effects import actor_of
from loopchart.engine.errors import ChartError
from loopchart.engine.outline import EVENTLESS
from loopchart.engine.outline_reader import state_kind, walk_states, walk_transitions
from loopchart.engine.states import Review, StateKind
from loopchart.engine.table import DONE, Rule, State, Table, Transition


@cache
def read_chart(chart: type[StateChart[Any]]) -> Table:
    """Raises `ChartError`, with the fix, for the first fault in the chart."""
    for fault in chart_faults(chart):
        raise ChartError(f"{getattr(chart, '__name__', chart)}: {fault}")
    reader = _TableReader(chart)
    table = reader.table()
    for fault in (*reader.faults(), *_dead_ends(table)):
        raise ChartError(f"{chart.__name__}: {fault}")
    return table


class _TableReader:
    def __init__(self, chart: type[StateChart[Any]]) -> None:
        self.chart = chart
        self.innermost = [state for state in walk_states(chart.states) if not state.states]
        self.states = {_name(state): _new_state(state) for state in self.innermost}
        # A declared transition may be overridden in some of the states that inherit it, not in all.
        self.kept: set[tuple[DeclaredTransition, str]] = set()
        self.overridden: dict[tuple[DeclaredTransition, str], str] = {}
        self.entered_first = _entered(next(each for each in chart.states if each.initial), [])
        self.initial = self.states[_name(self.entered_first[-1])]

    def table(self) -> Table:
        for state in self.innermost:
            self._add_transitions(state)
        initial, states = self.initial, self.states
        if self._acts_on_entry() and "start" not in initial.transitions:
            initial = self._state_before_start()
            states = {initial.name: initial, **states}
        rows = (row for state in states.values() for row in state.transitions.values())
        return Table(initial, states, tuple(each for row in rows for each in row))

    def faults(self) -> Iterator[str]:
        for declared, fault in self.overridden.items():
            if declared not in self.kept:
                yield fault
        if self._acts_on_entry() and "start" in self.initial.transitions:
            yield (
                f"the initial state {self.initial.name!r} waits for `start`, so no enter action "
                "or eventless transition can run before it; move them, or remove `start`"
            )

    def _acts_on_entry(self) -> bool:
        has_action = any(given_rules(state.enter) for state in self.entered_first)
        return has_action or self.initial.may_move_on

    def _state_before_start(self) -> State:
        """Where a run stands until its first event enters the chart's own initial state."""
        names = {_name(state) for state in walk_states(self.chart.states)}
        idle = State("not started" if "idle" in names else "idle", StateKind.ACTIVE, False)
        start = Transition(idle, "start", self.initial)
        _set_actions(start, (), (), self.entered_first)
        idle.transitions["start"] = (start,)
        return idle

    def _add_transitions(self, inner: DeclaredState) -> None:
        state = self.states[_name(inner)]
        rows = [row for each in _lineage(inner) for row in walk_transitions(each)]
        for declared, event, label in sorted(rows, key=lambda row: row[1] != EVENTLESS):
            transition = self._transition(inner, declared, event, label)
            if (fault := _why_never_taken(transition)) is not None:
                self.overridden.setdefault((declared, event), fault)
                continue
            self.kept.add((declared, event))
            state.transitions[event] = (*state.transitions.get(event, ()), transition)
        state.may_move_on = EVENTLESS in state.transitions or _done_event(inner) is not None

    def _transition(
        self, inner: DeclaredState, declared: DeclaredTransition, event: str, label: str | None
    ) -> Transition:
        left, entered = self._left_and_entered(inner, declared)
        transition = Transition(
            self.states[_name(inner)],
            event,
            self.states[_name(entered[-1] if entered else inner)],
            label,
            tuple(given_rules(declared.validators)),
            tuple((spec.func, bool(spec.expected_value)) for spec in declared.cond),
        )
        _set_actions(transition, left, given_rules(declared.on), entered)
        return transition

    def _left_and_entered(
        self, inner: DeclaredState, declared: DeclaredTransition
    ) -> tuple[list[DeclaredState], list[DeclaredState]]:
        """The states that a transition leaves and enters, each in the order in which it does."""
        if declared.target is None:
            return [], []
        if declared.internal:
            return [], [inner] if self.chart.enable_self_transition_entries else []
        around_target = list(declared.target.ancestors())
        staying = [each for each in declared.source.ancestors() if each in around_target]
        left = [each for each in _lineage(inner) if each not in staying]
        return left, _entered(declared.target, staying)


def _name(state: DeclaredState) -> str:
    return str(state.value)


def _new_state(state: DeclaredState) -> State:
    kind = state_kind(state)
    within = frozenset(map(_name, _lineage(state)))
    resting, is_pause = kind is not StateKind.ACTIVE, kind is StateKind.PAUSE
    is_review = isinstance(state, Review)
    return State(_name(state), kind, resting, within, is_pause=is_pause, is_review=is_review)


def _lineage(state: DeclaredState) -> list[DeclaredState]:
    return [state, *state.ancestors()]


def _entered(target: DeclaredState, staying: list[DeclaredState]) -> list[DeclaredState]:
    entered = [each for each in reversed(_lineage(target)) if each not in staying]
    while entered[-1].states:
        entered += next(each.targets for each in entered[-1].transitions if each.initial)
    return entered


def _done_event(state: DeclaredState) -> str | None:
    return DONE + state.parent.id if state.final and state.parent is not None else None


def _set_actions(
    transition: Transition,
    left: Sequence[DeclaredState],
    own: Sequence[Rule],
    entered: Sequence[DeclaredState],
) -> None:
    exits = given_rules(*(state.exit for state in left))
    entries = [(action, _name(state)) for state in entered for action in given_rules(state.enter)]
    actions = (*exits, *own, *(action for action, _ in entries))
    transition.actions = tuple((action, actor_of(action)) for action in actions)
    transition.owners = dict(entries)
    transition.raises = _done_event(entered[-1]) if entered else None
    # Going round to a state with no enter action is how a chart gathers its calls one by one.
    if not (len(left) == 1 and transition.target is transition.source and not entries):
        transition.leaves = frozenset(map(_name, left))


def _why_never_taken(transition: Transition) -> str | None:
    state = transition.source
    for earlier in state.transitions.get(transition.event, ()):
        if set(earlier.guards) <= set(transition.guards):
            return (
                f"`{transition}` can never fire, because `{earlier}` is tried first; "
                "create the guarded transition before the unguarded one"
            )
    for earlier in state.transitions.get(EVENTLESS, ()):
        if not earlier.guards:
            return (
                f"`{transition}` can never fire, because `{earlier}` has no event and no guard; "
                "assign that one to a name in the class, or give it a guard"
            )
    return None


def _dead_ends(table: Table) -> Iterator[str]:
    can_rest = {state for state in table.states.values() if state.resting}
    while (
        found := {each.source for each in table.transitions if each.target in can_rest} - can_rest
    ):
        can_rest |= found
    for state in table.states.values():
        if state not in can_rest:
            yield f"no path leads from {state.name!r} to a Success(), Failure() or Pause() state"
