"""A log outlives the code: rewording, edited actions, new versions, and their migrations."""

import json
import os
import subprocess
import sys
import threading
from pathlib import Path

import pytest
from attrs import define, evolve, frozen
from hypothesis import given, settings
from hypothesis import strategies as st
from statemachine import State, StateMachine
from support.errand import Errand
from support.logs import records, write_chained
from support.scenarios import SCENARIOS

from loopchart import (
    AutoLoop,
    GoalLoop,
    Graph,
    LogError,
    NeedsContinuation,
    Node,
    Stepper,
    TaskResult,
    Usage,
    fork,
    replay,
    resume,
    run,
    write_report,
)
from loopchart.audit import ReplayMismatch
from loopchart.engine import (
    Actor,
    Call,
    Cancel,
    Context,
    Failure,
    Machine,
    Migration,
    Pause,
    Success,
    calls,
)
from loopchart.engine.errors import ActorError, ChartError, ConfigError
from loopchart.machines.goal import prompts
from loopchart.machines.graph import Approve
from loopchart.testing import Script, VirtualClock, assert_replays

RELEASED = Path(__file__).parents[1] / "logs" / "0.1.0"


@frozen
class Drafted:
    text: str


@frozen
class Scored:
    score: int


@frozen
class Article:
    status: str
    rounds: int
    text: object


@define
class Desk(Context):
    rounds: int = 0
    text: object = ""


def editing(prompt="Write.", bar=8, keep=str, step=1, version=1, migrations=(), **attributes):
    """A user's machine, as it stands after some edits."""

    def good_enough(ctx, payload):
        return payload.score >= bar

    def rounds_left(ctx, payload):
        return ctx.rounds < ctx.config.max_rounds

    @calls("writer")
    def ask_writer(ctx, payload):
        ctx.rounds += step
        return Call(prompt, ctx.rounds)

    @calls("reviewer")
    def ask_reviewer(ctx, payload):
        ctx.text = keep(payload.text)
        return Call(payload.text)

    class Chart(StateMachine):
        idle = State(initial=True)
        drafting = State()
        reviewing = State()
        approved = Success()
        gave_up = Failure()
        start = idle.to(drafting, on=ask_writer)
        drafted = drafting.to(reviewing, on=ask_reviewer)
        scored = (
            reviewing.to(approved, cond=good_enough)
            | reviewing.to(drafting, cond=rounds_left, on=ask_writer)
            | reviewing.to(gave_up)
        )

    body = {
        "__annotations__": {"max_rounds": int},
        "max_rounds": 3,
        "version": version,
        "migrations": dict(migrations),
        "chart": Chart,
        "context": Desk,
        "events": {"drafted": Drafted, "scored": Scored},
        "actors": {
            "writer": Actor(returns=(Drafted,), wrap=Drafted),
            "reviewer": Actor(returns=(Scored,), wrap=Scored),
        },
        "result": lambda self, state, ctx: Article(state, ctx.rounds, ctx.text),
    }
    return frozen(type("Editing", (Machine,), body | attributes))


def write(prompt, round):
    return f"draft {round}"


def finish(log, *scores, machine=None):
    return run((machine or editing())(), writer=write, reviewer=Script(*scores), log=log)


def park(log):
    """Round 1 scored 6, and the call for round 2 is pending."""
    writer = Script("draft 1", OSError("down"))
    with pytest.raises(ActorError):
        run(editing()(), writer=writer, reviewer=Script(6), log=log)


SECOND = {"version": 2, "migrations": {1: Migration()}}

# Wording


def test_a_reworded_prompt_is_reported_and_only_a_strict_replay_fails(log):
    result, reworded = finish(log, 6, 9), editing("Write well.")
    replayed = replay(log, machine=reworded)
    assert replayed.result == assert_replays(log, machine=reworded) == result
    assert [(each.step, each.recorded, each.replayed) for each in replayed.differences] == [
        (1, "Write.", "Write well."),
        (3, "Write.", "Write well."),
    ]
    assert replay(log, machine=editing(), strict=True).differences == ()
    with pytest.raises(ReplayMismatch, match=r"step 1 .*\n.*Write\..*\n.*Write well"):
        replay(log, machine=reworded, strict=True)
    with pytest.raises(AssertionError, match="Only the wording differs"):
        assert_replays(log, machine=reworded, strict=True)


