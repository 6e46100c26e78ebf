"""From a machine to a proof: search, then check what only the whole space can show."""

import gc
from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager
from itertools import islice
from math import inf
from typing import Any, NamedTuple

import attrs

from loopchart.engine.effects import SLEEP
from loopchart.engine.errors import ChartError, suggest
from loopchart.engine.machine import Machine
from loopchart.engine.prover.declaration import Bound, Declaration
from loopchart.engine.prover.domains import fields_of
from loopchart.engine.prover.explorer import Explorer, NotProved, TooLarge, Violated, doubt
from loopchart.engine.prover.inputs import Input, Simulator, unbounded
from loopchart.engine.prover.proof import Counterexample, Proof, TraceStep, Verdict
from loopchart.engine.prover.space import Cost, Space
from loopchart.engine.prover.stand_ins import Refine
from loopchart.engine.prover.witness import Witness
from loopchart.engine.records import Step
from loopchart.engine.session import DEFAULT_MAX_REPEATS
from loopchart.engine.table import Transition

_ASSUMPTIONS = (
    "every call ends, and its outcome has the types that its class declares",
    "an interruption is no outcome: resumes repeat its call, "
    f"by default at most {DEFAULT_MAX_REPEATS} times",
)
_MOST_STATES_WITH_TIME = 5_000

Recorder = Callable[[Machine[Any], list[Input]], str]
"""Writes a run as a log, and says where."""


class Findings(NamedTuple):
    proof: Proof
    space: Space | None = None


def verify(
    machine: Machine[Any], max_states: int, record: Recorder | None = None, is_exact: bool = False
) -> Findings:
    """With `is_exact`, the fields that the machine `ignores` are tracked too."""
    declarations = [declaration_of(machine)]
    loops: dict[object, Proof] = {}
    for node, loop in machine.nested():
        if (settings := _settings(loop)) not in loops:
            proof = loops[settings] = verify(loop, max_states, record).proof
            declarations.append(declaration_of(loop))
            if not proof:
                return Findings(_blamed_on(node, proof, machine))
    if (explore_up_to := declarations[0].explore_up_to) == 0:
        return Findings(_composed(machine, loops.values()))
    if is_exact:
        declarations = [each._replace(ignores={}) for each in declarations]
    limit = min(max_states, explore_up_to or max_states)
    search = _Refinement(machine, declarations)
    try:
        with _no_collecting():
            return Findings(search.proof(limit), search.explorer.space)
    except (NotProved, Violated) as stop:
        is_fault = isinstance(stop, Violated) or (
            isinstance(stop, TooLarge) and limit == max_states
        )
        if explore_up_to is not None and not is_fault:
            return Findings(_composed(machine, loops.values()))
        return Findings(_failed(search, stop, record))


def declaration_of(machine: Machine[Any]) -> Declaration:
    declaration, actors = machine.declaration(), machine.compiled.actors
    if not isinstance(declaration, Declaration):
        raise ChartError(f"{machine.name}.declaration() must return a Declaration")
    for actor in declaration.outcomes.keys() - actors.keys():
        raise ChartError(f"{machine.name} has no actor {actor!r}{suggest(actor, actors)}")
    for kind, names in (*declaration.reads.items(), *declaration.ignores.items()):
        known = fields_of(kind) if isinstance(kind, type) else None
        if known is None or isinstance(names, str):
            raise ChartError(
                f"a declaration lists fields by class, as in {{MyContext: ['rounds']}}, "
                f"not {{{kind!r}: {names!r}}}"
            )
        for name in set(names) - known.keys():
            raise ChartError(f"{kind.__name__} has no field {name!r}{suggest(name, known)}")
    return declaration


@contextmanager
def _no_collecting() -> Iterator[None]:
    """The search keeps all that it makes, so collecting would only walk it again and again."""
    was_on = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_on:
            gc.enable()


