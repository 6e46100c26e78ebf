"""Judges a stored run's files again, with no agent."""

from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

from loopchart.actors.judge.case import Case
from loopchart.actors.judge.check import CheckSettings
from loopchart.actors.judge.judge import Judge
from loopchart.actors.node_worktrees import node_folder
from loopchart.actors.recipe import Recipe
from loopchart.actors.work_folder import Watcher, WorkFolder
from loopchart.actors.workspace.git import in_thread
from loopchart.engine import StateKind
from loopchart.engine.errors import ConfigError
from loopchart.engine.execution import Execution
from loopchart.history import replay
from loopchart.machines.graph.state import GraphContext, NodeStatus
from loopchart.machines.judge.machine import JudgeAlone, Ruling
from loopchart.running import arun
from loopchart.runs.exclusion import editing_alone
from loopchart.runs.stored_run import StoredRun


class JudgedWork(NamedTuple):
    """What one check has judged. `node` is None outside a workflow."""

    node: str | None
    check: CheckSettings
    folder: WorkFolder
    reviews: str | None = None


class Verification(NamedTuple):
    """`differences` are the files that are not as they were judged."""

    node: str | None
    differences: list[str]
    judgement: Ruling

    @property
    def holds(self) -> bool:
        return self.judgement.holds and not self.differences


def judged_work(run: Execution[Any], recipe: Recipe, folder: WorkFolder) -> Iterator[JudgedWork]:
    graph = run.root.context
    if not isinstance(graph, GraphContext):
        yield from [JudgedWork(None, recipe.check, folder)] if recipe.check else []
        return
    for node in (each.config for each in graph.nodes.values() if each.config.for_each is None):
        job, own = recipe.job_of(node), node_folder(node, recipe, folder)
        if job.check is not None:
            yield JudgedWork(node.id, job.check, own)
        elif job.command is not None and node.revises is not None:
            settings = CheckSettings(job.command)
            yield JudgedWork(node.id, settings, own, node.revises)


def in_review(run: Execution[Any], recipe: Recipe, folder: WorkFolder) -> list[JudgedWork]:
    """The work whose edits to tests wait for a person."""

    def waits(work: JudgedWork) -> bool:
        part = run.parts[work.node]
        if work.node is not None and part.state.name != NodeStatus.BLOCKED:
            return False
        return bool(getattr((part.child or part).context, "in_review", False))

    return list(filter(waits, judged_work(run, recipe, folder)))


def opened(stored: StoredRun, watcher: Watcher) -> tuple[Execution[Any], Recipe, WorkFolder]:
    run, recipe = replay(stored.log)._execution, stored.recipe(with_secrets=True)
    if not stored.folder.is_dir():
        raise ConfigError(f"the run's folder, {stored.folder}, is gone")
    return run, recipe, stored.work_folder(watcher)


async def verify(stored: StoredRun, watcher: Watcher) -> list[Verification]:
    """It runs the checks that the log names, so the caller must trust the log.

    Raises:
        ConfigError: The run has no verdict, or the evidence for it is gone.
    """
    run, recipe, folder = opened(stored, watcher)
    found = []
    with editing_alone(stored.store, stored.edited_folders, stored.log):
        for work in judged_work(run, recipe, folder):
            if work.node is not None and not work.folder.path.is_dir():  # merged, or never made
                continue
            case = await in_thread(Case.stored, work.folder, work.node, run.memos.get)
            if case is None:
                continue
            if case.progress.snapshot not in work.folder.snapshots:
                raise ConfigError("the run's snapshots are gone, so its files cannot be compared")
            differences = await in_thread(case.work.differences_from, case.progress.snapshot)
            judge = Judge(
                work.check, work.folder, memos=run.memos, reviews=work.reviews, node=work.node
            )
            judgement = await arun(JudgeAlone(judge.config), judge=judge)
            found.append(Verification(work.node, differences, judgement))
    if not found:
        raise ConfigError("this run has no baseline and no judged files, so it cannot be verified")
    return found


async def judge_merged(
    checks: list[JudgedWork], originals: str, memos: Mapping[str, Any]
) -> list[Ruling]:
    """Judge the files in each check's folder by the tests in the snapshot `originals`.

    Edits to them that a person has approved in this run stand.
    """

    async def start() -> str:
        return originals

    rulings = []
    for work in checks:
        node = work.node or ""
        judge = Judge(
            work.check, work.folder, start, memos=memos, reviews=node, node=f"{node}/merge"
        )
        rulings.append(await arun(JudgeAlone(judge.config), judge=judge))
    return rulings


def lacks_verdict(stored: StoredRun) -> str | None:
    """Why the run has no verdict of success that could hold."""
    rest = replay(stored.log)._execution.rest()
    if rest is not None and rest.kind is StateKind.SUCCESS:
        return None
    return "the run has not ended" if rest is None else f"the run stopped as `{rest.word}`"
