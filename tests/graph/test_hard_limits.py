"""Shares that starve no node, and time budgets that end a node in one way."""

import pytest
from hypothesis import given
from hypothesis import strategies as st
from support.graphs import Hand

from loopchart import (
    ActorError,
    AutoLoop,
    Completed,
    Extend,
    GoalLoop,
    Graph,
    Node,
    Usage,
    replay,
    resume,
    run,
)
from loopchart.machines.auto import NeedsContinuation
from loopchart.machines.goal import GoalVerdict, TaskResult
from loopchart.machines.graph import Answer, Approve, Escalate, Retry
from loopchart.machines.judge.values import Checked, JudgeConfig
from loopchart.machines.turns import Tell, TurnFailed, TurnPolicy
from loopchart.testing import Script, Slow, VirtualClock

LOOP = GoalLoop("go", turn_policy=TurnPolicy())


def dollars(hand, node_id, actor="worker"):
    assert hand.call(node_id, actor)
    return hand.run.context.nodes[node_id].turn_share().cost_usd


def spend(hand, node_id, cost_usd):
    hand.run.answer(hand.call(node_id, "runner"), TaskResult(tokens=1, cost_usd=cost_usd))


def test_a_node_beside_work_that_leads_to_no_spending_gets_all():
    hand = Hand(Node("a"), Node("lint", spends=False), Node("b", needs=["a"]), max_cost_usd=8)
    assert dollars(hand, "a") == 8


def test_a_part_is_kept_for_what_comes_after_a_gate():
    nodes = Node("gate", gate=True), Node("b", needs=["gate"]), Node("x"), Node("a", needs=["x"])
    hand = Hand(*nodes, max_cost_usd=8)
    hand.answer("gate"), hand.answer("x")
    hand.run.send(Approve("gate"))
    assert (dollars(hand, "a"), dollars(hand, "b")) == (4, 4)


def test_a_part_is_kept_for_a_node_that_waits_to_be_retried():
    hand = Hand(Node("b", max_retries=1), Node("x"), Node("a", needs=["x"]), max_cost_usd=8)
    hand.answer("b", Escalate("flaky")), hand.answer("x")
    hand.run.answer(hand.call("b", "sleep"))
    assert (dollars(hand, "a"), dollars(hand, "b")) == (4, 4)


@pytest.mark.parametrize(("steps_spend", "first"), [(False, 2), (True, 4 / 3)])
def test_of_agents_that_start_one_after_another_the_last_gets_its_part(steps_spend, first):
    """A step that spends holds half as the first agent starts."""
    steps = [Node(f"s{n}", needs=[f"s{n - 1}"] * (n > 0), spends=steps_spend) for n in range(4)]
    agents = [Node(f"a{n}", needs=[f"s{n}"]) for n in range(4)]
    last = Node("last", needs=[each.id for each in agents])
    hand = Hand(*steps, *agents, last, max_cost_usd=8, hard_limits=True)
    for step in steps:
        hand.answer(step.id)
    assert [dollars(hand, each.id) for each in agents] == pytest.approx([first, 2, 2, 2])


@given(st.data())
def test_while_nothing_is_spent_a_budget_holds_no_node_back(data):
    nodes = []
    for n in range(data.draw(st.integers(2, 7))):
        needs = [each.id for each in nodes if data.draw(st.integers(0, 2)) == 0]
        nodes.append(Node(f"n{n}", needs=needs, spends=data.draw(st.booleans())))
    is_hard = data.draw(st.booleans())
    free, limited = Hand(*nodes), Hand(*nodes, max_cost_usd=8, hard_limits=is_hard)
    while free.running:
        assert limited.running == free.running
        shares = [dollars(limited, n.id) for n in nodes if n.spends and n.id in free.running]
        assert sum(shares) <= 8 + 1e-9
        chosen = data.draw(st.sampled_from(free.running))
        free.answer(chosen), limited.answer(chosen)


def test_a_node_that_waits_for_a_share_gets_one_at_a_loops_next_turn():
    nodes = Node("a", loop=LOOP), Node("x"), Node("b", needs=["x"])
    hand = Hand(*nodes, max_cost_usd=8, hard_limits=True)
    hand.answer("x", Answer("", Usage(1, 4)))
    assert hand.running == []
    spend(hand, "a", 2)
    assert (dollars(hand, "a", "runner"), dollars(hand, "b")) == (1, 1)


