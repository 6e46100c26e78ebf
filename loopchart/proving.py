"""Know before spending that a loop ends, and what its worst case costs."""

from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from functools import partial
from pathlib import Path
from typing import Any

from attrs import evolve

from loopchart.audit.codec import Codec
from loopchart.audit.writer import LogWriter
from loopchart.engine import Call, Machine, Step
from loopchart.engine.amounts import format_duration
from loopchart.engine.clock import SYSTEM_CLOCK
from loopchart.engine.errors import ChartError, ConfigError
from loopchart.engine.execution import Execution
from loopchart.engine.prover import Bound
from loopchart.engine.prover.inputs import Input, Simulator
from loopchart.engine.prover.proof import Proof
from loopchart.engine.prover.verify import trace, verify
from loopchart.engine.wording import with_and
from loopchart.machines.graph.small_graphs import small_graphs
from loopchart.machines.judge.values import JudgeConfig
from loopchart.machines.turns import TurnPolicy
from loopchart.machines.turns.budget import DEFAULT_TIME_MS
from loopchart.sessions import StrPath, new_run_id, require_machine

DEFAULT_MAX_STATES = 200_000


def prove(
    machine: Machine[Any], *, max_states: int = DEFAULT_MAX_STATES, log: StrPath | None = None
) -> Proof:
    """Explore every outcome that the machine's actors could give. No actor is called.

    Args:
        max_states: Past this many, the verdict is `not proved`.
        log: Where to write the counterexample, if there is one. The file must be new.

    Raises:
        ChartError: The machine's declaration names an actor or a field that it does not have.
    """
    require_machine(machine)
    if type(max_states) is not int or max_states < 1:
        raise ConfigError(f"max_states must be a positive integer, not {max_states!r:.80}")
    return verify(machine, max_states, None if log is None else partial(_write, log)).proof


def prove_twice(loop: Any, **search: Any) -> Proof:
    """A built-in loop with actors of the user's own, and then as the command line runs it."""
    if not (plain := prove(loop, **search)):
        return plain
    own = {"first_turn": True} if loop.name == "validator" else {"judge": JudgeConfig()}
    time_ms = loop.total_timeout_ms or DEFAULT_TIME_MS
    full = prove(evolve(loop, turn_policy=TurnPolicy(), total_timeout_ms=time_ms, **own), **search)
    if met_its_limit(full):
        left_out = "the actors are your own: with the command line's, it is too large to explore"
        return evolve(plain, assumptions=(*plain.assumptions, left_out))
    if full.max_calls is None:
        return full
    most = bound_in_words(Bound(full.max_calls, time_ms=full.max_time_ms))
    more = [*(e for e in full.invariants if e not in plain.invariants), f"with every retry, {most}"]
    invariants = (*plain.invariants, *(f"on the command line, {each}" for each in more))
    return _together([plain, full], invariants=invariants)


def prove_node_chart(**search: Any) -> Proof:
    """Prove a set of small graphs. Each figure is the greatest among them."""
    graphs, proofs = small_graphs(), []
    for name, graph in graphs.items():
        proof = prove(graph, **search)
        if proof.never_fire is None:
            return evolve(proof, machine="node", reason=f"in the graph {name!r}, {proof.reason}")
        of_nodes = (each for each in proof.never_fire if each.startswith("node: "))
        proofs.append(evolve(proof, never_fire=tuple(of_nodes)))
    calls = sorted((count, actor) for p in proofs for actor, count in (p.max_calls or {}).items())
    return _together(
        proofs,
        machine="node",
        max_calls={actor: count for count, actor in calls},
        max_backoff_ms=max(each.max_backoff_ms or 0 for each in proofs),
        max_time_ms=None,
        with_commands=None,
        assumptions=(
            f"the graph is one of {len(graphs)} small ones: {', '.join(graphs)}",
            *dict.fromkeys(text for each in proofs for text in each.assumptions),
        ),
    )


def _together(proofs: list[Proof], **changes: Any) -> Proof:
    """The first, with the states, endings and transitions that any of them reached."""
    never = proofs[-1].never_fire
    return evolve(
        proofs[0],
        states=sum(each.states for each in proofs),
        endings={status: kind for p in proofs for status, kind in (p.endings or {}).items()},
        never_fire=never
        and tuple(t for t in never if all(t in (p.never_fire or ()) for p in proofs)),
        **changes,
    )


def met_its_limit(proof: Proof) -> bool:
    return "its limit of" in (proof.reason or "")


def bound_in_words(bound: Bound) -> str:
    calls = with_and([f"{count:,} {actor}" for actor, count in bound.calls.items()] or ["no"])
    time = "" if bound.time_ms is None else f", {rounded_up(bound.time_ms)} in all"
    return f"{calls} calls{time}"


def rounded_up(ms: float) -> str:
    """Durations are shown to two units, and a bound must not lose by that."""
    steps = ((86_400_000, 3_600_000), (3_600_000, 60_000), (9_900, 1000), (0, 100))
    unit = next(unit for least, unit in steps if ms >= least)
    return format_duration(-(-ms // unit) * unit)


@contextmanager
def simulating(machine: Machine[Any], log: StrPath | None) -> Iterator[Simulator]:
    """For a run that touches nothing but its log: not even a machine's own audit files."""
    run_id, start_ms = new_run_id(), SYSTEM_CLOCK.now_ms()
    if log is None:
        yield Simulator(Execution(machine, run_id), start_ms)
        return
    writer = LogWriter(Path(log), False, Codec())
    run = writer.start(machine, run_id, start_ms)

    def advance(event: object, now_ms: int, call: Call | None) -> Step:
        event, stored = writer.admit(event)
        step = run.advance(event, now_ms, call)
        writer.append(step, stored, run)
        writer.commit()
        return step

    with closing(writer):
        yield Simulator(run, start_ms, advance)


def _write(log: StrPath, machine: Machine[Any], inputs: list[Input]) -> str:
    """As in a real run, the log ends before a step that breaks the chart or passes the bound."""
    with simulating(machine, log) as simulator, suppress(ChartError):
        list(trace(simulator, inputs))
    return str(log)
