"""Many runs at once on one event loop."""

import asyncio
import resource
from functools import partial

from benchmarks import ours, rivals
from benchmarks.harness import Bench, fastest
from benchmarks.peers import burr, langgraph, pydantic_graph
from benchmarks.work import SMALL, Work

COLUMN = "µs per call"


class CrowdWork(Work):
    """No run gets past its first call until all are in theirs."""

    def __init__(self, runs: int) -> None:
        super().__init__(1, SMALL, runs)
        self._all_in = asyncio.Event()

    async def adispatch(self, prompt: str, attempt: int) -> str:
        text = self.dispatch(prompt, attempt)
        if self.calls == self.runs:
            self._all_in.set()
        await self._all_in.wait()
        return text


def measure(bench: Bench) -> None:
    runs = bench.size(10_000, 100)
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    wanted = max(soft, runs + 1_000)  # each logged run holds a file
    allowed = wanted if hard == resource.RLIM_INFINITY else min(wanted, hard)
    resource.setrlimit(resource.RLIMIT_NOFILE, (allowed, hard))

    frameworks = {
        "Burr": partial(burr.plain, is_async=True),
        "LangGraph": partial(langgraph.plain, is_async=True),
        "pydantic-graph": pydantic_graph.plain,
    }
    everyone = {
        "hand-written loop": rivals.hand_written_async,
        "loopchart": ours.rival(ours.auto, ours.by_arun),
        **frameworks,
        "loopchart, unsynced logs": ours.rival(ours.auto, ours.by_arun, fsync=False),
        "Burr local tracker": partial(burr.tracked, is_async=True),
        "loopchart, synced logs": ours.rival(ours.auto, ours.by_arun, fsync=True),
    }
    work = partial(CrowdWork, runs)
    figures = bench.race(
        {(name, COLUMN): rivals.timed(each, work, at_once=True) for name, each in everyone.items()},
        rounds=3,
    )
    note = "Each run has two async calls, and its set-up counts. All are under way together."
    bench.table(f"{runs:,} runs at once", note, figures)
    ratio = fastest(figures[name, COLUMN] for name in frameworks) / figures["loopchart", COLUMN]
    bench.bar(f"No log: faster than the fastest framework ({runs:,} at once)", ratio, at_least=5)
    ratio = figures["Burr local tracker", COLUMN] / figures["loopchart, unsynced logs", COLUMN]
    bench.bar(f"Unsynced: faster than Burr's tracker ({runs:,} at once)", ratio, at_least=3)