def test_a_loop_that_has_spent_its_share_waits_for_what_the_others_leave():
    hand = Hand(Node("a", loop=LOOP), Node("b"), max_cost_usd=8, hard_limits=True)
    spend(hand, "a", 4)
    hand.run.answer(hand.call("a", "sleep"))
    hand.answer("b", Answer("", Usage(1, 1)))
    hand.run.answer(hand.call("a", "sleep"))
    assert (dollars(hand, "a", "runner"), hand.call("a", "runner").args[0].iteration) == (3, 2)


def test_a_loop_that_was_stopped_after_a_pause_is_not_taken_for_paused():
    nodes = Node("a", loop=GoalLoop("go"), max_retries=1), Node("b")
    hand = Hand(*nodes, max_cost_usd=8, hard_limits=True)
    hand.run.answer(hand.call("a", "runner"), TaskResult("needs_review"))
    hand.run.send(Approve("a"))
    spend(hand, "a", 4)
    hand.answer("b")
    hand.run.answer(hand.call("a", "sleep"))
    assert hand.call("a", "runner").args[0].iteration == 1


@pytest.mark.parametrize("node", [{}, {"max_retries": 1}, {"gate": True}], ids=str)
@pytest.mark.parametrize("loop", [AutoLoop("go"), GoalLoop("go")], ids=["auto", "goal"])
@pytest.mark.parametrize("moment", ["during a call", "between two calls"])
@pytest.mark.parametrize(("whose", "status"), [("its", "timeout"), ("the graph's", "escalated")])
def test_a_time_budget_has_one_ending(whose, status, moment, loop, node):
    own, graphs = (50, None) if whose == "its" else (None, 50)
    hand = Hand(Node("a", loop=loop, max_time_ms=own, **node), max_time_ms=graphs, hard_limits=True)
    if loop.name == "auto":
        hand.run.answer(hand.call("a", "dispatcher"), "draft")
    hand.clock.advance(50)
    if moment == "during a call":
        hand.run.answer(hand.call("a", "sleep"))
    elif loop.name == "auto":
        hand.run.answer(hand.call("a", "verifier"), NeedsContinuation("draft", "again"))
    else:
        hand.run.answer(hand.call("a", "runner"), TaskResult())
    assert (hand.node("a").status, hand.run.pending) == (status, ())
    assert f"{whose} time budget is spent" in hand.node("a").reason


def test_a_nodes_time_budget_covers_all_its_launches():
    graph = Graph([Node("a", max_time_ms=50, max_retries=5, backoff_ms=0)], hard_limits=True)
    worker, clock = Script(Slow(30, Escalate("flaky")), Slow(30)), VirtualClock()
    assert run(graph, worker=worker, clock=clock).nodes["a"].status == "timeout"
    assert clock.now_ms() == 50
    assert graph.bound().time_ms == 6 * 50


def test_an_interrupted_loop_does_not_wait_for_its_watchdog(log):
    nodes = [Node("a", loop=AutoLoop("x"), timeout_ms=60_000), Node("b", max_retries=1)]
    actors = {"dispatcher": Script(OSError("down"), "ok"), "verifier": Script(Completed("ok"))}
    clock = VirtualClock()
    with pytest.raises(ActorError, match="down"):
        run(Graph(nodes), worker=Script(Escalate("flaky"), "b"), log=log, clock=clock, **actors)
    assert clock.now_ms() == 1000  # the other node's backoff
    assert resume(log, worker=Script(), clock=clock, **actors).outcome == "succeeded"


