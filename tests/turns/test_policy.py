"""The one turn policy, as each of the four charts follows it."""

import pytest

from loopchart import AutoLoop, Completed, Extend, GoalLoop, Graph, Node, Stepper, ValidatorLoop
from loopchart.engine import Resume, Usage
from loopchart.machines.goal import GoalVerdict, TaskResult
from loopchart.machines.graph import Answer
from loopchart.machines.turns import Question, TurnFailed, TurnPolicy
from loopchart.machines.validator import Attest, Reject, Respawned
from loopchart.testing import VirtualClock

POLICY, HOUR = TurnPolicy(), 3_600_000
OUTAGE, CRASH = TurnFailed("outage", "503"), TurnFailed("crash", "boom")


def validator(**settings):
    return ValidatorLoop("T", 1, suppress_audit=True, **settings)


def graph(budget_cost_usd=None, **settings):
    return Graph([Node("a", "go", **settings)], max_cost_usd=budget_cost_usd, hard_limits=True)


# Each has one iteration, and the outcomes that then end it well.
LOOPS = {
    "auto": (lambda **s: AutoLoop("go", 1, **s), ["x", Completed("x")]),
    "goal": (
        lambda **s: GoalLoop("go", 1, **s),
        [TaskResult(declared_done=True), GoalVerdict(True)],
    ),
    "worker": (lambda **s: validator(first_turn=True, **s), [Respawned(), Attest()]),
    "validator": (validator, [Attest()]),
    "node": (graph, [Answer("x")]),
}


class Loop:
    def __init__(self, kind, **settings):
        make, self._success = LOOPS[kind]
        self.stepper = Stepper(make(**{"turn_policy": POLICY} | settings), clock=VirtualClock())
        self.stepper.start()
        self.waits = []

    def answer(self, *outcomes):
        for outcome in outcomes:
            self.stepper.answer(self.stepper.pending[0], outcome)
            while self.stepper.pending and self.stepper.pending[0].actor == "sleep":
                self.waits.append(self.stepper.pending[0].args[0])
                self.stepper.answer(self.stepper.pending[0])
        return self

    def finish(self):
        return self.answer(*self._success).stepper.rest.kind

    @property
    def turns(self):
        return self.stepper.pending[0].part.context


@pytest.fixture(params=LOOPS)
def kind(request):
    return request.param


def test_an_outage_is_retried_with_backoff_and_costs_no_iteration(kind):
    loop = Loop(kind).answer(*[OUTAGE] * 4)
    assert loop.waits == [1000, 2000, 4000, 8000]
    assert loop.finish() == "success"


@pytest.mark.parametrize("limit_ms", [0, 1, 3000, 6 * HOUR, 100 * HOUR])
def test_it_is_waited_out_for_the_whole_limit_within_the_bound_and_can_go_on(kind, limit_ms):
    timeless = {"total_timeout_ms": None} if kind == "goal" else {}
    loop = Loop(kind, turn_policy=TurnPolicy(limit_ms), **timeless)
    while loop.stepper.pending:
        loop.answer(OUTAGE)
    assert sum(loop.waits) == limit_ms
    assert len(loop.waits) < max(loop.stepper.machine.bound().calls.values()) <= 60
    assert (loop.stepper.rest.word, "503" in loop.stepper.rest.reason) == ("suspended", True)
    loop.stepper.send(Resume())
    assert loop.answer(CRASH).finish() == "success"


def test_a_limit_is_waited_for_as_long_as_the_agent_says(kind):
    loop = Loop(kind).answer(TurnFailed("rate_limit", retry_after_ms=4 * HOUR))
    assert loop.waits == [4 * HOUR]
    loop.answer(TurnFailed("rate_limit", retry_after_ms=4 * HOUR))
    assert "resume when it lifts in 14400 s" in loop.stepper.rest.reason


@pytest.mark.parametrize("kind", ["auto", "goal", "worker", "node"])
def test_an_agent_and_its_fallback_take_turns_at_long_limits_only(kind):
    brief, long = (TurnFailed("rate_limit", "", ms, has_fallback=True) for ms in (60_000, 9 * HOUR))
    loop, used = Loop(kind), []
    for failed in long, brief, long, long:
        used.append(loop.answer(failed).turns.on_fallback)
    assert used == [True, True, False, True]
    assert loop.waits == [0, 60_000, 4000, 8000]


def test_a_crash_gets_two_quick_retries_and_a_refusal_none(kind):
    assert Loop(kind).answer(CRASH, OUTAGE, CRASH).finish() == "success"
    crashed, refused = (
        Loop(kind).answer(*[CRASH] * 3),
        Loop(kind).answer(TurnFailed("refused", "no")),
    )
    assert (crashed.waits, refused.waits) == ([1000, 1000], [])
    assert "boom" in crashed.stepper.rest.reason
    assert refused.stepper.rest.kind != "success"


