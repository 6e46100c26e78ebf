"""From a machine to a proof: search, then check what only the whole space can show."""

from collections.abc import Callable, Collection, Iterator
from itertools import islice
from math import inf
from typing import Any, NamedTuple

import attrs

from loopchart.engine.effects import SLEEP
from loopchart.engine.errors import ChartError
from loopchart.engine.execution import Execution
from loopchart.engine.machine import Machine
from loopchart.engine.prover.declaration import Bound, Slow
from loopchart.engine.prover.flows import check_flows
from loopchart.engine.prover.moves import (
    Input,
    Simulator,
    declaration_of,
    declarations_of,
    missing_outcome,
)
from loopchart.engine.prover.omissions import unlisted_outcomes
from loopchart.engine.prover.proof import Counterexample, Proof, TraceStep, Verdict
from loopchart.engine.prover.search import Explorer, Stop, TooLarge, Violated
from loopchart.engine.prover.space import Cost, Route, Space
from loopchart.engine.records import Step
from loopchart.engine.session import DEFAULT_MAX_REPEATS
from loopchart.engine.table import Transition

_ASSUMPTIONS = (
    "every call ends, with one of the declared kinds of outcome",
    "an interruption is no outcome: resumes repeat its call, "
    f"by default at most {DEFAULT_MAX_REPEATS} times",
)
_OF_A_SEARCH = (
    "rules are pure, and no action lets an undeclared field decide (tested by sampling)",
)
_LEAST_STATES_OF_A_TRIAL = 2_000

Recorder = Callable[[Machine[Any], Route], str]
"""Writes a route as a log, and says where."""


class Findings(NamedTuple):
    proof: Proof
    space: Space | None = None


def verify(machine: Machine[Any], max_states: int, record: Recorder | None = None) -> Findings:
    explore_up_to = declaration_of(machine).explore_up_to
    loops: dict[object, Proof] = {}
    for node, loop in machine.nested():
        if (settings := _settings(loop)) not in loops:
            proof = loops[settings] = verify(loop, max_states, record).proof
            if not proof:
                return Findings(_blamed_on(node, proof, machine))
    if explore_up_to == 0:
        return Findings(_composed(machine, loops.values()))
    limit = min(max_states, explore_up_to or max_states)
    search = Explorer(machine, declarations_of(machine), limit)
    try:
        with search.watching():
            proof = _proved(search, _explore(search))
            unlisted = unlisted_outcomes(search)
    except Stop as stop:
        if isinstance(stop, TooLarge) and limit < max_states:
            return Findings(_composed(machine, loops.values()))
        return Findings(_failed(search, stop, record))
    for move in unlisted:
        if harm := _harm_of(move, search, proof):
            raise ChartError(
                f"{machine.name} leaves out a kind of outcome. If {move!s:.200}, {harm}. "
                "Add that to `outcomes`; or, if no value is the worst, cap it in the rule or "
                "with a validator on the field"
            )
    return Findings(proof, search.space)


def _harm_of(move: Input, search: Explorer, proof: Proof) -> str | None:
    """What the proof gets wrong, if an actor can also have this outcome."""
    assert move.call is not None
    actor, outcomes = move.call.actor, dict(search.declaration.outcomes)
    listed: Any = outcomes[actor]
    outcomes[actor] = [*listed, Slow(move.after_ms, move.value)]
    declarations = search.declarations._replace(root=search.declaration._replace(outcomes=outcomes))
    trial = Explorer(search.machine, declarations, _LEAST_STATES_OF_A_TRIAL + 4 * proof.states)
    try:
        with trial.watching():
            wider = _proved(trial, _explore(trial))
    except TooLarge:
        is_longer = max(trial.space.depths) > proof.states  # no proved run meets a state twice
        return "a run can go on for longer" if is_longer else None
    except Stop as stop:
        return str(stop)
    for name in ("max_calls", "max_backoff_ms", "max_time_ms"):
        if (figure := getattr(wider, name)) != getattr(proof, name):
            return f"{name} is {figure}, not {getattr(proof, name)}"
    fired = (name for name in proof.never_fire or () if name not in (wider.never_fire or ()))
    return next((f"`{name}` fires" for name in fired), None)


def _blamed_on(node: str | None, proof: Proof, machine: Machine[Any]) -> Proof:
    example = proof.counterexample
    return attrs.evolve(
        proof,
        machine=machine.name,
        reason=f"in the loop of {node!r}, {proof.reason}",
        counterexample=example and attrs.evolve(example, node=node),
    )


def _explore(search: Explorer) -> list[int]:
    space, too_large = search.space, None
    _check_numbers_vary(search)
    try:
        search.explore()
    except TooLarge as stop:
        too_large = stop
    # A cycle counts only if the states on it really are the same, so this comes first.
    check_flows(search)
    order = space.ending_order()
    if len(order) < len(space.arcs):
        stem, cycle = space.shortest_lasso(order)
        raise Violated("a run can go round for ever with no person", stem + cycle, len(cycle))
    if too_large is not None:
        raise too_large
    machines = {type(each): each for each in search.machines}
    for (kind, actor), returned in search.returned.items():
        for missing in kind.blueprint.actors[actor].returns:
            if missing not in returned:
                raise missing_outcome(machines[kind], actor, missing)
    return order


