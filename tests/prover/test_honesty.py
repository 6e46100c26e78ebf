"""The prover says "proved" only of what it has seen."""

from pathlib import Path

import pytest
from attrs import field, frozen
from attrs.validators import ge, le
from support import pollers
from support.pollers import Poll, Polled, Poller, swap

from loopchart import Graph, Node, prove, run
from loopchart.engine import Actor, Call, Rest
from loopchart.engine.errors import ChartError
from loopchart.engine.prover import Invariant
from loopchart.engine.prover.verify import explored_bound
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


def test_the_fields_that_decide_are_found_without_a_declaration(monkeypatch):
    swap(monkeypatch, pollers.tries_left, lambda ctx, payload: not ctx.has_seen_much())
    assert prove(Poller()).max_calls == {"probe": 4}


def test_so_is_one_that_only_the_reason_for_an_ending_loops_over():
    @frozen
    class Explaining(Poller):
        def rest(self, state, ctx):
            for _ in ctx.seen:
                return Rest(state, Poller.rest(self, state, ctx).kind, "it answered")
            return Poller.rest(self, state, ctx)

    assert prove(Explaining()).verdict == "proved"


def test_so_are_those_that_an_invariant_reads():
    brief = Invariant("it is brief", lambda step, ctx, memory: len(ctx.seen) < 2)
    assert prove(declaring(invariants=[brief])).reason == "it is not true that it is brief"


def wait_as_told(ctx, payload):
    ctx.tries += 1
    return Call(payload.hint_ms)


def capped_wait(ctx, payload):
    ctx.tries += 1
    return Call(min(payload.hint_ms, 700))


def test_a_wait_that_an_actor_asks_for_needs_a_cap(monkeypatch):
    swap(monkeypatch, pollers.wait, wait_as_told)
    proof = prove(Poller())
    assert proof.verdict == "not proved"
    assert "Polled.hint_ms says. Cap it with `min`" in proof.reason
    swap(monkeypatch, pollers.wait, capped_wait)
    assert prove(Poller()).max_backoff_ms == 1400


def test_a_validator_on_the_field_is_such_a_cap(monkeypatch):
    @frozen
    class Capped:
        ready: bool
        hint_ms: int = field(validator=[ge(0), le(300)])

    @frozen
    class Checked(Poller):
        events = {"polled": Capped}
        actors = {"probe": Actor(returns=(Capped,))}

    swap(monkeypatch, pollers.wait, wait_as_told)
    assert prove(Checked()).max_backoff_ms == 600


def test_time_alone_ends_a_loop_that_waits_in_every_round(monkeypatch):
    swap(monkeypatch, pollers.tries_left, lambda ctx, payload: ctx.elapsed_ms < 4500)
    assert prove(Poller()).max_calls == {"probe": 6}


def test_ignoring_the_counter_loses_the_proof_and_does_not_falsify_it():
    proof = prove(declaring(ignores={Poll: ["tries"]}))
    assert proof.verdict == "not proved"
    assert "Poll.tries" in proof.reason


def test_a_machine_that_starts_by_waiting_counts_what_follows(sh):
    source = Path(pollers.__file__).read_text().replace("Success, calls", "Pause, Success, calls")
    waits = "asking = Pause()\n    start = idle.to(asking)\n    resume = asking.to(probing,"
    sh.write("asks.py", source.replace("start = idle.to(probing,", waits))
    assert "most calls  probe 3, once a person has answered" in sh("prove", "asks:Poller").out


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
    transitions = Poller.compiled.table.states["probing"].transitions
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
        ({"outcomes": {"prob": []}}, "did you mean 'probe'"),
        ({"reads": {Poll: ["trys"]}}, "did you mean 'tries'"),
        ({"reads": {Poll: "tries"}}, "lists fields by class"),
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
