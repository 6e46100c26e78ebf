"""Replay beside `json.loads`, and resume."""

import json
import os
import shutil
import tempfile
from contextlib import ExitStack
from functools import partial
from pathlib import Path

from benchmarks import footprints, ours
from benchmarks.harness import MILLISECONDS, Bench, Watch, number, peak_bytes
from benchmarks.peers import burr
from benchmarks.work import LARGE, SMALL, Work
from loopchart import fork, replay, resume

REPLAY, LOADS, PEAK = "replay", "`json.loads`", "peak MB of the process"


def write_log(log: Path, machine: str, records: int, size: int = SMALL) -> Path:
    """A finished run of about that many records."""
    job = ours.JOBS[machine](Work(records // 2, size))
    assert job.last_text(ours.by_hand(job, log=log, fsync=False))
    return log


def measure(bench: Bench) -> None:
    long, longest, other = (
        bench.size(100_000, 1_000),
        bench.size(10**6, 10_000),
        bench.size(10_000, 200),
    )
    cells, peaks = {}, []
    for machine, records, size in (
        ("auto", long, SMALL),
        ("auto", longest, SMALL),
        ("auto", other // 10, LARGE),
        *((machine, other, SMALL) for machine in ("validator", "goal", "graph")),
    ):
        row = f"{machine}, {records:,} records of {size:,} B"
        with tempfile.TemporaryDirectory(dir=bench.folder) as folder:
            log = write_log(Path(folder, "run.jsonl"), machine, records, size)
            cases = {(row, REPLAY): partial(_replay, log), (row, LOADS): partial(_loads, log)}
            cells |= bench.race(cases)
            peaks.append(peak_bytes(footprints.replay_log, log))
        cells[row, PEAK] = number(peaks[-1] / 1e6)
        ratio = cells[row, REPLAY] / cells[row, LOADS]
        bench.bar(f"Replay: slower than `json.loads` ({row})", ratio, at_most=5)
    bench.table("Replay", "µs per record. Both read the file, from the page cache.", cells)
    claim = f"Replay: peak memory at {longest:,} records, against {long:,}"
    bench.bar(claim, peaks[1] / peaks[0], at_most=1.1)
    _measure_resume(bench, [6, other])


def _measure_resume(bench: Bench, lengths: list[int]) -> None:
    cases = {}
    for calls in lengths:
        column = f"after {calls:,} calls"
        whole = write_log(bench.folder / f"whole-{calls}.jsonl", "auto", calls)
        fork(whole, calls, cut := bench.folder / f"cut-{calls}.jsonl")
        cases["loopchart", column] = partial(_resume, cut, calls)
        cases["Burr SQLite", column] = partial(_resume_burr, calls)
    note = (
        "ms to take up a stored run and make its last call. loopchart verifies and replays the "
        "whole log; Burr loads its last state."
    )
    figures = bench.race(cases, MILLISECONDS, rounds=3)
    bench.table("Resume", note, figures)


def _replay(log: Path, watch: Watch) -> int:
    with watch:
        replayed = replay(log)
    assert replayed.finished
    return replayed.steps


def _loads(log: Path, watch: Watch) -> int:
    with watch, log.open(encoding="utf-8") as lines:
        for line in lines:
            record = json.loads(line)
    assert "rest" in record
    return record["n"]


def _resume(cut: Path, calls: int, watch: Watch) -> int:
    log = shutil.copy(cut, watch.folder)
    with open(log, "rb") as copy:
        os.fsync(copy.fileno())  # or the resume's first sync would write all of it
    work = Work(calls // 2)
    job = ours.auto(work)
    with watch:
        result = resume(log, **job.actors)
    assert job.last_text(result)
    assert work.calls == 1
    return 1


def _resume_burr(calls: int, watch: Watch) -> int:
    work = Work(calls // 2)
    with ExitStack() as cleanup:
        resume_once = burr.resumable(work, watch.folder, cleanup)
        with open(watch.folder / "burr.db", "rb") as database:
            os.fsync(database.fileno())
        with watch:
            text = resume_once()
    work.checked([text])
    return 1
