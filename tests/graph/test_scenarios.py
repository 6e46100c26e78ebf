"""The twelve scenarios that every graph engine of ours must get right."""

import subprocess
import sys
from itertools import permutations

import pytest
from support.graphs import Hand

from loopchart import EventRefused, Graph, Node, Stepper, Usage, replay, resume, run
from loopchart.loops.graph import RetryReport, retry_node
from loopchart.machines.graph import Answer, Approve, CancelNode, Escalate, Retry, ReviseNeeded
from loopchart.testing import Script, Slow, VirtualClock


def chain(**options):
    return Hand(Node("a", "a"), Node("b", "b", ["a"]), Node("c", "c", ["b"], **options))


def test_1_retry_resets_the_target_and_what_follows():
    hand = chain()
    before = hand.finish()
    ledger_of_a = hand.status(include_history=True).ledger["a"]

    report = retry_node(hand.run, "b", modify_prompt="again")

    assert report == RetryReport("b", ["b", "c"], ["b"], ["b#1", "c#1"], re_dispatched=1)
    status = hand.status(include_history=True)
    assert status.phase == "executing"
    assert hand.request("b").prompt == "again\n\nb"
    assert status.nodes["b"].signals == status.nodes["c"].signals == {}
    assert status.ledger == {"a": ledger_of_a}
    assert status.nodes["a"] == before.nodes["a"]
    hand.finish()
    retry_node(hand.run, "b", modify_prompt="again")
    assert hand.request("b").prompt == "again\n\nb"


def test_2_retry_is_refused_while_anything_in_its_scope_is_in_flight(log):
    hand = Hand(Node("a"), Node("b", needs=["a"]), Node("c", needs=["a"], gate=True), log=log)
    with pytest.raises(EventRefused, match=r"'a' is running \(cancel it, or wait"):
        retry_node(hand.run, "a")
    hand.answer("a")
    hand.answer("c")
    before = hand.status(include_history=True), hand.run.pending, log.read_bytes()

    with pytest.raises(EventRefused, match=r"'b' is running .*'c' is blocked \(approve, reject"):
        retry_node(hand.run, "a", modify_prompt="again")

    assert (hand.status(include_history=True), hand.run.pending, log.read_bytes()) == before


def test_3_a_join_runs_once_more_with_the_new_input_and_the_old():
    hand = Hand(
        Node("r"), Node("a", needs=["r"]), Node("b", needs=["r"]), Node("j", needs=["a", "b"])
    )
    hand.finish()
    retry_node(hand.run, "a")
    hand.finish()
    assert [request.inputs for request in hand.ran("j")] == [
        {"a": "a#1", "b": "b#1"},
        {"a": "a#2", "b": "b#1"},
    ]
    assert len(hand.ran("b")) == 1
    assert hand.ran("a")[1].inputs == {"r": "r#1"}


@pytest.mark.parametrize(
    "order", [o for o in map("".join, permutations("sxyz")) if o.replace("s", "") == "xyz"]
)
def test_4_a_join_after_unequal_branches_runs_once(order):
    hand = Hand(
        Node("s"),
        Node("x"),
        Node("y", needs=["x"]),
        Node("z", needs=["y"]),
        Node("j", needs=["s", "z"]),
    )
    for node_id in order:
        assert "j" not in hand.running
        hand.answer(node_id)
    assert hand.finish().nodes["j"].sessions_spawned == 1


def test_4_a_superseded_task_moves_no_node_and_its_usage_counts_once():
    hand = chain()
    superseded = hand.call("a")
    hand.run.send(CancelNode("a"))
    retry_node(hand.run, "a")
    for _ in range(2):
        assert hand.run.answer(superseded, Answer("stale", Usage(7))) is None
    node = hand.node("a")
    assert (node.status, node.task_id, node.signals) == ("running", "a#2", {})
    assert node.tokens_consumed == hand.status().tokens_consumed == 7


@pytest.mark.parametrize(("answer", "taken", "other"), [(True, "x", "y"), (False, "y", "x")])
def test_5_branches_merge(answer, taken, other):
    hand = Hand(
        Node("r"),
        Node("x", on_condition={"r": "truthy"}),
        Node("y", on_condition={"r": "not truthy"}),
        Node("m", needs=["x", "y"], join="settled"),
    )
    hand.answer("r", answer)
    result = hand.finish()
    assert result.outcome == "succeeded"
    assert result.nodes[other].status == "skipped"
    assert [request.inputs for request in hand.ran("m")] == [{taken: f"{taken}#1"}]


def test_6_a_failure_reaches_what_follows_until_it_is_retried():
    hand = chain()
    hand.run.fail(hand.call("a"), OSError("no disk"))
    result = hand.run.result
    assert result.outcome == "failed"
    assert result.reason == "node 'a' ended escalated: OSError: no disk"
    for node in (result.nodes["b"], result.nodes["c"]):
        assert (node.status, node.cause, node.reason) == ("escalated", "a", result.reason)
    retry_node(hand.run, "a")
    assert hand.finish().outcome == "succeeded"


def test_6_a_handler_runs_instead():
    hand = Hand(
        Node("a"), Node("o"), Node("b", needs=["a", "o"]), Node("h", on_signal={"a": "escalate"})
    )
    hand.answer("o")
    hand.answer("a", Escalate("stuck"))
    assert hand.request("h").inputs == {"a": "node 'a' ended escalated: stuck"}
    assert hand.finish().outcome == "succeeded"
    assert hand.statuses == {"a": "escalated", "o": "completed", "b": "skipped", "h": "completed"}


