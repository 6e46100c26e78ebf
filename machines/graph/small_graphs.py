"""Small graphs that between them take a node through its whole chart."""

from loopchart.engine.prover import Declaration
from loopchart.machines.auto import AutoLoop
from loopchart.machines.goal import GoalLoop
from loopchart.machines.graph.machine import Graph
from loopchart.machines.graph.node import Node
from loopchart.machines.graph.proof import declaration
from loopchart.machines.graph.review import CommandReview
from loopchart.machines.turns import TurnPolicy


class _Commanded(Graph):
    name = Graph.name

    def declaration(self) -> Declaration:
        return declaration(self, is_commanded=True)


def small_graphs() -> dict[str, Graph]:
    brief_goal = GoalLoop("work", 1, total_timeout_ms=None, stall_limit=None, max_limit_waits=0)
    return {
        "retries": _Commanded([Node("a", max_retries=1, timeout_ms=1000), Node("b", needs=["a"])]),
        "gate": _Commanded([Node("a", gate=True), Node("b", on_condition={"a": "truthy"})]),
        "budget": _Commanded([Node("a"), Node("b")], max_parallel=1, max_tokens=100),
        "race": _Commanded(
            [Node("a"), Node("b"), Node("c", needs=["a", "b"], join="any")], max_parallel=2
        ),
        "queued race": _Commanded(
            [Node("a"), Node("b"), Node("c", needs=["b"]), Node("d", needs=["a", "c"], join="any")],
            max_parallel=1,
        ),
        "revision": _Commanded(
            [
                Node("a"),
                Node("b", needs=["a"], revises="a", max_revisions=1),
                Node("c", needs=["a"], max_retries=1),
            ]
        ),
        "reviewing command": _Commanded(
            [Node("a"), Node("b", needs=["a"], revises="a", max_revisions=1, loop=CommandReview())]
        ),
        "fan-out": _Commanded([Node("a"), Node("b", needs=["a"], for_each="a", max_items=1)]),
        "worktree": _Commanded([Node("a", worktree=True), Node("b", needs=["a"])]),
        "gated worktree": _Commanded([Node("a", worktree=True, gate=True)]),
        "watched loop": _Commanded([Node("a", loop=AutoLoop("work", 2), timeout_ms=1000)]),
        "failed turns": _Commanded([Node("a", turn_policy=TurnPolicy(1))], max_tokens=100),
        "own time": _Commanded([Node("a", max_time_ms=1000)], hard_limits=True),
        "hard limits": _Commanded([Node("a")], max_tokens=100, max_time_ms=1000, hard_limits=True),
        "pausing loop": _Commanded([Node("a", loop=brief_goal)]),
    }
