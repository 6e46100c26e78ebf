"""A price is never passed, and for a loop it is reached."""

from collections import Counter
from copy import deepcopy
from random import Random

import pytest
from hypothesis import given
from hypothesis import strategies as st
from support import random_runs

from loopchart import (
    AutoLoop,
    Extend,
    GoalLoop,
    Graph,
    NeedsContinuation,
    Node,
    Stepper,
    TaskResult,
    ValidatorLoop,
)
from loopchart.engine import SLEEP, Resume, Start
from loopchart.engine.execution import Execution
from loopchart.machines.graph import Approve, Escalate, RejectNode, Retry, ReviseNeeded, SendBack
from loopchart.machines.graph.signals import Answer, Opened
from loopchart.machines.judge.values import ApproveTests, Checked, JudgeConfig
from loopchart.machines.turns import Tell, TurnPolicy
from loopchart.runs.prices import most_after, price, without_retries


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


POLICY, DAY_MS = TurnPolicy(5), 86_400_000
JUDGED = {"judge": JudgeConfig(), "turn_policy": POLICY, "total_timeout_ms": DAY_MS}
AS_RUN = {
    "goal": GoalLoop("go", 3, **JUDGED),
    "auto": AutoLoop("go", 3, **JUDGED),
    "validator": ValidatorLoop("go", first_turn=True, turn_policy=POLICY, suppress_audit=True),
    "workflow": Graph(
        [
            Node("plan", gate=True, turn_policy=POLICY, timeout_ms=60_000),
            Node("a", needs=["plan"], loop=GoalLoop("", 3, **JUDGED), worktree=True),
            Node(
                "b",
                needs=["plan"],
                loop=AutoLoop("", 2, turn_policy=POLICY),
                for_each="plan",
                max_items=2,
            ),
            Node("review", needs=["a", "b"], revises="a", max_revisions=1),
        ],
        max_time_ms=DAY_MS,
        hard_limits=True,
    ),
}


def commands_for(run):
    if not isinstance(machine := run.machine, Graph):
        cap = machine.limits[0]
        return [Resume(), Tell("this"), ApproveTests(), Extend({cap: getattr(machine, cap) + 2})]
    names = list(run.root.context.nodes)
    verdicts = (e for n in names for e in (Approve(n), SendBack(n, "again"), Tell("this", n)))
    return [*verdicts, Resume(), Retry("a")]


@pytest.mark.parametrize(
    "seed", [0, *(pytest.param(n, marks=pytest.mark.proofs) for n in range(1, 6))]
)
@pytest.mark.parametrize("name", AS_RUN)
def test_no_later_run_passes_the_price_shown(name, seed):
    rng, run, priced = Random(seed), Execution(AS_RUN[name], "run"), 0
    while priced < 2:
        commands = commands_for(run) if run.started else []
        rng.shuffle(commands)
        prices = ((each, most) for each in commands if (most := most_after(run, each)))
        if (choice := next(prices, None)) is None:
            (run := Execution(AS_RUN[name], "run")).advance(Start("run"), 0)
            random_runs.to_rest(run, rng)
            continue
        (command, most), before_ms, priced = choice, run.elapsed_ms, priced + 1
        run.advance(command, run.now_ms)
        assert Counter(most.calls) <= Counter(without_retries(run.machine).bound().calls)
        for later in [*(deepcopy(run) for _ in range(20)), run]:
            asked, failed, _ = random_runs.to_rest(later, rng)
            assert asked - failed <= Counter(most.calls)
            assert most.time_ms is None or later.elapsed_ms - before_ms <= most.time_ms


def test_a_price_counts_the_saving_of_work_that_waits_at_a_later_gate():
    run = Execution(Graph([Node("a", gate=True), Node("b", gate=True, worktree=True)]), "run")
    run.advance(Start("run"), 0)
    while run.pending:
        call = next(iter(run.pending.values()))
        run.advance(Answer(1) if call.actor == "worker" else Opened(), 0, call)
    most = most_after(run, Approve("a"))
    assert (most.calls, most.time_ms) == ({"save_worktree": 1}, 600_000)


def test_a_judged_loop_is_priced_at_the_checks_that_are_left():
    stepper = Stepper(AutoLoop("go", 1, **JUDGED))
    stepper.start()
    to_rest(stepper, lambda call: Checked(passed=False) if call.actor == "judge" else "work")
    assert stepper.machine.bound().calls["judge"] == 21  # one is the baseline's
    most = most_after(stepper._execution, Extend({"max_iterations": 2}))
    assert most.calls == {"dispatcher": 1, "judge": 20}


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
