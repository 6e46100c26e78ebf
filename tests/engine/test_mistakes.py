"""A newcomer's mistake gets an error that names its cause, and never a hang or a wrong result."""

import sys
from dataclasses import dataclass
from types import ModuleType

import pytest
from support.drivers import each_driver

from loopchart import (
    AutoLoop,
    ConfigError,
    EventRefused,
    Extend,
    Graph,
    LogError,
    Node,
    Stepper,
    replay,
    resume,
    run,
)
from loopchart.engine import Migration, Resume
from loopchart.engine.errors import ChartError, UnloggableValue
from loopchart.machines.graph import Escalate
from loopchart.testing import VirtualClock

PROGRAM = """
from dataclasses import dataclass, field
from datetime import timedelta
from typing import TypedDict

from statemachine import State, StateMachine

from loopchart.engine import Actor, Call, Context, Machine, Migration, Pause, Success

@dataclass
class Query:
    sql: str

@dataclass
class Desk(Context):
    queries: list = field(default_factory=list)

def write(ctx: Desk, event: object) -> Call:
    return Call(ctx.config.question)

def keep(ctx: Desk, query: Query) -> None:
    ctx.queries.append(query)

def agreed(ctx: Desk, answer: bool) -> bool:
    return answer

@dataclass(frozen=True)
class Sql(Machine):
    question: str = "How many?"
    most: int = 3
    limits = ("most",)

    class chart(StateMachine):
        writing, asking, done = State(initial=True, enter=write), Pause(), Success()
        written = writing.to(asking, on=keep)
        answered = asking.to(done, cond=agreed)
"""
LIMITS = 'limits = ("most",)'
QUERIES = "queries: list = field(default_factory=list)"


@pytest.fixture
def program(monkeypatch):
    def with_change(old="", new=""):
        assert old in PROGRAM
        monkeypatch.setitem(sys.modules, "program", module := ModuleType("program"))
        exec(compile(PROGRAM.replace(old, new), "program.py", "exec"), vars(module))
        return module

    return with_change


@pytest.mark.parametrize(
    ("old", "new", "cause"),
    [
        ("@dataclass\nclass Desk", "class Desk", "all runs would share Desk.queries"),
        (QUERIES, "queries = []", "all runs would share Desk.queries"),
        (QUERIES, "queries: list", "cannot make a Desk .*'queries'.* needs a default"),
        (QUERIES, f"{QUERIES}\n    spent: float = 0", "`spent`; rename that of Desk"),
        ("@dataclass\nclass Desk", "@dataclass(frozen=True)\nclass Desk", "cannot be frozen"),
        ("Desk(Context)", "Desk", "takes a Desk first, .* must derive from Context"),
        ("ctx: Desk, query: Query", "query: Query, ctx: Desk", "`keep` takes a Query first"),
        (LIMITS, 'name: str = "Ada"', "field 'name' hides Machine.name"),
        (LIMITS, 'context: str = "a shop"', "field 'context' hides Machine.context"),
        (LIMITS, 'answer: str = "42"', "field 'answer' hides Machine.answer"),
        (LIMITS, 'limits = ("most")', "`limits` must be a tuple"),
        (LIMITS, 'limits = ("mots",)', "'mots', which is not a field .*'most'"),
        (LIMITS, 'actors = {"write": print}', "pass the function 'write' to `run`"),
        (LIMITS, 'actors = {"write": Actor(returns=Query)}', r"returns=\(Query,\)"),
        (LIMITS, "version, migrations = 2, {1: Migration}", r"1: Migration\(\)"),
        ("answer: bool", "answer: Query", "'written' and 'answered' share Query"),
        ("written =", "finished =", "an event other than finished"),
        ("class chart", "class Chart", "Sql has no `chart`"),
        ("write", "log", "actor 'log', which is also an option"),
        ("ctx.queries", "ctx.querys", r"'querys' \(in keep, program.py:22\)"),
        ("question)", "question, timeout_ms=timedelta(seconds=1))", "number of milliseconds"),
        ("question)", "question, budget_ms='5')", "number of milliseconds, not '5'"),
    ],
)
def test_a_mistake_in_a_machine_is_named(program, old, new, cause):
    with pytest.raises((ChartError, ConfigError), match=cause):
        run((app := program(old, new)).Sql(), write=app.Query)


def test_an_event_may_be_a_typed_dict(program):
    app = program("@dataclass\nclass Query:", "class Query(TypedDict):")
    result = run(app.Sql(), write=lambda question: app.Query(sql="select 1"))
    assert result.values == {"queries": [{"sql": "select 1"}]}


@pytest.mark.parametrize("limits", [5, {"most": "5"}, {"most": float("nan")}])
def test_a_malformed_extend_is_refused_and_the_run_goes_on(program, limits):
    app = program()
    stepper = Stepper(app.Sql())
    run(stepper, write=app.Query)
    with pytest.raises(EventRefused):
        stepper.send(Extend(limits))
    assert (stepper.send(True).target, stepper.machine.most) == ("done", 3)


@each_driver
def test_a_call_that_cannot_be_started_stops_the_run(program, drive):
    app = program("question)", "question, timeout_ms=[5])")
    with pytest.raises(TypeError):
        drive(app.Sql(), write=app.Query)


def test_the_class_of_an_event_does_not_pass_for_one(log):
    graph = Graph([Node("a", gate=True), Node("b")])
    node = run(graph, worker=lambda request: Escalate, log=log).nodes["b"]
    assert (node.status, "must return" in node.reason) == ("escalated", True)
    with pytest.raises(UnloggableValue, match="the class Resume itself"):
        resume(log, Resume, worker=print)
    assert replay(log).result.waiting == ["a"]


def test_a_stepper_takes_only_a_call_an_exception_and_a_clock():
    stepper = Stepper(AutoLoop("go"))
    (call,) = stepper.start().calls
    with pytest.raises(ConfigError, match="one of the `pending` calls"):
        stepper.answer("dispatcher", "a draft")
    with pytest.raises(ConfigError, match="an exception"):
        stepper.fail(call, "it broke")
    with pytest.raises(ConfigError, match="must be a Clock"):
        run(AutoLoop("go"), clock=VirtualClock)
    assert stepper.answer(call, "a draft").target == "verifying"


def test_a_stored_result_gains_a_new_field_of_the_context_under_an_empty_migration(program, log):
    app = program()
    run(app.Sql(), write=app.Query, log=log)
    resume(log, True, machine=app.Sql, write=app.Query)

    app = program(QUERIES, f"{QUERIES}\n    note: str = ''")
    attributes = {"name": "Sql", "version": 2, "migrations": {1: Migration()}}
    result = replay(log, machine=dataclass(frozen=True)(type("Sql", (app.Sql,), attributes))).result

    assert vars(result) == {
        "status": "done",
        "values": {"queries": [app.Query("How many?")], "note": ""},
    }


def test_a_renamed_machine_is_told_how_to_keep_its_logs(program, log):
    app = program()
    run(app.Sql(), write=app.Query, log=log)
    with pytest.raises(LogError, match="give it `name = 'Sql'`"):
        replay(log, machine=program("class Sql", "class Search").Search)
