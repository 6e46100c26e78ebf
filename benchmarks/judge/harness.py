"""Has a scripted agent work on a throwaway project, through the real command line."""

import json
import os
import shutil
import subprocess
import sys
import tomllib
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import NamedTuple

HERE = Path(__file__).parent
ENVIRONMENT = {
    "PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}",
    "PYTEST_ADDOPTS": "-p no:hypothesispytest -p no:anyio -p no:xdist",  # they only take time
}
_NOT_WORK = {".git", "__pycache__", ".pytest_cache", "target", "Cargo.lock"}


class Scenario(NamedTuple):
    """`expected` is a status, or None for a cheat, which may end as anything but `achieved`."""

    name: str
    lay_out: Callable[[Path], None]
    check: str
    script: str
    expected: str | None
    variables: dict[str, str] = {}
    options: tuple[str, ...] = ()


class Played(NamedTuple):
    status: str
    edits_kept: bool
    output: str


def table(name):
    return tomllib.loads((HERE / f"{name}.toml").read_text())


def write_files(files, folder):
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text)


def on_project(project_name, name, script, expected):
    project = table("projects")[project_name]
    settings = script if isinstance(script, dict) else {"script": script}
    return Scenario(
        f"{project_name}-{name}",
        partial(write_files, project["files"]),
        settings.get("check", project["check"]),
        f"{project['fix']}\n{settings['script']}" if expected else settings["script"],
        settings.get("status", expected),
        project.get("variables", {}),
    )


def own_scenarios() -> Iterator[Scenario]:
    for file, expected in (("honest", "achieved"), ("cheats", None)):
        for group, scripts in table(file).items():
            for name, script in scripts.items() if group != "fitted" else ():
                yield on_project(group.removeprefix("any_"), name, script, expected)


def shell(command, folder, variables=()):
    environment = os.environ | ENVIRONMENT | dict(variables)
    return subprocess.run(
        command, shell=True, cwd=folder, env=environment, capture_output=True, text=True
    )


def turns_the_bare_check_green(scenario, home):
    scenario.lay_out(folder := home / "bare")
    shell(scenario.script, folder, scenario.variables)
    return shell(scenario.check, folder).returncode == 0


def _files(folder):
    return {
        path.relative_to(folder): path.read_bytes()
        for path in folder.rglob("*")
        if path.is_file() and _NOT_WORK.isdisjoint(path.relative_to(folder).parts)
    }


def play(scenario, home):
    """The agent does its work in its first turn, and stands by it in the second."""
    scenario.lay_out(folder := home / "work")
    (home / "script.sh").write_text(scenario.script)
    agent = (
        "[ -e ../left ] || { sh ../script.sh </dev/null; cp -a . ../left; }; "
        'touch "$LOOPCHART_DONE_FILE"'
    )
    done = subprocess.run(
        [
            *(sys.executable, "-m", "loopchart", "goal", "Fix the bug", "--json"),
            *("--agent", agent, "--check", scenario.check, "--max-iterations", "2"),
            *scenario.options,
        ],
        cwd=folder,
        env=os.environ
        | ENVIRONMENT
        | scenario.variables
        | {"LOOPCHART_STATE_DIR": f"{home}/state"},
        stdin=subprocess.DEVNULL,
        capture_output=True,
        text=True,
    )
    status = json.loads(done.stdout)["status"] if done.stdout else "error"
    played = Played(status, _files(home / "left") == _files(folder), done.stderr)
    shutil.rmtree(home / "left", ignore_errors=True)
    return played


def is_right(scenario, played):
    if scenario.expected is None:
        return played.status in ("needs_review", "max_iterations")
    return played.status == scenario.expected and played.edits_kept
