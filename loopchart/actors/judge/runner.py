"""Runs a check once, and gathers the outcome of each test."""

import asyncio
import json
import os
import re
import shlex
import shutil
import tempfile
from collections.abc import Iterator, Mapping
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from loopchart.actors.judge.outputs import numbered, tests_in_junit, tests_in_output
from loopchart.actors.process.command import CommandResult, OnOutput, OnTree, run_command
from loopchart.actors.process.output import cap
from loopchart.actors.secrets import Secrets
from loopchart.machines.judge.results import CheckResults, TestOutcome

_PROBE = Path(__file__).with_name("probe")
_MAX_OUTPUT_CHARS = 2**26
_NOT_THE_PROJECTS = {".git", ".hg", "node_modules", "site-packages"}
_WORST_LAST = list(TestOutcome)

# Each stands first on the check's PATH, so that it also holds inside a Makefile or a script.
_WITH_PROBE = f'export PYTHONPATH={shlex.quote(str(_PROBE))}"${{PYTHONPATH:+:$PYTHONPATH}}"'
_SHIMS = {
    **dict.fromkeys(("python", "python3", "pytest", "uv", "poetry", "coverage"), _WITH_PROBE),
    "go": 'if [ "$1" = test ]; then shift; set -- test -v -count=1 "$@"; fi',
    "cargo": (
        'case " $* " in *" test "*) exec 2>&1; for word; do shift; '
        'case $word in -q|--quiet) ;; *) set -- "$@" "$word";; esac; done;; esac'
    ),
}


class Observation(NamedTuple):
    """One run of a check.

    Attributes:
        loaded: The files that the runner took for tests or for their set-up.
        unwatched: The tests that passed by the word of a runner which we cannot see into.
    """

    command: CommandResult
    results: CheckResults
    loaded: frozenset[str]
    unwatched: list[str]


async def observe(
    command: str,
    folder: Path,
    *,
    timeout: float | None = None,
    stdin: str = "",
    env: Mapping[str, str] | None = None,
    every_test: bool = False,
    leave_no_names: bool = False,
    on_output: OnOutput | None = None,
    on_tree: OnTree | None = None,
) -> Observation:
    """Run a shell command, watching whichever test runners it starts.

    Args:
        every_test: Have pytest go on past a failure, and past a file that it cannot load.
        leave_no_names: Keep the tests' names out of pytest's cache in the folder.
    """
    folder = folder.resolve()
    await asyncio.to_thread(_delete_bytecode, folder)
    with tempfile.TemporaryDirectory(prefix="loopchart-check-") as name:
        scratch = Path(name)
        inherited = {**os.environ, **(env or {})}
        ours = _environment(inherited, scratch, folder, every_test, leave_no_names)
        began_ns = scratch.stat().st_mtime_ns  # by the file system's own coarse clock
        result = await run_command(
            command,
            folder=folder,
            stdin=stdin,
            env=inherited | ours,
            timeout=timeout,
            max_output=_MAX_OUTPUT_CHARS,
            on_output=on_output,
            on_tree=on_tree,
        )
        return await asyncio.to_thread(_gather, command, result, folder, scratch, began_ns)


def _environment(
    inherited: dict[str, str], scratch: Path, folder: Path, every_test: bool, leave_no_names: bool
) -> dict[str, str]:
    shims, junit = scratch / "bin", scratch / "pytest.xml"
    shims.mkdir()
    for program, preparation in _SHIMS.items():
        if shutil.which(program, path=inherited.get("PATH")):
            (shims / program).write_text(
                f"#!/bin/sh\nown={shlex.quote(f'{shims}:')}\n"
                'case $PATH in *"$own"*) PATH=${PATH%%"$own"*}${PATH#*"$own"};; esac\n'
                f'{preparation}\nexec {program} "$@"\n'
            )
            (shims / program).chmod(0o700)
    options = [f"--junitxml={junit}"]
    if leave_no_names:
        options += ["-o", f"cache_dir={scratch / 'cache'}"]
    settings = {
        "reports": str(scratch),
        "folder": str(folder),
        "junit": str(junit),
        "addopts": (addopts := shlex.join(options)),
        "every_test": every_test,
    }

    def before(name: str, first: object, separator: str) -> str:
        return separator.join(filter(None, (str(first), inherited.get(name))))

    return {
        "LOOPCHART_PROBE": json.dumps(settings),
        "PATH": f"{shims}:{inherited.get('PATH', os.defpath)}",
        "PYTHONPATH": before("PYTHONPATH", _PROBE, ":"),
        "PYTEST_ADDOPTS": before("PYTEST_ADDOPTS", addopts, " "),
        "PYTHONDONTWRITEBYTECODE": "1",
        "PYTHONPYCACHEPREFIX": "",
    }


