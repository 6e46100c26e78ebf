"""The auto-loop beside the same loop in each peer, at three levels of durability."""

import sys
from functools import partial

from benchmarks import ours, rivals
from benchmarks.harness import Bench, fastest
from benchmarks.peers import burr, dbos, langgraph, pydantic_graph, transitions
from benchmarks.work import LARGE, SMALL, Work

LONG, SHORT, HEAVY = "long, 200 B", "short, 200 B", "long, 100 KB"
SYNC, ASYNC = "loopchart", "loopchart, async"
FLOOR = "bare write + fdatasync"

FRAMEWORKS = {
    "Burr": burr.plain,
    "Burr, async": partial(burr.plain, is_async=True),
    "LangGraph": langgraph.plain,
    "LangGraph, async": partial(langgraph.plain, is_async=True),
    "pydantic-graph, async": pydantic_graph.plain,
}
TRACKERS = {
    "Burr local tracker": burr.tracked,
    "Burr local tracker, async": partial(burr.tracked, is_async=True),
}
DURABLE = {
    "Burr SQLite": burr.persisted,
    "Burr SQLite, async": burr.persisted_async,
    "LangGraph SQLite": langgraph.persisted,
    "LangGraph SQLite, async": langgraph.persisted_async,
    "DBOS SQLite": dbos.persisted,
}


def measure(bench: Bench) -> None:
    floors = {"hand-written loop": rivals.hand_written, "transitions": transitions.plain}
    figures = _race(bench, "No log", None, floors | FRAMEWORKS, long=500)
    _bars(bench, figures, "No log, `run`: faster than Burr", SYNC, ["Burr"], 5)
    wanted = 4 if sys.version_info >= (3, 12) else 2  # eager tasks spare two turns of the loop
    _bars(bench, figures, "No log, `arun`: faster than Burr", ASYNC, ["Burr, async"], wanted)

    _race(bench, "A log that is not synced", False, TRACKERS, long=500)

    others = {
        FLOOR: rivals.bare_sync,
        "the same, in a new file for each run (in no bar)": rivals.bare_sync_of_new_files,
        **DURABLE,
        "Burr SQLite, switched to WAL (in no bar)": partial(burr.persisted, wal=True),
    }
    figures = _race(bench, "Synced before each call", True, others, long=100)
    for interface, name in (("run", SYNC), ("arun", ASYNC)):
        claim = f"Synced, `{interface}`"
        _bars(bench, figures, f"{claim}: faster than the best durable peer", name, DURABLE, 4)
        for column in (LONG, SHORT):
            ratio = figures[name, column] / figures[FLOOR, column]
            bench.bar(f"{claim}: slower than a bare fdatasync ({column})", ratio, at_most=1.5)


def _race(bench: Bench, title: str, fsync: bool | None, others: dict, long: int) -> dict:
    long = bench.size(long, 10)
    works = {
        LONG: partial(Work, long),
        SHORT: partial(Work, 3, SMALL, runs=max(1, long // 10)),
        HEAVY: partial(Work, long // 5, LARGE),
    }
    everyone = {
        SYNC: ours.rival(ours.auto, ours.by_run, fsync),
        ASYNC: ours.rival(ours.auto, ours.by_arun, fsync),
        **others,
    }
    figures = bench.race(
        {
            (name, column): rivals.timed(rival, work, stores=fsync is not None)
            for column, work in works.items()
            for name, rival in everyone.items()
        },
        rounds=15,  # a sync's time varies too much for fewer
    )
    note = (
        f"µs per call. A long run has {2 * long:,} calls, or {2 * long // 5} at 100 KB. "
        "A short one has 6, and its set-up counts, but not opening a database or the floor's file."
    )
    bench.table(title, note, figures)
    return figures


def _bars(bench: Bench, figures: dict, claim: str, name: str, peers, at_least: float) -> None:
    for column in (LONG, SHORT):
        best = fastest(figures[peer, column] for peer in peers)
        bench.bar(f"{claim} ({column})", best / figures[name, column], at_least=at_least)