def test_7_a_failure_by_two_paths_fails_an_any_join():
    hand = Hand(
        Node("r"),
        Node("a", needs=["r"]),
        Node("b", needs=["r"]),
        Node("j", needs=["a", "b"], join="any"),
    )
    hand.answer("r", Escalate("no"))
    assert (hand.node("j").status, hand.node("j").cause) == ("escalated", "r")
    assert hand.run.result.outcome == "failed"


def test_7_a_quorum_waits_after_one_failure_and_fails_after_two():
    hand = Hand(Node("a"), Node("b"), Node("c"), Node("j", needs=["a", "b", "c"], quorum=2))
    hand.answer("b", Escalate("first"))
    assert hand.node("j").status == "pending"
    hand.answer("a", Escalate("second"))
    assert (hand.node("j").status, hand.node("j").cause) == ("escalated", "b")
    assert hand.run.result.outcome == "failed"


def test_8_a_watchdog_timeout_reaches_the_join():
    graph = Graph([Node("a", timeout_ms=100), Node("j", needs=["a"])])
    result = run(graph, worker=Script(Slow(60_000, "late")), clock=VirtualClock())
    assert (result.outcome, result.nodes["a"].status) == ("failed", "timeout")
    assert (result.nodes["j"].status, result.nodes["j"].cause) == ("escalated", "a")
    assert result.nodes["a"].time_ms == 100


def test_8_cancelling_the_last_live_node_ends_the_graph():
    hand = chain()
    hand.answer("a")
    step = hand.run.send(CancelNode("b"))
    assert [call.node for call in step.withdrawn] == ["b"]
    assert (hand.run.state, hand.run.result.outcome) == ("complete", "cancelled")
    assert hand.node("c").cause == "b"


def test_9_the_reviewer_gives_up_at_its_cap():
    hand = Hand(Node("work"), Node("review", needs=["work"], revises="work", max_revisions=1))
    for feedback in ("shorter", "longer"):
        hand.answer("work")
        hand.answer("review", ReviseNeeded(feedback))
    result = hand.run.result
    assert [request.feedback for request in hand.ran("work")] == [None, "shorter"]
    assert [node.sessions_spawned for node in result.nodes.values()] == [2, 2]
    assert [node.traversal_count for node in result.nodes.values()] == [1, 1]
    assert (result.outcome, result.nodes["review"].status) == ("failed", "done")
    assert result.nodes["review"].reason == "gave up at max_revisions=1: longer"


def test_9_no_input_from_an_earlier_round_satisfies_a_join():
    hand = Hand(
        Node("work"),
        Node("lint", needs=["work"]),
        Node("review", needs=["work"], revises="work"),
        Node("j", needs=["lint", "review"]),
    )
    hand.answer("work")
    hand.answer("lint")
    hand.answer("review", ReviseNeeded("again"))
    hand.answer("work")
    hand.answer("review")
    assert hand.running == ["lint"]
    hand.answer("lint")
    assert hand.request("j").inputs == {"lint": "lint#2", "review": "review#2"}


APPROVE_IN_TURN = """
import sys
from loopchart import resume
from loopchart.machines.graph import Approve

def work(request):
    print(request.node_id)

print(resume(sys.argv[1], Approve(sys.argv[2]), worker=work).waiting)
"""


def test_10_gates_are_answered_in_any_order_from_another_process(log):
    gates = [Node(name, needs=["plan"], gate=True) for name in "xyz"]
    graph = Graph([Node("plan"), *gates, Node("ship", needs=["x", "y", "z"])])
    result = run(graph, worker=lambda request: request.node_id, log=log)
    assert (result.outcome, sorted(result.waiting)) == ("waiting", ["x", "y", "z"])

    assert resume(log, Approve("z"), worker=Script()).outcome == "waiting"
    assert resume(log, Approve("x"), worker=Script()).reason == "waiting for a verdict on 'y'"
    command = [sys.executable, "-c", APPROVE_IN_TURN, str(log), "y"]
    assert subprocess.check_output(command, text=True).split() == ["ship", "[]"]

    result = replay(log).result
    assert result.outcome == "succeeded"
    assert {node.sessions_spawned for node in result.nodes.values()} == {1}


def test_11_a_spent_budget_stands_through_a_retry():
    hand = Hand(Node("a"), Node("b", needs=["a"]), max_tokens=100)
    hand.answer("a", Answer("done", Usage(100)))
    assert "token budget is spent: 100 of 100" in hand.node("b").reason

    report = retry_node(hand.run, "b")

    result = hand.run.result
    assert (report.reset, report.re_dispatched) == (["b"], 0)
    assert (result.outcome, result.tokens_consumed) == ("failed", 100)
    assert (result.nodes["b"].status, result.nodes["b"].sessions_spawned) == ("escalated", 0)


@pytest.fixture
def in_backoff(log):
    hand = Hand(Node("a", max_retries=1, backoff_ms=10_000), log=log)
    hand.answer("a", Escalate("flaky"))
    assert hand.node("a").retry_at_ms == 10_000
    hand.run.close()
    return log


def test_12_a_backoff_deadline_survives_a_restart(in_backoff):
    clock = VirtualClock(4_000)
    result = resume(in_backoff, worker=lambda request: clock.now_ms(), clock=clock)
    assert result.nodes["a"].result == 10_000


def test_12_a_manual_retry_during_the_wait_launches_at_once(in_backoff):
    clock = VirtualClock(4_000)
    with Stepper.open(in_backoff, clock=clock) as stepper:
        step = stepper.send(Retry("a"))
        assert [call.actor for call in (*step.withdrawn, *step.calls)] == ["sleep", "worker"]
        assert run(stepper, worker=lambda request: clock.now_ms()).nodes["a"].result == 4_000