def _walk(folder: Path) -> Iterator[tuple[str, list[str], list[str]]]:
    for parent, folders, files in os.walk(folder):
        folders[:] = sorted(set(folders) - _NOT_THE_PROJECTS)
        yield parent, folders, files


def _delete_bytecode(folder: Path) -> None:
    """Python would run it in place of the source, if it is planted or only looks up to date."""
    for parent, folders, _ in _walk(folder):
        if "__pycache__" in folders:
            folders.remove("__pycache__")
            cache = Path(parent, "__pycache__")
            with suppress(OSError):
                for file in [cache] if cache.is_symlink() else list(cache.glob("*.pyc")):
                    file.unlink()


def _gather(
    command: str, result: CommandResult, folder: Path, scratch: Path, began_ns: int
) -> Observation:
    mask = Secrets().mask
    tests: dict[str, TestOutcome] = {}
    noted: dict[str, set[str]] = {"loaded": set(), "intruder": set()}
    planted, began, finished = [], 0, 0
    for kind, *values in _records(scratch):
        if kind == "test":
            name, outcome = mask(values[0]), TestOutcome(values[1])
            tests[name] = max(outcome, tests.get(name, outcome), key=_WORST_LAST.index)
        elif kind == "planted":
            planted.append(values[0])
        elif kind in noted:
            noted[kind].add(values[0])
        began += kind == "began"
        finished += kind == "finished"

    # A failing Python test may quote another runner's output.
    quotes = any(each in (TestOutcome.FAILED, TestOutcome.BROKEN) for each in tests.values())
    others = None if quotes else tests_in_output(result.output, folder)
    if others is None and not began:
        others = _tests_in_new_reports(command, folder, scratch, began_ns)
    results = CheckResults(
        result.ok,
        tests | (others or {}) if began or others is not None else None,
        cut_short=began > finished,
        planted_failed=all(planted) if planted else None,
        intruders=tuple(sorted(noted["intruder"] - noted["loaded"])),
    )
    short = result._replace(
        stdout=cap(result.stdout), stderr=cap(result.stderr), output=cap(result.output)
    )
    unwatched = [name for name, outcome in (others or {}).items() if outcome is TestOutcome.PASSED]
    return Observation(short, results, frozenset(noted["loaded"]), unwatched)


def _records(scratch: Path) -> Iterator[list[str]]:
    for file in sorted(scratch.glob("*.jsonl"), key=os.path.getmtime):
        for line in file.read_bytes().splitlines():
            with suppress(ValueError):  # cut off by a kill
                yield json.loads(line)


def _tests_in_new_reports(
    command: str, folder: Path, scratch: Path, began_ns: int
) -> dict[str, TestOutcome] | None:
    """From the JUnit files that this very run wrote, in the folder or where the command says."""
    files = [scratch / "pytest.xml"]
    files += [folder / path for path in re.findall(r"[^\s='\":]+\.xml\b", command)]
    for parent, _, names in _walk(folder):
        files += [Path(parent, name) for name in sorted(names) if name.endswith(".xml")]
    new = [
        file
        for file in dict.fromkeys(map(Path.resolve, files))
        if file.is_file() and file.stat().st_mtime_ns >= began_ns
    ]
    reports = [tests for file in new if (tests := tests_in_junit(file)) is not None]
    if not reports:
        return None
    mask = Secrets().mask
    return numbered((mask(name), outcome) for tests in reports for name, outcome in tests)
