"""Calls, logs and inference in charts with compound states, enter actions and no events."""

import dataclasses
from typing import ClassVar

import attrs
import pydantic
import pytest
from statemachine import State, StateChart

from loopchart import Extend, Graph, Node, Stepper, replay, resume, run
from loopchart.engine import (
    SLEEP,
    Actor,
    Call,
    Context,
    Failure,
    Machine,
    RunResult,
    Success,
    Woke,
    calls,
)
from loopchart.engine.errors import ChartError, EventRefused


@attrs.frozen
class Fetched:
    is_empty: bool = False


@attrs.frozen
class Again:
    """No rule names it: it is found by its name."""


@calls(SLEEP)
def set_deadline(ctx, event):
    return Call(60_000)


def fetch(ctx, event) -> Call:
    return Call()


def parse(ctx, fetched: Fetched) -> "Call":
    return Call()


def announce(ctx, text: str) -> Call:
    return Call(text)


def is_empty(ctx, fetched: Fetched):
    return fetched.is_empty


def keep(ctx, count: int):
    ctx.count = count


@attrs.frozen
class Import(Machine):
    class chart(StateChart):
        class working(State.Compound, initial=True, enter=set_deadline):
            fetching = State(initial=True, enter=fetch)
            parsing = State(enter=parse)
            ready = State(final=True)

            fetched = fetching.to(parsing)
            parsing.to(ready, cond=is_empty)
            parsed = parsing.to(ready, on=announce)
            again = fetching.to.itself()

        announcing = State()
        finished = State(final=True)
        late = Failure()

        done_state_working = working.to(announcing)
        woke = working.to(late)
        counted = announcing.to(finished, on=keep)

    actors = {"fetch": Actor(returns=(Fetched,))}


@pytest.fixture
def stepper():
    stepper = Stepper(Import())
    stepper.start()
    return stepper


def actors_of(calls):
    return [call.actor for call in calls]


def test_events_and_actors_are_inferred():
    returns = {name: actor.returns for name, actor in Import.actors.items()}
    assert returns == {"fetch": (Fetched,), "parse": (str,), "announce": (int,)}


def test_a_compound_states_call_lasts_until_that_state_is_left(stepper):
    assert stepper.send(Fetched()).withdrawn == []
    assert actors_of(stepper.pending) == [SLEEP, "parse"]
    step = stepper.send(Woke())
    assert (step.source, step.target, actors_of(step.withdrawn)) == ("parsing", "late", ["parse"])


def test_a_transitions_call_goes_along_to_where_its_step_ends(stepper):
    stepper.send(Fetched())
    step = stepper.send("rows")
    assert (step.target, actors_of(step.withdrawn)) == ("announcing", [SLEEP])
    assert actors_of(stepper.pending) == ["announce"]
    stepper.send(3)
    assert (stepper.result, stepper.rest.kind) == (RunResult("finished", {"count": 3}), "ended")


def test_a_state_that_is_left_at_once_calls_nobody(stepper):
    step = stepper.send(Fetched(is_empty=True))
    assert (step.target, step.calls, actors_of(step.withdrawn)) == ("announcing", [], [SLEEP])


def test_entering_a_state_again_replaces_its_call(stepper):
    step = stepper.send(Again())
    assert actors_of(step.withdrawn) == actors_of(step.calls) == ["fetch"]


def test_a_refusal_lists_only_the_events_that_can_be_sent(stepper):
    stepper.send(Fetched())
    with pytest.raises(EventRefused, match=r"allowed: parsed, woke$"):
        stepper.send(Again())


def test_it_is_logged_and_resumed_in_a_nested_state(log):
    with Stepper(Import(), log=log) as stepper:
        stepper.start()
        stepper.send(Fetched())
    result = resume(log, machine=Import, fetch=Fetched, parse=lambda: "rows", announce=len)
    assert result == replay(log, machine=Import).result == RunResult("finished", {"count": 4})


def test_two_actors_that_are_awaited_together_must_say_what_they_return():
    with pytest.raises(ChartError, match="since 'parse' is awaited in the same state"):

        class Both(Machine):
            class chart(StateChart):
                both, over = State(initial=True, enter=[fetch, parse]), Success()
                fetched = both.to(over, cond=is_empty)


def test_a_subclass_with_its_own_chart_does_not_inherit_what_was_inferred():
    class Once(Import):
        class chart(StateChart):
            fetching, over = State(initial=True, enter=fetch), Success()
            fetched = fetching.to(over, cond=is_empty)

    assert list(Once.actors) == ["fetch"]


def declare(style, name, base, body):
    """A class with these fields, as an attrs class, a dataclass or a pydantic model."""
    fields = {key: type(value) for key, value in body.items() if key != "chart"}
    body = {**body, "__annotations__": {**fields, "chart": ClassVar}, "__module__": __name__}
    if style == "pydantic":
        return type(name, (pydantic.BaseModel, *base), body)
    return {"attrs": attrs.define, "dataclass": dataclasses.dataclass}[style](
        type(name, base, body)
    )


@pytest.mark.parametrize("style", ["attrs", "dataclass", "pydantic"])
def test_events_contexts_and_configuration_come_in_any_style(style, log):
    Tick = declare(style, "Tick", (), {"size": 0})
    Tally = declare(style, "Tally", (Context,), {"total": 0})

    def count(ctx: Tally, event) -> Call:
        return Call()

    def add(ctx, tick: Tick):
        ctx.total += tick.size

    def below_cap(ctx, event):
        return ctx.total < ctx.config.cap

    class Chart(StateChart):
        deciding, counting, capped = State(initial=True), State(enter=count), Success(final=False)
        deciding.to(counting, cond=below_cap)
        deciding.to(capped)
        ticked = counting.to(deciding, on=add)
        extend = capped.to(deciding)

    Counter = declare(style, "Counter", (Machine,), {"cap": 0, "chart": Chart})
    Counter.limits, actors = ("cap",), {"count": lambda: Tick(size=2)}
    assert run(Counter(cap=3), log=log, **actors) == RunResult("capped", {"total": 4})
    assert resume(log, Extend({"cap": 5}), machine=Counter, **actors).values == {"total": 6}
    nested = run(Graph([Node("a", loop=Counter(cap=1))]), log=f"{log}2", **actors)
    assert nested.nodes["a"].result == {"total": 2}
    assert replay(f"{log}2", machine=Counter).result == nested


@attrs.frozen
class Hint:
    text: str


def note_hint(ctx, hint: Hint):
    ctx.hint = hint.text


@attrs.frozen
class Hinted(Machine):
    class chart(StateChart):
        fetching, done = State(initial=True, enter=fetch), Success()
        hint = fetching.to(None, on=note_hint)
        counted = fetching.to(done, on=keep)


def test_a_command_to_a_driven_run_is_not_taken_for_an_answer_that_was_only_inferred():
    stepper = Stepper(Hinted())

    def fetch_while_hinted():
        stepper.send(Hint("look in src"))
        return 3

    assert run(stepper, fetch=fetch_while_hinted).values == {"hint": "look in src", "count": 3}
