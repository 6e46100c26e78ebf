"""What a parked run holds, and a graph for each node."""

import asyncio
import gc
import tracemalloc
from collections.abc import Callable
from functools import partial

from benchmarks import footprints, ours, rivals
from benchmarks.harness import Bench, number, peak_bytes
from benchmarks.peers import burr, langgraph, pydantic_graph
from benchmarks.shapes import SHAPES
from benchmarks.work import Work
from loopchart import Stepper

KB = 1000
HELD, AWAITING = "held between steps", "awaiting an async actor"


class StuckWork(Work):
    async def adispatch(self, prompt: str, attempt: int) -> str:
        self.calls += 1
        return await asyncio.get_running_loop().create_future()


def measure(bench: Bench) -> None:
    count = bench.size(1_000, 50)
    held = {
        f"loopchart {name}": _held(partial(_started, ours.JOBS[name](Work(3))), count)
        for name in ("auto", "validator", "goal")
    }
    sizes = {(name, HELD): size for name, size in held.items()}
    sizes["Burr", HELD] = _held(burr.parked(Work(3)), count)
    for name, rival in {
        "loopchart auto": ours.rival(ours.auto, ours.by_arun),
        "Burr": partial(burr.plain, is_async=True),
        "LangGraph": partial(langgraph.plain, is_async=True),
        "pydantic-graph": pydantic_graph.plain,
        "hand-written loop": rivals.hand_written_async,
    }.items():
        sizes[name, AWAITING] = asyncio.run(_awaiting(rival, count))
    note = (
        f"KB of Python allocations for each of {count:,} runs with no log, beside payloads. "
        "One that is awaiting includes its task and its actor's coroutine."
    )
    bench.table("A parked run", note, {key: number(size / KB) for key, size in sizes.items()})
    for name, size in held.items():
        bench.bar(f"A parked run: {name}, {HELD}", size / KB, at_most=2, unit=" KB")
    own = sizes["loopchart auto", AWAITING] - sizes["hand-written loop", AWAITING]
    claim = f"A parked run: loopchart auto, {AWAITING}, beyond a hand-written loop"
    bench.bar(claim, own / KB, at_most=2, unit=" KB")

    nodes, few = bench.size(100_000, 5_000), 100
    base = peak_bytes(footprints.run_graph, "chain", few)
    per_node = {
        shape: (peak_bytes(footprints.run_graph, shape, nodes) - base) / (nodes - few) / KB
        for shape in SHAPES
    }
    note = f"The growth of a process's peak resident memory, to build and run {nodes:,} nodes."
    cells = {(shape, "KB per node"): number(size) for shape, size in per_node.items()}
    bench.table("A graph's memory", note, cells)
    for shape, size in per_node.items():
        bench.bar(f"Graph: memory per node ({shape})", size, at_most=3, unit=" KB")


def _started(job: ours.Job, number: int) -> Stepper:
    stepper = Stepper(job.machine())
    assert stepper.start().calls
    return stepper


def _allocated() -> int:
    gc.collect()
    size, _peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    return size


def _held(park: Callable[[int], object], count: int) -> float:
    park(count)  # imports and caches belong to no one run
    tracemalloc.start()
    runs = [park(each) for each in range(count)]
    return _allocated() / len(runs)


async def _awaiting(rival, count: int) -> float:
    work = StuckWork(3)
    run_once = rival(work, None, None)
    tasks = []

    async def park(more: int) -> None:
        tasks.extend(asyncio.create_task(run_once(each)) for each in range(more))
        async with asyncio.timeout(120):
            while work.calls < len(tasks):
                await asyncio.sleep(0.01)

    await park(1)
    tracemalloc.start()
    await park(count)
    size = _allocated()
    assert not any(task.done() for task in tasks)
    for task in tasks:
        task.cancel()
    await asyncio.wait(tasks)
    return size / count
