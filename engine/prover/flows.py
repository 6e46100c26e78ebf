"""Looks for an undeclared field that reaches a decision by way of an action.

Actions may read anything, since they build prompts and keep history. So each transition's first
and last firing is taken again with other values in each undeclared field that it read. The state
that it leads to, with its calls' deadlines and waits, must stay the same.
"""

from loopchart.engine.prover.samples import literals_of, other_values
from loopchart.engine.prover.search import Explorer, Undeclared
from loopchart.engine.prover.space import Edge
from loopchart.engine.prover.watch import undeclared_field

_MAX_SEEN = 3


def check_flows(search: Explorer) -> None:
    """Call it while the search is `watching`. Raises `Undeclared`."""
    trials = [_Trial(search, firing) for firing in search.sampled_firings()]
    seen: dict[tuple[type, str], list[object]] = {}
    for trial in trials:
        for owner, name, value in trial.reads:
            values = seen.setdefault((type(owner), name), [])
            if len(values) < _MAX_SEEN and not any(type(each) is type(value) for each in values):
                values.append(value)
    for trial in trials:
        literals = literals_of([trial.transition])
        for owner, name, value in trial.reads:
            unlike = [each for each in seen[type(owner), name] if type(each) is not type(value)]
            others = (*other_values(value, literals), *unlike)
            if any(trial.differs(owner, name, other) for other in others):
                raise Undeclared(
                    f"what `{trial.transition}` leaves for later decisions, or the deadline or "
                    f"wait that it sets, depends on {undeclared_field(owner, name)}",
                    [*search.space.route_to(trial.firing.state), trial.firing.move],
                )


class _Trial:
    def __init__(self, search: Explorer, firing: Edge) -> None:
        self._search = search
        self._restore = search.snapshots[firing.state].restore
        self.firing = firing
        self._restore()
        self._move = search.simulator.move(firing.move)
        passed_on: list[tuple[object, str]] = []
        search.watch.passed_on = passed_on
        step = search.take(self._move)
        search.watch.passed_on = None
        self.transition, self._expected = step.transition, search.reached()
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
            return self._search.reached() != self._expected
        except Exception:
            return False  # the value was made up, and need not make sense here
        finally:
            watch.passed_on = watch.fake = None
