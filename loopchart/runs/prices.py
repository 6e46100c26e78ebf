"""The most that a command can cost, from where a run stands."""

from collections import Counter
from collections.abc import Iterable, Mapping
from copy import deepcopy
from itertools import islice
from typing import Any

from attrs import evolve

from loopchart.engine import Extend, Resume, Step
from loopchart.engine.errors import EventRefused
from loopchart.engine.execution import Execution
from loopchart.engine.part import Part
from loopchart.engine.prover import Bound, Invariant
from loopchart.machines.goal import GoalLoop
from loopchart.machines.graph import Graph
from loopchart.machines.graph.bound import bound
from loopchart.machines.judge.chart import JUDGE, most_calls
from loopchart.machines.turns.config import TurnConfig
from loopchart.machines.turns.context import TurnContext
from loopchart.proving import listed, rounded_up
from loopchart.runs.choices import Choice

_MOST_PARTS, _MOST_LOOPS_EXPLORED = 2_000, 3
_UNTROUBLED = Invariant("no turn fails", lambda _step, ctx, _memory: ctx.retries == 0)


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
        step = trial.advance(command, trial.now_ms)
    except EventRefused:
        return None
    machine, ctx = trial.machine, trial.root.context
    budget_ms: float | None
    if isinstance(machine, Graph):
        nodes: Any = ctx.nodes  # type: ignore[attr-defined]
        most, whole = bound(without_retries(machine), nodes), bound(machine, nodes)
        if most is not None:
            most = most._replace(calls=Counter(most.calls) - _behind_paused_loops(run, step))
        budget_ms = machine.max_time_ms if machine.hard_limits else None
    else:
        if not trial.pending:
            return Bound({}, 0, 0)
        whole, budget_ms = machine.bound(), machine.declaration().time_budget_ms
        most = None if run.pending else _left_of(run.root, command)
        if not isinstance(ctx, TurnContext):
            whole = most or whole
        most = most or without_retries(machine).bound()
    if most is None:
        return None
    limits = [whole and whole.time_ms, budget_ms and max(0, budget_ms - ctx.elapsed_ms)]
    return most._replace(time_ms=min((each for each in limits if each is not None), default=None))


def _left_of(loop: Part, command: object) -> Bound | None:
    if getattr(loop.machine, "judge", None) is not None:
        return _left_of_judged(loop.context, command)
    from loopchart.engine.prover.remaining import remaining_bound  # slow to import

    return remaining_bound(loop, command, [_UNTROUBLED] * isinstance(loop.context, TurnContext))


def _left_of_judged(ctx: Any, command: object) -> Bound:
    """By arithmetic: the judge's states would make a search take seconds."""
    raised = command.limits if isinstance(command, Extend) else {}
    turns = raised.get("max_iterations", ctx.config.max_iterations) - ctx.iterations
    actor = "runner" if isinstance(ctx.config, GoalLoop) else "dispatcher"
    # The last turn's work may still have to be judged.
    return Bound({actor: turns, JUDGE: most_calls(ctx.config.judge, turns + 1)})


def _behind_paused_loops(run: Execution[Any], step: Step) -> Counter[str]:
    """The calls that a graph's bound counts for the loops that this step resumes, and need not."""
    behind: Counter[str] = Counter()
    resumed = (
        (loop, move.event)
        for name, move in step.moves
        if (loop := run.parts.get(name)) and loop.nested and move.source is loop.state
        if loop.state.resting and move.event in ("tell", "resume")
    )
    for loop, event in islice(resumed, _MOST_LOOPS_EXPLORED):
        whole = without_retries(loop.machine).bound()
        left = whole and _left_of(loop, step.payload if event == "tell" else Resume())
        if whole and left:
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
    words = [f"{count:,} {noun}{'s' * (count != 1)}" for noun, count in counts.items() if count]
    return listed(words or [f"{calls.total():,} calls"])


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
