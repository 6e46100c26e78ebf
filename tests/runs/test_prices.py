"""A price is never passed, and for a loop it is reached."""

from collections import Counter

import pytest
from hypothesis import given
from hypothesis import strategies as st

from loopchart import (
    AutoLoop,
    Extend,
    GoalLoop,
    Graph,
    NeedsContinuation,
    Node,
    Stepper,
    TaskResult,
)
from loopchart.engine import SLEEP, Resume
from loopchart.machines.graph import Approve, Escalate, RejectNode, Retry, ReviseNeeded, SendBack
from loopchart.machines.turns import Tell, TurnPolicy
from loopchart.runs.prices import most_after, price


def to_rest(stepper, answer):
    made = Counter()
    while stepper.pending:
        call = stepper.pending[0]
        made[call.actor] += 1
        stepper.answer(call, None if call.actor == SLEEP else answer(call))
    return made


def test_a_raised_cap_is_priced_at_the_turns_that_it_adds():
    def never_done(call):
        return NeedsContinuation(1, "again") if call.actor == "verifier" else 1

    stepper, more = Stepper(AutoLoop("go", 3)), Extend({"max_iterations": 7})
    stepper.start()
    to_rest(stepper, never_done)
    most = most_after(stepper._execution, more)
    assert price(stepper._execution, more) == "at most 4 agent turns and 4 checks more"
    stepper.send(more)
    assert to_rest(stepper, never_done) == most.calls


def test_a_question_is_priced_at_what_is_left_of_the_turns_and_the_time():
    stepper = Stepper(GoalLoop("go", 5, total_timeout_ms=7_800_000))
    stepper.start()
    stepper.answer(stepper.pending[0], TaskResult("blocked"))
    words = price(stepper._execution, Resume())
    assert words == "at most 4 agent turns and 4 checks more, in 2h10m"
    assert stepper.state == "blocked"


def test_a_nodes_question_is_priced_at_what_its_loop_has_left():
    loop = GoalLoop("go", 5, turn_policy=TurnPolicy())
    stepper = Stepper(Graph([Node("a", loop=loop), Node("b", needs=["a"], loop=loop)]))
    stepper.start()
    stepper.answer(stepper.pending[0], TaskResult("blocked"))
    assert most_after(stepper._execution, Tell("the second")).calls["runner"] == 4 + 5


RELEASE = Graph(
    [
        Node("plan", gate=True, max_retries=1, timeout_ms=60_000),
        Node("build", needs=["plan"], max_retries=1, timeout_ms=60_000),
        Node("review", needs=["build"], revises="build", max_revisions=2, timeout_ms=60_000),
        Node("ship", needs=["review"], gate=True, timeout_ms=60_000),
    ]
)


@pytest.mark.parametrize(
    ("verdict", "launches"),
    [(Approve("plan"), 10), (SendBack("plan", "again"), 12), (RejectNode("plan"), 0)],
)
def test_each_verdict_at_a_gate_has_its_own_price(verdict, launches):
    stepper = Stepper(RELEASE)
    stepper.start()
    to_rest(stepper, lambda call: "ok")
    assert most_after(stepper._execution, verdict).calls.get("worker", 0) == launches
    assert price(stepper._execution, Approve("ship")) is None


@given(st.randoms(use_true_random=False))
def test_no_run_passes_the_price_of_any_command_along_its_way(random):
    def outcome(call):
        revise = ReviseNeeded(str(call.number)) if call.node == "review" else "ok"
        return random.choice(["ok", revise, revise, Escalate("no")])

    stepper, left = Stepper(RELEASE), RELEASE.bound().calls["worker"]
    stepper.start()
    for _ in range(8):
        made = to_rest(stepper, outcome)["worker"]
        left -= made
        assert left >= 0
        command = Retry(random.choice(RELEASE.nodes).id)
        if waiting := stepper.result.waiting:
            command = random.choice([Approve(waiting[0]), SendBack(waiting[0], "again")])
        most = most_after(stepper._execution, command).calls.get("worker", 0)
        left = min(most, left) if isinstance(command, Approve) else most
        stepper.send(command)


def test_a_gate_shows_its_own_diff_and_the_prices(sh):
    flow = """
    [nodes.aside]
    command = "echo unrelated > other"
    [nodes.edit]
    command = "echo 'new line' > file"
    needs = ["aside_ok"]
    [nodes.aside_ok]
    gate = true
    needs = ["aside"]
    [nodes.ok]
    gate = true
    needs = ["edit"]
    [nodes.ship]
    command = "true"
    needs = ["ok"]
    """
    sh.write("flow.toml", flow)
    assert "+unrelated" in sh("graph", "run", "flow.toml", code=8).out
    shown = sh("approve", "last", code=8).out
    assert ("+new line" in shown, "+unrelated" in shown) == (True, False)
    assert "approve ok: at most 1 node run more" in shown
