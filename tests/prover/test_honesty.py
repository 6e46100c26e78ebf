"""The prover says "proved" only of what it has seen."""

import pytest
from attrs import frozen
from support import pollers
from support.pollers import Poll, Polled, Poller, swap

from loopchart import Graph, Node, prove, run
from loopchart.engine import Actor, Call, Usage
from loopchart.engine.errors import ChartError
from loopchart.engine.prover import Declaration, Invariant, Slow
from loopchart.engine.prover.verify import explored_bound
from loopchart.machines.graph import edges
from loopchart.proving import bound_in_words
from loopchart.testing import Script


def declaring(**changes):
    @frozen
    class Declared(Poller):
        def declaration(self):
            return Poller.declaration(self)._replace(**changes)

    return Declared()


def test_a_users_machine_gets_every_figure():
    proof = prove(Poller())
    assert (proof.max_calls, proof.max_backoff_ms, proof.max_time_ms) == ({"probe": 3}, 2000, 2300)
    assert proof.endings == {"up": "success", "down": "failure"}
    assert bound_in_words(explored_bound(Poller(), 500)) == "3 probe calls, 2.3s in all"


def test_a_transition_that_the_configuration_rules_out_is_named():
    assert prove(Poller(0)).never_fire == (
        "probing --polled [tries_left]--> waiting",
        "waiting --woke--> probing",
    )


@pytest.mark.parametrize("machine", [Poller(1000), Graph.example()])
def test_at_the_state_limit_nothing_is_claimed(machine):
    proof = prove(machine, max_states=50)
    assert not proof
    assert (proof.verdict, proof.max_calls, proof.never_fire) == ("not proved", None, None)


@pytest.mark.parametrize(
    ("guard", "field"),
    [
        (lambda ctx, payload: len(ctx.seen) < 2, "Poll.seen"),
        (lambda ctx, payload: not ctx.has_seen_much(), "Poll.seen"),
        (lambda ctx, payload: ctx.notes.remarks < 2, "Notes.remarks"),
        (lambda ctx, payload: payload.hint_ms < 2, "Polled.hint_ms"),
        (lambda ctx, payload: ctx.tries < 2 or ctx.now_ms < 0, "Poll.now_ms"),
        (lambda ctx, payload: ctx.spent.tokens > 0, "Poll.spent"),
    ],
)
def test_a_guard_that_reads_an_undeclared_field_fails_the_proof(guard, field, monkeypatch):
    swap(monkeypatch, pollers.tries_left, guard)
    proof = prove(Poller())
    assert proof.verdict == "not proved"
    assert f"`tries_left` reads {field}," in proof.reason


def test_so_does_a_coordinating_hook(monkeypatch):
    swap(monkeypatch, edges.is_decided, lambda node: node.sessions_spawned < 5)
    assert "`follow_ups` reads NodeContext.sessions_spawned" in prove(Graph([Node("a")])).reason


def test_so_does_an_invariant():
    brief = Invariant("it is brief", lambda step, ctx, memory: len(ctx.seen) < 9)
    assert "'it is brief' reads Poll.seen" in prove(declaring(invariants=[brief])).reason


def into_the_counter(ctx, payload):
    ctx.seen.append(1)
    ctx.tries = len(ctx.seen)
    return Call(1000)


def into_the_wait(ctx, payload):
    ctx.tries += 1
    return Call(payload.hint_ms)


@pytest.mark.parametrize(
    ("rule", "action", "field"),
    [
        (pollers.wait, into_the_counter, "Poll.seen"),
        (pollers.wait, into_the_wait, "Polled.hint_ms"),
        (pollers.probe, lambda ctx, payload: Call(timeout_ms=9 + ctx.now_ms), "Poll.now_ms"),
    ],
)
def test_so_does_a_field_that_decides_by_way_of_an_action(rule, action, field, monkeypatch):
    swap(monkeypatch, rule, action)
    proof = prove(Poller())
    assert proof.verdict == "not proved"
    assert f"depends on {field}," in proof.reason


def free_on_one_hint(ctx, payload):
    ctx.tries += payload.hint_ms != 429
    return Call(1000)


def test_so_does_one_that_decides_only_at_a_value_that_the_action_names(monkeypatch):
    swap(monkeypatch, pollers.wait, free_on_one_hint)
    assert "depends on Polled.hint_ms," in prove(Poller()).reason


HINTED = {"reads": {Poll: ["tries"], Polled: ["ready", "hint_ms"]}}
TIMED = {
    "reads": {Poll: ["elapsed_ms"], Polled: ["ready"]},
    "outcomes": {"probe": [Polled(True), Slow(90, Polled(False))]},
}


@pytest.mark.parametrize(
    ("rule", "body", "changes", "message"),
    [
        (pollers.wait, free_on_one_hint, HINTED, "hint_ms=429.*for ever"),
        (pollers.wait, into_the_wait, HINTED, "max_backoff_ms is .*, not 10"),
        (
            pollers.tries_left,
            lambda ctx, payload: payload.hint_ms == 429 or ctx.tries < 2,
            HINTED,
            "hint_ms=429.*go on for longer",
        ),
        (
            pollers.ready,
            lambda ctx, payload: payload.ready and payload.hint_ms > 9,
            HINTED,
            r"`probing --polled \[ready\]--> up` fires",
        ),
        (
            pollers.tries_left,
            lambda ctx, payload: ctx.elapsed_ms < 1050,
            TIMED,
            r"returns Polled\(ready=False\), max_calls is {'probe': 3}, not {'probe': 2}",
        ),
    ],
)
def test_a_list_of_outcomes_that_leaves_out_a_worse_one_is_refused(
    rule, body, changes, message, monkeypatch
):
    swap(monkeypatch, rule, body)
    monkeypatch.setitem(Poller.actors, "probe", Actor(returns=(Polled,)))  # so it cannot time out
    with pytest.raises(ChartError, match=message):
        prove(declaring(**changes))


