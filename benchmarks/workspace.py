"""Times the inspection of a workspace: python benchmarks/workspace.py [FILES]"""

import subprocess
import sys
import tempfile
import time
from pathlib import Path

from loopchart.actors.workspace import Workspace

FILES_PER_FOLDER = 25
IGNORE_RULES = [rule for n in range(50) for rule in (f"*.x{n}", f"out{n}/", f"/site/gen{n}")]


def populate(root: Path, count: int) -> None:
    """Files of 2 KB, one in five a test, under a .gitignore of 150 rules."""
    (root / ".gitignore").write_text("\n".join(IGNORE_RULES))
    for number in range(count):
        group = number // FILES_PER_FOLDER
        folder = root / f"package{group // 40}" / ("src" if group % 5 else "tests") / f"part{group}"
        folder.mkdir(parents=True, exist_ok=True)
        (folder / f"module_{number}.py").write_text(f"value = {number:>11}\n" * 100)


def timed(label, action):
    wall, cpu = time.perf_counter(), time.process_time()
    result = action()
    print(f"  {label:<28}{time.perf_counter() - wall:6.2f} s ({time.process_time() - cpu:.2f} CPU)")
    return result


def measure(root: Path) -> None:
    workspace = timed("baseline, once a run", lambda: Workspace.begin(root, check="pytest -q"))
    baseline = timed("packing it", lambda: workspace.baseline)
    for iteration in (1, 2, 3):
        for file in (root / "package0/src/part1").iterdir():
            file.write_text(f"edited = {time.time()}\n")
        inspection = timed(f"iteration {iteration}", workspace.inspect)
        assert len(inspection.changes) == FILES_PER_FOLDER
    timed("first one after a resume", lambda: Workspace.restore(root, baseline).inspect())
    print(f"  the baseline takes {len(baseline) / 1000:,.0f} KB")


def main() -> None:
    count = int(sys.argv[1]) if len(sys.argv) > 1 else 50_000
    with tempfile.TemporaryDirectory() as folder:
        populate(Path(folder), count)
        print(f"{count:,} files, without git")
        measure(Path(folder))
        subprocess.run("git init -q && git add -N .", shell=True, cwd=folder, check=True)
        print(f"{count:,} files, with git")
        measure(Path(folder))


if __name__ == "__main__":
    main()
