"""Small experiments whose agents are shell commands."""

import asyncio
import json

from support.cli import report

from loopchart.compare.batch import preflight, run_batch
from loopchart.compare.experiment import read_experiment
from loopchart.compare.rows import Results

SPEND = report(usage={"input_tokens": 100, "cost_usd": 0.1})
DONE = 'touch "$LOOPCHART_DONE_FILE"'
SOLVER = f"echo 42 > answer; {SPEND}; {DONE}"


def write_experiment(home, agent=SOLVER, *, top="", budget=None, task=None, more=""):
    """One task: the visible check wants an answer, and the hidden oracle wants it to be 42."""
    (home / "task").mkdir(parents=True, exist_ok=True)
    (home / "task/readme").write_text("the task")
    (home / "hidden").mkdir(exist_ok=True)
    (home / "hidden/expected").write_text("42\n")
    budget = {"max_tokens": 10_000, "max_cost_usd": 10, **(budget or {})}
    task = {
        "prompt": "Write the answer.",
        "folder": "task",
        "check": "test -e answer",
        "oracle": "cmp answer expected",
        "oracle_folder": "hidden",
        **(task or {}),
    }
    top += "\nrepeats = 1" * ("repeats" not in top)
    path = home / "experiment.toml"
    path.write_text(
        f'agent = {json.dumps(agent)}\nprices = "reported"\n{top}\n'
        f"[budget]\n{_keys(budget)}\n[tasks.one]\n{_keys(task)}\n{more}"
    )
    return path


def _keys(table):
    return "\n".join(f"{name} = {json.dumps(value)}" for name, value in table.items())


class Unwatched:
    def began(self, cells, stopped_processes):
        self.due = cells

    def started(self, cell): ...

    def finished(self, row): ...


def run_experiment(path, watcher=None):
    """The rows, in this process."""
    experiment, out = read_experiment(path), path.with_suffix(".results")
    preflight(experiment, out)
    with Results(out) as results:
        return asyncio.run(run_batch(experiment, results, 3, watcher or Unwatched()))


def by_arm(home, agent=SOLVER, **settings):
    return {row.arm: row for row in run_experiment(write_experiment(home, agent, **settings))}
