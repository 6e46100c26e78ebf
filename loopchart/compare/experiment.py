"""An experiment, read from its file and checked before anything is spent."""

import json
import os
import random
import re
import shlex
from collections.abc import Iterator
from contextlib import contextmanager
from hashlib import sha256
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import NamedTuple

from attrs import frozen
from msgspec import to_builtins

from loopchart.actors.recipe import REPORTED, AgentSettings
from loopchart.actors.workspace.snapshots import Snapshots
from loopchart.compare.budget import Arm, BenchBudget
from loopchart.compare.context import assert_distinct_envs, lies_in
from loopchart.compare.experiment_file import ExperimentFile, TaskTable, Team
from loopchart.compare.folders import require_self_contained
from loopchart.engine.errors import ConfigError
from loopchart.workflow.toml_file import fault, in_file, read_toml

DEFAULT_MODEL = "default"
"""The model id in a budget when the file leaves the choice to the agent."""


class Cell(NamedTuple):
    task_id: str
    repeat: int
    arm: Arm

    def __str__(self) -> str:
        return f"{self.task_id} #{self.repeat} {self.arm.name}"


@frozen
class Task:
    """A task. Its `fingerprint` changes with any setting or file that bears on its results."""

    prompt: str
    folder: Path
    check: str
    oracle: str
    oracle_folder: Path | None
    allow: tuple[str, ...]
    team: Team
    fingerprint: str


@frozen
class Experiment:
    """An experiment with its commands and paths ready to use. `file` has them as written."""

    path: Path
    file: ExperimentFile
    agent: AgentSettings
    supervisor: str | None
    budget: BenchBudget
    arms: tuple[Arm, ...]
    tasks: dict[str, Task]

    def cells(self) -> list[Cell]:
        """Shuffled, so that no arm always meets a busy hour or a cold cache.

        The arms of one task and repeat stay together, so that a stopped batch leaves pairs.
        """
        order, cells = random.Random(self.file.seed), list[Cell]()
        for repeat in range(1, self.file.repeats + 1):
            for task in order.sample(list(self.tasks), len(self.tasks)):
                cells += [
                    Cell(task, repeat, arm) for arm in order.sample(self.arms, len(self.arms))
                ]
        return cells

    def require_hidden(self, path: Path, what: str) -> None:
        """Refuse a path of our own that would be copied along with a task or oracle."""
        for name, task in self.tasks.items():
            for folder in filter(None, (task.folder, task.oracle_folder)):
                if lies_in(path, folder):
                    raise ConfigError(f"{what}, {path}, lies in {folder}, a folder of {name!r}")


def read_experiment(path: Path) -> Experiment:
    """Raises `ConfigError`, naming the file and the place in it."""
    file, home = read_toml(path, ExperimentFile), path.absolute().parent
    with located(path):
        limits = file.budget
        agent = AgentSettings(
            _expanded(file.agent or file.stand_in_agent or "", home),
            file.model,
            file.args,
            file.prices or (REPORTED if file.stand_in_agent else None),
            timeout=limits.timeout / 1000,
            limit_wait=limits.timeout / 1000,
        )
        agent.require_cost()
        budget = BenchBudget(
            file.model or DEFAULT_MODEL,
            limits.max_tokens,
            limits.max_cost_usd,
            limits.max_turns,
            limits.max_rounds,
            limits.sup_auto_budget,
        )
        tasks = {}
        for name, table in file.tasks.items():
            with located(None, name):
                tasks[name] = _task(table, file, home)
        supervisor = file.review.command and _expanded(file.review.command, home)
        arms = tuple(arm for arm in Arm if arm in map(Arm, file.arms))
        experiment = Experiment(path, file, agent, supervisor, budget, arms, tasks)
        experiment.require_hidden(path, "the experiment file")
        _require_hidden_oracles(experiment, home)
    return experiment


@contextmanager
def located(path: Path | None, task: str | None = None) -> Iterator[None]:
    """Puts the file and the task before a refusal."""
    try:
        yield
    except ConfigError as error:
        placed = fault(() if task is None else ("tasks", task), error)
        raise (in_file(path, placed) if path else placed) from None


def _expanded(command: str, home: Path) -> str:
    return command.replace("{here}", shlex.quote(str(home)))


def _task(table: TaskTable, file: ExperimentFile, home: Path) -> Task:
    folder = _folder("folder", table.folder, home)
    hidden = _folder("oracle_folder", table.oracle_folder, home) if table.oracle_folder else None
    team = file.team if table.team is None else table.team
    facts = [
        [file.agent, file.stand_in_agent, file.model, file.args, file.prices],
        [to_builtins(file.budget), to_builtins(file.review)],
        to_builtins(table),
        [(name, to_builtins(worker)) for name, worker in team.items()],
        [_digest_of_files(each) for each in filter(None, (folder, hidden))],
    ]
    return Task(
        table.prompt,
        folder,
        _expanded(table.check, home),
        _expanded(table.oracle, home),
        hidden,
        table.allow,
        team,
        _digest(json.dumps(facts).encode()),
    )


def _digest_of_files(folder: Path) -> str:
    """Of names and contents alone, so that it is the same in another checkout."""
    with TemporaryDirectory() as store:
        snapshots = Snapshots(store, folder, whole_repository=False)
        snapshot = snapshots.take()
        files = {
            path: str((folder / path).lstat().st_size) for path in snapshots.left_out(snapshot)
        }
        for path in snapshots.files(snapshot):
            file = folder / path
            link = b"link to " + os.fsencode(file.readlink()) if not file.is_file() else b""
            files[path] = _digest(link or file.read_bytes())
    return _digest(os.fsencode("".join(f"{path}\0{files[path]}" for path in sorted(files))))


def _digest(data: bytes) -> str:
    return sha256(data).hexdigest()[:32]


def _folder(name: str, written: str, home: Path) -> Path:
    folder = Path(os.path.realpath(home / os.path.expanduser(written)))
    if not os.path.isdir(folder):
        raise ConfigError(f"{name} must be a folder, and {folder} is not")
    require_self_contained(folder)
    return folder


def _require_hidden_oracles(experiment: Experiment, home: Path) -> None:
    given = {f"the environment variable {name}": value for name, value in os.environ.items()}
    given |= {"the agent's command": str(experiment.agent), "review": experiment.supervisor or ""}
    folders = {task.folder for task in experiment.tasks.values()}
    held = {parent: folder for folder in folders for parent in folder.parents}
    for name, task in experiment.tasks.items():
        if task.oracle_folder is None:
            continue
        with located(None, name):
            around = folders & {task.oracle_folder, *task.oracle_folder.parents}
            for folder in (task.folder, held.get(task.oracle_folder, task.folder), *around):
                assert_distinct_envs(folder, task.oracle_folder)
            written = home / (experiment.file.tasks[name].oracle_folder or "")
            paths = "|".join(re.escape(str(path)) for path in (task.oracle_folder, written))
            texts = {"prompt": task.prompt, "check": task.check, **given}
            texts |= {f"the prompt of {id!r}": each.prompt for id, each in task.team.items()}
            for place, text in texts.items():
                if re.search(rf"(?:{paths})(?![\w-])", text.replace("'", "")):
                    raise ConfigError(f"{place} names oracle_folder, which is hidden from agents")
