"""Works out what a machine does not say itself from its chart and its rules' annotations."""

import sys
from collections.abc import Iterable, Iterator, Mapping
from typing import Protocol

from attrs import evolve

from loopchart.engine.annotations import CONTEXT, PAYLOAD, annotated_classes
from loopchart.engine.effects import NESTED, SLEEP, Actor
from loopchart.engine.errors import ChartError, suggest
from loopchart.engine.events import COMMON_EVENTS
from loopchart.engine.table import Rule, State, Table, Transition


def infer_context(table: Table, base: type) -> type:
    """The subclass of `base` that every rule can take as its `ctx`."""
    takers = {
        kind: rule
        for rule in _rules(table.transitions)
        for kind in annotated_classes(rule, CONTEXT)
        if Protocol not in kind.__bases__
    }
    named = {kind for kind in takers if issubclass(kind, base)}
    for kind in (*named, base):
        if all(issubclass(kind, other) for other in named):
            for other in (each for each in takers if not issubclass(kind, each)):
                raise ChartError(
                    f"`{takers[other].__name__}` takes a {other.__name__} first, where the context "
                    f"goes; a context's class must derive from {base.__name__}"
                )
            return kind
    raise ChartError(f"its rules take the contexts {_listed(named)}; name one as `context`")


def infer_events(
    tables: Iterable[Table], declared: Mapping[str, type], module: str
) -> dict[str, type]:
    """The class of each event: the one that all its rules take, or else the one named like it."""
    events = {**COMMON_EVENTS, **declared}
    unknown: dict[str, list[set[type]]] = {}
    for transition in (each for table in tables for each in table.transitions):
        if transition.event not in events and not transition.is_automatic:
            choices = (annotated_classes(rule, PAYLOAD) for rule in _rules([transition]))
            unknown.setdefault(transition.event, []).extend(filter(None, choices))
    while unknown:
        taken = set(events.values())
        found = {name: _class_of(name, each, taken, module) for name, each in unknown.items()}
        if not any(found.values()):
            name = next(iter(unknown))
            raise ChartError(
                f"add event {name!r} to `events`, with a class that no other event has"
                f"{suggest(name, events)}; or annotate the payload of a rule that it runs"
            )
        events.update({name: kind for name, kind in found.items() if kind})
        unknown = {name: each for name, each in unknown.items() if name not in events}
    return events


def _class_of(event: str, choices: list[set[type]], taken: set[type], module: str) -> type | None:
    name = event.title().replace("_", "")
    if not choices:
        namesake = getattr(sys.modules.get(module), name, None)
        return namesake if isinstance(namesake, type) else None
    fitting = set.intersection(*choices) - taken
    if len(fitting) > 1:
        fitting = {kind for kind in fitting if kind.__name__ == name}
    return fitting.pop() if len(fitting) == 1 else None


def infer_actors(
    tables: Iterable[Table], declared: Mapping[str, Actor], events: Mapping[str, type]
) -> dict[str, Actor]:
    """An actor returns the events that the chart takes while a call to it is pending.

    That leaves out the common events, those of other actors, and an operator's commands, which
    are told by being taken at rest too.
    """
    awaited: dict[str, set[State]] = {}
    others = {
        *COMMON_EVENTS.values(),
        *(kind for each in declared.values() for kind in each.returns),
    }
    for table in tables:
        for name, states in _where_calls_wait(table):
            awaited.setdefault(name, set()).update(states)
        at_rest = (
            state for state in table.states.values() if state.resting and not state.may_move_on
        )
        others.update(events[name] for state in at_rest for name in state.events)
    actors = dict(declared)
    uncalled = declared.keys() - awaited.keys()
    unknown = [name for name in awaited if name not in declared or not declared[name].returns]
    for name in unknown:
        actor = declared.get(name, Actor())
        taken = {event for state in awaited[name] for event in state.events}
        excluded = [*others, actor.raised, actor.timed_out]
        returns = tuple(
            kind for event, kind in events.items() if event in taken and kind not in excluded
        )
        rival = next(
            (each for each in unknown if each != name and awaited[each] & awaited[name]), None
        )
        hint = "" if name in declared else suggest(name, uncalled)
        if rival or hint or not returns:
            why = f", since {rival!r} is awaited in the same state" if rival else hint
            if not (why or returns):
                besides = f" other than {', '.join(sorted(taken))}" if taken else ""
                why = f"; or give the state that waits for it an event{besides}"
            raise ChartError(f"add actor {name!r} to `actors`, as Actor(returns=(...,)){why}")
        actors[name] = evolve(actor, returns=returns)
    return actors


def _where_calls_wait(table: Table) -> Iterator[tuple[str, Iterable[State]]]:
    for transition in table.transitions:
        for action, actor in transition.actions:
            if actor is None or actor in (SLEEP, NESTED):
                continue
            if (owner := transition.owners.get(action)) is None:
                yield actor, _settled(table, transition.target)
            else:
                yield actor, [state for state in table.states.values() if owner in state.within]


def _settled(table: Table, entered: State) -> set[State]:
    """Every state in which a step that enters this one can end."""
    states = {entered}
    automatic = [each for each in table.transitions if each.is_automatic]
    while found := {each.target for each in automatic if each.source in states} - states:
        states |= found
    return states


def _rules(transitions: Iterable[Transition]) -> set[Rule]:
    return {
        rule
        for each in transitions
        for rule in (*each.validators, *(rule for rule, _ in (*each.guards, *each.actions)))
    }


def _listed(kinds: Iterable[type]) -> str:
    return " and ".join(sorted(kind.__name__ for kind in kinds))