class _Refinement:
    """Explores, and explores again whenever it learns of something more that decides."""

    explorer: Explorer

    def __init__(self, machine: Machine[Any], declarations: list[Declaration]) -> None:
        self.machine, self.declarations = machine, declarations
        self._tracked: set[Any] = {
            (kind, name)
            for each in declarations
            for kind in each.reads
            for name in each.reads[kind]
        }

    def proof(self, max_states: int) -> Proof:
        try:
            return self._refined(max_states, keeps_time=False)
        except NotProved as first:
            if not any(each.key == (None, "elapsed_ms") for each in first.origins):
                raise
            try:
                return self._refined(min(max_states, _MOST_STATES_WITH_TIME), keeps_time=True)
            except NotProved:
                raise first from None

    def _refined(self, max_states: int, keeps_time: bool) -> Proof:
        while True:
            self.explorer = Explorer(
                self.machine, self.declarations, max_states, self._tracked, keeps_time
            )
            try:
                return _proved(self, self.explorer.explore())
            except Refine as more:
                keys = {each.key for each in more.origins}
                assert not keys <= self._tracked
                self._tracked |= keys


def _blamed_on(node: str | None, proof: Proof, machine: Machine[Any]) -> Proof:
    example = proof.counterexample
    return attrs.evolve(
        proof,
        machine=machine.name,
        reason=f"in the loop of {node!r}, {proof.reason}",
        counterexample=example and attrs.evolve(example, node=node),
    )


def _proved(search: _Refinement, order: list[int]) -> Proof:
    machine, explorer, declaration = search.machine, search.explorer, search.declarations[0]
    space, budget_ms = explorer.space, declaration.time_budget_ms
    worst = list(islice(space.worst_costs(order), declaration.max_commands + 1))
    latest_ms = None if budget_ms is None else explorer.run.latest_deadline_ms
    most, attended = _within(worst[0][0], budget_ms), _within(worst[-1][0], latest_ms)
    # If nothing happens until a person has spoken, the figures are of what follows.
    is_paused = any(not explorer.has_ended(target) for target, _ in space.arcs[0])
    waits = next((n for n, each in enumerate(worst) if any(each[0])), 0) if is_paused else 0
    invariants = [each.name for each in declaration.invariants] + list(declaration.promises)
    if (bound := machine.bound()) is not None:
        _check_bound(bound, most, explorer, worst[0])
        invariants.append("the worst case that is printed before a run is never passed")
    unattended = _as_bound(_within(worst[waits][0], budget_ms), space)
    return Proof(
        machine=machine.name,
        verdict=Verdict.PROVED,
        states=len(space.arcs),
        max_calls=unattended.calls,
        max_backoff_ms=unattended.backoff_ms,
        max_time_ms=unattended.time_ms,
        starts_by_waiting=waits > 0,
        max_commands=declaration.max_commands if space.commands else 0,
        with_commands=_as_bound(attended, space) if space.commands else None,
        endings=explorer.endings,
        never_fire=tuple(
            name for transition, name in transitions(machine) if transition not in space.fired
        ),
        invariants=tuple(invariants),
        assumptions=_assumptions(search),
    )


def transitions(machine: Machine[Any]) -> Iterator[tuple[Transition, str]]:
    """Those of the machine's own charts, each with its name in a proof."""
    compiled = machine.compiled
    yield from ((transition, str(transition)) for transition in compiled.table.transitions)
    for chart, table in compiled.part_tables.items():
        yield from ((transition, f"{chart}: {transition}") for transition in table.transitions)


def _assumptions(search: _Refinement) -> tuple[str, ...]:
    declared = (each for declaration in search.declarations for each in declaration.assumptions)
    return (*_ASSUMPTIONS, *dict.fromkeys(e if isinstance(e, str) else e.name for e in declared))


def _within(cost: Cost, budget_ms: float | None) -> Cost:
    return cost if budget_ms is None else (*cost[:-2], *(min(ms, budget_ms) for ms in cost[-2:]))


def _as_bound(cost: Cost, space: Space) -> Bound:
    *calls, backoff_ms, time_ms = cost
    return Bound(
        dict(zip(space.actors, map(int, calls), strict=True)),
        _tidy(backoff_ms),
        None if time_ms == inf else _tidy(time_ms),
    )


def _tidy(ms: float) -> float:
    return int(ms) if ms == int(ms) else ms


