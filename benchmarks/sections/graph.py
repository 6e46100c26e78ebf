"""Graphs of three shapes beside LangGraph, at two sizes; and retry."""

import asyncio
from functools import cache, partial

from benchmarks import rivals
from benchmarks.harness import Bench, Watch
from benchmarks.peers import langgraph
from benchmarks.shapes import SHAPES, as_graph
from benchmarks.work import SMALL, Work, texts
from loopchart import Stepper, arun, run
from loopchart.loops.graph import retry_node
from loopchart.machines.graph import Escalate

TEXT = texts(SMALL)[0]
WORKERS = {"sync": False, "async": True}


def work(request):
    return TEXT


async def awork(request):
    await asyncio.sleep(0)
    return TEXT


async def awork_at_once(request):
    return TEXT


def measure(bench: Bench) -> None:
    small, large = bench.size(1_000, 100), bench.size(100_000, 1_000)
    ours_small, ours_large = f"loopchart, {small:,}", f"loopchart, {large:,}"
    theirs = f"LangGraph, {small:,}"
    for shape, needs_of in SHAPES.items():
        graphs = cache(lambda count, needs_of=needs_of: as_graph(needs_of(count)))
        cases = {}
        for kind, is_async in WORKERS.items():
            compiled = langgraph.compiled(needs_of(small), TEXT, is_async)
            row = f"{kind} worker"
            cases[row, ours_small] = partial(_run, partial(graphs, small), is_async)
            # Built anew, so that its objects burden no other case's garbage collections.
            big = partial(graphs.__wrapped__, large)
            cases[row, ours_large] = partial(_run, big, is_async)
            cases[row, theirs] = partial(_run_langgraph, compiled, small, is_async)
        cases["building it", ours_small] = partial(_build, needs_of(small))
        figures = bench.race(cases)
        note = (
            "µs per node, with no log and a graph that is built already. Workers never wait, and "
            "each library has its default concurrency."
        )
        bench.table(f"Graph: {shape}", note, figures)
        for kind in WORKERS:
            row, which = f"{kind} worker", f"({shape}, {kind})"
            base = figures[row, ours_small]
            ratio, wanted = figures[row, theirs] / base, 5 if WORKERS[kind] else 1
            bench.bar(f"Graph: faster than LangGraph {which}", ratio, at_least=wanted)
            claim = f"Graph: slower per node at {large:,} than at {small:,} {which}"
            bench.bar(claim, figures[row, ours_large] / base, at_most=1.5)
    _measure_retries_and_syncs(bench, small)


def _measure_retries_and_syncs(bench: Bench, count: int) -> None:
    rows = {
        "`retry_node` on the first, per node reset": partial(_retry, rerun=False),
        "the same, and running them again": partial(_retry, rerun=True),
        "an automatic retry of each node, per launch": _fail_once,
        "synced log, async worker": _run_synced,
    }
    cases = {
        (row, shape): partial(case, needs_of(count))
        for row, case in rows.items()
        for shape, needs_of in SHAPES.items()
    }
    floor = ("bare write + fdatasync", "fan")
    cases[floor] = rivals.timed(rivals.bare_sync, partial(Work, 100))
    figures = bench.race(cases, rounds=3)
    bench.table("Graph: retry, and a synced log", f"µs per node, of {count:,}.", figures)
    ratio = figures["synced log, async worker", "fan"] / figures[floor]
    bench.bar("Graph: a synced node of a fan, against a sync of its own", ratio, at_most=1)


def _finished(result, launches: int = 1) -> int:
    assert result.outcome == "succeeded"
    nodes = result.nodes.values()
    assert all(each.result == TEXT and each.sessions_spawned == launches for each in nodes)
    return launches * len(nodes)


async def _arun(watch: Watch, graph, **options) -> int:
    with watch:
        result = await arun(graph, **options)
    return _finished(result)


def _run(make_graph, is_async: bool, watch: Watch) -> int:
    graph = make_graph()
    if is_async:
        return asyncio.run(_arun(watch, graph, worker=awork_at_once))
    with watch:
        result = run(graph, worker=work)
    return _finished(result)


def _run_synced(needs, watch: Watch) -> int:
    return asyncio.run(_arun(watch, as_graph(needs), worker=awork, log=watch.folder / "run.jsonl"))


def _run_langgraph(compiled, count: int, is_async: bool, watch: Watch) -> int:
    arguments = ({"text": "", "finished": 0}, langgraph.NO_STEP_LIMIT)

    async def ainvoke():
        with watch:
            return await compiled.ainvoke(*arguments)

    if is_async:
        state = asyncio.run(ainvoke())
    else:
        with watch:
            state = compiled.invoke(*arguments)
    assert state == {"text": TEXT, "finished": count}
    return count


def _build(needs, watch: Watch) -> int:
    with watch:
        graph = as_graph(needs)
    return len(graph.nodes)


def _retry(needs, watch: Watch, rerun: bool) -> int:
    stepper = Stepper(as_graph(needs))
    _finished(run(stepper, worker=awork_at_once))
    with watch:
        reset = retry_node(stepper, "n0").reset
        if rerun:
            run(stepper, worker=awork_at_once)
    nodes = run(stepper, worker=awork_at_once).nodes
    assert {name for name, node in nodes.items() if node.sessions_spawned == 2} == set(reset)
    return len(reset)


def _fail_once(needs, watch: Watch) -> int:
    async def flaky(request):
        return Escalate("flaky") if request.last_error is None else TEXT

    graph = as_graph(needs, max_retries=1, backoff_ms=0)
    with watch:
        result = run(graph, worker=flaky)
    return _finished(result, launches=2)
