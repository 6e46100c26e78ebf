"""Workflows are proved as they really run, and no random run of a graph passes its proof."""

import os
from collections import Counter
from pathlib import Path
from random import Random

import pytest
from attrs import evolve
from support.pollers import swap
from support.random_graphs import random_nodes
from support.random_runs import to_rest

from loopchart import AutoLoop, GoalLoop, Graph, Node, ValidatorLoop, prove
from loopchart.engine import Start
from loopchart.engine.execution import Execution
from loopchart.engine.prover.verify import transitions
from loopchart.machines.goal import guards
from loopchart.machines.graph.review import CommandReview
from loopchart.machines.judge.values import JudgeConfig
from loopchart.machines.turns import TurnPolicy

GRAPHS = int(os.environ.get("LOOPCHART_PROVED_GRAPHS", "8"))
POLICY = TurnPolicy(3)
WORK = [
    {"loop": None},
    {"loop": None, "turn_policy": POLICY, "timeout_ms": 700},
    {"loop": None, "worktree": True},
    {"loop": AutoLoop("x", 2), "timeout_ms": 900},
    {"loop": GoalLoop("x", 2, turn_policy=POLICY)},
    {"loop": ValidatorLoop("x", 2, suppress_audit=True)},
]


def random_graph(rng):
    while not 2 <= len(nodes := random_nodes(rng)) <= 3:
        pass
    return Graph(
        [evolve(node, **rng.choice(WORK)) for node in nodes],
        max_parallel=rng.choice([1, 8]),
        max_tokens=rng.choice([None, None, 30]),
        max_time_ms=rng.choice([None, 2000]),
        hard_limits=rng.random() < 0.5,
    )


@pytest.mark.parametrize(
    "seed", [0, *(pytest.param(n, marks=pytest.mark.proofs) for n in range(1, GRAPHS))]
)
def test_no_run_passes_its_proof(seed):
    graph = random_graph(rng := Random(seed))
    proof, names = prove(graph), dict(transitions(graph))
    assert proof, proof.reason
    for _ in range(100):
        run = Execution(graph, "run")
        run.advance(Start("run"), 0)
        asked, _, taken = to_rest(run, rng, failing=rng.choice([0.1, 0.8]))
        assert asked <= Counter(proof.max_calls)
        assert proof.max_time_ms is None or run.elapsed_ms <= proof.max_time_ms
        if proof.verdict == "proved":
            assert run.rest().status in proof.endings
            assert not {names.get(each) for each in taken} & set(proof.never_fire)


def workflow(*nodes):
    """With the settings that a file gets by default."""
    goal = GoalLoop("", judge=JudgeConfig(), turn_policy=TurnPolicy())
    kinds = {
        "goal": {"loop": goal},
        "agent": {"turn_policy": TurnPolicy(), "timeout_ms": 3_600_000},
        "command": {"spends": False, "timeout_ms": 3_600_000},
        "review": {"spends": False, "timeout_ms": 3_600_000, "loop": CommandReview()},
    }
    made = [Node(name, **kinds[kind], **more) for name, kind, more in nodes]
    merges = {"merge_policy": TurnPolicy(), "merge_checks": 1}
    return Graph(made, max_time_ms=86_400_000, hard_limits=True, **merges)


def test_only_a_graph_that_calls_an_agent_with_no_policy_assumes_that_no_turn_fails():
    def assumes_so(graph):
        return any("no turn policy" in text for text in prove(graph).assumptions)

    assert assumes_so(Graph([Node("a")]))
    assert not assumes_so(Graph([Node("a", loop=AutoLoop("x", 1, turn_policy=TurnPolicy(1)))]))


@pytest.mark.proofs
def test_the_example_workflow_is_proved_past_its_gate(sh):
    file = Path(__file__).parents[2] / "examples/workflow/workflow.toml"
    proof = sh("prove", file, "--json").json
    assert (proof["verdict"], proof["max_time_ms"]) == ("proved", 3_600_000)
    assert proof["max_calls"]["runner"] == 2 * 3 * 4 * 25  # nodes, rounds, iterations, tries
    assert proof["with_commands"]["calls"]["worker"] == proof["max_calls"]["worker"] + 1


@pytest.mark.proofs
@pytest.mark.parametrize(("tickets", "verdict"), [(2, "proved"), (50, "bounded")])
def test_a_backlog(tickets, verdict):
    each = {"needs": ["list"], "for_each": "list", "max_items": tickets, "worktree": True}
    proof = prove(workflow(("list", "command", {}), ("ticket", "goal", each)))
    assert (proof.verdict, proof.max_calls["runner"]) == (verdict, tickets * 10 * 25)


@pytest.mark.proofs
def test_goals_in_worktrees_are_proved_with_their_merge():
    own = {"worktree": True}
    graph = workflow(
        ("a", "goal", own), ("b", "goal", own), ("c", "command", {"needs": ["a", "b"]})
    )
    proof = prove(graph)
    assert (proof.verdict, proof.max_calls) == ("proved", graph.bound().calls)


@pytest.mark.proofs
def test_a_command_that_revises_is_proved_with_every_trial_counted():
    graph = workflow(("a", "agent", {}), ("b", "review", {"needs": ["a"], "revises": "a"}))
    proof = prove(graph)
    assert (proof.verdict, proof.max_calls["judge"]) == ("proved", 4 * 18)  # launches, trials


@pytest.mark.proofs
def test_a_loop_is_explored_with_the_share_that_it_is_launched_with(monkeypatch):
    goal = GoalLoop("x", 1, max_limit_waits=0)
    graph = Graph([Node("a", loop=goal), Node("b", loop=goal)], max_tokens=100)
    assert prove(graph).verdict == "proved"
    # Its own proof cannot see this bug, since it has no budget of its own.
    swap(monkeypatch, guards.task_can_go_on, lambda ctx, payload: ctx.config.budget_tokens)
    assert prove(goal).verdict == "proved"
    proof = prove(graph)
    assert proof.verdict == "not proved"
    assert "in a goal as it is launched, a run may go round" in proof.reason
