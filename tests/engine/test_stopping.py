"""What happens around a call that is stopped, or a run that cannot go on."""

import asyncio
import subprocess
import sys
import threading
import time
from contextvars import ContextVar

import pytest
from attrs import frozen
from statemachine import State, StateMachine
from support.cli import wait_until
from support.drivers import each_driver

from loopchart import (
    AutoLoop,
    CancelToken,
    Completed,
    EventRefused,
    Extend,
    Graph,
    LogError,
    Node,
    Stepper,
    Usage,
    arun,
    current_call,
    replay,
    resume,
    run,
)
from loopchart.audit import log_file
from loopchart.engine import Machine, Pause, Resume, Success, active_call
from loopchart.engine.errors import ChartError
from loopchart.machines.graph import Approve, CancelNode, Retry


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


@pytest.mark.parametrize("factory", [None, getattr(asyncio, "eager_task_factory", None)])
def test_no_call_starts_once_the_host_has_cancelled(factory):
    verified = []

    async def job(**actors):
        await asyncio.sleep(0)
        await arun(AutoLoop("go"), **actors)

    async def main():
        asyncio.get_running_loop().set_task_factory(factory)

        async def dispatch(prompt, attempt):
            host.cancel()

        async def verify(result, attempt):
            verified.append(attempt)

        host = asyncio.create_task(job(dispatcher=dispatch, verifier=verify))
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


def test_no_call_starts_after_another_calls_write_has_failed(log, monkeypatch):
    called, disk_full = [], asyncio.Event()

    def fail(descriptor):
        raise OSError(28, "No space left on device")

    async def work(request):
        called.append(request.node_id)
        if request.node_id == "a":
            await asyncio.sleep(0.01)
            monkeypatch.setattr(log_file, "sync_data", fail)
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


async def leave(*args):
    sys.exit(7)


async def leave_in_a_task(*args):
    await asyncio.gather(leave())


@pytest.mark.parametrize("dispatch", [leave, leave_in_a_task, lambda *args: leave()])
def test_an_actor_that_calls_exit_ends_the_caller_and_frees_the_log(dispatch, log):
    with pytest.raises(SystemExit, match="7"):
        run(AutoLoop("go"), dispatcher=dispatch, verifier=complete, log=log)
    assert resume(log, dispatcher=lambda *args: "done", verifier=complete).final_result == "done"


def test_a_script_exits_although_it_left_its_iteration_half_way():
    script = """if True:
        from loopchart import AutoLoop, steps
        async def dispatch(prompt, attempt): ...
        taken = steps(AutoLoop("go"), dispatcher=dispatch, verifier=print)
        next(taken), next(taken)
    """
    ended = subprocess.run([sys.executable, "-c", script], capture_output=True, timeout=20)
    assert (ended.returncode, ended.stderr) == (0, b"")


@pytest.mark.parametrize("token_first", [False, True])
def test_the_host_ends_cancelled_and_only_after_its_actor_has_unwound(token_first):
    happened, token = [], CancelToken()

    async def main():
        async def dispatch(prompt, attempt):
            token.cancel() if token_first else host.cancel()
            try:
                await asyncio.sleep(60)
            finally:
                for _ in range(1 if token_first else 3):
                    host.cancel()
                    await asyncio.sleep(0.002)
                happened.append("unwound")

        job = arun(AutoLoop("go"), dispatcher=dispatch, verifier=complete, cancel=token)
        host = asyncio.create_task(job)
        await asyncio.wait([host])
        happened.append("cancelled" if host.cancelled() else host.exception())

    asyncio.run(main())
    assert happened == ["unwound", "cancelled"]


def test_a_retry_that_waits_for_its_last_launch_holds_back_no_other_node():
    happened = []
    stepper = Stepper(Graph([Node("a"), Node("b"), Node("c", needs=["b"])]))

    async def work(request):
        if request.task_id == "a#1":
            try:
                await asyncio.sleep(60)
            finally:
                await asyncio.sleep(0.02)
        elif request.task_id == "b#1":
            stepper.send(CancelNode("a"))
            stepper.send(Retry("a"))
        happened.append(request.task_id)

    assert asyncio.run(arun(stepper, worker=work)).outcome == "succeeded"
    assert happened == ["b#1", "c#1", "a#2"]


def test_a_call_has_the_hosts_context_and_not_that_of_the_thread_that_approved():
    user, seen, shipped = ContextVar("user", default="nobody"), [], asyncio.Event()
    stepper = Stepper(Graph([Node("a", gate=True), Node("b"), Node("ship", needs=["a"])]))

    async def work(request):
        seen.append(user.get())
        if request.node_id == "b":
            threading.Timer(0.02, stepper.send, [Approve("a")]).start()
            await shipped.wait()
        elif request.node_id == "ship":
            shipped.set()

    async def main():
        user.set("host")
        await arun(stepper, worker=work)

    asyncio.run(main())
    assert seen == ["host"] * 3


@pytest.mark.parametrize("writer_is", ["a command", "an abandoned thread"])
def test_a_write_that_fails_on_another_thread_stops_the_run(log, monkeypatch, writer_is):
    monkeypatch.setattr(active_call, "THREAD_GRACE_SECONDS", 0)
    disk_full, stopped = threading.Event(), []

    def fail(descriptor):
        raise OSError(28, "No space left on device")

    def work(request):
        if request.node_id == "late":
            disk_full.wait(10)
            return
        wait_until(lambda: '"timed_out"' in log.read_text())
        time.sleep(0.02)
        monkeypatch.setattr(log_file, "sync_data", fail)
        if writer_is == "a command":
            with pytest.raises(LogError):
                stepper.send(Extend({"max_parallel": 9}))
        else:
            disk_full.set()
        stopped.append(current_call().signal.wait(3))

    with Stepper(Graph([Node("late", timeout_ms=5), Node("long")]), log=log) as stepper:
        with pytest.raises(LogError, match="No space left"):
            run(stepper, worker=work)
        disk_full.set()
    wait_until(lambda: stopped)
    assert stopped == [True]


@pytest.mark.skipif(sys.version_info < (3, 12), reason="eager tasks came with Python 3.12")
def test_a_host_may_start_its_tasks_eagerly():
    async def work(request):
        await asyncio.sleep(0)

    async def main():
        asyncio.get_running_loop().set_task_factory(asyncio.eager_task_factory)
        return await arun(Graph([Node(str(n)) for n in range(500)], max_parallel=500), worker=work)

    assert asyncio.run(main()).outcome == "succeeded"