def test_every_retry_looks_at_the_budget(kind):
    costly = TurnFailed("rate_limit", usage=Usage(1, 0.5))
    loop = Loop(kind, budget_cost_usd=1).answer(costly)
    assert loop.turns.turn_share().cost_usd == 0.5
    assert "cost budget is spent" in loop.answer(costly).stepper.rest.reason


def test_a_turn_of_unknown_spend_allows_one_more_until_a_person_raises_the_budget(kind):
    unknown = TurnFailed("interrupted", usage=Usage(incomplete_turns=1, unknown_turns=1))
    loop = Loop(kind, budget_cost_usd=1).answer(unknown, unknown)
    assert "reported no usage for 2 turns" in loop.stepper.rest.reason
    loop.stepper.send(Extend({"max_cost_usd" if kind == "node" else "budget_cost_usd": 2}))
    assert loop.finish() == "success"


@pytest.mark.parametrize(
    "faults", [[TurnFailed("lost_conversation")], [CRASH] * 2, [OUTAGE] * 6], ids=len
)
def test_a_conversation_that_is_lost_or_keeps_failing_is_replaced_with_an_account(faults):
    loop = Loop("goal")
    loop.stepper.send(Extend({"max_iterations": 3}))
    loop.answer(TaskResult(text="The lexer is ported."), *faults[:-1])
    assert loop.turns.conversation == 0
    prompt = loop.answer(faults[-1]).stepper.pending[0].args[0].objective
    assert (loop.turns.conversation, prompt[:2]) == (1, "go")
    assert "The lexer is ported." in prompt
    assert "lexer" not in loop.answer(TaskResult()).stepper.pending[0].args[0].objective


def test_a_validators_failures_leave_the_workers_conversation_and_the_rejection():
    loop = Loop("validator")
    loop.stepper.send(Extend({"validator_retry_max": 2}))
    loop.answer(Reject("no"), Respawned())
    request = loop.stepper.pending[0].args[0]
    assert loop.answer(CRASH, CRASH).stepper.pending[0].args[0] == request
    assert (loop.turns.conversation, loop.turns.attempt) == (0, 2)


@pytest.mark.parametrize("kind", ["auto", "worker", "validator", "node"])
def test_a_question_waits_for_a_person(kind):
    loop = Loop(kind).answer(Question("Which database?"))
    assert (loop.stepper.rest.word, loop.stepper.pending) == ("question", ())
    assert "Which database?" in loop.stepper.rest.reason
    if kind == "auto":  # the turn that asked was its one iteration
        loop.stepper.send(Extend({"max_iterations": 2}))
    loop.stepper.send(Resume())
    assert loop.finish() == "success"


def test_a_return_to_earlier_files_is_no_progress_and_a_stall_can_go_on():
    stepper = Stepper(GoalLoop("go"))
    stepper.start()
    for files in "abab":
        assert stepper.send(TaskResult(fingerprint=files)).target == "working"
    stepper.send(TaskResult(fingerprint="a"))
    assert (stepper.rest.status, stepper.rest.word) == ("blocked", "stalled")
    assert stepper.send(Resume()).calls[0].args[0].iteration == 6


def test_shares_that_are_out_never_add_up_to_more_than_is_left():
    nodes = [Node("first"), Node("free", spends=False)]
    nodes += [Node(name, needs=["free"]) for name in "bc"]
    stepper = Stepper(Graph(nodes, max_cost_usd=10))
    stepper.start()

    def shares():
        return {call.node: call.args[0].share.cost_usd for call in stepper.pending}

    assert shares()["first"] == 5  # the rest is for whatever comes after `free`
    stepper.answer(stepper.pending[1], Answer(""))
    assert shares() == {"first": 5, "b": 2.5, "c": 2.5}


def test_each_node_that_one_stop_has_cut_off_gets_one_more_turn():
    nodes = [Node(name, turn_policy=POLICY) for name in "abc"]
    stepper = Stepper(Graph(nodes, max_cost_usd=9))
    stepper.start()

    def cut_off(call):
        stepper.report(call, Usage(incomplete_turns=1, unknown_turns=1))
        stepper.answer(call, TurnFailed("interrupted"))

    for call in stepper.pending:
        cut_off(call)
    for wait in stepper.pending:
        stepper.answer(wait)
    assert [call.args[0].share.cost_usd for call in stepper.pending] == [3, 3, 3]
    cut_off(stepper.pending[0])
    assert stepper.part_states["a"] == "escalated"
