"""Edges, joins, races and the outcome that they add up to."""

from itertools import permutations

import pytest
from attrs import frozen
from support.graphs import Hand

from loopchart import Graph, LogError, Node, replay, run
from loopchart.loops.graph import retry_node
from loopchart.machines.graph import (
    Approve,
    CancelNode,
    Condition,
    Escalate,
    NeedApproval,
    ReviseNeeded,
)

ENDINGS = {"fired": True, "not_taken": False, "failed": Escalate("no")}


@pytest.mark.parametrize(
    ("join", "endings", "status"),
    [
        ("all", "fired fired", "completed"),
        ("all", "fired not_taken", "skipped"),
        ("all", "not_taken failed", "escalated"),
        ("settled", "fired not_taken", "completed"),
        ("settled", "not_taken not_taken", "skipped"),
        ("settled", "fired failed", "escalated"),
        ("any", "fired failed", "completed"),
        ("any", "not_taken not_taken", "skipped"),
        ("any", "not_taken failed", "escalated"),
    ],
)
def test_a_join_ends_the_same_in_every_order(join, endings, status):
    for order in permutations(zip("ab", endings.split(), strict=True)):
        join_node = Node("j", on_condition={"a": "truthy", "b": "truthy"}, join=join)
        hand = Hand(Node("a"), Node("b"), join_node)
        for node_id, ending in order:
            if node_id in hand.running:
                hand.answer(node_id, ENDINGS[ending])
        result = hand.finish()
        assert result.nodes["j"].status == status
        assert result.outcome == ("failed" if status == "escalated" else "succeeded")


def test_a_node_starts_whatever_its_siblings_are_doing():
    hand = Hand(Node("slow"), Node("a"), Node("b", needs=["a"]))
    hand.answer("a")
    assert hand.running == ["slow", "b"]


def test_losers_and_what_only_they_needed_are_cancelled_which_is_no_failure():
    hand = Hand(
        Node("a"),
        Node("early"),
        Node("b", needs=["early"]),
        Node("gate", gate=True),
        Node("j", needs=["a", "b", "gate"], join="any"),
    )
    hand.answer("gate")
    hand.answer("a")
    assert hand.running == ["j"]
    assert {hand.statuses[each] for each in ("early", "b", "gate")} == {"cancelled"}
    assert hand.finish().outcome == "succeeded"


def test_a_loser_is_never_launched_by_the_step_that_cancels_it():
    hand = Hand(Node("a"), Node("b"), Node("j", needs=["a", "b"], join="any"), max_parallel=1)
    assert hand.finish().nodes["b"].sessions_spawned == 0


def test_a_loser_runs_on_for_as_long_as_another_node_needs_it():
    hand = Hand(
        Node("a"),
        Node("b"),
        Node("x"),
        Node("j", needs=["a", "b"], join="any"),
        Node("k", needs=["b", "x"]),
    )
    hand.answer("a")
    hand.answer("j")
    assert hand.running == ["b", "x"]
    hand.answer("x", Escalate("no"))
    assert hand.statuses["b"] == "cancelled"

    assert retry_node(hand.run, "x").reset == ["x", "k", "b"]
    assert hand.finish().nodes["k"].status == "completed"
    assert len(hand.ran("j")) == 1


def test_a_failed_all_join_leaves_its_other_inputs_running():
    hand = Hand(Node("a"), Node("b"), Node("j", needs=["a", "b"]))
    hand.answer("a", Escalate("no"))
    assert (hand.statuses["j"], hand.running) == ("escalated", ["b"])


def test_a_failure_absorbed_on_one_path_still_stands_on_another():
    hand = Hand(Node("a"), Node("b"), Node("j", needs=["a", "b"], join="any"), Node("c", "", ["a"]))
    hand.answer("a", Escalate("no"))
    result = hand.finish()
    assert (result.nodes["j"].status, result.outcome) == ("completed", "failed")


