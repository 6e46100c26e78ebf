"""What happens around a call that is stopped, or a run that cannot go on."""

import asyncio
import threading

import pytest
from attrs import frozen
from statemachine import State, StateMachine
from support.drivers import each_driver

from loopchart import (
    AutoLoop,
    Completed,
    EventRefused,
    Graph,
    LogError,
    Node,
    Stepper,
    Usage,
    arun,
    current_call,
    replay,
    resume,
)
from loopchart.audit import writer
from loopchart.engine import Machine, Pause, Resume, Success
from loopchart.engine.errors import ChartError


def complete(result, attempt):
    return Completed(result)


async def broken_tool():
    await asyncio.sleep(0)
    raise ValueError("the tool failed")


@each_driver
@pytest.mark.parametrize(("handled", "status"), [(True, "completed"), (False, "escalated")])
def test_a_failure_in_an_actors_task_group_does_not_cancel_the_run(drive, handled, status):
    async def work(request):
        try:
            async with asyncio.TaskGroup() as tools:
                tools.create_task(broken_tool())
        except ExceptionGroup:
            if not handled:
                raise

    assert drive(Graph([Node("a")]), worker=work).nodes["a"].status == status


def test_no_call_starts_once_the_host_has_cancelled():
    verified = []

    async def main():
        async def dispatch(prompt, attempt):
            host.cancel()

        async def verify(result, attempt):
            verified.append(attempt)

        host = asyncio.create_task(arun(AutoLoop("go"), dispatcher=dispatch, verifier=verify))
        await asyncio.wait([host])
        return host.cancelled()

    assert (asyncio.run(main()), verified) == (True, [])


def test_work_that_a_thread_finishes_during_a_cancellation_is_kept(log):
    started, cancelled, attempts = threading.Event(), threading.Event(), []

    def dispatch(prompt, attempt):
        attempts.append(attempt)
        started.set()
        assert cancelled.wait(10)
        return "deployed"

    async def main():
        run = arun(AutoLoop("go"), dispatcher=dispatch, verifier=complete, log=log)
        host = asyncio.create_task(run)
        await asyncio.to_thread(started.wait)
        host.cancel()
        await asyncio.sleep(0.01)
        cancelled.set()
        await asyncio.wait([host])

    asyncio.run(main())
    assert resume(log, dispatcher=dispatch, verifier=complete).final_result == "deployed"
    assert attempts == [1]


@pytest.mark.parametrize(
    ("max_parallel", "expected"),
    [(8, ["join", "also", "unwound"]), (2, ["join", "unwound", "also"])],
)
def test_a_loser_that_unwinds_holds_back_only_what_would_pass_max_parallel(max_parallel, expected):
    happened = []
    joins = [Node(name, needs=["fast", "slow"], join="any") for name in ("join", "also")]
    graph = Graph([Node("fast"), Node("slow"), *joins], max_parallel=max_parallel)

    async def work(request):
        if request.node_id == "slow":
            try:
                await asyncio.sleep(60)
            finally:
                await asyncio.sleep(0.05)
                happened.append("unwound")
        elif request.node_id == "fast":
            await asyncio.sleep(0.001)
        else:
            happened.append(request.node_id)
            await asyncio.sleep(0.1)

    assert asyncio.run(arun(graph, worker=work)).outcome == "succeeded"
    assert happened == expected


def test_no_call_starts_after_another_lanes_write_has_failed(log, monkeypatch):
    called, disk_full = [], asyncio.Event()

    def fail(descriptor):
        raise OSError(28, "No space left on device")

    async def work(request):
        called.append(request.node_id)
        if request.node_id == "a":
            await asyncio.sleep(0.01)
            monkeypatch.setattr(writer, "_sync_data", fail)
            disk_full.set()
        elif request.node_id == "b":
            await disk_full.wait()
            try:
                current_call().report(Usage(1))
            finally:
                await asyncio.sleep(0.01)

    graph = Graph([Node("a"), Node("b"), Node("c", needs=["a"])])
    with pytest.raises(LogError, match="No space left"):
        asyncio.run(arun(graph, worker=work, log=log))
    assert called == ["a", "b"]


def refuse(ctx, payload):
    raise EventRefused("not now")


class RefusingChart(StateMachine):
    idle = State(initial=True)
    waiting = Pause()
    done = Success()

    start = idle.to(waiting)
    resume = waiting.to(done, on=refuse)


@frozen
class Refusing(Machine[str]):
    chart = RefusingChart

    def result(self, state, ctx):
        return state


def test_an_action_that_refuses_its_event_is_a_fault_of_the_chart(log):
    with Stepper(Refusing(), log=log) as stepper:
        stepper.start()
        with pytest.raises(ChartError, match=r"not now.*`validators`"):
            stepper.send(Resume())
    assert replay(log, machine=Refusing).state == "waiting"
