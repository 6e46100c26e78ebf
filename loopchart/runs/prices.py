"""The most that a command can cost, from where a run stands."""

from collections import Counter
from collections.abc import Iterable, Mapping
from copy import deepcopy
from itertools import islice
from typing import Any

from attrs import evolve

from loopchart.engine.errors import EventRefused
from loopchart.engine.execution import Execution
from loopchart.engine.part import Part
from loopchart.engine.prover import Bound, Invariant
from loopchart.engine.prover.search import remaining_bound
from loopchart.engine.wording import counted, with_and
from loopchart.machines.goal import GoalLoop
from loopchart.machines.graph import Graph
from loopchart.machines.graph.bound import bound, latest_end_ms
from loopchart.machines.graph.merge import MergeLoop
from loopchart.machines.turns.config import TurnConfig
from loopchart.machines.turns.context import TurnContext
from loopchart.proving import rounded_up
from loopchart.runs.choices import Choice

_MOST_PARTS, _MOST_LOOPS_EXPLORED, _MOST_STATES = 2_000, 3, 25_000
"""A person is waiting for the figure. Past these, a loop counts as if it had yet to start."""
_UNTROUBLED = Invariant("no turn fails", lambda step, ctx, _: ctx.failure_in(step.payload) is None)


def price(run: Execution[Any], command: object) -> str | None:
    """In words. None for a command that would be refused, or whose cost has no known bound."""
    if command is None or (most := most_after(run, command)) is None:
        return None
    if not any(most.calls.values()):
        return "nothing more is run"
    time = "" if most.time_ms is None else f", in {rounded_up(most.time_ms)}"
    return f"at most {calls_in_words(most.calls)} more{time}"


def price_list(run: Execution[Any], offered: Iterable[Choice]) -> str | None:
    """A line for each choice that has a price."""
    lines = [
        " ".join(filter(None, (each.kind.replace("_", " "), each.node))) + f": {words}"
        for each in offered
        if (words := price(run, each.event("any words")))
    ]
    return "\n".join(lines) or None


def most_after(run: Execution[Any], command: object) -> Bound | None:
    """The calls leave out retries of failed turns, and the time includes them.

    A graph is taken to have every later gate approved.
    """
    if len(run.parts) > _MOST_PARTS:
        return None
    trial = deepcopy(run)
    try:
        trial.advance(command, trial.now_ms)
    except EventRefused:
        return None
    machine, ctx = trial.machine, trial.root.context
    if isinstance(machine, Graph):
        nodes: Any = ctx.nodes  # type: ignore[attr-defined]
        most, whole = bound(without_retries(machine), nodes), bound(machine, nodes)
        most = most and most._replace(calls=Counter(most.calls) - _behind(trial, run))
        budget_ms: float | None = latest_end_ms(machine) if machine.hard_limits else None
    elif trial.pending:
        most, budget_ms = _left_of(trial.root), machine.declaration().time_budget_ms
        whole = machine.bound() if isinstance(ctx, TurnContext) else most
    else:
        return Bound({}, 0, 0)
    limits = [whole and whole.time_ms, budget_ms and max(0, budget_ms - ctx.elapsed_ms)]
    time_ms = min((each for each in limits if each is not None), default=None)
    return most and most._replace(time_ms=time_ms)


def _left_of(loop: Part) -> Bound | None:
    assumed = [_UNTROUBLED] * isinstance(loop.context, TurnContext)
    return remaining_bound(loop, _MOST_STATES, *assumed) or without_retries(loop.machine).bound()


def _behind(trial: Execution[Any], run: Execution[Any]) -> Counter[str]:
    """A graph's bound counts whole launches. These calls are behind the loops under way."""
    behind: Counter[str] = Counter()
    loops = (each for each in trial.parts.values() if each.nested and each.name in run.parts)
    under_way = (e for e in loops if e.calls and not isinstance(e.machine, MergeLoop))
    for loop in islice(under_way, _MOST_LOOPS_EXPLORED):
        if (whole := without_retries(loop.machine).bound()) and (left := _left_of(loop)):
            behind += Counter(whole.calls) - Counter(left.calls)
    return behind


def calls_in_words(by_actor: Mapping[str, int]) -> str:
    """Where nobody has named an actor."""
    calls = Counter(by_actor)
    turns = calls["dispatcher"] + calls["runner"] + calls["respawn_worker"]
    turns += calls["resolve_conflict"]
    counts = {
        "agent turn": turns,
        "check": calls["verifier"] + calls["done_check"] + calls["judge"] + calls["check_merge"],
        "validation": calls["spawn_validator"],
        "other node run" if turns or calls["spawn_validator"] else "node run": calls["worker"],
    }
    words = [counted(count, noun) for noun, count in counts.items() if count]
    return with_and(words or [f"{calls.total():,} calls"])


def without_retries(machine: Any) -> Any:
    if isinstance(machine, Graph):
        nodes = [
            evolve(node, turn_policy=None, loop=without_retries(node.loop))
            if node.loop or node.turn_policy
            else node
            for node in machine.nodes
        ]
        return evolve(machine, nodes=nodes, merge_policy=None)
    if isinstance(machine, GoalLoop):
        return evolve(machine, turn_policy=None, max_limit_waits=0)
    return evolve(machine, turn_policy=None) if isinstance(machine, TurnConfig) else machine