def test_a_pending_call_keeps_its_words_and_new_calls_use_the_new_ones(log):
    park(log)
    writer = Script("draft 2", "draft 3")
    result = resume(log, machine=editing("Write well."), writer=writer, reviewer=Script(6, 9))
    assert writer.calls == [("Write.", 2), ("Write well.", 3)]
    assert replay(log, machine=editing("Write better.")).result == result


def test_one_more_space_in_the_guidance_leaves_a_released_goal_as_it_was(monkeypatch):
    log = RELEASED / "library-goal-killed.jsonl"
    recorded = records(log)[0]["calls"][0]["args"][0]["guidance"]
    monkeypatch.setattr(prompts, "GOAL_COMPLETION_GUIDANCE", f"{recorded} ")
    replayed = replay(log)
    assert replayed.pending[0].args[0].guidance == recorded
    assert f"{recorded} " in [each.replayed for each in replayed.differences]


def test_the_command_line_reports_wording_and_fails_on_it_only_if_strict(log, sh):
    run(
        AutoLoop("go", 1),
        dispatcher=Script(1),
        verifier=Script(NeedsContinuation(1, "again")),
        log=log,
    )
    header, *steps = map(json.loads, log.read_bytes().splitlines())
    steps[0]["calls"][0]["args"][0] = "go on"
    steps[-1]["rest"]["reason"] = "out of turns"
    write_chained(log, [header, *steps])
    out = sh("replay", log).out
    assert all(text in out for text in ("differs in 2 texts", "was 'go on'", "now 'go'"))
    assert "go on" in sh("replay", log, "--strict", code=14).err
    assert replay(log).rest.reason == "out of turns"


# Results


def test_an_edited_action_never_gives_another_result(log):
    result = finish(log, 9)
    shouting = replay(log, machine=editing(keep=str.upper))
    assert (shouting.result, shouting.result_is_recorded) == (result, True)
    assert [each.where for each in shouting.differences] == ["result.text"]
    assert resume(log, machine=editing(keep=str.upper)) == result
    for reopen in (replay, resume):
        with pytest.raises(ReplayMismatch, match=r"result\.text.*draft 1.*\n.*result\.text\":7"):
            reopen(log, machine=editing(keep=len))


def test_a_long_text_is_not_stored_again_in_the_result_and_is_still_vouched_for(log):
    text = os.urandom(20_000).hex()
    result = run(editing()(), writer=Script(text), reviewer=Script(9), log=log)
    assert len(log.read_bytes().splitlines()[-1]) < 1000
    assert replay(log, machine=editing()).result == result
    with pytest.raises(ReplayMismatch):
        replay(log, machine=editing(keep=str.upper))


class Opaque:
    def __init__(self, text):
        self.text, self.lock = text, threading.Lock()


def test_a_result_that_cannot_be_stored_is_returned_and_replayed_or_refused(log):
    assert finish(log, 9, machine=editing(keep=Opaque)).text.text == "draft 1"
    assert replay(log, machine=editing(keep=Opaque)).result.text.text == "draft 1"
    with pytest.raises(ReplayMismatch, match="could not be stored"):
        resume(log, machine=editing(keep=lambda text: Opaque(text.upper())))


def test_a_machine_that_gives_no_result_is_still_stepped_and_replayed(log):
    broken = editing(result=lambda self, state, ctx: 1 / 0)
    with Stepper(broken(), log=log) as stepper:
        stepper.answer(stepper.answer(stepper.start().calls[0], "draft").calls[0], 9)
    replayed = replay(log, machine=broken)
    assert (replayed.rest.status, replayed.result_is_recorded) == ("approved", False)


def test_a_result_with_a_set_replays_in_a_process_that_orders_it_otherwise(log):
    program = """
import sys, test_versions as t
for keep, log in ((set, sys.argv[1]), (lambda text: t.Opaque(set(text)), sys.argv[1] + "2")):
    if not t.os.path.exists(log):
        t.finish(log, 9, machine=t.editing(keep=keep))
    assert t.replay(log, machine=t.editing(keep=keep), strict=True).result_is_recorded
"""
    path = os.pathsep.join(map(str, Path(__file__).parents[:2]))
    for seed in "12":
        env = os.environ | {"PYTHONHASHSEED": seed, "PYTHONPATH": path}
        subprocess.run([sys.executable, "-c", program, log], env=env, check=True)


