"""Deadlines, cancellation, concurrency and interruptions, through every driver."""

import asyncio
import contextvars
import os
import signal
import threading
import time
from contextlib import contextmanager

import pytest
from support.drivers import each_driver
from support.errand import Errand, Fetched, Missed
from support.logs import notes, records

from loopchart import (
    ActorError,
    AutoLoop,
    CancelToken,
    Completed,
    Listener,
    LoopchartError,
    NeedsContinuation,
    RunInterrupted,
    Stepper,
    Usage,
    arun,
    current_call,
    replay,
    resume,
    run,
)
from loopchart.engine import Cancel, Resume, Spend
from loopchart.engine.errors import RepeatLimit
from loopchart.testing import Script, Slow, VirtualClock


def complete(result, attempt):
    return Completed(result)


async def hang(*_args):
    await asyncio.Event().wait()


def test_a_sync_actor_with_no_deadline_runs_inline_and_may_run_its_own_loop():
    def dispatch(prompt, attempt):
        asyncio.run(asyncio.sleep(0))
        return threading.current_thread()

    async def verify(result, attempt):
        return NeedsContinuation(result, "")

    result = run(AutoLoop("go", 2), dispatcher=dispatch, verifier=verify)
    assert result.final_result is threading.current_thread()


@each_driver
def test_a_lambda_may_return_a_coroutine(drive):
    def dispatch(prompt, attempt):
        return asyncio.sleep(0, current_call().call.actor)

    assert (
        drive(AutoLoop("go"), dispatcher=dispatch, verifier=complete).final_result == "dispatcher"
    )


@each_driver
def test_actors_see_the_hosts_context_variables(drive):
    request = contextvars.ContextVar("request")
    request.set("r1")
    result = drive(Errand(width=2), fetch=lambda index: request.get())
    assert result == ("done", ["r1", "r1"], [])


@each_driver
def test_sync_actors_really_run_at_once(drive):
    together = threading.Barrier(8, timeout=10)
    state, values, _ = drive(Errand(width=8), fetch=lambda index: together.wait())
    assert (state, sorted(values)) == ("done", list(range(8)))


@each_driver
def test_virtual_time_covers_timeouts_and_backoff(drive):
    clock = VirtualClock()
    fetch = Script(Slow(300_001, "too slow"), Slow(299_999, "in time"))
    result = drive(Errand(timeout_ms=300_000, backoff_ms=5000), fetch=fetch, clock=clock)
    assert result == ("done", ["in time"], ["timeout"])
    assert clock.now_ms() == 300_000 + 5000 + 299_999


def test_virtual_sleepers_wake_in_order_and_do_not_each_keep_the_event_loop_busy():
    clock, woken, callbacks = VirtualClock(), [], []

    class CountingLoop(asyncio.SelectorEventLoop):
        def call_soon(self, *args, **options):
            callbacks.append(1)
            return super().call_soon(*args, **options)

    async def sleep(ms):
        await clock.sleep(ms)
        woken.append(clock.now_ms())

    async def main():
        await asyncio.gather(*map(sleep, range(100, 0, -1)))

    with asyncio.Runner(loop_factory=CountingLoop) as runner:
        runner.run(main())
    assert woken == list(range(1, 101))
    assert len(callbacks) < 30 * len(woken)


@each_driver
def test_a_retry_starts_only_after_the_timed_out_coroutine_has_unwound(drive):
    order = []

    async def fetch(index):
        order.append("start")
        try:
            await hang()
        finally:
            await asyncio.sleep(0.02)
            order.append("unwound")

    assert drive(Errand(timeout_ms=10), fetch=fetch) == ("stuck", [], ["timeout", "timeout"])
    assert order == ["start", "unwound", "start", "unwound"]


@each_driver
def test_a_timed_out_thread_is_signalled_and_its_outcome_only_counts_as_usage(drive, log):
    def fetch(index):
        assert current_call().signal.wait(10)
        return Fetched("late", Usage(7))

    result = drive(Errand(timeout_ms=10, max_tries=1), fetch=fetch, log=log)
    assert result == ("stuck", [], ["timeout"])
    assert notes(log) == ["late"]
    assert replay(log, machine=Errand).spent.tokens == 7


