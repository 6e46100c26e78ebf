"""A node that is a loop of its own."""

import asyncio

import pytest
from attrs import evolve, frozen
from statemachine import State, StateMachine
from support.graphs import Hand

from loopchart import (
    ActorError,
    Attest,
    AutoLoop,
    Completed,
    ConfigError,
    EventRefused,
    Failed,
    GoalLoop,
    Graph,
    NeedsContinuation,
    Node,
    Reject,
    Stepper,
    Usage,
    ValidatorLoop,
    arun,
    current_call,
    replay,
    resume,
    run,
)
from loopchart.engine import Actor, Call, Machine, Pause, Success, calls
from loopchart.loops.graph import retry_node
from loopchart.machines.goal import GoalVerdict, TaskResult
from loopchart.machines.graph import Approve, CancelNode, ReviseNeeded, SendBack
from loopchart.testing import Script, Slow, VirtualClock


@frozen
class Drafted:
    usage: Usage
    sure: bool = True


@calls("drafter")
def draft(ctx, payload):
    return Call(ctx.config.prompt, ctx.config.max_tokens)


def is_sure(ctx, payload):
    return payload.sure


def was_costly(ctx, payload):
    return payload.usage.tokens > 1000


class DraftChart(StateMachine):
    idle = State(initial=True)
    drafting = State()
    unsure = Pause()
    stuck = Pause()
    written = Success()

    start = idle.to(drafting, on=draft)
    drafted = (
        drafting.to(written, cond=is_sure)
        | drafting.to(stuck, cond=was_costly)
        | drafting.to(unsure)
    )
    resume = unsure.to(drafting, on=draft)
    cancel = stuck.to(written)


@frozen
class Draft(Machine[str]):
    prompt: str = "draft"
    max_tokens: int | None = None

    chart = DraftChart
    events = {"drafted": Drafted}
    actors = {"drafter": Actor(returns=(Drafted,))}

    def result(self, state, ctx):
        return state

    def briefed(self, brief):
        return evolve(
            self,
            prompt=brief.around(self.prompt),
            max_tokens=brief.share.cap("tokens", self.max_tokens),
        )


def accept(result, attempt):
    return Completed(result)


def test_a_loop_gets_its_inputs_feedback_and_instruction_and_hands_on_its_answer(log):
    graph = Graph(
        [
            Node("plan"),
            Node("build", needs=["plan"], loop=AutoLoop("Build it.")),
            Node("review", needs=["build"], revises="build"),
        ]
    )
    worker = Script("the plan", ReviseNeeded("smaller"), "good", "good")
    dispatcher = Script("v1", "v2", "v3")
    actors = {"worker": worker, "dispatcher": dispatcher, "verifier": accept}
    run(graph, log=log, **actors)
    retry_node(log, "build", "Hurry.")
    result = resume(log, **actors)

    first, revised, retried = (prompt for prompt, _ in dispatcher.calls)
    assert first.startswith("Build it.\n\nThe answer of node 'plan'")
    assert "```text\nthe plan\n```" in first
    assert revised.endswith("```text\nsmaller\n```")
    assert retried == f"Hurry.\n\n{first}"
    assert [request.inputs for (request,) in worker.calls[1:]] == [
        {"build": version} for version in ("v1", "v2", "v3")
    ]
    assert replay(log).result == result


@pytest.mark.parametrize(
    ("verdict", "reason"),
    [
        (Failed(None, "impossible"), "its loop ended as failed: impossible"),
        (NeedsContinuation(None, "more"), "its loop ended as exhausted: not verified"),
    ],
)
def test_a_loop_that_ends_badly_is_retried_and_then_escalates(verdict, reason):
    graph = Graph([Node("a", loop=AutoLoop("x", 1), max_retries=1, backoff_ms=0)])
    result = run(graph, dispatcher=Script(1, 2), verifier=Script(verdict, verdict))
    assert (result.outcome, result.nodes["a"].sessions_spawned) == ("failed", 2)
    assert result.nodes["a"].reason.startswith(reason)