def _check_numbers_vary(search: Explorer) -> None:
    """A budget that no outcome spends would be proved without ever being tried."""
    listed = [each for each in search.declaration.outcomes.values() if not callable(each)]
    if len(listed) < len(search.declaration.outcomes):
        return
    outcomes = [outcome for each in listed for outcome in each]
    reads, name = search.fields.exact(search.machine.context), search.machine.name
    if "elapsed_ms" in reads and not any(type(each) is Slow for each in outcomes):
        raise ChartError(
            f"{name} decides on elapsed_ms, but none of its outcomes takes time; "
            "add Slow(ms, outcome) at each boundary"
        )
    values = (each.outcome if type(each) is Slow else each for each in outcomes)
    if "spent" in reads and not any(getattr(each, "usage", None) for each in values):
        raise ChartError(
            f"{name} decides on spent, but none of its outcomes has a usage; "
            "add one at each boundary"
        )


def _proved(search: Explorer, order: list[int]) -> Proof:
    machine, space, declaration = search.machine, search.space, search.declaration
    worst = list(islice(space.worst_costs(order), declaration.max_commands + 1))
    budget_ms = declaration.time_budget_ms
    most = _within(worst[0][0], budget_ms)
    attended = _within(worst[-1][0], None if budget_ms is None else search.latest_deadline_ms)
    invariants = [each.name for each in declaration.invariants] + list(declaration.promises)
    if (bound := machine.bound()) is not None:
        _check_bound(bound, most, space, worst[0])
        invariants.append("the worst case that is printed before a run is never passed")
    unattended = _as_bound(most, space)
    return Proof(
        machine=machine.name,
        verdict=Verdict.PROVED,
        states=len(space.arcs),
        max_calls=unattended.calls,
        max_backoff_ms=unattended.backoff_ms,
        max_time_ms=unattended.time_ms,
        max_commands=declaration.max_commands if space.commands else 0,
        with_commands=_as_bound(attended, space) if space.commands else None,
        endings=search.endings,
        never_fire=tuple(
            name for transition, name in transitions(machine) if transition not in space.fired
        ),
        invariants=tuple(invariants),
        assumptions=_assumptions(search),
    )


def transitions(machine: Machine[Any]) -> Iterator[tuple[Transition, str]]:
    """Those of the machine's own charts, each with its name in a proof."""
    blueprint = machine.blueprint
    yield from ((transition, str(transition)) for transition in blueprint.table.transitions)
    for chart, table in blueprint.part_tables.items():
        yield from ((transition, f"{chart}: {transition}") for transition in table.transitions)


def _assumptions(search: Explorer) -> tuple[str, ...]:
    declarations = [search.declaration, *search.declarations.nested.values()]
    declared = (text for each in declarations for text in each.assumptions)
    return (*_ASSUMPTIONS, *_OF_A_SEARCH, *dict.fromkeys(declared))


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


def _check_bound(bound: Bound, most: Cost, space: Space, worst: list[Cost]) -> None:
    limits: list[tuple[float, str]] = [
        *((bound.calls.get(actor, 0), f"calls to {actor}") for actor in space.actors),
        (bound.backoff_ms, "ms of backoff"),
        (inf if bound.time_ms is None else bound.time_ms, "ms in all"),
    ]
    for measure, (limit, what) in enumerate(limits):
        if most[measure] > limit + 1e-3:  # sums of floats differ with their order
            route = space.route_past(limit, measure, worst)
            raise Violated(f"a run can pass the machine's own bound of {limit:,} {what}", route)


def _failed(search: Explorer, stop: Stop, record: Recorder | None) -> Proof:
    machine, route, counterexample = search.machine, stop.route, None
    if route is not None:
        simulator = Simulator(Execution(machine, "proof"), declarations_of(machine))
        counterexample = Counterexample(
            tuple(trace(simulator, route)),
            len(route) - stop.cycle if stop.cycle else None,
            log=None if record is None else record(machine, route),
        )
    return Proof(
        machine=machine.name,
        verdict=Verdict.VIOLATED if isinstance(stop, Violated) else Verdict.NOT_PROVED,
        reason=str(stop),
        states=len(search.space.arcs),
        assumptions=_assumptions(search),
        counterexample=counterexample,
    )


def trace(simulator: Simulator, route: Route) -> Iterator[TraceStep]:
    """Play a route whose last move may be one that the chart refuses, or breaks on."""
    for position, number in enumerate(route, 1):
        move = simulator.move(number)
        try:
            step = simulator.take(move)
        except Exception:
            if position < len(route):
                raise
            yield TraceStep(str(move))
        else:
            simulator.session.commit()
            yield _in_words(str(move), step)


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
    if not attrs.has(type(loop)):
        return id(loop)
    labels = declaration_of(loop).labels
    settings = attrs.asdict(loop, recurse=False)  # type: ignore[arg-type]
    return type(loop), *(repr(value) for name, value in settings.items() if name not in labels)


def explored_bound(machine: Machine[Any], max_states: int) -> Bound | None:
    """For a machine that states no bound. None if none is found, for whatever reason."""
    try:
        proof = verify(machine, max_states).proof
    except ChartError:
        return None
    if proof.max_calls is None:
        return None
    return Bound(proof.max_calls, proof.max_backoff_ms or 0, proof.max_time_ms)
