"""`for_each`: a node that runs once for each item of an earlier node's result."""

import random
from itertools import product

import pytest

from loopchart import (
    AutoLoop,
    Completed,
    ConfigError,
    EventRefused,
    Extend,
    Graph,
    Node,
    Stepper,
    Usage,
    current_call,
    draw,
    prove,
    replay,
    resume,
    retry_node,
    run,
)
from loopchart.engine import Cancel
from loopchart.machines.graph import (
    Answer,
    Approve,
    CancelNode,
    Escalate,
    NeedApproval,
    Retry,
    ReviseNeeded,
)
from loopchart.machines.graph.merge import Combined, MergeChecked, Resolved, Settled
from loopchart.machines.graph.signals import Opened, Saved
from loopchart.testing import VirtualClock


def fan(*, graph=(), **settings):
    each = Node("each", "Do it.", ["plan"], for_each="plan", **settings)
    return Graph([Node("plan"), each, Node("after", needs=["each"])], **dict(graph))


def working(plan, each=lambda request: request.item * 2, seen=None):
    async def worker(request):
        if seen is not None:
            seen.append(request.task_id)
        if request.node_id == "each":
            return each(request)
        return plan if request.node_id == "plan" else request.inputs["each"]

    return worker


def statuses(result):
    return {name: node.status for name, node in result.nodes.items()}


def test_results_come_in_the_order_of_the_list_whichever_ends_first():
    stepper = Stepper(fan())
    calls = stepper.answer(stepper.start().calls[0], ["a", "b", "c"]).calls
    requests = [call.args[0] for call in calls]
    assert [(each.node_id, each.index, each.item) for each in requests] == [
        ("each", 0, "a"),
        ("each", 1, "b"),
        ("each", 2, "c"),
    ]
    assert requests[1].inputs == {}
    assert requests[1].full_prompt.endswith("```text\nb\n```")
    for call in reversed(calls):
        step = stepper.answer(call, call.args[0].item.upper())
    assert step.calls[0].args[0].inputs == {"each": ["A", "B", "C"]}


def test_an_empty_list_completes_with_an_empty_list():
    result = run(fan(), worker=working([]))
    assert (result.outcome, result.nodes["after"].result) == ("succeeded", [])


@pytest.mark.parametrize(
    ("plan", "why"),
    [
        ("a, b", "the result of node 'plan' is no list: 'a, b'"),
        ({"a": 1}, "is no list"),
        (None, "is no list: None"),
        ([1, 2, 3], "the result of node 'plan' has 3 items, more than max_items=2"),
    ],
)
def test_what_cannot_be_fanned_out_fails_before_any_item_runs(plan, why):
    seen = []
    result = run(fan(max_items=2), worker=working(plan, seen=seen))
    assert (result.outcome, seen) == ("failed", ["plan#1"])
    assert why in result.reason


@pytest.mark.parametrize(
    ("nodes", "why"),
    [
        (lambda: [Node("a"), Node("b", for_each="a")], "not an input; add it to needs"),
        (lambda: [Node("a"), Node("b", "", ["a"], for_each="a", revises="a")], "does not go"),
        (lambda: [Node("a"), Node("b", "", ["a"], for_each="a", max_items=0)], "max_items"),
        (lambda: [Node("b[0]"), Node("b", "", ["b[0]"], for_each="b[0]")], "named like an item"),
    ],
)
def test_a_faulty_fan_out_is_refused(nodes, why):
    with pytest.raises(ConfigError, match=why):
        Graph(nodes())


def test_a_failed_item_lets_the_others_finish_and_is_retried_alone(log):
    def fails_on_two(request):
        return Escalate("no") if request.item == 2 else request.item

    result = run(fan(max_retries=1, backoff_ms=0), worker=working([1, 2, 3], fails_on_two), log=log)
    assert result.outcome == "failed"
    assert "1 of the 3 items of node 'each' did not complete; 'each[1]' ended" in result.reason
    assert (result.nodes["each"].result, result.nodes["after"].cause) == ([1, None, 3], "each[1]")
    assert result.nodes["each[1]"].sessions_spawned == 2

    assert retry_node(log, "each[1]", "Try harder.").reset == ["each[1]", "after"]
    seen = []
    result = resume(log, worker=working(None, lambda request: request.prompt, seen))

    assert seen == ["each[1]#3", "after#1"]
    assert result.nodes["after"].result == [1, "Try harder.\n\nDo it.", 3]
    assert replay(log).result == result


