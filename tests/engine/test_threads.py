"""Sync actors on threads."""

import asyncio
import contextlib
import threading
import time
from contextvars import ContextVar

import pytest
from support.drivers import run_async

from loopchart import (
    AutoLoop,
    CancelToken,
    Completed,
    Graph,
    Listener,
    NeedsContinuation,
    Node,
    RunInterrupted,
    Stepper,
    arun,
    current_call,
    replay,
    run,
)
from loopchart.engine import Cancel

MINUTE = 60_000


both_drivers = pytest.mark.parametrize("drive", [run, run_async])


def chain(*timeouts_ms):
    return Graph(
        [
            Node(f"n{n}", needs=[f"n{n - 1}"] if n else [], timeout_ms=timeout_ms)
            for n, timeout_ms in enumerate(timeouts_ms)
        ]
    )


@both_drivers
@pytest.mark.parametrize("earlier_ms", [MINUTE, 40])
def test_a_later_call_keeps_its_own_deadline(drive, earlier_ms):
    waited = []

    def work(request):
        if request.node_id == "n2":
            began = time.monotonic()
            assert current_call().signal.wait(10)
            waited.append(time.monotonic() - began)

    result = drive(chain(earlier_ms, earlier_ms, 120), worker=work)
    assert [node.status for node in result.nodes.values()] == ["completed"] * 2 + ["timeout"]
    assert 0.1 < waited[0] < 5


@both_drivers
def test_each_call_has_a_context_of_its_own(drive):
    name = ContextVar("name")
    name.set("the host's")

    def work(request):
        seen = name.get(), current_call().node
        name.set(request.node_id)
        return seen

    result = drive(chain(MINUTE, MINUTE, MINUTE), worker=work)
    assert [node.result for node in result.nodes.values()] == [
        ("the host's", node) for node in result.nodes
    ]


@both_drivers
def test_a_later_call_may_raise_or_return_a_coroutine(drive):
    async def whose_call():
        await asyncio.sleep(0)
        return current_call().node

    def work(request):
        return whose_call() if request.node_id == "n1" else 1 / (request.node_id != "n3")

    nodes = drive(chain(*[MINUTE] * 4), worker=work).nodes
    assert [node.result for node in nodes.values()] == [1, "n1", 1, None]
    assert nodes["n3"].status == "escalated"


@both_drivers
def test_nodes_that_one_call_sets_off_run_side_by_side(drive):
    all_in = threading.Barrier(3, timeout=10)
    nodes = [Node("first", timeout_ms=MINUTE), *(Node(name, needs=["first"]) for name in "abc")]
    result = drive(Graph(nodes), worker=lambda request: request.node_id == "first" or all_in.wait())
    assert sorted(result.nodes[name].result for name in "abc") == [0, 1, 2]


@both_drivers
def test_each_step_is_in_the_log_before_the_next_call(drive, log):
    def work(request):
        return [call.node for call in replay(log).pending]

    result = drive(chain(*[MINUTE] * 5), worker=work, log=log)
    assert [node.result for node in result.nodes.values()] == [[name] for name in result.nodes]


@pytest.mark.parametrize("by_token", [True, False])
def test_actors_that_never_wait_can_be_stopped_and_do_not_starve_the_host(by_token):
    attempts, token = [], CancelToken()

    def verify(result, attempt):
        attempts.append(attempt)
        return NeedsContinuation(result, "again") if attempt < 10**7 else Completed(result)

    async def main():
        loop = AutoLoop("go", 10**7)
        job = asyncio.create_task(arun(loop, dispatcher=str.ljust, verifier=verify, cancel=token))
        while not attempts:
            await asyncio.sleep(0.001)
        token.cancel() if by_token else job.cancel()
        asked_at = len(attempts)
        with pytest.raises(RunInterrupted if by_token else asyncio.CancelledError):
            await job
        return asked_at

    asked_at = asyncio.run(main())
    assert attempts == list(range(1, len(attempts) + 1))
    assert len(attempts) <= asked_at + 1


@both_drivers
def test_two_nodes_overlap_within_a_listeners_contexts(drive):
    both_in = threading.Barrier(2, timeout=5)

    class Wrapper(Listener):
        def calling(self, call):
            return contextlib.nullcontext()

    def work(request):
        return request.node_id == "first" or both_in.wait()

    nodes = [Node("first", timeout_ms=MINUTE), *(Node(name, needs=["first"]) for name in "ab")]
    assert drive(Graph(nodes), worker=work, listeners=[Wrapper()]).outcome == "succeeded"


def test_a_slow_listener_does_not_hold_up_a_command():
    class Slow(Listener):
        def stepped(self, step):
            time.sleep(0.003)

    stepper, calls = Stepper(chain(*[MINUTE] * 2000), listeners=[Slow()]), []
    canceller = threading.Thread(target=stepper.send, args=(Cancel(),))

    def work(request):
        calls.append(request.node_id)
        if len(calls) == 3:
            canceller.start()

    assert run(stepper, worker=work).outcome == "cancelled"
    canceller.join()
    assert len(calls) < 30


def test_no_call_starts_while_the_event_loop_is_stopped():
    loop, attempts = asyncio.new_event_loop(), []

    def dispatch(prompt, attempt):
        attempts.append(attempt)
        loop.call_soon_threadsafe(loop.stop)
        time.sleep(0.01)

    def verify(result, attempt):
        return NeedsContinuation(result, "again")

    job = loop.create_task(arun(AutoLoop("go"), dispatcher=dispatch, verifier=verify))
    loop.run_forever()
    time.sleep(0.1)
    assert attempts == [1]
    job.cancel()
    loop.run_until_complete(asyncio.wait([job]))
    loop.close()
