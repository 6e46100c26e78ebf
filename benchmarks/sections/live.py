"""Listing many runs, commanding a live one, and what a supervisor adds to a command."""

import asyncio
import os
import subprocess
import tempfile
import threading
from functools import partial
from pathlib import Path

from benchmarks.harness import MILLISECONDS, Bench, Watch
from benchmarks.sections.commands import LOOPCHART
from loopchart import AutoLoop, Completed, Graph, Node, Runs
from loopchart.actors.process.command import run_command
from loopchart.machines.graph import Approve

FEW, MANY = "`loopchart runs`, 5 runs", "`loopchart runs`, 5,000 runs"
APPROVE = "from `send(Approve)` to the start of the next node, beside a running branch"
BARE, SUPERVISED = "`true`, by `subprocess.run`", "`true`, under a supervisor"


def measure(bench: Bench) -> None:
    with tempfile.TemporaryDirectory(dir=bench.folder) as name:
        few, many = _stored(Path(name, "few"), 5), _stored(Path(name, "many"), bench.size(5000, 50))
        figures = bench.race({FEW: partial(_list, few), MANY: partial(_list, many)}, MILLISECONDS)
    figures |= bench.race({APPROVE: _approve, BARE: _bare, SUPERVISED: _supervised}, MILLISECONDS)
    bench.table("Live runs", "ms.", {(row, "time"): each for row, each in figures.items()})
    bench.bar("Listing 5,000 runs, against 5", figures[MANY] / figures[FEW], at_most=3)
    bench.bar("A command to a live run", figures[APPROVE].value, at_most=1000, unit=" ms")


def _stored(folder: Path, count: int) -> Path:
    async def dispatcher(prompt: str, attempt: int) -> None:
        pass

    async def verifier(result: None, attempt: int) -> Completed:
        return Completed(result)

    with Runs(folder, dispatcher=dispatcher, verifier=verifier) as runs:
        for first in range(0, count, 50):
            for run in [runs.start(AutoLoop("go")) for _ in range(min(50, count - first))]:
                runs.wait(run)
    return folder


def _list(folder: Path, watch: Watch) -> int:
    with watch:
        shown = subprocess.check_output(
            [LOOPCHART, "runs"],
            env=os.environ | {"LOOPCHART_STATE_DIR": str(folder)},
            stderr=subprocess.DEVNULL,
        )
    assert b"completed" in shown
    return 1


def _approve(watch: Watch) -> int:
    shipping = threading.Event()

    async def worker(request):
        if request.node_id == "ship":
            shipping.set()
        await asyncio.sleep(3600 if request.node_id == "slow" else 0)

    graph = Graph([Node("plan", gate=True), Node("ship", needs=["plan"]), Node("slow")])
    with Runs(watch.folder, worker=worker) as service:
        run, client = service.start(graph), Runs(watch.folder)
        next(each for each in client.follow(run) if each.target == "blocked")
        with watch:
            client.send(run, Approve("plan"))
            assert shipping.wait(30)
    return 1


def _bare(watch: Watch) -> int:
    with watch:
        subprocess.run("true", shell=True, check=True, capture_output=True)
    return 1


def _supervised(watch: Watch) -> int:
    async def timed() -> None:
        with watch:
            assert (await run_command("true")).ok

    asyncio.run(timed())
    return 1
