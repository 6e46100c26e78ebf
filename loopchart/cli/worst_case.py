"""A machine's bound in the words of the command line, where nobody has named an actor."""

from collections import Counter
from collections.abc import Mapping
from typing import Any

from loopchart.cli.terminal import counted
from loopchart.engine import Machine
from loopchart.machines.goal import GoalLoop
from loopchart.proving import listed, rounded_up


def first_turns(calls: Mapping[str, int]) -> int:
    """One for each validator loop that starts, given the calls of a bound."""
    return calls["spawn_validator"] - calls["respawn_worker"]


def worst_case_line(machine: Machine[Any], first_turn_ms: int | None) -> str:
    """The most that a run can take with no operator.

    Args:
        first_turn_ms: The limit on a worker's turn ahead of a validator loop, if it takes one.
            That turn is part of the first validation's call, so the bound does not count it.
    """
    bound = machine.bound()
    assert bound is not None
    calls, time_ms = Counter(bound.calls), bound.time_ms
    checks = calls["verifier"] + calls["done_check"] + calls["judge"]
    # Each iteration of a goal is one turn. Its runner's further calls are rate-limited ones.
    loops = (machine, *dict(machine.nested()).values())
    tries = min((e.max_limit_waits + 1 for e in loops if isinstance(e, GoalLoop)), default=1)
    retries = calls["runner"] - calls["runner"] // tries
    turns = calls["dispatcher"] + calls["runner"] // tries + calls["respawn_worker"]
    if first_turn_ms is not None:
        turns += first_turns(calls)
        time_ms = time_ms and time_ms + first_turns(calls) * first_turn_ms

    counts = {
        "agent turn": turns,
        "check": checks,
        "validation": calls["spawn_validator"],
        "other node run" if turns or calls["spawn_validator"] else "node run": calls["worker"],
    }
    line = listed([counted(count, noun) for noun, count in counts.items() if count])
    if time_ms is not None:
        line += f", {rounded_up(time_ms)} in all"
    return line + (f"; rate limits can add {retries:,} retries" if retries else "")