def test_spend_rolls_up_and_the_share_comes_down():
    nodes = [Node("a", loop=Draft()), Node("b", "", ["a"], loop=Draft()), Node("c", "", ["b"])]
    drafter = Script(Drafted(Usage(70)), Drafted(Usage(30)))
    result = run(Graph(nodes, max_tokens=100), drafter=drafter, worker=Script())
    assert [max_tokens for _, max_tokens in drafter.calls] == [100, 30]
    assert [node.tokens_consumed for node in result.nodes.values()] == [70, 30, 0]
    assert "token budget is spent" in result.nodes["c"].reason


def test_a_spent_budget_stops_a_validator_loop_before_its_next_call():
    graph = Graph([Node("a", loop=ValidatorLoop("T1", 9, suppress_audit=True))], max_tokens=100)
    result = run(
        graph,
        spawn_validator=lambda request: Reject("no", usage=Usage(30)),
        respawn_worker=lambda *_: current_call().report(Usage(30)),
    )
    assert (result.nodes["a"].status, result.tokens_consumed) == ("escalated", 120)
    assert "the graph's token budget is spent" in result.reason


@pytest.mark.parametrize("budget", [{"max_tokens": 100}, {"max_time_ms": 100}])
@pytest.mark.parametrize(("passes_on", "status"), [(2, "completed"), (3, "escalated")])
def test_work_that_spent_the_budget_is_checked_and_no_more_is_begun(budget, passes_on, status):
    clock = VirtualClock()

    def dispatch(prompt, attempt):
        clock.advance(60)
        current_call().report(Usage(60))

    def verify(result, attempt):
        return Completed(result) if attempt == passes_on else NeedsContinuation(result, "more")

    graph = Graph([Node("a", loop=AutoLoop("x"), **budget)])
    node = run(graph, dispatcher=dispatch, verifier=verify, clock=clock).nodes["a"]
    assert (node.status, node.tokens_consumed) == (status, 120)


def test_a_cancelled_loops_late_usage_counts():
    hand = Hand(Node("b", loop=Draft()))
    stale = hand.call("b", "drafter")
    hand.run.send(CancelNode("b"))
    hand.status()
    hand.run.answer(stale, Drafted(Usage(5)))
    assert (hand.node("b").status, hand.node("b").tokens_consumed) == ("cancelled", 5)


def test_a_pause_blocks_the_node_and_approval_resumes_the_loop(log):
    drafter = Script(Drafted(Usage(1), sure=False), Drafted(Usage(1)))
    result = run(Graph([Node("a", loop=Draft())]), drafter=drafter, log=log)
    assert (result.outcome, result.nodes["a"].reason) == ("waiting", "its loop paused as unsure")

    result = resume(log, Approve("a"), machine=Draft, drafter=drafter)

    assert (result.outcome, result.nodes["a"].result) == ("succeeded", "written")
    assert replay(log, machine=Draft).part_states == {"a": "completed", "a/Draft": "written"}


def test_a_pause_that_cannot_be_resumed_can_be_sent_back():
    hand = Hand(Node("a", loop=Draft()), Node("a/Draft#2"))
    hand.run.answer(hand.call("a", "drafter"), Drafted(Usage(5000), sure=False))
    with pytest.raises(EventRefused, match="send the node back"):
        hand.run.send(Approve("a"))
    hand.run.send(SendBack("a", "be brief"))
    assert "be brief" in hand.call("a", "drafter").args[0]
    hand.answer("a/Draft#2")


def test_cancelling_the_node_reaches_the_loops_actor():
    stepper, stopped = Stepper(Graph([Node("a", loop=AutoLoop("x"))])), []

    async def dispatch(prompt, attempt):
        stepper.send(CancelNode("a"))
        try:
            await asyncio.sleep(60)
        finally:
            stopped.append(current_call().node)

    result = asyncio.run(arun(stepper, dispatcher=dispatch, verifier=accept))
    assert (result.outcome, stopped) == ("cancelled", ["a"])


