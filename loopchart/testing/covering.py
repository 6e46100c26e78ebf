"""A few runs that between them take every transition that a machine can reach."""

from collections.abc import Iterator
from typing import Any

from attrs import field, frozen

from loopchart.engine import SLEEP, Call, Machine, Start
from loopchart.engine.errors import ChartError, ConfigError
from loopchart.engine.execution import Execution
from loopchart.engine.machine import classes_of
from loopchart.engine.prover import Slow
from loopchart.engine.prover.inputs import Input, InputKind, Simulator, deadline_ms
from loopchart.engine.prover.proof import Verdict
from loopchart.engine.prover.search import playable_space
from loopchart.engine.prover.space import Route, Space
from loopchart.engine.prover.verify import transitions, verify
from loopchart.engine.prover.witness import Witness
from loopchart.proving import DEFAULT_MAX_STATES, simulating
from loopchart.sessions import StrPath, require_machine
from loopchart.testing.scripts import Script

_MOST_EXACT_STATES = 10_000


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
    _inputs: list[Input] = field(repr=False, eq=False)
    _outcomes: dict[str, list[object]] = field(repr=False, eq=False)

    def scripts(self) -> dict[str, Any]:
        """Fresh actors, for `run(machine, clock=VirtualClock(), **scenario.scripts())`."""
        if not self.scriptable:
            raise ConfigError("actors alone cannot bring this scenario about; use play()")
        return {actor: Script(*each) for actor, each in self._outcomes.items()}

    def play(self, log: StrPath | None = None) -> Any:
        """Step the machine through it, and give the result. This works for every scenario."""
        with simulating(self.machine, log) as simulator:
            for happening in self._inputs:
                simulator.take(happening)
            return simulator.run.result()


def covering_scenarios(
    machine: Machine[Any], *, max_states: int = DEFAULT_MAX_STATES
) -> list[Scenario]:
    """Found by the same search as `prove`. Raises `ChartError` unless that proves the machine."""
    require_machine(machine)
    proof = verify(machine, max_states).proof
    if proof.verdict is not Verdict.PROVED:
        raise ChartError(f"{machine.name} is {proof.verdict}: {proof.reason}")
    candidates: list[Scenario] = []
    # An exact search shows the way to a stall, say, but has too many states to reach a far cap.
    for is_exact in (True, False):
        space = playable_space(machine, _MOST_EXACT_STATES if is_exact else max_states, is_exact)
        _add_candidates(machine, space, candidates)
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


def _add_candidates(machine: Machine[Any], space: Space, candidates: list[Scenario]) -> None:
    """For each transition, the shortest run through it for which real values are found."""
    names = dict(transitions(machine))
    earlier = {name for each in candidates for name in each.transitions}
    for transition, firings in space.fired.items():
        name = names.get(transition)
        if name in earlier or any(e.scriptable and name in e.transitions for e in candidates):
            continue
        for state, path, target in firings:
            routes = ([*space.route_to(state), path, *rest] for rest in _to_rest(space, target))
            tries = ((Witness(machine), route) for route in routes)
            rested = (each for each, route in tries if each.follows(route) and not each.run.pending)
            if found := next(rested, None):
                candidates.append(_scenario(machine, found.inputs))
                break


def _to_rest(space: Space, state: int) -> Iterator[Route]:
    """For each way out of a state, the shortest route from there to rest."""
    onward = (
        [path, *(space.route_from(target, lambda each: not space.arcs[each]) or ())]
        for (target, _), path in space.arcs[state].items()
    )
    yield from sorted(onward, key=len) or [[]]


def _scenario(machine: Machine[Any], inputs: list[Input]) -> Scenario:
    simulator, names = Simulator(Execution(machine, "scenario")), dict(transitions(machine))
    actors = (actor for each in classes_of(machine).values() for actor in each.compiled.actors)
    outcomes: dict[str, list[object]] = {actor: [] for actor in actors}
    story, fired, scriptable = [], set(), True
    for happening in inputs:
        cause, _, value, after_ms = happening
        if (call := simulator.call_of(happening)) is not None:
            late = Slow(after_ms + 1) if cause is InputKind.TIMEOUT else Slow(after_ms, value)
            outcomes[call.actor].append(late if after_ms else value)
        scriptable &= len(simulator.run.pending) <= 1 and _is_an_actors_doing(happening, call)
        story.append(simulator.in_words(happening))
        step = simulator.take(happening)
        fired |= {step.transition, *(transition for _, transition in step.moves)}
    rest = simulator.run.rest()
    assert rest is not None
    taken = frozenset(names[transition] for transition in fired if transition in names)
    return Scenario(machine, tuple(story), taken, rest.status, scriptable, inputs, outcomes)


def _is_an_actors_doing(happening: Input, call: Call | None) -> bool:
    if call is None:
        return type(happening.value) is Start
    if call.actor == SLEEP:
        return True
    is_timeout = happening.kind is InputKind.TIMEOUT
    return bool(happening.after_ms > 0 if is_timeout else happening.after_ms < deadline_ms(call))
