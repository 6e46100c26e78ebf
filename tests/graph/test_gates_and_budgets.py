"""Verdicts, cancellation, budgets and status."""

import pytest
from support.graphs import Hand

from loopchart import (
    EventRefused,
    Extend,
    Graph,
    Node,
    Stepper,
    Usage,
    current_call,
    replay,
    resume,
    run,
)
from loopchart.engine import Cancel
from loopchart.engine.machine import Share
from loopchart.loops.graph import graph_status, retry_node
from loopchart.machines.graph import (
    Answer,
    Approve,
    CancelNode,
    Escalate,
    NeedApproval,
    Progress,
    RejectNode,
    ReviseNeeded,
    SendBack,
)
from loopchart.testing import Script


def gated():
    return Hand(Node("g", gate=True), Node("after", needs=["g"]))


@pytest.mark.parametrize("signal", ["yes", Escalate("no"), ReviseNeeded("no"), NeedApproval()])
def test_a_gate_pauses_whatever_its_worker_says(signal):
    hand = gated()
    hand.answer("g", signal)
    assert (hand.run.result.outcome, hand.run.result.waiting) == ("waiting", ["g"])
    assert (hand.run.rest.kind, hand.run.state) == ("pause", "executing")


def test_any_worker_can_ask_for_approval_of_its_result():
    hand = Hand(Node("a"), Node("b", needs=["a"]))
    hand.answer("a", NeedApproval("DROP TABLE", "may I?"))
    assert hand.node("a").reason == "may I?"
    hand.run.send(Approve("a"))
    assert hand.request("b").inputs == {"a": "DROP TABLE"}


def test_a_rejection_reaches_what_follows():
    hand = gated()
    hand.answer("g")
    hand.run.send(RejectNode("g", "too risky"))
    assert hand.node("after").reason == "node 'g' ended escalated: rejected: too risky"
    assert hand.run.result.outcome == "failed"


def test_stale_and_repeated_verdicts_are_refused():
    hand = gated()
    hand.answer("g")
    hand.run.send(SendBack("g", "add tests"))
    assert hand.request("g").feedback == "add tests"
    with pytest.raises(EventRefused, match="'g' is running, so it takes no verdict"):
        hand.run.send(Approve("g"))
    hand.answer("g")
    with pytest.raises(
        EventRefused, match="for task 'g#1', but node 'g' now waits with task 'g#2'"
    ):
        hand.run.send(Approve("g", task_id="g#1"))
    hand.run.send(Approve("g", task_id="g#2"))
    with pytest.raises(EventRefused, match="'g' is completed"):
        hand.run.send(RejectNode("g"))


@pytest.mark.parametrize("node_id", ["blocked", "running", "ready", "pending"])
def test_any_unfinished_node_can_be_cancelled_once(node_id):
    hand = Hand(
        Node("blocked", gate=True),
        Node("running"),
        Node("ready"),
        Node("pending", needs=["ready"]),
        max_parallel=1,
    )
    hand.answer("blocked")
    assert hand.statuses[node_id] == node_id
    hand.run.send(CancelNode(node_id))
    assert hand.statuses[node_id] == "cancelled"
    with pytest.raises(EventRefused, match="has finished already"):
        hand.run.send(CancelNode(node_id))


def test_a_cancelled_graph_can_be_taken_up_again_by_a_retry():
    hand = Hand(Node("a"), Node("b", needs=["a"]), Node("h", on_signal={"b": "escalate"}))
    hand.run.send(Cancel("enough"))
    assert set(hand.statuses.values()) == {"cancelled"}
    assert hand.run.result.reason == "the operator cancelled 'a', 'b', 'h'"
    retry_node(hand.run, "a")
    assert hand.finish().outcome == "succeeded"


def test_each_launch_is_told_its_share():
    hand = Hand(
        Node("a", max_tokens=30),
        Node("b"),
        Node("c", needs=["a", "b"]),
        max_tokens=100,
        max_cost_usd=1,
        max_time_ms=1000,
    )
    assert hand.request("a").share == Share(30, 0.5, 1000)
    assert hand.request("b").share == Share(50, 0.5, 1000)
    hand.clock.advance(400)
    hand.answer("a", Answer("a", Usage(10, 0.25)))
    hand.answer("b")
    assert hand.request("c").share == Share(90, 0.75, 600)