def test_usage_that_comes_after_the_ending_is_in_the_recorded_result(log):
    with Stepper(GoalLoop("go"), log=log) as stepper:
        [call] = stepper.start().calls
        stepper.send(Cancel())
        stepper.answer(call, TaskResult(tokens=7))
    replayed = replay(log, strict=True)
    assert (replayed.result, replayed.result.cumulative_tokens) == (stepper.result, 7)


def test_a_log_of_format_1_says_that_it_holds_no_result(sh):
    log = RELEASED / "library-own-finished.jsonl"
    assert not replay(log, machine=Errand).result_is_recorded
    assert "result" in sh("replay", RELEASED / "cli-goal-finished.jsonl").out


def test_a_log_with_many_gates_grows_linearly(tmp_path):
    sizes = []
    for gates in (50, 200):
        log = tmp_path / f"{gates}.jsonl"
        graph = Graph([Node(f"n{each}", gate=True) for each in range(gates)])
        run(graph, worker=lambda request: "done", log=log, fsync=False)
        for half in (range(0, gates, 2), range(1, gates, 2)):
            with Stepper.open(log, fsync=False) as stepper:
                for each in half:
                    stepper.send(Approve(f"n{each}"))
        assert replay(log, strict=True).result == stepper.result
        sizes.append(log.stat().st_size)
    assert sizes[1] < 4.2 * sizes[0]


@frozen
class Next:
    value: object


def keep_next(ctx, payload):
    ctx.text = payload.value


class Pausing(StateMachine):
    idle = State(initial=True)
    paused = Pause()
    done = Success()
    start = idle.to(paused)
    next = paused.to.itself(on=keep_next)
    cancel = paused.to(done)


@frozen
class Echo(Machine):
    chart = Pausing
    context = Desk
    events = {"next": Next}

    def result(self, state, ctx):
        return ctx.text


SIMILAR = st.recursive(
    st.sampled_from([None, 2, "", "a", "ab", "abc"]),
    lambda inner: st.lists(inner, max_size=4) | st.dictionaries(st.sampled_from("xyz"), inner),
    max_leaves=6,
)


@settings(max_examples=40)
@given(st.lists(st.lists(SIMILAR, min_size=1, max_size=3), min_size=1, max_size=3))
def test_the_result_at_every_pause_is_recorded(tmp_path_factory, sittings):
    log = tmp_path_factory.mktemp("log") / "run.jsonl"
    run(Echo(), log=log, fsync=False)
    for values in sittings:
        with Stepper.open(log, machine=Echo, fsync=False) as stepper:
            sent = [(stepper.send(Next(value)).number, value) for value in values]
        for number, value in sent:
            replayed = replay(log, machine=Echo, until=number, strict=True)
            assert (replayed.result, replayed.result_is_recorded) == (value, True)


# Versions


@pytest.mark.parametrize("edit", [{"bar": 5}, {"step": 2}])
def test_another_decision_or_number_under_the_same_version_says_what_to_do(edit, log):
    finish(log, 6, 6, 6)
    with pytest.raises(ReplayMismatch, match=r"`version = 2`.*\{1: Migration\(\)\}"):
        replay(log, machine=editing(**edit))


def test_a_mismatch_names_the_first_differing_step(log):
    finish(log, 4, 6, 6)
    with pytest.raises(ReplayMismatch, match=r"step 5 .*\n.*drafting.*\n.*approved") as caught:
        replay(log, machine=editing(bar=5))
    error = caught.value
    assert (error.step, error.recorded["to"], error.replayed["to"]) == (5, "drafting", "approved")


@pytest.mark.parametrize("edit", [{"bar": 5}, {"step": 2}, {"keep": len}])
def test_an_ended_run_keeps_its_ending_and_result_under_a_new_version(edit, log):
    result, before = finish(log, 6, 6, 6), log.read_bytes()
    replayed = replay(log, machine=editing(**edit, **SECOND))
    assert (replayed.rest.status, replayed.result, replayed.migrated) == ("gave_up", result, True)
    assert resume(log, machine=editing(**edit, **SECOND)) == result
    assert log.read_bytes() == before