def test_a_thread_that_ignores_its_signal_is_recorded_before_the_retry(log):
    release, first = threading.Event(), []

    def fetch(index):
        if not first:
            first.append(threading.current_thread())
            release.wait(10)
            return "stale"
        release.set()
        while "late" not in notes(log):
            time.sleep(0.001)
        return "fresh"

    clock = VirtualClock()
    threading.Timer(0.05, clock.advance, [20]).start()
    result = run(Errand(timeout_ms=10), fetch=fetch, log=log, clock=clock)
    assert result == ("done", ["fresh"], ["timeout"])
    history = [record.get("note") or record["event"] for record in records(log)]
    assert history == ["start", "abandoned", "missed", "woke", "late", "fetched"]


def test_an_actor_can_keep_a_wait_out_of_its_timeout_but_not_its_budget():
    async def fetch(index):
        call = current_call()
        call.extend_timeout(5000)
        await call.clock.sleep(5000)

    assert run(Errand(timeout_ms=10), fetch=fetch, clock=VirtualClock())[0] == "done"
    assert run(Errand(timeout_ms=10, budget_ms=99), fetch=fetch, clock=VirtualClock())[0] == "stuck"


def test_a_budget_counts_running_time_across_resumes_and_never_the_gap(log):
    clock, errand = VirtualClock(), Errand(budget_ms=1000, max_tries=1)
    with pytest.raises(RunInterrupted):
        run(errand, fetch=Script(Slow(600, RunInterrupted("limit"))), log=log, clock=clock)
    clock.advance(1_000_000)
    assert resume(log, machine=Errand, fetch=Script(Slow(500)), clock=clock)[2] == ["timeout"]
    assert replay(log, machine=Errand).context.elapsed_ms == 1000


def test_a_backoff_deadline_survives_a_resume(log):
    clock = VirtualClock()
    with Stepper(Errand(backoff_ms=30_000), log=log, clock=clock) as stepper:
        stepper.start()
        stepper.send(Missed("busy"))
    clock.advance(20_000)
    sleep = Script(None)
    resume(log, machine=Errand, fetch=Script(1), sleep=sleep, clock=clock)
    assert sleep.calls == [(10_000,)]


def test_resume_goes_on_from_a_pause(log):
    assert run(Errand(max_tries=1), fetch=Script(Missed("no")), log=log)[0] == "stuck"
    assert not replay(log, machine=Errand).finished
    assert resume(log, machine=Errand, fetch=Script(1))[0] == "done"


@each_driver
@pytest.mark.parametrize("style", ["async", "sync", "lambda"])
def test_cancelling_reaches_the_running_actor_and_ends_a_chart_that_takes_it(drive, style):
    token = CancelToken()

    def fetch_sync(index):
        threading.Timer(0.01, token.cancel).start()
        assert current_call().signal.wait(10)

    async def fetch_async(index):
        threading.Timer(0.01, token.cancel).start()
        await hang()

    fetch = {"sync": fetch_sync, "async": fetch_async, "lambda": lambda i: fetch_async(i)}[style]
    assert drive(Errand(), fetch=fetch, cancel=token) == ("called_off", [], [])


@each_driver
def test_a_run_cancelled_beforehand_calls_nothing(drive):
    token = CancelToken()
    token.cancel()
    assert drive(Errand(), fetch=Script(), cancel=token)[0] == "called_off"
    with pytest.raises(RunInterrupted, match="cancelled"):
        drive(AutoLoop("go"), dispatcher=Script(), verifier=Script(), cancel=token)


def test_an_interruption_keeps_the_work_of_an_actor_that_finished_unaware(log):
    token = CancelToken()

    def dispatch(prompt, attempt):
        token.cancel("shutting down")
        return "hours of work"

    with pytest.raises(RunInterrupted, match="shutting down"):
        run(AutoLoop("go"), dispatcher=dispatch, verifier=Script(), cancel=token, log=log)
    assert resume(log, dispatcher=Script(), verifier=complete).final_result == "hours of work"


@pytest.mark.parametrize("width", [1, 3])
@pytest.mark.parametrize("fetch", [hang, lambda index: current_call().signal.wait(10) and 1 / 0])
def test_cancelling_the_task_interrupts_every_call(width, fetch, log):
    async def host():
        async with asyncio.timeout(0.05):
            await arun(Errand(width=width), fetch=fetch, log=log)

    with pytest.raises(TimeoutError):
        asyncio.run(host())
    assert notes(log) == ["interrupted"] * width
    assert resume(log, machine=Errand, fetch=lambda index: 1)[1] == [1] * width


@pytest.mark.parametrize("inline", [True, False])
def test_ctrl_c_interrupts_the_sync_driver(inline, log):
    def dispatch(prompt, attempt):
        raise KeyboardInterrupt

    async def adispatch(prompt, attempt):
        await asyncio.sleep(0.05)
        os.kill(os.getpid(), signal.SIGINT)
        await hang()

    with pytest.raises(KeyboardInterrupt):
        run(
            AutoLoop("go"), dispatcher=dispatch if inline else adispatch, verifier=complete, log=log
        )
    assert notes(log) == ["interrupted"]
    assert resume(log, dispatcher=Script(1), verifier=complete).iterations == 1


