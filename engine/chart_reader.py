"""Reads a python-statemachine class into a table, refusing what the table would not honour.

Only this module, `outline_reader` and `callback_names` know the library's insides.
"""

import inspect
from collections.abc import Iterable, Iterator
from functools import cache
from typing import Any

from statemachine import State as DeclaredState
from statemachine import StateMachine
from statemachine.callbacks import CallbackSpec
from statemachine.transition import Transition as DeclaredTransition

from loopchart.engine.errors import ChartError
from loopchart.engine.outline_reader import walk_transitions
from loopchart.engine.states import StateKind
from loopchart.engine.table import State, Table, Transition

_SEMANTICS = (
    "allow_event_without_transition",
    "atomic_configuration_update",
    "catch_errors_as_events",
    "enable_self_transition_entries",
)
_USE_ON = "pass a function as `on=` of a transition"


@cache
def read_chart(chart: type[StateMachine]) -> Table:
    """Raises `ChartError`, with the fix, for the first fault in the chart."""
    for fault in _chart_faults(chart):
        raise ChartError(f"{getattr(chart, '__name__', chart)}: {fault}")
    states = {state.id: _state(state) for state in chart.states}
    transitions = [
        _add_transition(
            states[state.id], event, label, states[transition.targets[0].id], transition
        )
        for state in chart.states
        for transition, event, label in walk_transitions(state)
    ]
    initial = next(states[state.id] for state in chart.states if state.initial)
    table = Table(initial, {each.name: each for each in states.values()}, tuple(transitions))
    for fault in _table_faults(table):
        raise ChartError(f"{chart.__name__}: {fault}")
    return table


def _state(state: DeclaredState) -> State:
    kind = getattr(state, "kind", StateKind.ACTIVE)
    return State(str(state.value), kind, resting=kind is not StateKind.ACTIVE)


def _add_transition(
    source: State, event: str, label: str | None, target: State, declared: DeclaredTransition
) -> Transition:
    guards = tuple((spec.func, spec.expected_value) for spec in _declared(declared.cond))
    transition = Transition(
        source,
        event,
        target,
        label,
        tuple(spec.func for spec in _declared(declared.validators)),
        guards,
        tuple((spec.func, getattr(spec.func, "calls", None)) for spec in _declared(declared.on)),
    )
    source.transitions[event] = (*source.transitions.get(event, ()), transition)
    return transition


def _declared(*groups: Iterable[CallbackSpec]) -> list[Any]:
    return [spec for group in groups for spec in group if not spec.is_convention]


def _chart_faults(chart: type[StateMachine]) -> Iterator[str]:
    if not (isinstance(chart, type) and issubclass(chart, StateMachine) and chart.states):
        yield "a chart is a class that derives from statemachine.StateMachine and has states"
    if any(getattr(base, "states", None) for base in chart.__bases__):
        yield "adding to a chart by subclassing changes the parent too; declare a new chart"
    for setting in _SEMANTICS:
        if getattr(chart, setting) != getattr(StateMachine, setting):
            yield f"`{setting}` cannot be changed; remove it"
    if chart._class_listeners or hasattr(chart, "prepare_event"):
        yield "listeners and prepare_event are not called; pass `listeners=` to the run"
    for event in chart._events:
        if event.delay or event.internal:
            yield f"event {event.id!r} is delayed or internal; wait by calling the `sleep` actor"
        if not event.id.isidentifier():
            yield f"event {event.id!r} would match by prefix; use a plain name without `error_`"
    for state in chart.states:
        yield from _state_faults(chart, state)


def _state_faults(chart: type[StateMachine], state: DeclaredState) -> Iterator[str]:
    if state.states or state.parallel or state.history or state.is_history:
        yield f"state {state.id!r} is nested, parallel or history; use flat states"
    if state.final and not hasattr(state, "kind"):
        yield f"final state {state.id!r} must be declared as Success() or Failure()"
    if _declared(state.enter, state.exit, state.invoke):
        yield f"state {state.id!r} has an enter, exit or invoke callback; {_USE_ON}"
    for holder in (state, *state.transitions):
        for name in sorted(holder._specs.conventional_specs):
            if hasattr(chart, name):
                yield f"`{name}` would be called by its name alone; rename it, or {_USE_ON}"
    for transition in state.transitions:
        for fault in _transition_faults(transition):
            yield f"a transition from {state.id!r} {fault}"


def _transition_faults(transition: DeclaredTransition) -> Iterator[str]:
    if not list(transition.events):
        yield "has no event; assign it to a name in the class"
    if len(transition.targets) != 1:
        yield "must have exactly one target; use `.to.itself()` to stay"
    if _declared(transition.before, transition.after):
        yield f"has a `before` or `after` callback; {_USE_ON}"
    for spec in _declared(transition.validators, transition.cond, transition.on):
        rule = spec.func
        if not inspect.isfunction(rule) or rule.__name__ == "<lambda>":
            yield f"uses {rule!r}; pass a function made with `def`, whose name the diagram shows"
        if inspect.iscoroutinefunction(rule):
            yield f"uses async `{rule.__name__}`; rules are pure, so return a Call instead"
        if tuple(inspect.signature(rule).parameters) != ("ctx", "payload"):
            yield f"uses `{rule.__name__}`, which must take exactly (ctx, payload)"


def _table_faults(table: Table) -> Iterator[str]:
    for transition in table.transitions:
        rivals = transition.source.transitions[transition.event]
        for earlier in rivals[: rivals.index(transition)]:
            if set(earlier.guards) <= set(transition.guards):
                yield (
                    f"`{transition}` can never fire, because `{earlier}` was created first; "
                    "create the guarded transition before the unguarded one"
                )
    can_rest = {state for state in table.states.values() if state.resting}
    while (
        found := {
            transition.source for transition in table.transitions if transition.target in can_rest
        }
        - can_rest
    ):
        can_rest |= found
    for state in table.states.values():
        if state not in can_rest:
            yield f"no path leads from {state.name!r} to a Success(), Failure() or Pause() state"
