"""Host code steps a run by hand, or one step at a time."""

import asyncio
import copy
from contextlib import aclosing

import pytest
from support.errand import Errand, Fetched, Missed
from support.logs import notes

from loopchart import (
    ActorError,
    AutoLoop,
    Completed,
    ConfigError,
    EventRefused,
    LoopchartError,
    NeedsContinuation,
    Stepper,
    Usage,
    asteps,
    replay,
    resume,
    run,
    steps,
)
from loopchart.engine import Spend, Woke
from loopchart.testing import Script, VirtualClock


def test_the_host_makes_the_calls_and_sends_the_outcomes(log):
    with Stepper(AutoLoop("go", 2), log=log) as stepper:
        assert (stepper.state, stepper.pending) == ("idle", ())
        stepper.start()
        [call] = stepper.pending
        assert (call.actor, call.args) == ("dispatcher", ("go", 1))
        stepper.answer(call, "draft")
        step = stepper.send(NeedsContinuation("draft", "again"))
        assert (step.source, step.target, step.guard) == (
            "verifying",
            "dispatching",
            "attempts_left",
        )
        assert stepper.context.iterations == 2
        with pytest.raises(LoopchartError, match="no result yet"):
            _ = stepper.result
        call_id = stepper.pending[0].id

    with Stepper.open(log) as stepper:
        assert stepper.pending[0].id == call_id
        stepper.answer(stepper.pending[0], "final")
    assert resume(log, dispatcher=Script(), verifier=Script(Completed(1))).status == "completed"


@pytest.mark.parametrize("event", [Woke(), "fetched", Usage(5), Completed(1)])
def test_a_refused_event_names_the_state_and_what_is_allowed_and_changes_nothing(event, log):
    clock = VirtualClock()
    with Stepper(Errand(), log=log, clock=clock) as stepper:
        stepper.start()
        before = (copy.deepcopy(stepper.context), stepper.pending, log.read_bytes())
        clock.advance(1000)
        with pytest.raises(EventRefused, match=r"state 'fetching'.*fetched.*missed") as caught:
            stepper.send(event)
        assert caught.value.allowed == ("fetched", "missed", "cancel")
        assert (stepper.context, stepper.pending, log.read_bytes()) == before


def test_a_late_outcome_counts_once_and_a_repeated_one_never(log):
    with Stepper(Errand(width=3), log=log) as stepper:
        first, second, third = stepper.start().calls
        stepper.answer(first, Fetched(1, Usage(1)))
        assert stepper.answer(first, Fetched(1, Usage(10))) is None
        assert stepper.answer(second, Missed("no")).withdrawn == [third]
        assert stepper.answer(third, Fetched(3, Usage(100, 0.5))) is None
        assert stepper.answer(third, Fetched(3, Usage(1000))) is None
        assert (stepper.state, stepper.spent) == ("backing_off", Spend(101, 0.5, 1))
    assert notes(log) == ["dropped", "late", "dropped"]
    assert replay(log, machine=Errand).spent == Spend(101, 0.5, 1)


def test_a_failed_call_stays_pending():
    stepper = Stepper(AutoLoop("go"))
    [call] = stepper.start().calls
    with pytest.raises(ActorError):
        stepper.fail(call, OSError())
    assert stepper.answer(call, "second try").target == "verifying"


def test_a_closed_stepper_takes_nothing(log):
    with Stepper(AutoLoop("go"), log=log) as stepper:
        [call] = stepper.start().calls
    with pytest.raises(LoopchartError, match="closed"):
        stepper.answer(call, 1)


@pytest.mark.parametrize("sync_actors", [True, False])
def test_iterating_makes_no_call_until_the_next_step_is_asked_for(sync_actors):
    made = []

    def dispatch(prompt, attempt):
        made.append(attempt)

    async def adispatch(prompt, attempt):
        dispatch(prompt, attempt)

    actors = {
        "dispatcher": dispatch if sync_actors else adispatch,
        "verifier": lambda result, attempt: NeedsContinuation(result, "on"),
    }
    stepper = Stepper(AutoLoop("go", 3))
    for step in steps(stepper, **actors):
        if step.event == "needs_continuation":
            break
    assert (made, stepper.state) == ([1], "dispatching")
    assert run(stepper, **actors).status == "exhausted"
    assert made == [1, 2, 3]


def test_async_iteration_yields_every_step_and_then_the_failure():
    async def collect(seen):
        actors = {"dispatcher": Script(1, OSError()), "verifier": Script(NeedsContinuation(1, ""))}
        async for step in asteps(AutoLoop("go"), **actors):
            seen.append(step.event)

    seen = []
    with pytest.raises(ActorError):
        asyncio.run(collect(seen))
    assert seen == ["start", "dispatched", "needs_continuation"]


def test_leaving_an_iteration_stops_the_calls_in_flight(log):
    unwound = []

    async def fetch(index):
        try:
            await asyncio.sleep(60 * index)
        finally:
            unwound.append(index)

    async def take_two(stepper):
        async with aclosing(asteps(stepper, fetch=fetch)) as each:
            return [(await anext(each)).event for _ in range(2)]

    with Stepper(Errand(width=3), log=log) as stepper:
        assert asyncio.run(take_two(stepper)) == ["start", "fetched"]
    assert sorted(unwound) == [0, 1, 2]
    assert notes(log) == ["interrupted", "interrupted"]


@pytest.mark.parametrize(
    ("actors", "message"),
    [
        ({"dispatcher": print}, "needs the actor 'verifier'"),
        ({"dispatcher": print, "verifer": print}, "did you mean 'verifier'"),
        ({"dispatcher": print, "verifier": "pytest"}, "must be callable"),
    ],
)
def test_bad_actors_are_refused_before_a_log_is_made(actors, message, log):
    with pytest.raises(ConfigError, match=message):
        run(AutoLoop("go"), log=log, **actors)
    assert not log.exists()
