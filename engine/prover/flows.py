"""Looks for an undeclared field that reaches a decision by way of an action.

Actions may read anything, since they build prompts and keep history. So each transition's first
and last firing is taken again with other values in each undeclared field that it read. The state
that it leads to, with its calls' deadlines and waits, must stay the same.
"""

from collections.abc import Hashable, Iterator
from copy import copy
from enum import Enum
from typing import Any

import attrs

from loopchart.engine.prover.search import Search, Undeclared
from loopchart.engine.prover.space import Firing
from loopchart.engine.prover.watch import undeclared_field

_FAR = 10**9
_MAX_SEEN = 3


def check_flows(search: Search) -> None:
    """Call it while the search is `watching`. Raises `Undeclared`."""
    firings = dict.fromkeys([*search.space.fired.values(), *search.last_fired.values()])
    trials = [_Trial(search, firing) for firing in firings]
    seen: dict[tuple[type, str], list[object]] = {}
    for trial in trials:
        for owner, name, value in trial.reads:
            values = seen.setdefault((type(owner), name), [])
            if len(values) < _MAX_SEEN and not any(type(each) is type(value) for each in values):
                values.append(value)
    for trial in trials:
        for owner, name, value in trial.reads:
            unlike = [each for each in seen[type(owner), name] if type(each) is not type(value)]
            if any(trial.differs(owner, name, other) for other in (*_others(value), *unlike)):
                raise Undeclared(
                    f"what `{trial.edge}` leaves for later decisions, or the deadline or wait "
                    f"that it sets, depends on {undeclared_field(owner, name)}",
                    [*search.space.route_to(trial.firing.state), trial.firing.move],
                )


class _Trial:
    def __init__(self, search: Search, firing: Firing) -> None:
        self._search = search
        self._restore = search.snapshots[firing.state].restore
        self.firing = firing
        self._restore()
        self._move = search.player.move(firing.move)
        passed_on: list[tuple[object, str]] = []
        search.watch.passed_on = passed_on
        step = search.take(self._move)
        search.watch.passed_on = None
        self.edge, self._expected = step.edge, self._reached()
        call = self._move.call
        if call is not None and type(step.payload) in call.spec.returns:
            # The event may have been made of another value, and its fields are to be varied.
            self._move = self._move._replace(value=step.payload)
        self._restore()
        distinct = {(id(owner), name): (owner, name) for owner, name in passed_on}
        self.reads = [(owner, name, getattr(owner, name)) for owner, name in distinct.values()]

    def differs(self, owner: object, name: str, other: object) -> bool:
        self._restore()
        watch = self._search.watch
        watch.passed_on, watch.fake = [], (owner, name, other)
        try:
            self._search.take(self._move)
            return self._reached() != self._expected
        except Exception:
            return False  # the value was made up, and need not make sense here
        finally:
            watch.passed_on = watch.fake = None

    def _reached(self) -> Hashable:
        run = self._search.run
        return self._search.fields.key_of(run) if run.root.place.edges else run.root.place


def _others(value: Any) -> Iterator[object]:
    if value is None:
        yield from (_FAR, "other")
    elif isinstance(value, bool):
        yield not value
    elif isinstance(value, Enum):
        yield from (each for each in type(value) if each is not value)
    elif isinstance(value, int | float):
        yield from (0, value + 1, value + _FAR)
    elif isinstance(value, str):
        yield from ("", f"other {value}" * 100)
    elif type(value) in (list, tuple):
        yield from (type(value)(), (value or type(value)(["other"])) * 100)
    elif type(value) in (dict, set):
        yield type(value)() if value else type(value)(dict.fromkeys(["other"], 1))
    elif hasattr(value, "_fields"):
        yield value._make(each + _FAR if type(each) in (int, float) else each for each in value)
    elif attrs.has(type(value)):
        for each in attrs.fields(type(value)):
            held = getattr(value, each.name)
            if isinstance(held, bool | int | float | str):
                changed = copy(value)
                object.__setattr__(changed, each.name, [held, *_others(held)][-1])
                yield changed