def test_a_new_plan_replaces_the_items(log):
    run(fan(), worker=working([1, 2, 3]), log=log)
    result = resume(log, Retry("plan"), worker=working([7]))
    assert result.nodes["after"].result == [14]
    assert statuses(result)["each[2]"] == "skipped"
    with pytest.raises(EventRefused, match="not among the items"):
        resume(log, Retry("each[2]"), worker=working([]))
    assert resume(log, Retry("plan"), worker=working([1] * 4)).nodes["after"].result == [2] * 4


def test_a_reviewers_feedback_reaches_every_item():
    def worker(request):
        if request.node_id == "review":
            return "fine" if all(request.inputs["each"]) else ReviseNeeded("more")
        return [1, 2] if request.node_id == "plan" else request.feedback

    graph = Graph([*fan().nodes[:2], Node("review", needs=["each"], revises="each")])
    assert run(graph, worker=worker).nodes["each"].result == ["more", "more"]


def test_each_item_has_its_own_gate_and_can_be_cancelled(log):
    worker = working([1, 2])
    assert run(fan(gate=True), worker=worker, log=log).waiting == ["each[0]", "each[1]"]
    with pytest.raises(EventRefused, match=r"'each\[0\]' is blocked"):
        resume(log, Retry("each"), worker=worker)
    resume(log, Approve("each[0]"), worker=worker)
    result = resume(log, CancelNode("each[1]"), worker=worker)
    assert (result.outcome, result.nodes["each"].result) == ("cancelled", [2, None])


def test_each_item_runs_the_nodes_loop():
    result = run(
        fan(loop=AutoLoop("Build it.")),
        worker=working(["x", "y"]),
        dispatcher={"each": lambda prompt, attempt: (current_call().node, "\ny\n" in prompt)},
        verifier=lambda built, attempt: Completed(built),
    )
    assert result.nodes["after"].result == [("each[0]", False), ("each[1]", True)]


@pytest.mark.parametrize("settings", [{"max_tokens": 90}, {"graph": {"max_tokens": 90}}])
def test_items_that_spend_their_whole_shares_keep_the_budget(settings):
    def spend(request):
        return Answer(request.share.tokens, Usage(request.share.tokens))

    result = run(fan(**settings), worker=working([1, 2, 3], spend))
    assert result.nodes["each"].result == [30, 30, 30]
    assert result.tokens_consumed == result.nodes["each"].tokens_consumed == 90


def test_a_raised_budget_runs_only_the_items_that_were_refused(log):
    seen = []
    worker = working([1, 2, 3], lambda request: Answer(request.item, Usage(10)), seen)
    graph = fan(graph={"max_tokens": 10, "max_parallel": 1})
    assert run(graph, worker=worker, log=log).nodes["each"].result == [1, None, None]
    result = resume(log, Extend({"max_tokens": 100}), worker=worker)
    assert result.nodes["after"].result == [1, 2, 3]
    assert seen == ["plan#1", "each[0]#1", "each[1]#1", "each[2]#1", "after#1"]


def test_the_log_grows_linearly(tmp_path):
    def size(count):
        log, plan = tmp_path / f"{count}.jsonl", [f"task {n:04}" for n in range(count)]
        run(fan(), worker=working(plan), log=log, fsync=False)
        return log.stat().st_size

    assert size(400) < 4.1 * size(100)


def test_it_is_bounded_by_the_cap_and_drawn(log):
    graph = fan(max_items=50, max_retries=1)
    assert prove(graph).max_calls == {"worker": 102}
    assert "for each of plan, at most 50" in draw(graph).dot()
    run(graph, worker=working([1, 2]), log=log)
    assert "2 completed" in draw(log).dot()