@pytest.mark.parametrize("whose", ["node", "graph"])
@pytest.mark.parametrize(
    ("limit", "why"),
    [
        ({"max_tokens": 9}, "token budget is spent: 9 of 9"),
        ({"max_cost_usd": 0.5}, "cost budget is spent: $0.50 of $0.50"),
        ({"max_time_ms": 70}, "time budget is spent after 70ms"),
    ],
)
def test_budgets_are_checked_before_each_launch(whose, limit, why):
    own, shared = (limit, {}) if whose == "node" else ({}, limit)
    hand = Hand(Node("a", max_retries=5, **own), **shared)
    hand.clock.advance(70)
    hand.answer("a", Escalate("flaky", Usage(9, 0.5)))
    node = hand.finish().nodes["a"]
    assert (node.status, node.sessions_spawned) == ("escalated", 1)
    assert node.reason.endswith(why)


def test_an_unknown_cost_is_not_taken_for_zero():
    hand = Hand(Node("a"), Node("b", needs=["a"]), max_cost_usd=5)
    hand.answer("a", Answer("a", Usage(tokens=10)))
    assert "10 tokens were reported with no cost" in hand.node("b").reason


def test_waiting_for_a_person_spends_no_time():
    hand = Hand(Node("g", gate=True), Node("b", needs=["g"]), max_time_ms=100)
    hand.answer("g")
    hand.clock.advance(86_400_000)
    hand.run.send(Approve("g"))
    assert hand.request("b").share.time_ms == 100


def test_a_raised_budget_admits_the_nodes_that_it_had_refused():
    hand = Hand(Node("a"), Node("b", needs=["a"]), Node("c", needs=["b"]), max_tokens=100)
    hand.answer("a", Answer("a", Usage(150)))
    hand.run.send(Extend({"max_tokens": 120}))
    assert hand.run.result.outcome == "failed"
    hand.run.send(Extend({"max_tokens": 200}))
    assert hand.request("b").share.tokens == 50
    assert (hand.finish().outcome, len(hand.ran("a"))) == ("succeeded", 1)


def test_raising_max_parallel_launches_at_once():
    hand = Hand(Node("a"), Node("b"), max_parallel=1)
    hand.run.send(Extend({"max_parallel": 2}))
    assert hand.running == ["a", "b"]


def test_status_since_a_point_holds_only_what_is_new():
    hand = Hand(Node("a"), Node("b"), Node("c", needs=["b"]))
    hand.answer("a")
    point = hand.status().point
    assert hand.status(since=point).nodes == {}
    hand.clock.advance(5)
    hand.answer("b", "B")
    news = hand.status(since=point, include_history=True)
    assert (list(news.nodes), list(news.ledger)) == (["b", "c"], ["b"])
    entry = news.ledger["b"]
    assert (entry.signals, entry.last_signal_at) == ({"answer": "B"}, 5)
    assert [(signal.name, signal.task_id) for signal in entry.history] == [("answer", "b#1")]
    assert hand.status().ledger["b"].history == ()


def test_progress_is_counted_and_its_history_is_bounded(log):
    async def work(request):
        if request.last_error is None:
            return Escalate("flaky")
        for number in range(50):
            current_call().report(Progress(f"file {number}", Usage(2)))
        return "done"

    graph = Graph([Node("a", max_retries=1, backoff_ms=0)])
    result = run(graph, worker=work, log=log, fsync=False)
    entry = graph_status(log, include_history=True).ledger["a"]
    assert entry.signals == {"escalate": "flaky", "progress": "file 49", "answer": "done"}
    assert (len(entry.history), result.nodes["a"].tokens_consumed) == (20, 100)
    assert replay(log).result == result


def test_a_verdict_in_a_large_graph_does_not_go_through_all_its_nodes(log):
    run(Graph([Node(f"n{n}", gate=True) for n in range(100)]), worker=lambda _: "ok", log=log)
    with Stepper.open(log, fsync=False) as stepper:
        for n in range(99):
            stepper.send(Approve(f"n{n}"))
    waiting = replay(log)
    assert (waiting.result.waiting, waiting.result_is_recorded) == (["n99"], False)
    assert resume(log, Approve("n99"), worker=Script()) == replay(log).result
    assert replay(log).result_is_recorded