def test_the_watchdog_covers_the_whole_loop():
    graph = Graph([Node("a", loop=AutoLoop("x"), timeout_ms=250)])
    dispatcher = Script(*[Slow(100)] * 9)
    result = run(
        graph,
        dispatcher=dispatcher,
        verifier=Script(*[NeedsContinuation(None, "more")] * 9),
        clock=VirtualClock(),
    )
    assert (result.nodes["a"].status, len(dispatcher.calls)) == ("timeout", 3)


def test_the_watchdog_does_not_count_the_time_that_the_run_was_down(log):
    Hand(Node("a", loop=AutoLoop("x"), timeout_ms=250), log=log).run.close()
    result = resume(
        log, dispatcher=Script(Slow(100)), verifier=Script(Completed(1)), clock=VirtualClock(10**6)
    )
    assert result.outcome == "succeeded"


def test_each_loop_can_have_its_own_actors():
    graph = Graph([Node(node_id, loop=AutoLoop("x")) for node_id in "ab"])
    with pytest.raises(ConfigError, match="in node 'b' needs the actor 'dispatcher'"):
        run(graph, dispatcher={"a": Script()}, verifier=accept)
    result = run(graph, dispatcher={"a": Script("A"), "b": Script("B")}, verifier=accept)
    assert [node.result for node in result.nodes.values()] == ["A", "B"]


@frozen
class WatchfulDraft(Draft):
    actors = {"drafter": Actor(returns=(Drafted,), takes_signal=True)}


def test_two_loops_may_declare_one_actor_name_differently():
    graph = Graph([Node("a", loop=Draft()), Node("b", loop=WatchfulDraft())])
    drafter = Script(Drafted(Usage()), Drafted(Usage()))
    run(graph, drafter=drafter)
    assert [len(args) for args in drafter.calls] == [2, 3]


def test_a_loops_infrastructure_failure_interrupts_the_run_after_the_other_branches(log):
    graph = Graph([Node("a", loop=AutoLoop("x")), Node("b"), Node("c", needs=["b"])])
    actors = {"dispatcher": Script(OSError("down"), "ok"), "verifier": accept}
    with pytest.raises(ActorError, match="down"):
        run(graph, worker=Script("b", "c"), log=log, **actors)
    assert resume(log, worker=Script(), **actors).outcome == "succeeded"


def test_a_goal_and_a_validator_as_nodes(log, tmp_path):
    graph = Graph(
        [
            Node("plan"),
            Node("build", needs=["plan"], loop=GoalLoop("Build it.")),
            Node("check", needs=["build"], loop=ValidatorLoop("T1", project_root=tmp_path)),
        ],
        max_tokens=100,
    )
    runner = Script(
        TaskResult("needs_review", tokens=10),
        TaskResult(text="built", declared_done=True, tokens=5),
    )
    validator = Script(Reject("no tests"), Attest())
    actors = {
        "worker": Script("the plan"),
        "runner": runner,
        "done_check": Script(GoalVerdict(True)),
        "spawn_validator": validator,
        "respawn_worker": Script(None),
    }
    assert run(graph, log=log, **actors).waiting == ["build"]

    result = resume(log, Approve("build"), **actors)

    assert (result.outcome, result.tokens_consumed) == ("succeeded", 15)
    assert result.nodes["build"].result == "built"
    first, second = (spec for (spec,) in runner.calls)
    assert "```text\nthe plan\n```" in first.objective
    assert (first.limits.max_tokens, second.limits.max_tokens) == (100, 90)
    assert "```text\nbuilt\n```" in validator.calls[0][0].briefing
    assert replay(log).result == result


def test_status_shows_what_a_running_loop_has_spent():
    hand = Hand(Node("a", loop=GoalLoop("x")))
    assert hand.node("a").tokens_consumed == 0
    hand.run.answer(hand.call("a", "runner"), TaskResult(tokens=5))
    assert (hand.node("a").status, hand.node("a").tokens_consumed) == ("running", 5)
