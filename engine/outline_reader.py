"""Reads any python-statemachine class into an outline, whether or not it could run here."""

from collections import Counter
from collections.abc import Iterable, Iterator
from inspect import getattr_static
from typing import Any, NamedTuple, TypeGuard

from statemachine import State as DeclaredState
from statemachine import StateChart
from statemachine.callbacks import CallbackSpec
from statemachine.transition import Transition as DeclaredTransition
from statemachine.utils import humanize_id

from loopchart.engine.callback_names import callback_name, guard_label
from loopchart.engine.effects import actor_of
from loopchart.engine.errors import ChartError
from loopchart.engine.outline import (
    EVENTLESS,
    PLAIN_STATE,
    Outline,
    StateOutline,
    TransitionOutline,
)
from loopchart.engine.states import StateKind

BareChart = type[StateChart[Any]] | StateChart[Any]
"""A chart that belongs to no machine, or an instance of one."""

# These run for every state or transition, so they tell none from another.
_CALLED_EVERYWHERE = {
    *("on_enter_state", "on_exit_state", "on_invoke_state"),
    *("before_transition", "on_transition", "after_transition"),
}


class BareOutline(NamedTuple):
    """`titles` are the names that states were given for people. Only an instance has `current`."""

    outline: Outline
    titles: dict[str, str]
    current: set[str]


def read_outline(chart: type[StateChart[Any]], name: str) -> Outline:
    """A machine's chart. Its states are named by their values, as in a log."""
    return _OutlineReader(chart, is_bare=False).outline(name)


def is_bare_chart(value: object) -> TypeGuard[BareChart]:
    return issubclass(value if isinstance(value, type) else type(value), StateChart)


def read_bare_outline(chart: BareChart) -> BareOutline:
    kind = chart if isinstance(chart, type) else type(chart)
    if not kind.states:
        raise ChartError(f"{kind.__name__} has no states to draw")
    reader, active = _OutlineReader(kind, is_bare=True), []
    if not isinstance(chart, type):
        reader.owners += [chart.model, *chart.active_listeners]
        active = list(chart.configuration_values)
    current = {reader.name(state) for state in reader.states if state.value in active}
    titles = {
        reader.name(state): str(state.name)
        for state in reader.states
        if str(state.name) not in (state.id, humanize_id(state.id))
    }
    return BareOutline(reader.outline(kind.__name__), titles, current)


def walk_states(states: Iterable[DeclaredState]) -> Iterator[DeclaredState]:
    """Each state and then all within it, in the order declared."""
    for state in states:
        yield state
        yield from walk_states([*state.states, *state.history])


def walk_transitions(state: DeclaredState) -> Iterator[tuple[DeclaredTransition, str, str | None]]:
    """Each transition from a state, once for each of its events, with why it is the one taken."""
    tried: dict[str, list[list[tuple[Any, bool]]]] = {}
    for transition in state.transitions:
        if transition.initial:
            continue
        guards = [(spec.func, bool(spec.expected_value)) for spec in transition.cond]
        for event in _event_names(transition):
            earlier, label = tried.setdefault(event, []), guard_label(guards)
            if earlier and not guards:
                only = earlier[0] if len(earlier) == 1 else ()
                label = guard_label([(only[0][0], not only[0][1])]) if len(only) == 1 else "else"
            earlier.append(guards)
            yield transition, event, label


def state_kind(state: DeclaredState) -> StateKind:
    return getattr(type(state), "kind", StateKind.ENDED if state.final else StateKind.ACTIVE)


def _event_names(transition: DeclaredTransition) -> list[str]:
    """The library adds `error.x` beside `error_x`, and likewise for `done_state_x`."""
    names = [str(event) for event in transition.events]
    own = [name for name in names if "." not in name or name.replace(".", "_") not in names]
    return own or [EVENTLESS]