def test_an_actors_own_cancelled_error_is_its_failure():
    with pytest.raises(ActorError, match="cancelled"):
        run(AutoLoop("go"), dispatcher=Script(asyncio.CancelledError()), verifier=complete)


@each_driver
def test_a_command_from_another_thread_acts_on_a_live_run(drive):
    stepper = Stepper(Errand(width=2))
    threading.Timer(0.02, stepper.send, [Cancel()]).start()
    assert drive(stepper, fetch=hang)[0] == "called_off"


def test_a_run_has_one_driver_at_a_time():
    stepper = Stepper(Errand())

    def fetch(index):
        with pytest.raises(LoopchartError, match="being driven"):
            run(stepper, fetch=print)
        return "refused"

    assert run(stepper, fetch=fetch)[1] == ["refused"]


def test_a_call_is_repeated_under_its_id_three_times_unless_more_are_allowed(log):
    ids = []

    def dispatch(prompt, attempt):
        ids.append((current_call().id, attempt))
        raise OSError

    actors = {"dispatcher": dispatch, "verifier": complete}
    with pytest.raises(ActorError):
        run(AutoLoop("go"), log=log, **actors)
    for _ in range(3):
        with pytest.raises(ActorError):
            resume(log, **actors)
    with pytest.raises(RepeatLimit, match="interrupted 4 times"):
        resume(log, **actors)
    assert ids == ids[:1] * 4
    assert resume(log, max_repeats=4, dispatcher=Script(1), verifier=complete).iterations == 1


def test_what_an_actor_remembers_and_reports_survives_a_resume(log):
    def dispatch(prompt, attempt):
        call = current_call()
        if seen := call.recall("process"):
            return seen
        call.remember("process", {"pid": 7}, Usage(1, 0.25))
        call.report(Usage(5, 0.25))
        raise OSError

    with pytest.raises(ActorError):
        run(AutoLoop("go"), dispatcher=dispatch, verifier=complete, log=log)
    assert resume(log, dispatcher=dispatch, verifier=complete).final_result == {"pid": 7}
    assert replay(log).spent == Spend(6, 0.5, 0)


def test_actors_that_never_wait_leave_room_for_the_hosts_other_tasks():
    async def host():
        token = CancelToken()
        asyncio.get_running_loop().call_soon(token.cancel)

        async def verify(result, attempt):
            return NeedsContinuation(result, "")

        await arun(AutoLoop("go", 10**9), dispatcher=verify, verifier=verify, cancel=token)

    with pytest.raises(RunInterrupted):
        asyncio.run(host())


@each_driver
def test_listeners_hear_everything_in_order(drive):
    heard = []

    class Ear(Listener):
        def opened(self, run):
            heard.append("opened")

        def stepped(self, step):
            heard.append(step.event)

        @contextmanager
        def calling(self, call):
            heard.append(f"<{call.actor}")
            yield
            heard.append(">")

        def closed(self):
            heard.append("closed")

    drive(Errand(), fetch=lambda index: 1, listeners=[Ear()])
    assert heard == ["opened", "start", "<fetch", ">", "fetched", "closed"]


@each_driver
def test_a_listener_that_raises_stops_the_run_resumably(drive, log):
    class Broken(Listener):
        def stepped(self, step):
            if step.event == "dispatched":
                raise OSError("disk full")

    with pytest.raises(OSError, match="disk full"):
        drive(
            AutoLoop("go"), dispatcher=Script(1), verifier=Script(), log=log, listeners=[Broken()]
        )
    assert resume(log, dispatcher=Script(), verifier=complete).final_result == 1


def test_a_command_that_lands_as_the_last_call_ends_is_driven_too():
    class Operator(Listener):
        def stepped(self, step):
            if step.target == "stuck":
                stepper.send(Resume())

    stepper = Stepper(Errand(max_tries=1), listeners=[Operator()])
    assert run(stepper, fetch=Script(Missed("no"), 1))[0] == "done"


def test_resuming_a_pause_with_a_cancelled_token_calls_nothing(log):
    run(Errand(max_tries=1), fetch=Script(Missed("no")), log=log)
    token = CancelToken()
    token.cancel()
    assert resume(log, machine=Errand, fetch=Script(), cancel=token)[0] == "called_off"