def test_a_failure_outranks_a_cancellation_that_reached_the_join_first():
    hand = Hand(Node("a"), Node("b"), Node("j", needs=["a", "b"]))
    hand.run.send(CancelNode("a"))
    hand.answer("b", Escalate("no"))
    assert (hand.run.result.outcome, hand.run.result.reason) == (
        "failed",
        "node 'b' ended escalated: no",
    )


def handled():
    handlers = [
        Node(f"on {signal}", on_signal={"a": signal})
        for signal in ("answer", "escalate", "timeout", "revise_needed", "need_approval")
    ]
    return Hand(Node("a"), *handlers)


@pytest.mark.parametrize(
    ("end", "fired"),
    [
        (lambda hand: hand.answer("a"), ["answer"]),
        (lambda hand: hand.answer("a", Escalate("no")), ["escalate"]),
        (lambda hand: hand.run.time_out(hand.call("a")), ["escalate", "timeout"]),
        (lambda hand: hand.answer("a", ReviseNeeded("no")), ["escalate", "revise_needed"]),
        (
            lambda hand: (hand.answer("a", NeedApproval()), hand.run.send(Approve("a"))),
            ["answer", "need_approval"],
        ),
        (lambda hand: hand.run.send(CancelNode("a")), []),
    ],
)
def test_which_signal_edges_fire(end, fired):
    hand = handled()
    end(hand)
    assert hand.running == [f"on {signal}" for signal in fired]
    assert hand.finish().outcome == ("succeeded" if fired else "cancelled")


def test_a_handler_further_down_handles_a_failure_and_can_fail_itself():
    hand = Hand(Node("a"), Node("b", needs=["a"]), Node("h", on_signal={"b": "escalate"}))
    hand.answer("a", Escalate("no"))
    assert hand.finish().outcome == "succeeded"
    retry_node(hand.run, "h")
    hand.answer("h", Escalate("nor this"))
    assert hand.run.result.reason == "node 'h' ended escalated: nor this"


@pytest.mark.parametrize(
    ("condition", "result", "passes"),
    [
        (Condition("equals", "yes"), "yes\n", True),
        (Condition("contains", "bug", path="labels"), {"labels": ["docs"]}, False),
        (Condition("one_of", [1, 2], path="runs.0.code"), {"runs": [{"code": 2}]}, True),
        (Condition("above", 3), 3, False),
        (Condition("at_least", 3), 3, True),
        (Condition("below", 3), 3, False),
        (Condition("at_most", 3), 3, True),
    ],
)
def test_conditions_replay_from_the_log_alone(condition, result, passes, log):
    graph = Graph([Node("a"), Node("b", on_condition={"a": "it"})], conditions={"it": condition})
    outcome = run(graph, worker=lambda request: result, log=log, fsync=False)
    assert outcome.nodes["b"].status == ("completed" if passes else "skipped")
    assert replay(log).result == outcome


def test_a_result_that_cannot_be_tested_fails_both_branches():
    hand = Hand(
        Node("a"),
        Node("x", on_condition={"a": "safe"}),
        Node("y", on_condition={"a": "not safe"}),
        conditions={"safe": Condition("truthy", path="safe")},
    )
    hand.answer("a", "I could not tell")
    assert hand.statuses == {"a": "completed", "x": "escalated", "y": "escalated"}
    assert hand.run.result.outcome == "failed"
    assert "could not test node 'a': LookupError: the result has no 'safe'" in hand.run.rest.reason


@frozen
class Parity(Graph):
    tests = {"even": lambda result: result % 2 == 0}


def test_a_subclass_brings_its_own_functions_and_must_be_named_to_replay(log):
    graph = Parity([Node("a"), Node("b", on_condition={"a": "even"})])
    result = run(graph, worker=lambda request: 4, log=log)
    assert result.nodes["b"].status == "completed"
    assert replay(log, machine=Parity).result == result
    with pytest.raises(LogError, match="machine="):
        replay(log)
