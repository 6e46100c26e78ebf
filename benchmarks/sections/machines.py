"""Every machine, driven every way."""

from functools import partial

from benchmarks import ours, rivals
from benchmarks.harness import Bench
from benchmarks.work import LARGE, SMALL, Work

ASYNC = "`arun`"
WAYS = {
    "`run`": ours.by_run,
    ASYNC: ours.by_arun,
    "`arun`, sync actors": ours.by_arun_on_threads,
    "`steps`": ours.by_steps,
    "`asteps`": ours.by_asteps,
    "by hand": ours.by_hand,
}
THREADS = (
    "Sync actors run on threads under `arun`, and under `run` and `steps` if they have a deadline, "
    "as the validator's and the goal's do by default. The graph is a chain, and building it counts."
)


def measure(bench: Bench) -> None:
    long, runs = bench.size(500, 10), bench.size(20, 2)
    note = f"µs per call, in a run of {2 * long:,}. {THREADS}"
    figures = _race(bench, "no log", note, partial(Work, long), None, rounds=5)
    for name in ("validator", "goal"):
        ratio = figures[name, ASYNC] / figures["auto", ASYNC]
        bench.bar(f"The {name} loop, async: slower than the auto-loop", ratio, at_most=2)

    note = "µs per call, in runs of 6, with their set-up."
    _race(bench, "short runs, no log", note, partial(Work, 3, SMALL, runs), None)
    _race(bench, "synced log", "µs per call.", partial(Work, long // 5), True)
    note = "µs per call. The validator's worker returns no text."
    _race(bench, "synced log, 100 KB", note, partial(Work, bench.size(20, 2), LARGE), True)


def _race(bench: Bench, title: str, note: str, work, fsync: bool | None, rounds: int = 3) -> dict:
    stores = 0 if fsync is None else 0.5
    cases = {
        (name, way): rivals.timed(ours.rival(job, drive, fsync), work, stores=stores)
        for way, drive in WAYS.items()
        for name, job in ours.JOBS.items()
    }
    figures = bench.race(cases, rounds=rounds)
    bench.table(f"Every machine: {title}", note, figures)
    return figures
