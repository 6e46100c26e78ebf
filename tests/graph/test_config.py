"""A faulty graph is refused before anything runs, naming the node."""

from pathlib import Path

import pytest

from loopchart import ConfigError, Graph, Node, run
from loopchart.machines.graph import Condition


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"nedes": ["a"]}, "unknown key 'nedes' (did you mean 'needs'?)"),
        ({"needs": "plan"}, "needs must be a list of node ids"),
        ({"needs": ["plan", "plan"]}, "needs names 'plan' more than once"),
        ({"needs": [Node("plan")]}, "needs must hold node ids"),
        ({"needs": ["pln"]}, "needs names the unknown node 'pln' (did you mean 'plan'?)"),
        ({"on_signal": {"nobody": "escalate"}}, "on_signal names the unknown node 'nobody'"),
        ({"on_signal": {"plan": "escalated"}}, "(did you mean 'escalate'?)"),
        ({"on_condition": {"plan": "not truthee"}}, "unknown condition 'truthee'"),
        ({"on_condition": {"plan": bool}}, "on_condition must map node ids to names"),
        ({"needs": ["plan"], "quorum": 0}, "quorum must be from 1 to the number of inputs (1)"),
        ({"needs": ["plan"], "quorum": 2}, "quorum must be from 1"),
        ({"needs": ["plan"], "join": "quorum"}, "set quorum"),
        ({"needs": ["plan"], "join": "any", "quorum": 1}, "does not go with"),
        ({"join": "some"}, "join must be one of"),
        ({"join": "any"}, "has no inputs"),
        ({"revises": "plan"}, "revises must name an ancestor"),
        ({"revises": "x"}, "revises must name an ancestor"),
        ({"revises": "nobody"}, "revises names the unknown node"),
        ({"max_retries": -1}, "max_retries must be"),
        ({"max_retries": False}, "max_retries must be"),
        ({"max_tokens": "100"}, "max_tokens must be"),
        ({"max_cost_usd": float("nan")}, "max_cost_usd must be"),
        ({"timeout_ms": 0}, "timeout_ms must be"),
        ({"gate": "yes"}, "gate must be"),
        ({"prompt": None}, "prompt must be"),
        ({"data": []}, "data must be"),
        ({"loop": "goal"}, "loop must be a machine"),
        ({"loop": Graph.example()}, "cannot be a node's loop"),
    ],
)
def test_a_faulty_node(options, message):
    with pytest.raises(ConfigError, match=r"^node 'x': ") as refusal:
        Graph([Node("plan"), Node("x", **options)])
    assert message in str(refusal.value)


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda: Graph([]), "at least one Node"),
        (lambda: Graph(["a"]), "only Node"),
        (lambda: Node(""), "id must be"),
        (lambda: Graph([Node("a"), Node("a")]), "'a' is declared twice"),
        (lambda: Graph([Node("a", needs=["a"])]), "cycle: a -> a"),
        (lambda: Graph([Node("a")], max_parallel=0), "max_parallel must be"),
        (lambda: Graph([Node("a")], max_time_ms=-1), "max_time_ms must be"),
        (lambda: Graph([Node("a")], conditions={"ok": bool}), "`tests` of a Graph subclass"),
        (lambda: Condition("equal", 1), "did you mean 'equals'"),
        (lambda: Condition("above", "3"), "needs a number"),
        (lambda: run(Graph([Node("a")])), "needs the actor 'worker'"),
    ],
)
def test_a_faulty_graph(build, message):
    with pytest.raises(ConfigError, match=message):
        build()


def test_a_cycle_is_printed_in_the_direction_of_its_edges():
    needs = {"tail": "c", "a": "c", "b": "a", "c": "b"}
    with pytest.raises(ConfigError, match=r"cycle: c -> a -> b -> c\."):
        Graph([Node(node_id, needs=[need]) for node_id, need in needs.items()])


def test_nodes_may_be_declared_in_any_order():
    graph = Graph([Node("c", needs=["b"], revises="a"), Node("b", needs=["a"]), Node("a")])
    assert run(graph, worker=lambda request: len(request.inputs)).outcome == "succeeded"


def test_the_manual_has_the_scheduling_rules_that_run():
    rows = "".join(f"| {' | '.join(row)} |\n" for row in Graph.example().legend().rows)
    assert f"|---|\n{rows}\n" in (Path(__file__).parents[2] / "docs/graph.md").read_text()