def test_a_parked_run_goes_on_under_the_new_rules_and_the_mixed_log_opens(log, tmp_path, sh):
    park(log)
    second = editing(bar=5, **SECOND)
    result = resume(log, machine=second, writer=write, reviewer=Script(6))
    assert result == Article("approved", 2, "draft 2") == replay(log, machine=second).result
    [upgraded] = [each for each in records(log) if "upgrade" in each]
    assert (upgraded["note"], upgraded["upgrade"]["versions"]) == ("resumed", {"Editing": 2})
    assert "approved" in sh("show", log).out
    write_report(log, tmp_path / "run.html")

    with pytest.raises(ReplayMismatch, match="`version = 3`"):
        replay(log, machine=editing(bar=7, **SECOND))
    third = editing(bar=7, version=3, migrations={1: Migration(), 2: Migration()})
    assert replay(log, machine=third).result == result
    with pytest.raises(LogError, match=r"version 2 of Editing, and this is version 1.*newer code"):
        replay(log, machine=editing())

    for step in (3, upgraded["n"] + 1):
        fork(log, step, child := tmp_path / f"fork{step}.jsonl")
        forked = resume(child, machine=third, writer=write, reviewer=Script(6, 7))
        assert forked == Article("approved", 3, "draft 3") == replay(child, machine=third).result


def test_a_nested_loop_has_a_version_of_its_own(log):
    with Stepper(Graph([Node("edit", loop=editing()())]), log=log) as stepper:
        stepper.answer(stepper.answer(stepper.start().calls[0], "draft 1").calls[0], 6)
    with pytest.raises(ReplayMismatch, match="give Editing `version = 2`"):
        replay(log, machine=editing(bar=5))
    one_more = Migration(config=lambda old: {"max_rounds": old["max_rounds"] + 1})
    second = editing(bar=5, version=2, migrations={1: one_more})
    result = resume(log, machine=second, writer=write, reviewer=Script(4, 4, 5))
    assert result.nodes["edit"].result == Article("approved", 4, "draft 4")
    assert replay(log, machine=second).result == result


def test_a_version_with_no_migration_is_refused(log):
    finish(log, 9)
    with pytest.raises(LogError, match="no migration from 1"):
        replay(log, machine=editing(version=2))


@pytest.mark.parametrize(
    ("version", "migrations"), [(1, {1: Migration()}), (3, {1: Migration()}), (2, [Migration()])]
)
def test_migrations_that_do_not_lead_to_the_version_are_refused(version, migrations):
    with pytest.raises(ChartError, match="migration"):
        type("Wrong", (Errand,), {"version": version, "migrations": migrations})


def test_a_field_may_be_called_version(log):
    @frozen
    class Release(Errand):
        version: str = "1.2"

    result = run(Release(), fetch=Script(1), log=log)
    assert replay(log, machine=Release).result == result


@frozen
class Graded:
    percent: int
    usage: Usage | None = None


@frozen
class Piece:
    status: str
    rounds: int
    body: str
    by: str = "nobody"


def passes(ctx, payload):
    return payload.percent >= 50


@calls("author")
def ask_author(ctx, payload):
    ctx.rounds += 1
    return Call(ctx.rounds, "Compose.")


@calls("reviewer")
def ask_grader(ctx, payload):
    ctx.text = payload.text
    return Call(payload.text)


class Rebuilt(StateMachine):
    """Renamed, nested, with an eventless choice, and with no way left to give up."""

    idle = State(initial=True)

    class working(State.Compound):
        composing = State(initial=True, enter=ask_author)
        grading = State()
        deciding = State()
        drafted = composing.to(grading, on=ask_grader)
        graded = grading.to(deciding)

    approved = Success()
    dropped = Failure()
    start = idle.to(working)
    working.states[2].to(approved, cond=passes)
    working.states[2].to(working.states[0])
    cancel = working.to(dropped)


