"""The command line from start to exit, and the tools that have a library form too."""

import json
import os
import shlex
import shutil
import subprocess
import sys
from collections.abc import Callable
from functools import partial
from pathlib import Path

import loopchart
from benchmarks import ours
from benchmarks.harness import MILLISECONDS, Bench, Case, Watch
from benchmarks.sections.replay import write_log
from benchmarks.shapes import chain
from benchmarks.work import Work

LOOPCHART = str(Path(sys.executable).with_name("loopchart"))
MS = "ms"
AUTO = "`loopchart auto`, one iteration"
LIBRARIES = "importing python-statemachine, attrs, cattrs, msgspec and click"

_AGENT = "cat > /dev/null; echo x >> turns"
_DECLARE = f'{_AGENT}; touch "$LOOPCHART_DONE_FILE"'


class Shell:
    """Makes cases of commands, which all keep their bytecode in one cache."""

    def __init__(self, bench: Bench) -> None:
        self._environment = {
            **os.environ,
            "PYTHONPYCACHEPREFIX": str(bench.folder / "bytecode"),
            "LOOPCHART_STATE_DIR": str(bench.folder / "state"),
        }
        self._environment.pop("PYTHONDONTWRITEBYTECODE", None)

    def case(
        self,
        *command: object,
        did_it: Callable[[Path, str], bool],
        files: dict[str, str | Path] | None = None,
    ) -> Case:
        """`did_it` gets the folder in which the command ran, and what it printed."""
        warm = False

        def run_in(folder: Path, watch: Watch) -> None:
            folder.mkdir()
            for name, source in (files or {}).items():
                if isinstance(source, Path):
                    shutil.copy(source, folder / name)
                else:
                    (folder / name).write_text(source)
            with watch:
                ended = subprocess.run(
                    [str(word) for word in command],
                    cwd=folder,
                    env=self._environment,
                    stdin=subprocess.DEVNULL,
                    capture_output=True,
                    text=True,
                )
            assert ended.returncode == 0, ended.stdout + ended.stderr
            assert did_it(folder, ended.stdout), ended.stdout

        def case(watch: Watch) -> int:
            nonlocal warm
            if not warm:  # to fill the bytecode cache
                run_in(watch.folder / "warm-up", Watch(watch.folder))
                warm = True
            run_in(watch.folder / "work", watch)
            return 1

        return case


def measure(bench: Bench) -> None:
    shell = Shell(bench)
    _measure_start_up(bench, shell)
    _measure_loops(bench, shell)
    _measure_stored_runs(bench, shell)
    _measure_charts(bench, shell)


def _measure_start_up(bench: Bench, shell: Shell) -> None:
    def python(code: str) -> Case:
        return shell.case(sys.executable, "-c", code, did_it=lambda folder, printed: not printed)

    cases = {
        ("`python -c pass`", MS): python("pass"),
        (LIBRARIES, MS): python("import attrs, cattrs, click, msgspec, statemachine"),
        ("`loopchart --help`", MS): shell.case(LOOPCHART, "--help", did_it=_printed),
        ("`loopchart runs`", MS): shell.case(LOOPCHART, "runs", did_it=_printed),
        (AUTO, MS): _loop_cases(shell, 1)["auto"],
    }
    figures = bench.race(cases, MILLISECONDS, rounds=15)
    bench.table("Start-up", "From start to exit, with bytecode cached.", figures)


def _printed(folder: Path, printed: str) -> bool:
    return bool(printed)


def _measure_loops(bench: Bench, shell: Shell) -> None:
    cases = {
        (name, f"{turns} turn{'s' * (turns > 1)}"): case
        for turns in (1, bench.size(25, 2))
        for name, case in _loop_cases(shell, turns).items()
    }
    note = "ms from start to exit, with a synced log. Agents and checks are shell one-liners."
    bench.table("Loops on the command line", note, bench.race(cases, MILLISECONDS, rounds=3))


