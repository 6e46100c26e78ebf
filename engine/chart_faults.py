"""What a python-statemachine class may not use if it is to run here, and what to write instead.

docs/statecharts.md lists the same.
"""

import inspect
from collections.abc import Iterable, Iterator
from typing import Any

from statemachine import State as DeclaredState
from statemachine import StateChart
from statemachine.callbacks import CallbackSpec
from statemachine.transition import Transition as DeclaredTransition

from loopchart.engine.annotations import parameter_names
from loopchart.engine.outline_reader import walk_states
from loopchart.engine.table import DONE, Rule

_USE_ON = "pass a function as `on=`, `enter=` or `exit=`"


def given_rules(*groups: Iterable[CallbackSpec]) -> list[Rule]:
    """The callbacks that the author passed, without the names that the library would look for."""
    return [spec.func for group in groups for spec in group if not spec.is_convention]


def chart_faults(chart: type[StateChart[Any]]) -> Iterator[str]:
    """Stop at the first: each check relies on those before it."""
    if not (isinstance(chart, type) and issubclass(chart, StateChart) and chart.states):
        yield "a chart is a class that derives from StateChart or StateMachine, and has states"
    yield from _class_faults(chart)
    states = list(walk_states(chart.states))
    yield from _name_faults(states)
    for state in states:
        for fault in _state_faults(chart, state):
            yield f"state {state.id!r} {fault}"
    yield from _event_faults(chart, states)
    for state in states:
        for transition in state.transitions:
            for fault in _transition_faults(transition, states):
                yield f"a transition from {state.id!r} {fault}"


def _class_faults(chart: type[StateChart[Any]]) -> Iterator[str]:
    if any(getattr(base, "states", None) for base in chart.__bases__):
        yield "adding to a chart by subclassing changes the parent too; declare a new chart"
    if chart.__init__ is not StateChart.__init__:
        yield "`__init__` is never called; keep settings on the Machine, and data on its Context"
    if chart.start_configuration_values:
        yield "`start_configuration_values` is not read; mark the state with `initial=True`"
    for setting in ("allow_event_without_transition", "catch_errors_as_events"):
        if vars(chart).get(setting):
            yield f"`{setting}` cannot be turned on, since a run hides no fault; remove it"
    if chart._class_listeners or hasattr(chart, "prepare_event"):
        yield "listeners and prepare_event are not called; pass `listeners=` to the run"


def _name_faults(states: list[DeclaredState]) -> Iterator[str]:
    ids: set[str] = set()
    values: dict[str, str] = {}
    for state in states:
        if state.id in ids:
            yield f"two states are called {state.id!r}; rename one"
        ids.add(state.id)
        if (other := values.setdefault(str(state.value), state.id)) != state.id:
            yield f"states {other!r} and {state.id!r} share a `value`; give each its own"


def _event_faults(chart: type[StateChart[Any]], states: list[DeclaredState]) -> Iterator[str]:
    can_finish = {state.parent.id for state in states if state.final and state.parent}
    for event in chart._events:
        name = event.id
        if event.delay or event.internal:
            yield f"event {name!r} is delayed or internal; wait by calling the `sleep` actor"
        if name.startswith(DONE):
            if name.removeprefix(DONE) not in can_finish:
                yield f"event {name!r} names no compound state that has a final state; add one"
        elif name.startswith(("error_", "error.")):
            yield (
                f"event {name!r} would match by prefix, and catch errors; use a name without "
                "`error_`, and make an event of an actor's exception with Actor(raised=)"
            )
        elif name.startswith("done.state.") and name.replace(".", "_") in chart._events:
            continue  # the library's own spelling of a `done_state_` event
        elif not name.isidentifier() or (name == "done" and can_finish):
            yield f"event {name!r} would match others by prefix; give it another, plain name"


def _state_faults(chart: type[StateChart[Any]], state: DeclaredState) -> Iterator[str]:
    if state.parallel:
        yield "is parallel; return several calls from one action, or run the regions as a Graph"
    if state.is_history:
        yield "is a history state; keep the place on the context, and go back to it by a guard"
    if state.states and (state.final or hasattr(state, "kind")):
        yield "is compound, so it cannot be an ending or a pause; make a state within it one"
    if given_rules(state.invoke):
        yield "has an invoke callback; return a Call from its `enter=` action"
    for holder in (state, *state.transitions):
        for name in sorted(holder._specs.conventional_specs):
            if hasattr(chart, name):
                yield f"would call `{name}` by its name alone; rename it, or {_USE_ON}"
    yield from _rule_faults(given_rules(state.enter, state.exit))


def _transition_faults(
    transition: DeclaredTransition, states: list[DeclaredState]
) -> Iterator[str]:
    source, targets = transition.source, transition.targets
    if len(targets) > 1:
        yield "has several targets; give it one"
    if targets and not any(targets[0] is state for state in states):
        yield "leads to a state that the chart lacks; assign that state to a name in the class"
    if given_rules(transition.before, transition.after):
        yield f"has a `before` or `after` callback; {_USE_ON}"
    if transition.initial and (given_rules(transition.on) or targets[0].parent is not source):
        yield "is initial; mark a state within it with `initial=True`, and use that one's `enter=`"
    # The library would enter the states round the source again, without having left them.
    enters_again = any(given_rules(outer.enter) for outer in source.ancestors())
    if transition.internal and (source.states or enters_again):
        yield "is internal, which is only safe outside compound states; use `.to(None)` to stay"
    is_automatic = transition.is_eventless or str(transition.event).startswith(DONE)
    if is_automatic and given_rules(transition.validators):
        yield "has `validators`, but no event from outside to refuse; use `cond=`"
    yield from _rule_faults(given_rules(transition.validators, transition.cond, transition.on))


def _rule_faults(rules: Iterable[Any]) -> Iterator[str]:
    for rule in rules:
        if not inspect.isfunction(rule) or rule.__name__ == "<lambda>":
            yield f"uses {rule!r}; pass a function made with `def`, whose name the diagram shows"
        if inspect.iscoroutinefunction(rule):
            yield f"uses async `{rule.__name__}`; rules are pure, so return a Call instead"
        parameters = parameter_names(rule)
        if rule.__code__.co_argcount != len(parameters) and not hasattr(rule, "__wrapped__"):
            parameters = ()
        if len(parameters) != 2 or parameters[0] == "self":
            yield f"uses `{rule.__name__}`, which must take exactly (ctx, payload)"
