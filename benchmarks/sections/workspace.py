"""Snapshots of a large repository, beside `git status` in it."""

import asyncio
import os
import subprocess
import tempfile
import time
from pathlib import Path

from benchmarks.harness import MILLISECONDS, Bench, Watch
from loopchart import AutoLoop, Completed, run
from loopchart.actors.work_folder import WorkFolder
from loopchart.actors.workspace.run_snapshots import RunSnapshots
from loopchart.actors.workspace.snapshots import Snapshots
from loopchart.actors.workspace.turn_recorder import TurnRecorder

FILES_PER_FOLDER = 25
IGNORE_RULES = [rule for n in range(10) for rule in (f"*.x{n}", f"out{n}/", f"/site/gen{n}")]
STATUS, FIRST, TURN = "`git status`", "the first snapshot", "all our work for a turn"


def measure(bench: Bench) -> None:
    cells = {}
    for count, packed in [(20_000, True), (20_000, False), (200_000, True)][: bench.size(3, 1)]:
        with tempfile.TemporaryDirectory(dir=bench.folder) as folder:
            _populate(Path(folder), bench.size(count, 500), packed)
            cells |= _race(
                bench, Path(folder), f"{count:,} files{'' if packed else ', not packed'}"
            )
    note = (
        f"ms, in a clean repository with {len(IGNORE_RULES)} ignore rules. A turn edits "
        f"{FILES_PER_FOLDER} files, and takes two snapshots, a comparison and two synced records."
    )
    bench.table("Snapshots", note, cells)


def _populate(root: Path, count: int, packed: bool) -> None:
    (root / ".gitignore").write_text("\n".join(IGNORE_RULES))
    for number in range(count):
        group = number // FILES_PER_FOLDER
        folder = root / f"package{group // 40}" / f"part{group}"
        folder.mkdir(parents=True, exist_ok=True)
        (folder / f"module_{number}.py").write_text(f"value = {number:>11}\n" * 100)
    time.sleep(1.1)  # git reads a file again for as long as it is no older than the index
    # With that threshold, git writes the files straight into a pack, as a clone has them.
    git = (
        f"git -c gc.auto=0 -c user.name=a -c user.email=a@b {'-c core.bigFileThreshold=1' * packed}"
    )
    subprocess.run(
        f"git init -q; {git} add .; {git} commit -qm a", shell=True, cwd=root, check=True
    )
    os.sync()


def _race(bench: Bench, root: Path, column: str) -> dict:
    def status(watch: Watch) -> int:
        with watch:
            subprocess.run(["git", "status"], cwd=root, check=True, stdout=subprocess.DEVNULL)
        return 1

    def first(watch: Watch) -> int:
        with watch:
            snapshots = Snapshots(watch.folder / "store", root)
            assert snapshots.take() in snapshots
        return 1

    def turn(watch: Watch) -> int:
        async def dispatcher(prompt: str, attempt: int) -> None:
            recorder = TurnRecorder(RunSnapshots(stores, root))
            folder = WorkFolder(root, recorder=recorder, state_folder=stores)
            async with folder.turn():  # a run's first turn has the first snapshot
                await asyncio.sleep(0)
            with watch:
                async with folder.turn():
                    for file in (root / "package0/part1").iterdir():
                        file.write_text(f"edited = {time.time()}\n")
            assert folder.recorder.last_turn().changed == FILES_PER_FOLDER

        log = watch.folder / "run.jsonl"
        run(AutoLoop("go"), dispatcher=dispatcher, verifier=lambda *_: Completed(None), log=log)
        return 1

    with tempfile.TemporaryDirectory(dir=bench.folder) as name:
        stores = Path(name)
        figures = bench.race({(STATUS, column): status, (FIRST, column): first}, MILLISECONDS)
        again = bench.race({STATUS: status, TURN: turn}, MILLISECONDS)
    first_ratio = figures[FIRST, column] / figures[STATUS, column]
    bench.bar(f"The first snapshot, against `git status`: {column}", first_ratio, at_most=10)
    bench.bar(f"A turn, against `git status`: {column}", again[TURN] / again[STATUS], at_most=5)
    return figures | {(TURN, column): again[TURN]}
