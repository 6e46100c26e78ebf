"""Seeded runs that are cancelled, timed out, commanded from a thread and left half way.

LOOPCHART_SEEDS=500 makes it a stress test.
"""

import asyncio
import os
import threading
import time
from collections import Counter
from contextlib import aclosing, closing, suppress
from itertools import islice
from random import Random

import pytest
from support.cli import wait_until

from loopchart import (
    CancelToken,
    EventRefused,
    Graph,
    Listener,
    Node,
    Stepper,
    arun,
    asteps,
    current_call,
    replay,
    run,
    steps,
)
from loopchart.machines.graph import Approve, CancelNode, Retry

NAMES = "abcdef"


def random_graph(random):
    nodes = []
    for index, name in enumerate(NAMES):
        needs = random.sample(NAMES[:index], min(index, random.choice([0, 0, 1, 2])))
        nodes.append(
            Node(
                name,
                needs=needs,
                join=random.choice(["all", "any"]) if len(needs) > 1 else "all",
                gate=random.random() < 0.15,
                timeout_ms=random.choice([None, None, 2]),
                max_retries=1,
                backoff_ms=1,
            )
        )
    return Graph(nodes, max_parallel=random.choice([1, 2, 8]))


class Workers(Listener):
    """Workers that note each promise of the driver's which they see broken."""

    def __init__(self, random, max_parallel):
        self.random, self.max_parallel = random, max_parallel
        self.running, self.answered, self.broken = Counter(), set(), []
        self.lock = threading.Lock()

    def stepped(self, step):
        if step.answers is not None:
            self.answered.add(step.answers.id)

    def enter(self, node):
        with self.lock:
            self.running[node] += 1
            if self.running[node] > 1 or self.running.total() > self.max_parallel:
                self.broken.append(f"too many at once: {self.running}")
        if current_call().id in self.answered:
            self.broken.append(f"{node} was asked again")
        return self.random.choice([0, 0, 0.001, 0.004])

    def leave(self, node):
        with self.lock:
            self.running[node] -= 1

    def sync_worker(self, request):
        seconds = self.enter(request.node_id)
        try:
            time.sleep(seconds)
            return 1 / self.random.randrange(8)
        finally:
            self.leave(request.node_id)

    async def async_worker(self, request):
        seconds = self.enter(request.node_id)
        try:
            if seconds:
                await asyncio.sleep(seconds)
            if current_call().stopped is not None:
                await asyncio.sleep(5)
                self.broken.append(f"{request.node_id} was stopped, and never cancelled")
            return 1 / self.random.randrange(8)
        except asyncio.CancelledError:
            await asyncio.sleep(0.002)
            if self.random.random() < 0.5:
                raise
        finally:
            self.leave(request.node_id)


def meddle(stepper, random, token):
    for _ in range(6):
        time.sleep(random.random() / 500)
        name = random.choice(NAMES)
        for command in random.choice([[Approve], [Retry], [CancelNode], [CancelNode, Retry]]):
            with suppress(EventRefused):
                stepper.send(command(name))
    if random.random() < 0.2:
        token.cancel()


def by_run(stepper, random, **options):
    run(stepper, **options)


def by_steps(stepper, random, **options):
    with closing(steps(stepper, **options)) as taken:
        for _ in islice(taken, random.randrange(1, 12)):
            time.sleep(random.choice([0, 0.001]))


def by_arun(stepper, random, **options):
    async def host():
        with suppress(TimeoutError):
            async with asyncio.timeout(random.random() / 80):
                await arun(stepper, **options)
        assert asyncio.all_tasks() == {asyncio.current_task()}

    asyncio.run(host())


def by_asteps(stepper, random, **options):
    async def host():
        with suppress(TimeoutError):
            async with asyncio.timeout(random.random() / 50):
                async with aclosing(asteps(stepper, **options)) as taken:
                    async for _ in taken:
                        await asyncio.sleep(random.choice([0, 0.001]))
                        if random.random() < 0.1:
                            break
        assert asyncio.all_tasks() == {asyncio.current_task()}

    asyncio.run(host())


def our_threads():
    return {each for each in threading.enumerate() if each.name.startswith("loopchart")}


@pytest.mark.parametrize("seed", range(int(os.environ.get("LOOPCHART_SEEDS", "3"))))
@pytest.mark.parametrize("worker", ["sync_worker", "async_worker"])
@pytest.mark.parametrize("drive", [by_run, by_steps, by_arun, by_asteps])
def test_a_disturbed_run_loses_nothing_and_leaves_nothing_behind(drive, worker, seed, log, caplog):
    random, token, threads_before = Random(seed), CancelToken(), our_threads()
    graph = random_graph(random)
    workers = Workers(random, graph.max_parallel)
    work = getattr(workers, worker)
    with Stepper(graph, log=log, fsync=False, listeners=[workers]) as stepper:
        stepper.start()
        meddler = threading.Thread(target=meddle, args=(stepper, Random(seed), token))
        meddler.start()
        try:
            drive(stepper, random, worker=work, cancel=token)
            assert workers.running.total() == 0
        finally:
            meddler.join()
        result = run(stepper, worker=work)
    assert workers.broken == []
    assert replay(log).result == result
    assert [each.message for each in caplog.records if each.name == "asyncio"] == []
    wait_until(lambda: our_threads() <= threads_before, seconds=5)