class _OutlineReader:
    """Reads one chart.

    Args:
        is_bare: No log has to match a bare chart, so its states go by their ids, as in its code,
            and its validators are shown.

    Attributes:
        owners: Where the library looks for a callback that is named by convention.
    """

    def __init__(self, chart: type[StateChart[Any]], is_bare: bool) -> None:
        self.chart, self._is_bare = chart, is_bare
        self.states = list(walk_states(chart.states))
        self.owners: list[object] = [chart, *chart._class_listeners]
        self._delays = {event.id: event.delay for event in chart._events if event.delay}
        self._names: dict[int, str] = {}
        uses = Counter[str]()
        for state in self.states:
            uses[state.id] += 1  # states under different parents may share an id
            number = f" ({uses[state.id]})" if uses[state.id] > 1 else ""
            self._names[id(state)] = state.id + number if is_bare else str(state.value)

    def outline(self, name: str) -> Outline:
        details = {self.name(state): self._state(state) for state in self.states}
        return Outline(
            name,
            self.name(next(state for state in self.chart.states if state.initial)),
            {self.name(state): state_kind(state) for state in self.states},
            tuple(
                self._transition(state, details[self.name(state)], *each)
                for state in self.states
                for each in walk_transitions(state)
            ),
            {name: each for name, each in details.items() if each != PLAIN_STATE},
        )

    def name(self, state: DeclaredState) -> str:
        if id(state) not in self._names:
            raise ChartError(
                f"{self.chart.__name__} has a transition to {state!r}, which is not one of its "
                "states; assign that state to a name in the class"
            )
        return self._names[id(state)]

    def _state(self, state: DeclaredState) -> StateOutline:
        defaults = [each.targets for each in state.transitions if each.initial]
        enter, exit = self._callbacks(state.enter), self._callbacks(state.exit)
        return StateOutline(
            parent=None if state.parent is None else self.name(state.parent),
            initial=tuple(map(self.name, defaults[0])) if defaults and not state.parallel else (),
            parallel=state.parallel,
            history=state.type.value if state.is_history else None,  # type: ignore[attr-defined]
            enter=_names(enter),
            exit=_names(exit),
            invoke=_names(self._callbacks(state.invoke)),
            enter_calls=_actors(enter),
            exit_calls=_actors(exit),
        )

    def _transition(
        self,
        state: DeclaredState,
        source: StateOutline,
        declared: DeclaredTransition,
        event: str,
        guard: str | None,
    ) -> TransitionOutline:
        actions = [
            action
            for group in (declared.before, declared.on, declared.after)
            for action in self._callbacks(group, event)
        ]
        checks = self._callbacks(declared.validators) if self._is_bare else ()
        target, *others = map(self.name, declared.targets or [state])
        leaving_matters = bool(state.states or source.enter or source.exit or source.invoke)
        return TransitionOutline(
            self.name(state),
            f"{event} after {self._delays[event]:g} ms" if event in self._delays else event,
            guard,
            (*(f"check {name}" for name in _names(checks)), *_names(actions)),
            _actors(actions),
            target,
            leaving_matters and (declared.internal or not declared.targets),
            tuple(others),
        )

    def _callbacks(self, group: Iterable[CallbackSpec], event: str = EVENTLESS) -> list[Any]:
        """Those that would run for the event, in the order in which they would."""
        return [
            spec.func
            for spec in sorted(group, key=lambda spec: spec.priority)
            if not spec.is_convention or self._is_defined(spec.func)
            if spec.cond is None or spec.cond(event=event)
        ]

    def _is_defined(self, name: str) -> bool:
        found = (getattr_static(owner, name, None) for owner in self.owners)
        return name not in _CALLED_EVERYWHERE and any(
            each is not None and not isinstance(each, DeclaredState) for each in found
        )


def _names(callbacks: Iterable[Any]) -> tuple[str, ...]:
    return tuple(map(callback_name, callbacks))


def _actors(actions: Iterable[Any]) -> tuple[str, ...]:
    return tuple(filter(None, map(actor_of, actions)))