def _loop_cases(shell: Shell, turns: int) -> dict[str, Case]:
    def did_it(folder: Path, printed: str) -> bool:
        return (folder / "turns").read_text().count("x") == turns

    def report(status: str) -> str:
        finding = {"criterion_id": "AC1", "status": status, "reasoning": "", "evidence": ""}
        output = {"summary": status, "findings": [finding], "remediation_hints": []}
        return f"echo {shlex.quote(json.dumps({'output': output}))}"

    check = f'[ "$(wc -l < turns)" -ge {turns} ]'
    judge = (
        f'if {check}; then {report("pass")}; else {report("fail")}; fi > "$LOOPCHART_REPORT_FILE"'
    )
    workflow = "".join(
        f"[nodes.{name}]\nprompt = 'go'\nagent = '{_AGENT}'\nneeds = {needs}\n"
        for name, needs in chain(turns).items()
    )
    case = partial(shell.case, did_it=did_it)
    checked = ("go", "--check", check, "--max-iterations", turns)
    agent_run, check_run = f"echo go | sh -c {shlex.quote(_AGENT)}", f"sh -c {shlex.quote(check)}"
    return {
        "a shell loop": case("sh", "-c", f"until {agent_run}; {check_run}; do :; done"),
        "auto": case(LOOPCHART, "auto", *checked, "--agent", _AGENT),
        "goal": case(LOOPCHART, "goal", *checked, "--agent", _DECLARE),
        "validate": case(
            *(LOOPCHART, "validate", "go", "--criteria", "criteria.md", "--agent", _AGENT),
            *("--validator", f"cat > /dev/null; {judge}", "--max-attempts", turns),
            files={"criteria.md": "- It works.\n"},
        ),
        "graph run": case(LOOPCHART, "graph", "run", "flow.toml", files={"flow.toml": workflow}),
    }


def _measure_stored_runs(bench: Bench, shell: Shell) -> None:
    cases = {}
    for steps in (6, bench.size(10_000, 100)):
        log = write_log(bench.folder / f"stored-{steps}.jsonl", "auto", steps)

        def listed(folder: Path, printed: str, steps: int = steps) -> bool:
            return printed.count("\n") >= steps

        def holds_the_run(folder: Path, printed: str, steps: int = steps) -> bool:
            return (folder / "run.html").stat().st_size > steps * 20

        for name, options, did_it in (
            ("replay", (), lambda folder, printed: "completed" in printed),
            ("show", (), listed),
            ("report", ("-o", "run.html"), holds_the_run),
        ):
            command = (LOOPCHART, name, log, *options)
            cases[name, f"{steps:,} steps"] = shell.case(*command, did_it=did_it)
    figures = bench.race(cases, MILLISECONDS, rounds=3)
    bench.table("Commands on a stored run", "ms from start to exit.", figures)


def _measure_charts(bench: Bench, shell: Shell) -> None:
    cases = {}
    for name, job in ours.JOBS.items():
        machine = job(Work(3)).machine()
        cases[name, "`diagram`, DOT"] = shell.case(
            LOOPCHART, "diagram", name, did_it=lambda folder, printed: "digraph" in printed
        )
        cases[name, "`diagram`, SVG"] = shell.case(
            *(LOOPCHART, "diagram", name, "-o", "chart.svg"),
            did_it=lambda folder, printed: "</svg>" in (folder / "chart.svg").read_text(),
        )
        cases[name, "`prove`"] = shell.case(
            LOOPCHART, "prove", name, "--json", did_it=lambda folder, printed: json.loads(printed)
        )
        cases[name, "`loopchart.prove()`"] = partial(_prove, machine)
    note = (
        "ms. The commands are timed from start to exit, on default limits. The function is given "
        "3 iterations, or a chain of 6 nodes."
    )
    bench.table("Diagrams and proofs", note, bench.race(cases, MILLISECONDS, rounds=3))


def _prove(machine, watch: Watch) -> int:
    prove = loopchart.prove
    with watch:
        proof = prove(machine)
    assert proof, proof.reason
    return 1
