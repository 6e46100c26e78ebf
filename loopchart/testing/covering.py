"""A few runs that between them take every transition that a machine can reach."""

from collections.abc import Iterator
from typing import Any

from attrs import field, frozen

from loopchart.engine import SLEEP, Machine, Start
from loopchart.engine.errors import ChartError, ConfigError
from loopchart.engine.prover import Slow
from loopchart.engine.prover.moves import TIMEOUT, Input, deadline_ms
from loopchart.engine.prover.space import Route, Space
from loopchart.engine.prover.verify import transitions, verify
from loopchart.proving import DEFAULT_MAX_STATES, new_simulator
from loopchart.sessions import StrPath, require_machine
from loopchart.testing.scripts import Script


@frozen
class Scenario:
    """One run of a machine, from its start until it rests.

    Attributes:
        story: What happens, a sentence a step.
        transitions: Those that it takes.
        status: Where it comes to rest.
        scriptable: Whether actors alone can bring it about. They cannot if it needs an operator,
            an order among concurrent calls, or an outcome at the very instant of a deadline.
    """

    machine: Machine[Any] = field(repr=False)
    story: tuple[str, ...]
    transitions: frozenset[str] = field(repr=False)
    status: str
    scriptable: bool
    _route: Route = field(repr=False, eq=False)

    def scripts(self) -> dict[str, Any]:
        """Fresh actors, for `run(machine, clock=VirtualClock(), **scenario.scripts())`."""
        if not self.scriptable:
            raise ConfigError("actors alone cannot bring this scenario about; use play()")
        machines = [self.machine, *(inner for _, inner in self.machine.nested())]
        outcomes: dict[str, list[object]] = {
            actor: [] for each in machines for actor in each.blueprint.actors
        }
        simulator = new_simulator(self.machine, None)
        for number in self._route:
            call, value, after_ms = move = simulator.move(number)
            if call is not None:
                late = Slow(after_ms + 1) if value is TIMEOUT else Slow(after_ms, value)
                outcomes[call.actor].append(late if after_ms else value)
            simulator.take(move)
        return {actor: Script(*each) for actor, each in outcomes.items()}

    def play(self, log: StrPath | None = None) -> Any:
        """Step the machine through it, and give the result. This works for every scenario."""
        simulator = new_simulator(self.machine, log)
        try:
            for number in self._route:
                simulator.take(simulator.move(number))
            simulator.session.commit()
            return simulator.run.result()
        finally:
            simulator.session.close()


def covering_scenarios(
    machine: Machine[Any], *, max_states: int = DEFAULT_MAX_STATES
) -> list[Scenario]:
    """Found by the same search as `prove`. Raises `ChartError` unless that proves the machine."""
    require_machine(machine)
    proof, space = verify(machine, max_states)
    if space is None:
        raise ChartError(f"{machine.name} is {proof.verdict}: {proof.reason}")
    candidates = [_scenario(machine, route) for route in _routes(space)]
    chosen: list[Scenario] = []
    covered: set[str] = set()
    for pool in ([each for each in candidates if each.scriptable], candidates):
        while pool:
            best = max(pool, key=lambda each: (len(each.transitions - covered), -len(each.story)))
            if best.transitions <= covered:
                break
            chosen.append(best)
            covered |= best.transitions
    return chosen


def _routes(space: Space) -> Iterator[Route]:
    """The shortest way to each transition, and from there to rest."""
    for state, move, target in dict.fromkeys(space.fired.values()):
        onward = space.route_from(target, lambda each: not space.arcs[each])
        yield [*space.route_to(state), move, *(onward or ())]


def _scenario(machine: Machine[Any], route: Route) -> Scenario:
    simulator, names = new_simulator(machine, None), dict(transitions(machine))
    story, fired, scriptable = [], set(), True
    for number in route:
        move = simulator.move(number)
        scriptable &= len(simulator.run.pending) <= 1 and _is_an_actors_doing(move)
        story.append(str(move))
        step = simulator.take(move)
        fired |= {step.transition, *(transition for _, transition in step.moves)}
    rest = simulator.run.rest()
    assert rest is not None
    taken = frozenset(names[transition] for transition in fired if transition in names)
    return Scenario(machine, tuple(story), taken, rest.status, scriptable, route)


def _is_an_actors_doing(move: Input) -> bool:
    call, value, after_ms = move
    if call is None:
        return type(value) is Start
    if call.actor == SLEEP:
        return True
    return after_ms > 0 if value is TIMEOUT else after_ms < deadline_ms(call)
