"""A person's approval of an agent's edits to tests."""

from pathlib import Path
from typing import Any

from loopchart.actors.judge.case import Case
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
        if work.reviews is not None:
            case = Case.stored(work.folder, work.node, run.memos.get)
            return case is not None and case.progress.disputed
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


def approved_by(
    command: object, run: Execution[Any], recipe: Recipe, folder: WorkFolder
) -> JudgedWork | None:
    """The work whose edits this command accepts. Raises `EventRefused` if there is none."""
    if not isinstance(command, Approve | ApproveTests):
        return None
    node = command.node_id if isinstance(command, Approve) else None
    work = next((each for each in in_review(run, recipe, folder) if each.node == node), None)
    if work is None and not isinstance(run.machine, Graph):
        raise EventRefused("this run has no edits to tests that wait for approval")
    return work


def release_originals(work: JudgedWork, run: Execution[Any]) -> None:
    """A loop's chart has its judge do this. A command's node is done once it is approved."""
    if work.reviews is not None and (case := Case.stored(work.folder, work.node, run.memos.get)):
        case.unapproved.drop(case.progress.test_edits)
