"""Manual retry, automatic retry and revisions."""

import pytest
from support.graphs import Hand

from loopchart import AutoLoop, ConfigError, EventRefused, Graph, Node, Stepper, Usage, resume, run
from loopchart.loops.graph import RetryResetReport, graph_status, reset_node_for_retry, retry_node
from loopchart.machines.graph import Answer, Escalate, ReviseNeeded
from loopchart.testing import Script, VirtualClock


def test_a_reset_dispatches_nothing_until_the_run_is_driven(log):
    hand = Hand(Node("a", "a"), Node("b", needs=["a"]), log=log)
    hand.finish()
    hand.run.close()

    report = reset_node_for_retry(log, "a", modify_prompt="  again \n")

    assert report == RetryResetReport("a", ["a", "b"], ["a"], ["a#1", "b#1"])
    status = graph_status(log)
    assert (status.phase, status.outcome, status.ledger) == ("executing", None, {})
    assert [(n.status, n.task_id, n.result) for n in status.nodes.values()] == [
        ("ready", None, None),
        ("pending", None, None),
    ]
    result = resume(log, worker=lambda request: request.prompt)
    assert (result.outcome, result.nodes["a"].result) == ("succeeded", "again\n\na")


@pytest.mark.parametrize(
    ("prompt", "instruction", "expected"),
    [("b", " \n", "b"), ("again, b", "again", "again\n\nagain, b"), ("x\n\nb", "x", "x\n\nb")],
)
def test_the_instruction_is_added_as_a_block_unless_it_is_there(prompt, instruction, expected):
    hand = Hand(Node("b", prompt))
    hand.finish()
    retry_node(hand.run, "b", instruction)
    assert hand.request("b").prompt == expected


def test_counters_are_kept_and_only_the_targets_retry_count_rises():
    hand = Hand(Node("a"), Node("b", needs=["a"]))
    for _ in range(2):
        hand.answer("a", Answer("a", Usage(10, 0.25)))
        hand.answer("b", Answer("b", Usage(1, 0.5)))
        earlier = hand.run.result
        retry_node(hand.run, "a")
    counters = [
        (node.sessions_spawned, node.tokens_consumed, node.cost_usd, node.retry_count)
        for node in hand.status().nodes.values()
    ]
    assert counters == [(3, 20, 0.5, 2), (2, 2, 1.0, 0)]
    assert earlier.nodes["a"].status == "completed"


def test_a_retry_runs_the_target_whatever_its_inputs_say_and_hides_no_failure():
    hand = Hand(Node("a"), Node("b", needs=["a"]))
    hand.answer("a", Escalate("no"))
    retry_node(hand.run, "b")
    result = hand.finish()
    assert (result.nodes["b"].status, result.outcome) == ("completed", "failed")


def test_a_target_forced_ahead_of_its_input_does_not_run_again_when_it_comes():
    hand = Hand(Node("a"), Node("b", needs=["a"]))
    assert retry_node(hand.run, "b").superseded_task_ids == []
    hand.answer("b")
    assert hand.finish().nodes["b"].sessions_spawned == 1


def test_a_retry_waits_for_a_free_slot():
    hand = Hand(Node("a"), Node("b"), max_parallel=1)
    hand.answer("a")
    report = retry_node(hand.run, "a")
    assert (report.ready, report.re_dispatched, hand.running) == (["a"], 0, ["b"])


def test_retrying_a_cause_reopens_the_losers_cancelled_for_it():
    hand = Hand(
        Node("a"),
        Node("b"),
        Node("early"),
        Node("c", needs=["early"]),
        Node("j", needs=["a", "b", "c"], quorum=2),
    )
    hand.answer("a", Escalate("no"))
    hand.answer("b", Escalate("no"))
    assert hand.statuses["c"] == hand.statuses["early"] == "cancelled"
    report = retry_node(hand.run, "a")
    assert (report.reset, report.ready) == (["a", "j", "c", "early"], ["a", "early"])
    assert hand.finish().outcome == "succeeded"


def test_a_race_that_was_won_waits_for_the_retried_branch():
    hand = Hand(Node("a"), Node("b"), Node("j", needs=["a", "b"], join="any"))
    hand.finish()
    retry_node(hand.run, "b")
    assert hand.running == ["b"]
    hand.finish()
    assert hand.ran("j")[-1].inputs == {"a": "a#1", "b": "b#2"}


def test_retry_names_a_misspelt_node_and_a_run_of_another_kind():
    with pytest.raises(EventRefused, match=r"no node 'biuld' \(did you mean 'build'"):
        retry_node(Hand(Node("build")).run, "biuld")
    with pytest.raises(ConfigError, match="a run of auto, not of a graph"):
        retry_node(Stepper(AutoLoop("x")), "build")


def test_automatic_retries_back_off_and_are_told_why():
    clock, launches = VirtualClock(), []

    async def work(request):
        launches.append((clock.now_ms(), request.last_error))
        raise OSError(len(launches))

    result = run(Graph([Node("a", max_retries=3, backoff_ms=100_000)]), worker=work, clock=clock)
    assert launches == [
        (0, None),
        (100_000, "OSError: 1"),
        (300_000, "OSError: 2"),
        (600_000, "OSError: 3"),
    ]
    assert (result.nodes["a"].status, result.nodes["a"].retry_count) == ("escalated", 0)


def test_a_timeout_is_retried_and_the_backoff_holds_no_slot():
    hand = Hand(Node("a", max_retries=1, timeout_ms=5), Node("b"), max_parallel=1)
    hand.run.time_out(hand.call("a"))
    assert (hand.statuses["a"], hand.running) == ("ready", ["b"])
    assert hand.finish().outcome == "succeeded"


def reviewed(**options):
    return Hand(
        Node("work", max_retries=1), Node("review", "", ["work"], revises="work", **options)
    )


def test_a_manual_retry_renews_the_allowances_and_a_revision_does_not():
    hand = reviewed(max_revisions=1)
    for _ in range(2):
        hand.answer("work", Escalate("flaky"))
        hand.run.answer(hand.call("work", "sleep"))
        hand.answer("work")
        hand.answer("review", ReviseNeeded("again"))
        hand.answer("work", Escalate("flaky"))
        assert hand.statuses["work"] == "escalated"
        retry_node(hand.run, "work")
        assert hand.request("work").feedback is None


def test_the_same_feedback_twice_in_a_row_ends_the_reviewer():
    hand = reviewed(max_revisions=9)
    for feedback in ("x", "y", "x", "x\n"):
        hand.answer("work")
        hand.answer("review", ReviseNeeded(feedback))
    assert hand.node("review").status == "done"
    assert "same feedback twice" in hand.node("review").reason


def test_a_revision_supersedes_what_is_live_after_the_ancestor_without_a_failure():
    hand = Hand(
        Node("work"),
        Node("other"),
        Node("docs", needs=["work"]),
        Node("gate", needs=["work"], gate=True),
        Node("review", needs=["work"], revises="work"),
        Node("h", on_signal={"docs": "escalate"}),
    )
    hand.answer("work")
    hand.answer("gate")
    step = hand.answer("review", ReviseNeeded("again"))
    assert (step.source, step.target, step.guard) == ("running", "cancelled", "revisions_left")
    assert [call.node for call in step.withdrawn] == ["docs"]
    assert (hand.running, hand.status().waiting) == (["other", "work"], [])
    assert hand.statuses["h"] == "pending"


def test_a_revision_with_nothing_to_revise_escalates_and_is_not_retried():
    result = run(Graph([Node("a", max_retries=2)]), worker=Script(ReviseNeeded("again")))
    assert result.nodes["a"].status == "escalated"
