"""From a machine to a proof: search, then check what only the whole space can show."""

from collections.abc import Callable, Iterable, Iterator
from math import inf
from typing import Any, NamedTuple

import attrs

from loopchart.engine.effects import SLEEP
from loopchart.engine.errors import ChartError
from loopchart.engine.execution import Execution
from loopchart.engine.machine import Machine
from loopchart.engine.prover.declaration import Bound, Declaration
from loopchart.engine.prover.domains import assembled, fields_of
from loopchart.engine.prover.explorer import NotProved, TooLarge, Violated, doubt
from loopchart.engine.prover.inputs import Input, Simulator, unbounded
from loopchart.engine.prover.nested import Figures
from loopchart.engine.prover.objects import contents
from loopchart.engine.prover.oracle import Oracle
from loopchart.engine.prover.proof import Counterexample, Proof, TraceStep, Verdict
from loopchart.engine.prover.search import Search, declaration_of, figures_only
from loopchart.engine.prover.stand_ins import Origin, Source, Unknown, Unsupported, refuse, settled
from loopchart.engine.prover.symbolic_run import Subject
from loopchart.engine.prover.witness import Witness
from loopchart.engine.records import Step
from loopchart.engine.session import DEFAULT_MAX_REPEATS
from loopchart.engine.table import Transition

_ASSUMPTIONS = (
    "every call ends, and its outcome has the types that its class declares",
    "an interruption is no outcome: resumes repeat its call, "
    f"by default at most {DEFAULT_MAX_REPEATS} times",
)
_WITHIN_BOUND = "the worst case that is printed before a run is never passed"

Recorder = Callable[[Machine[Any], list[Input]], str]
"""Writes a run as a log, and says where."""


class Findings(NamedTuple):
    proof: Proof
    figures: Figures | None = None


def verify(machine: Machine[Any], max_states: int, record: Recorder | None = None) -> Findings:
    declaration, loops = declaration_of(machine), _Loops(max_states)
    for node, loop in machine.nested():
        if not (proof := loops.prove(loop, record)):
            return Findings(_blamed_on(node, proof, machine))
    if (explore_up_to := declaration.explore_up_to) == 0:
        return Findings(_composed(machine, loops.proofs))
    subject = Subject(machine, [declaration], loops.figures_of if loops.proofs else None)
    search, limit = Search(subject), min(max_states, explore_up_to or max_states)
    try:
        figures = search.run(limit)
        return Findings(_proved(search, loops.proofs), figures)
    except (NotProved, Violated) as stop:
        if isinstance(stop, TooLarge) and limit < max_states:
            return Findings(_composed(machine, loops.proofs))
        return Findings(_failed(search, stop, record))


class _Loops:
    """The loops that a machine nests. Those that differ only in their labels share one search."""

    def __init__(self, max_states: int) -> None:
        self._max_states = max_states
        self._figures: dict[object, Figures | str | None] = {}
        self._proofs: dict[object, Proof] = {}
        self._declarations: dict[type, Declaration] = {}

    @property
    def proofs(self) -> list[Proof]:
        return [*self._proofs.values()]

    def prove(self, loop: Machine[Any], record: Recorder | None) -> Proof:
        self._declarations[type(loop)] = declaration_of(loop)
        if (key := self._settings(loop)) not in self._proofs:
            self._proofs[key], self._figures[key] = verify(loop, self._max_states, record)
        return self._proofs[key]

    def figures_of(self, loop: Machine[Any]) -> Figures:
        """As it is launched, which may be with other settings, such as a share of a budget."""
        labels = self._declarations[type(loop)].labels
        settings = {name: getattr(loop, name) for name in fields_of(type(loop)) or ()}
        if Unknown in map(type, settings.values()):
            found = {name: _as_found(name, each, name in labels) for name, each in settings.items()}
            loop = assembled(type(loop), found)
        if (key := self._settings(loop)) not in self._figures:
            search = Search(Subject(loop, [figures_only(declaration_of(loop))], is_real=False))
            try:
                self._figures[key] = search.run(self._max_states)
            except NotProved as why:
                self._figures[key] = f"in a {loop.name} as it is launched, {why}"
        if not isinstance(figures := self._figures[key], Figures):
            raise Unsupported(figures)
        return figures

    def _settings(self, loop: Machine[Any]) -> object:
        names, labels = fields_of(type(loop)), self._declarations[type(loop)].labels
        if names is None:
            return id(loop)
        return type(loop), *(_setting(getattr(loop, name)) for name in names if name not in labels)


def _as_found(name: str, value: Any, is_label: bool) -> Any:
    """What the present path knows of a setting, for another search to start from."""
    if type(value := settled(value)) is not Unknown:
        return value
    cases, within = value.found_cases, ()
    if not is_label:
        value.oracle.decides(value)
        within = value.oracle.bounds(value) if set(cases) <= {int, float} else ()
    return Oracle().unknown(Origin(Source.CONTEXT, name), cases, *within)


def _setting(value: Any) -> object:
    if type(value) is Unknown:
        return value.at_first
    for each in contents([value], into_shared=True):
        if type(each) is Unknown:
            refuse(each, "a nested loop has a setting that depends on")
    return repr(value)


def _blamed_on(node: str | None, proof: Proof, machine: Machine[Any]) -> Proof:
    example = proof.counterexample
    return attrs.evolve(
        proof,
        machine=machine.name,
        reason=f"in the loop of {node!r}, {proof.reason}",
        counterexample=example and attrs.evolve(example, node=node),
    )


