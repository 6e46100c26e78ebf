"""Inspecting a large workspace for progress and for changes to protected files."""

import subprocess
import tempfile
import time
from pathlib import Path

from benchmarks.harness import MILLISECONDS, Bench, Watch
from loopchart.actors.workspace.inspection import Workspace

FILES_PER_FOLDER = 25
IGNORE_RULES = [rule for n in range(50) for rule in (f"*.x{n}", f"out{n}/", f"/site/gen{n}")]
CHECK = "pytest -q"


def measure(bench: Bench) -> None:
    count, cells = bench.size(50_000, 500), {}
    with tempfile.TemporaryDirectory(dir=bench.folder) as folder:
        _populate(Path(folder), count)
        cells |= _race(bench, Path(folder), "without git")
        subprocess.run("git init -q && git add -N .", shell=True, cwd=folder, check=True)
        cells |= _race(bench, Path(folder), "with git")
    note = f"ms, for {count:,} files of 2 KB, one in five a test, under 150 ignore rules."
    bench.table("Inspecting a workspace", note, cells)


def _populate(root: Path, count: int) -> None:
    (root / ".gitignore").write_text("\n".join(IGNORE_RULES))
    for number in range(count):
        group = number // FILES_PER_FOLDER
        folder = root / f"package{group // 40}" / ("src" if group % 5 else "tests") / f"part{group}"
        folder.mkdir(parents=True, exist_ok=True)
        (folder / f"module_{number}.py").write_text(f"value = {number:>11}\n" * 100)


def _race(bench: Bench, root: Path, column: str) -> dict:
    workspace = Workspace.begin(root, check=CHECK)
    baseline = workspace.baseline

    def begin(watch: Watch) -> int:
        with watch:
            assert Workspace.begin(root, check=CHECK).baseline
        return 1

    def inspect(watch: Watch, restored: bool = False) -> int:
        for file in (root / "package0/src/part1").iterdir():
            file.write_text(f"edited = {time.time()}\n")
        with watch:
            inspection = (Workspace.restore(root, baseline) if restored else workspace).inspect()
        assert len(inspection.changes) == FILES_PER_FOLDER
        return 1

    cases = {
        ("the baseline, once a run", column): begin,
        ("each inspection", column): inspect,
        ("the first after a resume", column): lambda watch: inspect(watch, restored=True),
    }
    figures = bench.race(cases, MILLISECONDS)
    each = figures["each inspection", column].value
    bench.bar(f"A goal iteration's two inspections, {column}", 2 * each, at_most=1000, unit=" ms")
    return figures | {("KB that the baseline takes", column): f"{len(baseline) / 1000:,.0f}"}
