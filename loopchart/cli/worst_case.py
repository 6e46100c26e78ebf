"""A machine's bound in the words of the command line, where nobody has named an actor."""

from collections import Counter
from typing import Any

from attrs import evolve

from loopchart.cli.terminal import counted
from loopchart.engine import Machine
from loopchart.machines.goal import GoalLoop
from loopchart.machines.graph import Graph
from loopchart.machines.turns.config import TurnConfig
from loopchart.proving import listed, rounded_up


def worst_case_line(machine: Machine[Any]) -> str:
    """The most that a run can take with no operator."""
    bound, untroubled = machine.bound(), _without_retries(machine).bound()
    assert bound is not None
    assert untroubled is not None
    calls = Counter(untroubled.calls)
    retries = sum(bound.calls.values()) - calls.total()
    turns = calls["dispatcher"] + calls["runner"] + calls["respawn_worker"]
    turns += calls["resolve_conflict"]
    counts = {
        "agent turn": turns,
        "check": calls["verifier"] + calls["done_check"] + calls["judge"] + calls["check_merge"],
        "validation": calls["spawn_validator"],
        "other node run" if turns or calls["spawn_validator"] else "node run": calls["worker"],
    }
    line = listed([counted(count, noun) for noun, count in counts.items() if count])
    if bound.time_ms is not None:
        line += f", {rounded_up(bound.time_ms)} in all"
    return line + (f"; failed turns can add {retries:,} retries" if retries else "")


def _without_retries(machine: Any) -> Any:
    if isinstance(machine, Graph):
        nodes = [
            evolve(node, turn_policy=None, loop=_without_retries(node.loop))
            if node.loop or node.turn_policy
            else node
            for node in machine.nodes
        ]
        return evolve(machine, nodes=nodes, merge_policy=None)
    if isinstance(machine, GoalLoop):
        return evolve(machine, turn_policy=None, max_limit_waits=0)
    return evolve(machine, turn_policy=None) if isinstance(machine, TurnConfig) else machine