def _proved(search: Search, loops: list[Proof]) -> Proof:
    machine, explorer, declaration = search.subject.machine, search.explorer, search.declaration
    space = explorer.space
    # If nothing happens until a person has spoken, the figures are of what follows.
    is_paused = any(not explorer.has_ended(target) for target, _ in space.arcs[0])
    waits = next((n for n, each in enumerate(search.worst) if any(each[0])), 0) if is_paused else 0
    invariants = [each.name for each in declaration.invariants] + list(declaration.promises)
    if (bound := machine.bound()) is not None:
        _check_bound(bound, search)
        invariants.append(_WITHIN_BOUND)
    unattended = search.most(waits)
    unfired = (name for transition, name in transitions(machine) if transition not in space.fired)
    return Proof(
        machine=machine.name,
        verdict=Verdict.PROVED,
        states=len(space.arcs) + sum(each.states for each in loops),
        max_calls=unattended.calls,
        max_backoff_ms=unattended.backoff_ms,
        max_time_ms=unattended.time_ms,
        starts_by_waiting=waits > 0,
        max_commands=explorer.commands if space.commands else 0,
        with_commands=search.most(-1) if space.commands else None,
        endings={each.status: each.kind for each in explorer.endings},
        never_fire=tuple(unfired) if explorer.commands == declaration.max_commands else None,
        invariants=(*invariants, *_of_loops(loops)),
        assumptions=_assumptions(declaration, loops),
    )


def transitions(machine: Machine[Any]) -> Iterator[tuple[Transition, str]]:
    """Those of the machine's own charts, each with its name in a proof."""
    compiled = machine.compiled
    yield from ((transition, str(transition)) for transition in compiled.table.transitions)
    for chart, table in compiled.part_tables.items():
        yield from ((transition, f"{chart}: {transition}") for transition in table.transitions)


def _of_loops(loops: list[Proof]) -> Iterable[str]:
    held = ((proof.machine, each) for proof in loops for each in proof.invariants)
    return dict.fromkeys(f"in each {name} loop, {e}" for name, e in held if e != _WITHIN_BOUND)


def _assumptions(declaration: Declaration, loops: Iterable[Proof] = ()) -> tuple[str, ...]:
    own = (each if isinstance(each, str) else each.name for each in declaration.assumptions)
    inherited = (text for proof in loops for text in proof.assumptions)
    return tuple(dict.fromkeys([*_ASSUMPTIONS, *own, *inherited]))


def _check_bound(bound: Bound, search: Search) -> None:
    explorer, (calls, backoff_ms, time_ms) = search.explorer, search.most(0)
    space, most = explorer.space, (*calls.values(), backoff_ms, inf if time_ms is None else time_ms)
    limits: list[tuple[float, str]] = [
        *((bound.calls.get(actor, 0), f"calls to {actor}") for actor in space.actors),
        (bound.backoff_ms, "ms of backoff"),
        (inf if bound.time_ms is None else bound.time_ms, "ms in all"),
    ]
    for measure, (limit, what) in enumerate(limits):
        if most[measure] > limit + 1e-3:  # sums of floats differ with their order
            route = space.route_past(limit, measure, search.worst[0])
            passes = f"pass the machine's own bound of {limit:,} {what}"
            witness = Witness(search.subject.machine)
            if witness.follows(route):
                raise Violated(f"a run can {passes}", witness.inputs)
            raise doubt(f"a run may {passes}", route)


def _failed(search: Search, stop: NotProved | Violated, record: Recorder | None) -> Proof:
    machine, counterexample = search.subject.machine, None
    if isinstance(stop, Violated):
        counterexample = Counterexample(
            tuple(trace(Simulator(unbounded(Execution(machine, "proof"))), stop.inputs)),
            len(stop.inputs) - stop.cycle if stop.cycle else None,
            log=None if record is None else record(machine, stop.inputs),
        )
    return Proof(
        machine=machine.name,
        verdict=Verdict.VIOLATED if isinstance(stop, Violated) else Verdict.NOT_PROVED,
        reason=str(stop),
        states=len(search.explorer.space.arcs),
        assumptions=_assumptions(search.declaration),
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


def _composed(machine: Machine[Any], loops: list[Proof]) -> Proof:
    """For a machine too large to explore, whose nested loops are each proved."""
    bound = machine.bound()
    if bound is None:
        reason = "it is too large to explore, and has no bound"
        return Proof(machine=machine.name, verdict=Verdict.NOT_PROVED, reason=reason)
    approves = "an operator approves every gate and does nothing else: no loop is resumed"
    return Proof(
        machine=machine.name,
        verdict=Verdict.BOUNDED,
        reason="too large to explore as a whole: the figures follow from the bounds of its nodes",
        states=sum(proof.states for proof in loops),
        max_calls=bound.calls,
        max_backoff_ms=bound.backoff_ms,
        max_time_ms=bound.time_ms,
        invariants=(*_of_loops(loops),),
        assumptions=_assumptions(Declaration(assumptions=[approves]), loops),
    )


def explored_bound(machine: Machine[Any], max_states: int) -> Bound | None:
    """For a machine that states no bound. None if none is found, for whatever reason."""
    try:
        proof = verify(machine, max_states).proof
    except ChartError:
        return None
    if proof.max_calls is None:
        return None
    return Bound(proof.max_calls, proof.max_backoff_ms or 0, proof.max_time_ms)