@pytest.mark.parametrize("limit", ["max_cost_usd", "max_time_ms"])
def test_a_loop_that_the_budget_stopped_goes_on_where_it_stood(limit, log):
    hand = Hand(Node("a", loop=LOOP), hard_limits=True, log=log, **{limit: 2})
    hand.run.send(Tell("Use tabs."))
    spend(hand, "a", 2)
    if limit == "max_time_ms":
        hand.clock.advance(2)
        hand.run.answer(hand.call("a", "sleep"))
    assert hand.run.result.outcome == "failed"
    hand.clock.advance(86_400_000)

    hand.run.send(Extend({limit: 5}))

    call = hand.call("a", "runner")
    assert (call.part.name, call.args[0].iteration) == ("a/goal", 2)
    assert "Use tabs." in call.args[0].objective
    hand.run.answer(call, TaskResult(declared_done=True))
    hand.run.answer(hand.call("a", "done_check"), GoalVerdict(True))
    hand.run.close()
    assert replay(log, strict=True).result.outcome == "succeeded"


def ask_and_spend(hand, cost_usd):
    asked = TaskResult("blocked", reason="Tabs or spaces?", tokens=1, cost_usd=cost_usd)
    hand.run.answer(hand.call("a", "runner"), asked)


@pytest.mark.parametrize(("hard_limits", "cost_usd"), [(True, 2), (True, 0.5), (False, 0.5)])
def test_a_loop_that_is_answered_on_a_spent_budget_goes_on_with_the_answer(
    hard_limits, cost_usd, log
):
    hand = Hand(Node("a", loop=LOOP), Node("b"), hard_limits=hard_limits, max_cost_usd=2, log=log)
    ask_and_spend(hand, cost_usd)
    hand.answer("b", Answer("b", usage=Usage(1, 2)))
    hand.run.send(Tell("Use tabs."))
    hand.run.send(Extend({"max_cost_usd": 2.25}))  # which is still too little
    assert hand.run.result.outcome == "failed"

    hand.run.send(Extend({"max_cost_usd": 9}))

    call = hand.call("a", "runner")
    assert (call.part.name, call.args[0].iteration) == ("a/goal", 2)
    assert call.args[0].objective.count("Use tabs.") == 1
    assert hand.run.context.nodes["a"].undelivered == ()
    hand.run.answer(call, TaskResult(declared_done=True))
    hand.run.answer(hand.call("a", "done_check"), GoalVerdict(True))
    hand.run.close()
    assert replay(log, strict=True).result.outcome == "succeeded"


def test_a_loop_that_has_spent_its_only_share_starts_afresh_with_the_answer():
    hand = Hand(Node("a", loop=LOOP), max_cost_usd=2)
    ask_and_spend(hand, 2)
    hand.run.send(Tell("Use tabs."))
    hand.run.send(Extend({"max_cost_usd": 9}))
    (spec,) = hand.call("a", "runner").args
    assert (spec.iteration, spec.objective.count("Use tabs.")) == (1, 1)


def test_a_loop_that_the_budget_stopped_starts_afresh_when_it_is_retried():
    hand = Hand(Node("a", loop=LOOP), hard_limits=True, max_cost_usd=2)
    spend(hand, "a", 2)
    hand.run.send(Retry("a"))
    hand.run.send(Extend({"max_cost_usd": 5}))
    assert hand.call("a", "runner").args[0].iteration == 1


def test_only_turns_that_ran_side_by_side_count_as_one_of_unknown_spend():
    nodes = [Node(f"n{n}", turn_policy=TurnPolicy()) for n in range(30)]
    hand = Hand(*nodes, max_parallel=2, max_cost_usd=8)
    while hand.running:
        hand.answer(hand.running[0], TurnFailed("outage", usage=Usage(unknown_turns=1)))
    assert len(hand.requests) <= 2 * 2 + 2
    assert "cannot be kept" in hand.node("n29").reason


def test_work_that_is_approved_on_a_spent_budget_is_judged_and_completes():
    goal = GoalLoop("go", turn_policy=TurnPolicy(), judge=JudgeConfig())
    hand = Hand(Node("a", loop=goal), hard_limits=True, max_cost_usd=2)

    def judge(*passes, **facts):
        for passed in passes:
            hand.run.answer(hand.call("a", "judge"), Checked(passed=passed, **facts))

    judge(False)
    for _ in range(2):  # the agent is told once that the original tests fail
        hand.run.answer(hand.call("a", "runner"), TaskResult(declared_done=True, cost_usd=1))
        judge(True, False, tests_edited=True)
    hand.run.send(Approve("a"))
    judge(True, True)
    assert hand.run.result.outcome == "succeeded"
