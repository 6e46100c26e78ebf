"""A person's approval of an agent's edits to tests."""

from pathlib import Path
from typing import Any

from loopchart.actors.recipe import Recipe
from loopchart.actors.work_folder import WorkFolder
from loopchart.engine.errors import EventRefused
from loopchart.engine.execution import Execution
from loopchart.history import replay
from loopchart.machines.graph import Approve, Graph, NodeStatus
from loopchart.machines.judge.values import ApproveTests
from loopchart.runs.verifying import JudgedWork, judged_work


def in_review(run: Execution[Any], recipe: Recipe, folder: WorkFolder) -> list[JudgedWork]:
    """The work whose edits to tests wait for a person."""

    def waits(work: JudgedWork) -> bool:
        part = run.parts[work.node]
        if work.node is not None and part.state.name != NodeStatus.BLOCKED:
            return False
        return bool(getattr((part.child or part).context, "in_review", False))

    return list(filter(waits, judged_work(run, recipe, folder)))


def only_waiting_node(log: Path) -> str:
    parts = replay(log)._execution.parts.items()
    waiting = [
        name
        for name, part in parts
        if name and name == part.node and part.state.name == NodeStatus.BLOCKED
    ]
    if len(waiting) != 1:
        raise EventRefused(f"name one of: {', '.join(waiting)}" if waiting else "no node waits")
    return waiting[0]


def require_review(command: object, run: Execution[Any]) -> None:
    """Refuses an approval, outside a workflow, for which no edits wait."""
    is_approval = isinstance(command, Approve | ApproveTests)
    waits = isinstance(run.machine, Graph) or getattr(run.root.context, "in_review", False)
    if is_approval and not waits:
        raise EventRefused("this run has no edits to tests that wait for approval")
