"""One task steps a run and writes its log, and each call has a task and a context of its own."""

import asyncio
import logging
import threading
from contextvars import ContextVar

import pytest
from support.drivers import each_driver, run_async

from loopchart import (
    AutoLoop,
    CancelToken,
    Extend,
    Graph,
    Listener,
    NeedsContinuation,
    Node,
    RunInterrupted,
    Stepper,
    Usage,
    arun,
    current_call,
    run,
)

CHAIN = [Node(f"n{n}", needs=[f"n{n - 1}"] if n else [], timeout_ms=60_000) for n in range(6)]


@each_driver
def test_an_async_call_has_a_task_and_a_context_of_its_own(drive):
    name, tasks = ContextVar("name"), []
    name.set("the host's")

    async def work(request):
        seen = name.get()
        name.set(request.node_id)
        tasks.append(asyncio.current_task())
        return seen

    result = drive(Graph([*CHAIN, Node("unrelated")], max_parallel=1), worker=work)
    assert {node.result for node in result.nodes.values()} == {"the host's"}
    assert len(set(tasks)) == 7


def test_an_inline_call_leaves_the_hosts_context_alone():
    name, seen = ContextVar("name", default="unset"), []

    def dispatch(prompt, attempt):
        seen.append(name.get())
        name.set("an actor's")

    run(AutoLoop("go", 2), dispatcher=dispatch, verifier=lambda r, n: NeedsContinuation(r, ""))
    assert [*seen, name.get()] == ["unset"] * 3


@pytest.mark.parametrize("drive", [run, run_async])
@pytest.mark.parametrize("has_log_handler", [False, True])
def test_outcomes_reports_and_commands_are_all_taken_on_the_hosts_thread(
    drive, has_log_handler, log, monkeypatch
):
    monkeypatch.setattr(logging.getLogger("loopchart"), "propagate", has_log_handler)
    threads = []

    class Watcher(Listener):
        def stepped(self, step):
            threads.append(threading.current_thread())

        noted = stepped

    def work(request):
        current_call().report(Usage(1))
        stepper.send(Extend({"max_parallel": stepper.machine.max_parallel + 1}))

    with Stepper(Graph(CHAIN), log=log, listeners=[Watcher()]) as stepper:
        drive(stepper, worker=work)
    assert threads == [threading.current_thread()] * (1 + 3 * len(CHAIN))


def test_a_command_does_not_wait_for_ever_for_an_event_loop_that_waits_for_it():
    stepper = Stepper(Graph([Node("a")]))

    async def work(request):
        operator = threading.Thread(target=stepper.send, args=[Extend({"max_parallel": 9})])
        operator.start()
        operator.join()
        return stepper.machine.max_parallel

    assert asyncio.run(arun(stepper, worker=work)).nodes["a"].result == 9


@each_driver
@pytest.mark.parametrize("is_async", [False, True])
def test_no_call_starts_after_a_cancel_even_among_those_that_are_ready(drive, is_async):
    token, called = CancelToken(), []

    def work(request):
        called.append(request.node_id)

    async def awork(request):
        work(request)

    class Canceller(Listener):
        def calling(self, call):
            if call.node == "n3":
                token.cancel()
                called.append("cancel")

    graph = Graph([Node(f"n{n}") for n in range(8)])
    result = drive(graph, worker=awork if is_async else work, cancel=token, listeners=[Canceller()])
    assert result.outcome == "cancelled"
    assert not set(called) & {"n3", "n4", "n5", "n6", "n7"}


@each_driver
def test_a_cancel_from_an_actor_stops_quick_sync_actors_at_once(drive):
    token, attempts = CancelToken(), []

    def verify(result, attempt):
        attempts.append(attempt)
        if attempt == 50:
            token.cancel()
        return NeedsContinuation(result, "again")

    with pytest.raises(RunInterrupted):
        drive(AutoLoop("go", 10**6), dispatcher=str.ljust, verifier=verify, cancel=token)
    assert attempts[-1] == 50


def test_an_event_loop_that_shuts_down_ends_calls_that_have_not_begun():
    async def work(request):
        await asyncio.Event().wait()

    async def main(turns):
        job = asyncio.create_task(arun(Graph([Node("a"), Node("b")]), worker=work))
        for _ in range(turns):
            await asyncio.sleep(0)
        return job

    assert [asyncio.run(main(turns)).cancelled() for turns in range(6)] == [True] * 6