def _check_bound(bound: Bound, most: Cost, explorer: Explorer, worst: list[Cost]) -> None:
    space = explorer.space
    limits: list[tuple[float, str]] = [
        *((bound.calls.get(actor, 0), f"calls to {actor}") for actor in space.actors),
        (bound.backoff_ms, "ms of backoff"),
        (inf if bound.time_ms is None else bound.time_ms, "ms in all"),
    ]
    for measure, (limit, what) in enumerate(limits):
        if most[measure] > limit + 1e-3:  # sums of floats differ with their order
            route = space.route_past(limit, measure, worst)
            passes = f"pass the machine's own bound of {limit:,} {what}"
            witness = Witness(explorer.machine, explorer.declaration)
            if witness.follows(route):
                raise Violated(f"a run can {passes}", witness.inputs)
            raise doubt(f"a run may {passes}", route)


def _failed(search: _Refinement, stop: NotProved | Violated, record: Recorder | None) -> Proof:
    machine, counterexample = search.machine, None
    if isinstance(stop, Violated):
        counterexample = Counterexample(
            tuple(trace(Simulator(unbounded(machine)), stop.inputs)),
            len(stop.inputs) - stop.cycle if stop.cycle else None,
            log=None if record is None else record(machine, stop.inputs),
        )
    return Proof(
        machine=machine.name,
        verdict=Verdict.VIOLATED if isinstance(stop, Violated) else Verdict.NOT_PROVED,
        reason=str(stop),
        states=len(search.explorer.space.arcs),
        assumptions=_assumptions(search),
        counterexample=counterexample,
    )


def trace(simulator: Simulator, inputs: list[Input]) -> Iterator[TraceStep]:
    """The last input may be one that the chart refuses, or breaks on."""
    for position, happening in enumerate(inputs, 1):
        happened = simulator.in_words(happening)
        try:
            step = simulator.take(happening)
        except Exception:
            if position < len(inputs):
                raise
            yield TraceStep(happened)
        else:
            yield _in_words(happened, step)


def _in_words(happened: str, step: Step) -> TraceStep:
    moves = [(step.part, step.transition), *step.moves]
    return TraceStep(
        happened,
        tuple(
            str(transition) if part is None else f"{part}: {transition}"
            for part, transition in moves
        ),
        tuple(
            f"sleep for {call.args[0]:,.0f} ms" if call.actor == SLEEP else call.actor
            for call in step.calls
        ),
    )


def _composed(machine: Machine[Any], loops: Collection[Proof]) -> Proof:
    """For a machine too large to explore, whose nested loops are each proved."""
    bound = machine.bound()
    if bound is None:
        reason = "it is too large to explore, and has no bound"
        return Proof(machine=machine.name, verdict=Verdict.NOT_PROVED, reason=reason)
    inherited = (text for proof in loops for text in proof.assumptions)
    return Proof(
        machine=machine.name,
        verdict=Verdict.BOUNDED,
        reason="not explored as a whole: the figures follow from the bounds of its nodes",
        states=sum(proof.states for proof in loops),
        max_calls=bound.calls,
        max_backoff_ms=bound.backoff_ms,
        max_time_ms=bound.time_ms,
        assumptions=tuple(
            dict.fromkeys(
                [
                    *_ASSUMPTIONS,
                    "an operator approves every gate and does nothing else: no loop is resumed",
                    *inherited,
                ]
            )
        ),
    )


def _settings(loop: Machine[Any]) -> object:
    """Equal for loops that differ only in their labels."""
    names, labels = fields_of(type(loop)), declaration_of(loop).labels
    if names is None:
        return id(loop)
    return type(loop), *(repr(getattr(loop, name)) for name in names if name not in labels)


def explored_bound(machine: Machine[Any], max_states: int) -> Bound | None:
    """For a machine that states no bound. None if none is found, for whatever reason."""
    try:
        proof = verify(machine, max_states).proof
    except ChartError:
        return None
    if proof.max_calls is None:
        return None
    return Bound(proof.max_calls, proof.max_backoff_ms or 0, proof.max_time_ms)
