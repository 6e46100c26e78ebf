"""Under `arun`, a slow sync holds up its own run and nothing else."""

import asyncio
import json
import os
import threading
import time

import pytest

from loopchart import (
    AutoLoop,
    Completed,
    Graph,
    Listener,
    LogError,
    NeedsContinuation,
    Node,
    Stepper,
    arun,
    asteps,
    current_call,
    replay,
    resume,
)
from loopchart.audit import log_file
from loopchart.testing import VirtualClock


class SlowDisk:
    def __init__(self):
        self.threads, self.synced_bytes, self.during_sync = [], 0, lambda: time.sleep(0.003)

    def sync(self, descriptor):
        self.threads.append(threading.current_thread())
        size = os.fstat(descriptor).st_size
        self.during_sync()
        self.synced_bytes = size

    def synced(self, log):
        return [json.loads(line) for line in log.read_bytes()[: self.synced_bytes].splitlines()[1:]]


@pytest.fixture
def disk(monkeypatch):
    disk = SlowDisk()
    monkeypatch.setattr(log_file, "sync_data", disk.sync)
    return disk


async def dispatch(prompt, attempt):
    return attempt


async def verify(result, attempt):
    return Completed(result) if attempt == 2 else NeedsContinuation(result, "again")


def test_runs_sync_side_by_side_and_off_the_event_loop(disk, tmp_path):
    all_in = threading.Barrier(4, timeout=10)
    disk.during_sync = lambda: (all_in.wait(), time.sleep(0.002))
    logs = [tmp_path / name for name in "abcd"]

    async def main():
        actors = {"dispatcher": dispatch, "verifier": verify}
        return await asyncio.gather(*(arun(AutoLoop("go"), log=log, **actors) for log in logs))

    assert asyncio.run(main()) == [replay(log).result for log in logs]
    assert len(disk.threads) == 4 * 5
    assert threading.current_thread() not in disk.threads


def test_no_call_starts_and_no_listener_hears_before_the_sync(disk, log):
    heard = []

    class Watcher(Listener):
        def stepped(self, step):
            heard.append((step.number, step.number <= len(disk.synced(log))))

    async def work(request):
        asked = [call["id"] for record in disk.synced(log) for call in record.get("calls", ())]
        await asyncio.sleep(int(request.node_id) % 5 / 1000)
        return current_call().call.number in asked

    graph = Graph([Node(str(n), needs=[str(n - 5)] if n >= 5 else []) for n in range(30)])
    with Stepper(graph, log=log, listeners=[Watcher()]) as stepper:
        result = asyncio.run(arun(stepper, worker=work))
        assert stepper.last_hash == replay(log).last_hash
    assert [node.result for node in result.nodes.values()] == [True] * 30
    assert heard == [(number, True) for number in range(1, 32)]
    assert threading.current_thread() not in disk.threads


def test_a_sync_that_fails_on_its_thread_stops_the_run(disk, log):
    verified = []

    def fail():
        raise OSError(5, "Input/output error")

    async def break_the_disk(prompt, attempt):
        disk.during_sync = fail

    actors = {"dispatcher": break_the_disk, "verifier": lambda *args: verified.append(args)}
    with pytest.raises(LogError, match="Input/output error"):
        asyncio.run(arun(AutoLoop("go"), log=log, **actors))
    assert (verified, len(disk.threads)) == ([], 2)
    assert resume(log, dispatcher=dispatch, verifier=verify, fsync=False).iterations == 2


def test_a_host_that_cancels_during_a_sync_keeps_the_step_and_starts_no_call(disk, log):
    verified = []

    async def main():
        loop = asyncio.get_running_loop()

        def cancel_the_host():
            loop.call_soon_threadsafe(host.cancel)
            time.sleep(0.02)

        async def dispatch(prompt, attempt):
            disk.during_sync = cancel_the_host
            return "deployed"

        actors = {"dispatcher": dispatch, "verifier": lambda *args: verified.append(args)}
        host = asyncio.create_task(arun(AutoLoop("go"), log=log, **actors))
        await asyncio.wait([host])
        return host.cancelled()

    assert (asyncio.run(main()), verified) == (True, [])
    assert disk.synced(log)[-1]["payload"] == {"result": "deployed"}


def test_a_virtual_clock_does_not_run_on_during_a_sync(disk, log):
    graph = Graph([Node("a", loop=AutoLoop("go"), timeout_ms=250)])
    job = arun(graph, dispatcher=dispatch, verifier=verify, log=log, clock=VirtualClock())
    assert asyncio.run(job).outcome == "succeeded"


def test_a_step_is_yielded_only_once_it_is_synced(disk, log):
    async def work(request):
        await asyncio.sleep(int(request.node_id) / 500)

    async def main():
        with Stepper(Graph([Node(str(n)) for n in range(8)]), log=log) as stepper:
            async for step in asteps(stepper, worker=work):
                assert step.number <= len(disk.synced(log))
                await asyncio.sleep(0.003)
            return stepper.result

    assert asyncio.run(main()).outcome == "succeeded"
