"""A node that runs once for each item of a list, beside LangGraph's `Send`."""

import asyncio
from functools import partial

from benchmarks.harness import Bench, Watch
from benchmarks.peers import langgraph
from benchmarks.work import SMALL, texts
from loopchart import Graph, Node, arun, run

TEXT = texts(SMALL)[0]
WORKERS = {"sync worker": False, "async worker": True}


def measure(bench: Bench) -> None:
    small, large = bench.size(1_000, 100), bench.size(20_000, 1_000)
    ours, ours_large = f"loopchart, {small:,}", f"loopchart, {large:,}"
    theirs, cases = f"LangGraph `Send`, {small:,}", {}
    for row, is_async in WORKERS.items():
        cases[row, ours] = partial(_run, small, is_async)
        cases[row, ours_large] = partial(_run, large, is_async)
        compiled = langgraph.fanning(small, TEXT, is_async)
        cases[row, theirs] = partial(_run_langgraph, compiled, small, is_async)
    figures = bench.race(cases)
    note = "µs per item, with no log. Workers never wait, and concurrency is each one's default."
    bench.table("Fan-out", note, figures)
    for row in WORKERS:
        base = figures[row, ours]
        bench.bar(f"Fan-out: faster than `Send` ({row})", figures[row, theirs] / base, at_least=5)
        claim = f"Fan-out: slower per item at {large:,} than at {small:,} ({row})"
        bench.bar(claim, figures[row, ours_large] / base, at_most=1.5)


def _run(count: int, is_async: bool, watch: Watch) -> int:
    graph = Graph([Node("plan"), Node("each", needs=["plan"], for_each="plan", max_items=count)])

    def work(request):
        return list(range(count)) if request.node_id == "plan" else TEXT

    async def awork(request):
        return work(request)

    async def timed():
        with watch:
            return await arun(graph, worker=awork)

    if is_async:
        result = asyncio.run(timed())
    else:
        with watch:
            result = run(graph, worker=work)
    assert result.nodes["each"].result == [TEXT] * count
    return count


def _run_langgraph(compiled, count: int, is_async: bool, watch: Watch) -> int:
    async def timed():
        with watch:
            return await compiled.ainvoke({"results": []})

    if is_async:
        state = asyncio.run(timed())
    else:
        with watch:
            state = compiled.invoke({"results": []})
    assert state["results"] == [TEXT] * count
    return count