def test_a_budget_alone_does_not_end_a_loop_whose_calls_can_be_free(monkeypatch):
    @frozen
    class Paid(Polled):
        usage: Usage | None = None

    @frozen
    class Paying(Poller):
        events = {"polled": Paid}
        actors = {"probe": Actor(returns=(Paid,))}

        def declaration(self):
            outcomes = [Paid(True), Paid(False, usage=Usage(50))]
            return Declaration({"probe": outcomes}, {Poll: ["spent"], Paid: ["ready"]})

    swap(monkeypatch, pollers.tries_left, lambda ctx, payload: ctx.spent.tokens < 100)
    with pytest.raises(ChartError, match="for ever"):
        prove(Paying())


def test_an_exception_that_the_actor_tells_apart_is_tried(monkeypatch):
    def raised(error):
        return Polled(False, 429 if isinstance(error, ConnectionError) else 5)

    @frozen
    class Networked(Poller):
        actors = {"probe": Actor(returns=(Polled,), raised=raised)}

        def declaration(self):
            return Poller.declaration(self)._replace(**HINTED)

    swap(monkeypatch, pollers.tries_left, lambda ctx, p: ctx.tries < 2 + (400 < p.hint_ms < 500))
    with pytest.raises(ChartError, match=r"raises ConnectionError\(\), max_calls is {'probe': 4}"):
        prove(Networked())


def capped_wait(ctx, payload):
    ctx.tries += 1
    return Call(min(payload.hint_ms, 5))


def test_an_outcome_that_is_no_worse_need_not_be_listed(monkeypatch):
    swap(monkeypatch, pollers.wait, capped_wait)
    assert prove(declaring(**HINTED)).max_backoff_ms == 10


def test_a_free_cycle_is_shown_as_one(monkeypatch):
    swap(monkeypatch, pollers.wait, lambda ctx, payload: Call(1000))
    assert str(prove(Poller()).counterexample).splitlines() == [
        "  1. the run starts",
        "       idle --start--> probing",
        "       calls probe",
        "  2. probe returns Polled(ready=False)",
        "       probing --polled [tries_left]--> waiting",
        "       calls sleep for 1,000 ms",
        "  3. sleep ends",
        "       waiting --woke--> probing",
        "       calls probe",
        "     and again from step 2, for ever",
    ]


@pytest.mark.parametrize(
    ("rule", "bug", "reason"),
    [
        (pollers.wait, lambda ctx, payload: None, "stuck in 'waiting'"),
        (pollers.tries_left, lambda ctx, payload: 1 / (1 - ctx.tries), "ZeroDivisionError"),
    ],
)
def test_a_stuck_state_and_a_raising_rule_are_violations(rule, bug, reason, monkeypatch):
    swap(monkeypatch, rule, bug)
    proof = prove(Poller())
    assert proof.verdict == "violated"
    assert reason in proof.reason


def test_a_refused_outcome_is_a_violation(monkeypatch):
    transitions = Poller.blueprint.table.states["probing"].transitions
    monkeypatch.setitem(transitions, "polled", transitions["polled"][:2])
    assert "an outcome is refused" in prove(Poller()).reason


def test_nested_loops_that_differ_in_a_text_are_each_proved():
    @frozen
    class Moody(Poller):
        mood: str = "calm"

        def declaration(self):
            calm = Invariant("it is calm", lambda step, ctx, memory: ctx.config.mood == "calm")
            return Poller.declaration(self)._replace(invariants=[calm])

    proof = prove(Graph([Node("a", loop=Moody()), Node("b", loop=Moody(mood="wild"))]))
    assert proof.reason == "in the loop of 'b', it is not true that it is calm"


def test_a_promise_is_checked_of_the_result():
    proof = prove(declaring(promises={"it comes up": lambda result: result == "up"}))
    assert proof.reason == "it is not true that it comes up"


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        (Declaration()._asdict(), r"Declaration\(outcomes={'probe': \[Polled\(...\)\]}\)"),
        ({"outcomes": {"prob": []}}, "did you mean 'probe'"),
        ({"reads": {Poll: ["trys"]}}, "did you mean 'tries'"),
        ({"reads": {Poll: "tries"}}, "lists fields by attrs class"),
        ({"reads": {Poll: ["spent"]}}, "none of its outcomes has a usage"),
        ({"reads": {Poll: ["elapsed_ms"]}}, "none of its outcomes takes time"),
    ],
)
def test_a_faulty_declaration_says_what_to_change(changes, message):
    with pytest.raises(ChartError, match=message):
        prove(declaring(**changes))


def test_a_proof_leaves_the_classes_as_they_were():
    before = {kind: dict(vars(kind)) for kind in (Poll, Polled)}
    prove(Poller())
    assert {kind: dict(vars(kind)) for kind in before} == before
    assert run(Poller(), probe=Script(Polled(True))) == "up"
