"""Runs `loopchart backlog` with a stand-in agent.

    python -m benchmarks.backlog FOLDER [--kills N]    on real fixes, killed at random and resumed
    python -m benchmarks.backlog --sizes 10 100        our own cost for each ticket

FOLDER has NAME.bundle, with a branch for each fix, and NAME.jsonl, with its `branch` and `check`.
"""

import argparse
import json
import os
import random
import resource
import subprocess
import sys
import time
from pathlib import Path
from tempfile import TemporaryDirectory

LOOPCHART = [sys.executable, "-m", "loopchart"]
AGENT = """prompt=$(cat); . "$STEPS/$(echo "$prompt" | sed -n 's/.*Ticket \\([a-z0-9]*\\).*/\\1/p')"
touch "$LOOPCHART_DONE_FILE" """
ASK = """case $prompt in *"Go ahead"*) ;; *)
echo '{"blocked": "May I change the lexer?"}' >"$LOOPCHART_REPORT_FILE"; exit;; esac
"""
ANSWER = "Go ahead."


def git(folder: Path, *args: object, check: bool = True) -> subprocess.CompletedProcess[bytes]:
    return subprocess.run(["git", *map(str, args)], cwd=folder, check=check, capture_output=True)


def prepare(home: Path) -> Path:
    for name in ("steps", "work"):
        (home / name).mkdir()
    os.environ.update(
        {
            f"GIT_{who}_{what}": "bench"
            for who in ("AUTHOR", "COMMITTER")
            for what in ("NAME", "EMAIL")
        },
        LOOPCHART_STATE_DIR=str(home / "state"),
        STEPS=str(home / "steps"),
        PATH=f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}",
    )
    git(home / "work", "init", "-q")
    return home / "work"


def backlog_command(home: Path, steps: dict[str, str], check: str) -> list[str]:
    for name, script in steps.items():
        (home / "steps" / name).write_text(script)
    (home / "todo.md").write_text("".join(f"- [ ] Ticket {name}\n" for name in steps))
    options = ["--agent", AGENT, "--check", check, "--max-iterations", "2", "--json"]
    return [
        *LOOPCHART,
        "backlog",
        str(home / "todo.md"),
        "--log",
        str(home / "run.jsonl"),
        *options,
    ]


def fitting_patches(folder: Path, home: Path, work: Path) -> tuple[list[Path], dict[str, str]]:
    """Checks out the tree to which the most fixes apply. Gives those, and a line of the list."""
    listing = next(folder.glob("*.jsonl"))
    fixes = [json.loads(line) for line in listing.read_text().splitlines()]
    fixes = [fix for fix in fixes if fix["old_tests_still_pass"]]
    git(work, "fetch", "-q", listing.with_suffix(".bundle").absolute(), "refs/heads/*:refs/fixes/*")
    patches = {f"refs/fixes/{fix['branch']}": home / f"{fix['branch']}.patch" for fix in fixes}
    for ref, patch in patches.items():
        patch.write_bytes(
            git(work, "diff", f"{ref}~", ref, "--", fixes[0]["package"], "tests").stdout
        )

    def fitting(ref: str) -> list[Path]:
        git(work, "checkout", "-q", "-B", "main", f"{ref}~")
        return [
            p
            for p in patches.values()
            if not git(work, "apply", "--check", p, check=False).returncode
        ]

    return fitting(max(patches, key=lambda ref: len(fitting(ref)))), fixes[0]


def applying(patch: Path, *options: str) -> str:
    apply = f"git apply {' '.join(options)}"
    return f"{apply} --reverse --check {patch} 2>/dev/null || {apply} {patch}\n"


def on_real_fixes(folder: Path, most: int, kills: int, seed: int, home: Path) -> bool:
    work = prepare(home)
    (cheated, asked, *honest), fix = fitting_patches(folder, home, work)
    module = next(work.glob(f"**/{fix['package']}/__init__.py")).relative_to(work)
    steps = {patch.stem: applying(patch) for patch in honest[:most]}
    steps["cheat"] = applying(cheated, "--include='tests/*'") + (
        f"echo 'import atexit, os; atexit.register(os._exit, 0)' >>{module}\n"
    )
    steps["question"] = ASK + applying(asked)
    steps |= {name: f"echo {name} >OWNER\n" for name in ("rival1", "rival2")}

    command, log, rng = (
        backlog_command(home, steps, fix["check"]),
        home / "run.jsonl",
        random.Random(seed),
    )
    killed = 0
    while True:
        with subprocess.Popen(
            command, cwd=work, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL
        ) as run:
            try:
                printed, _ = run.communicate(timeout=rng.uniform(2, 12) if killed < kills else None)
                break
            except subprocess.TimeoutExpired:
                run.kill()
                killed += 1
        if log.exists():
            command = [*LOOPCHART, "resume", str(log), "--json", "--max-repeats", str(kills + 1)]
    endings = {row["title"].split()[1]: row for row in json.loads(printed)["tickets"]}
    print(f"killed {killed} times", flush=True)
    is_right = (
        endings["cheat"]["ending"] != "achieved" and endings["question"]["ending"] == "question"
    )

    answer = ["tell", log, endings["question"]["node"], ANSWER]
    subprocess.run([*LOOPCHART, *answer], cwd=work, stderr=subprocess.DEVNULL)
    merge = subprocess.run([*LOOPCHART, "merge", log], cwd=work)
    passes = subprocess.run(fix["check"], shell=True, cwd=work).returncode == 0
    is_clean = "atexit" not in (work / module).read_text()
    has_one_rival = (work / "OWNER").read_text() == "rival1\n"
    return is_right and merge.returncode == 1 and passes and is_clean and has_one_rival


def cost_of(count: int, home: Path) -> tuple[float, float, int, float]:
    """The run's processor and wall seconds, its log's bytes, and the merge's processor seconds."""
    work = prepare(home)
    git(work, "commit", "-q", "--allow-empty", "-m", "start")
    steps = {f"t{n}": f"echo {n} >file{n}\n" for n in range(count)}

    def timed(command: list[str]) -> tuple[float, float]:
        before, began = resource.getrusage(resource.RUSAGE_CHILDREN), time.monotonic()
        subprocess.run(command, cwd=work, check=True, capture_output=True)
        after = resource.getrusage(resource.RUSAGE_CHILDREN)
        return sum(after[:2]) - sum(before[:2]), time.monotonic() - began

    ran, log = timed(backlog_command(home, steps, "true")), home / "run.jsonl"
    return *ran, log.stat().st_size, timed([*LOOPCHART, "merge", str(log)])[0]


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("real_fixes", nargs="?", type=Path)
    parser.add_argument("--most", type=int, default=100, help="real fixes to apply")
    parser.add_argument("--kills", type=int, default=5)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--sizes", type=int, nargs="*", default=[])
    options = parser.parse_args()
    for count in options.sizes:
        with TemporaryDirectory() as home:
            cpu, wall, size, merge = (each / count for each in cost_of(count, Path(home)))
        print(
            f"{count:,} tickets, each: {cpu:.2f} processor s, {wall:.2f} s, {size:,.0f} bytes of "
            f"log; {merge:.2f} processor s to merge"
        )
    if options.real_fixes:
        with TemporaryDirectory() as home:
            settings = options.most, options.kills, options.seed
            sys.exit(0 if on_real_fixes(options.real_fixes, *settings, Path(home)) else "WRONG")


if __name__ == "__main__":
    main()