TO_REBUILT = Migration(
    states={"drafting": "composing", "reviewing": "grading", "gave_up": "dropped"},
    events={"scored": "graded"},
    actors={"writer": "author"},
    config=lambda old: {"house": f"{old['max_rounds']} rounds"},
    payloads={"scored": lambda old: {"percent": old["score"] * 10}},
    arguments={"writer": lambda old: old[::-1]},
    result=lambda old: {"body": old.pop("text"), **old},
    transitions={("reviewing", "scored", "gave_up"): []},
)


def rebuilt(migration=TO_REBUILT):
    @frozen
    class Editing(Machine):
        house: str
        version = 2
        migrations = {1: migration}
        chart = Rebuilt
        context = Desk
        events = {"drafted": Drafted, "graded": Graded}
        actors = {
            "author": Actor(returns=(Drafted,), wrap=Drafted),
            "reviewer": Actor(returns=(Graded,), wrap=Graded),
        }

        def result(self, state, ctx):
            return Piece(state, ctx.rounds, ctx.text)

    return Editing


def test_a_parked_run_goes_on_in_a_rebuilt_chart(log, tmp_path):
    park(log)
    author = Script("draft 2", "draft 3")
    result = resume(log, machine=rebuilt(), author=author, reviewer=Script(40, 50))
    assert author.calls == [(2, "Write."), (3, "Compose.")]
    replayed = replay(log, machine=rebuilt())
    assert replayed.result == result == Piece("approved", 3, "draft 3")
    assert (replayed.machine.house, replayed.chart_changed) == ("3 rounds", False)
    write_report(log, page := tmp_path / "run.html")
    assert all(state in page.read_text() for state in ("drafting", "composing"))


def test_a_transition_that_is_gone_is_named_in_the_migration(log):
    finish(log, 6, 6, 6)
    replayed = replay(log, machine=rebuilt())
    assert (replayed.state, replayed.rest.status) == ("dropped", "gave_up")
    assert replayed.result == Piece("gave_up", 3, "draft 3")
    with pytest.raises(ReplayMismatch, match="no transition on 'graded' leads from 'grading'"):
        replay(log, machine=rebuilt(evolve(TO_REBUILT, transitions={})))


def test_a_migration_that_leaves_something_out_is_refused(log):
    finish(log, 9)
    with pytest.raises(ReplayMismatch, match=r"calls \['author'\], not \['writer'\]"):
        replay(log, machine=rebuilt(evolve(TO_REBUILT, actors={})))
    with pytest.raises(LogError, match="Migration with `config=`"):
        replay(log, machine=rebuilt(evolve(TO_REBUILT, config=None)))
    with pytest.raises(ReplayMismatch, match=r"result\.text"):
        resume(log, machine=rebuilt(evolve(TO_REBUILT, result=None)))


# Names


def test_two_classes_under_one_name_are_refused(log):
    one, other = editing(), editing(bar=5)
    nests_both = Graph([Node("a", loop=one()), Node("b", loop=other())])
    with pytest.raises(ConfigError, match="two classes are named 'Editing'"):
        Stepper(nests_both, log=log)
    with pytest.raises(ConfigError, match="two classes are named 'goal'"):
        finish(log, 9, machine=editing(name="goal"))
    assert not log.exists()

    result = finish(log, 9, machine=one)
    for classes in ([one, other], [one, editing(name="auto")]):
        with pytest.raises(ConfigError, match="two classes are named"):
            replay(log, machine=classes)
    assert replay(log, machine=[other, other, GoalLoop]).result == result


@pytest.mark.parametrize("name", ["auto", "validator", "goal", "graph"])
def test_following_todays_own_steps_rebuilds_the_same_run(name, log):
    machine, actors = SCENARIOS[name]
    result = run(machine, log=log, fsync=False, clock=VirtualClock(), **actors)
    header, *steps = map(json.loads, log.read_bytes().splitlines())
    write_chained(older := log.with_name("older.jsonl"), [header | {"versions": {}}, *steps])
    for step in range(len(steps) + 1):
        decided, followed = replay(log, until=step), replay(older, until=step, strict=True)
        assert (followed.state, followed.part_states) == (decided.state, decided.part_states)
        assert repr(followed.pending) == repr(decided.pending)
    assert (followed.migrated, followed.result) == (True, result)