@pytest.mark.parametrize("seed", range(40))
def test_any_outcomes_and_commands_leave_the_items_and_their_node_in_agreement(seed):
    rng = random.Random(seed)
    nodes = [
        *fan(max_retries=rng.randrange(2), max_items=3).nodes[:2],
        Node("rival"),
        Node("again", needs=["each"], for_each="each"),
        Node("race", needs=["again", "rival"], join=rng.choice(["any", "all"]), revises="plan"),
    ]
    stepper = Stepper(Graph(nodes, max_parallel=rng.randint(1, 4), max_tokens=(limit := 12)))
    stepper.start()
    for _ in range(80):
        name = rng.choice(list(stepper.part_states))
        if stepper.pending and rng.random() < 0.8:
            call = rng.choice(stepper.pending)
            answer = Answer([0] * rng.randrange(5), Usage(1))
            signals = [answer] * 9 + [Escalate("no"), NeedApproval([]), ReviseNeeded(name)]
            stepper.answer(call, rng.choice(signals) if call.actor == "worker" else None)
        else:
            limit += 4
            commands = [Retry(name), Approve(name), CancelNode(name), Extend({"max_tokens": limit})]
            try:
                stepper.send(rng.choice([*commands * 4, Cancel()]))
            except EventRefused:
                continue
        states, ctx = stepper.part_states, stepper.context
        for parent in ("each", "again"):
            own = [state for part, state in states.items() if part.startswith(f"{parent}[")]
            unfinished = {"pending", "ready", "running", "blocked"}.intersection(own)
            assert bool(unfinished) == (states[parent] == "fanned_out")
            if states[parent] == "completed":
                assert own.count("completed") == len(ctx.nodes[parent].attempt.result)
        assert stepper.pending or stepper.rest


def test_random_runs_with_worktrees_keep_their_slots_and_reach_the_rare_transitions():
    taken = set()
    for seed in range(150):
        rng = random.Random(seed)
        nodes = [
            Node("plan"),
            Node("each", needs=["plan"], for_each="plan", worktree=True),
            Node("join", needs=["each"], max_tokens=rng.choice([None, 1])),
            Node("review", needs=["plan"], revises="plan", max_revisions=2),
            Node("race", needs=["join", "review"], join="any"),
        ]
        graph = Graph(nodes, max_parallel=3, max_time_ms=(limit := 10**6), hard_limits=True)
        stepper = Stepper(graph, clock=(clock := VirtualClock()))
        stepper.start()
        while stepper.pending:
            calls = stepper.pending
            call = rng.choices(calls, [0.2 if c.node == "review" else 1 for c in calls])[0]
            outcomes = {
                "worker": [Answer([1]), ReviseNeeded(str(rng.random()))][
                    : 1 + (call.node == "review")
                ],
                "open_worktree": [Opened()],
                "save_worktree": [Saved("files")],
                "merge_work": [Combined(True), Combined(True, "a conflict")],
                "resolve_conflict": [Resolved(True)],
                "check_merge": [MergeChecked(True), MergeChecked(False)],
                "settle_merge": [Settled()],
            }[call.actor]
            if call.budget_ms is not None and rng.random() < 0.05:
                clock.advance(limit)
                step = stepper.time_out(call)
            else:
                step = stepper.answer(call, rng.choice(outcomes))
            moves = [step.transition, *(transition for _, transition in step.moves)]
            taken |= {(each.source.name, each.event) for each in moves}
            states = [state for part, state in stepper.part_states.items() if "/" not in part]
            assert sum(map(states.count, ("running", "merging", "opening"))) <= 3
        assert stepper.result.outcome in ("succeeded", "failed", "waiting")
    rare = product(("merging", "opening", "saving", "fanned_out"), ("unneeded", "superseded"))
    assert taken >= {*rare, ("opening", "escalate"), ("merging", "escalate")}
