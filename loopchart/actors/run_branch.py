"""The run's own branch, and the actors that merge the work of nodes' worktrees into it."""

import re
from collections.abc import Iterable
from functools import cached_property, partial

import msgspec
from attrs import evolve

from loopchart.actors.agent_session import failure_of
from loopchart.actors.judge.check import CheckSettings, run_check
from loopchart.actors.judge.judge import Judge
from loopchart.actors.process.output import cap
from loopchart.actors.recipe import JOB, MERGE_JOB, Recipe
from loopchart.actors.secrets import Secrets
from loopchart.actors.work_folder import WorkFolder
from loopchart.actors.workspace.git import in_thread
from loopchart.actors.workspace.history import FileHistory
from loopchart.actors.workspace.ignore_rules import exactly
from loopchart.actors.workspace.snapshots import Snapshots
from loopchart.actors.workspace.turn_recorder import BRANCH_KEY
from loopchart.engine.active_call import current_call
from loopchart.machines.graph.merge import Combined, MergeChecked, MergeContext, Resolved, Settled
from loopchart.machines.graph.state import NodeContext
from loopchart.machines.judge.values import Checked, Evidence, Trial
from loopchart.machines.turns import TurnFailed

_MARKER = re.compile(rb"^(<{7}|>{7}) ", re.MULTILINE)
_REPORT_CHARS = 8000


class BranchMemo(msgspec.Struct, omit_defaults=True):
    """The run's branch as the log has it.

    Attributes:
        version: Its files when they were last looked at, or merged into.
        writing: The snapshot that a merge is replacing. It stays set if that is killed.
        settled: While no check has passed the latest merge, the version before it.
        conflicts: Of the merges since then, with the reason for each.
        checks: The jobs whose checks have passed the work that is merged here.
    """

    version: str
    writing: str | None = None
    settled: str | None = None
    conflicts: dict[str, str] = {}
    checks: list[int] = []


class RunBranch:
    """The files in the run's own worktree. Call it within `folder.editing()`."""

    def __init__(self, recipe: Recipe, folder: WorkFolder) -> None:
        self._recipe, self._folder = recipe, folder

    @property
    def files(self) -> Snapshots:
        return self._folder.snapshots

    @cached_property
    def history(self) -> FileHistory:
        return FileHistory(self.files)

    def first_version(self) -> str:
        assert self._folder.worktree is not None
        return self.history.add(self._folder.worktree.base)

    async def settled_version(self) -> str:
        """Its files now, without any merge that is still in doubt."""
        memo = await self._look()
        return memo.settled or memo.version

    async def merge_work(self, node: str) -> Combined:
        memo = await self._look()
        source = _merging_node().graph.nodes[node]
        assert source.saved is not None
        if self._recipe.job_of(source.config).check is not None:
            memo.checks = sorted({*memo.checks, source.config.data[JOB]})
        conflicts = await in_thread(self._combine, memo, node, source.saved.files)
        memo.conflicts |= conflicts
        self._remember(memo)
        await self._finish_writing(memo)
        return Combined(memo.settled is not None, _in_words(memo.conflicts))

    async def resolve_conflict(self, prompt: str) -> Resolved | TurnFailed:
        if (agent := self._own_job().agent) is None:
            return Resolved(False, "The workflow has no agent to resolve it.")
        check = next((check.command for check, _ in self._checks(await self._look())), None)
        reply = await agent.session(self._folder, check=check).turn(prompt, ask_done=True)
        if failed := failure_of(reply):
            return failed
        if reply.done:
            return Resolved(True)
        why = reply.blocked or (reply.fault.message if reply.fault else "it did not declare done")
        return Resolved(False, f"The agent has not resolved it: {why}")

    async def check_merge(self, number: int) -> MergeChecked:
        memo = self._recall() or await self._look()
        if marked := await in_thread(self._still_marked, memo):
            return MergeChecked(False, _in_words(dict.fromkeys(marked, "it has conflict markers")))
        if not (checks := self._checks(memo)):
            return MergeChecked(True)
        check, folder = checks[number]
        ran = (await run_check(check.command, folder, timeout=check.timeout)).command
        if ran.ok:
            return MergeChecked(True, checks=len(checks))
        report = f"The merged files fail the check: `{check.command}` {ran.description}."
        report = f"{report}\n{ran.output}".rstrip()
        return MergeChecked(False, cap(Secrets().mask(report), _REPORT_CHARS))

    async def judge(self, trial: Trial, evidence: Evidence | None) -> Checked:
        """By the tests as they were merged. Those that were in conflict may change."""
        call, memo = current_call(), self._recall() or await self._look()
        merge: MergeContext = call.context
        check, folder = self._checks(memo)[merge.passed]
        check = evolve(check, allow=(*check.allow, *map(exactly, memo.conflicts)), hidden=None)
        as_merged = partial(in_thread, self.history.snapshot_of, memo.version)
        name = f"{call.part} merge {merge.taken} check {merge.passed}"
        return await Judge(check, folder, as_merged, reviews=name, node=name)(trial, evidence)

    async def settle_merge(self) -> Settled:
        memo = await self._look()  # so that the log has the files as they were mended
        memo.settled, memo.conflicts = None, {}
        self._remember(memo)
        return Settled()

    def _combine(self, memo: BranchMemo, node: str, work: str) -> dict[str, str]:
        """It changes only the memo, and returns the conflicts."""
        files, history = self.files, self.history
        if (parted := history.merge_base(memo.version, work)) == work:
            return {}
        base, ours, theirs = map(history.snapshot_of, (parted, memo.version, work))
        merged, conflicts = files.merge(base, ours, theirs, labels=("the run", node))
        assert merged is not None
        if conflicts or (files.changes(theirs, merged) and files.changes(ours, merged)):
            memo.settled = memo.settled or memo.version
        memo.version, memo.writing = history.add(merged, [memo.version, work]), ours
        return conflicts

    def _checks(self, memo: BranchMemo) -> list[tuple[CheckSettings, WorkFolder]]:
        jobs = [self._recipe.jobs[number] for number in memo.checks] or [self._own_job()]
        return [(check, self._folder.joined(folder)) for check, folder in distinct_checks(jobs)]

    def _own_job(self) -> Recipe:
        number: int = _merging_node().config.data[MERGE_JOB]
        return self._recipe.jobs[number]

    def _still_marked(self, memo: BranchMemo) -> list[str]:
        now = self.files.take() if memo.conflicts else ""
        return [
            path for path in memo.conflicts if _MARKER.search(self.files.read(now, path) or b"")
        ]

    async def _look(self) -> BranchMemo:
        """Takes in what nodes and people have done here. In a merge, that waits for its check."""
        memo = self._recall() or BranchMemo(await in_thread(self.first_version))
        await self._finish_writing(memo)
        now = await in_thread(self.files.take)
        if now != await in_thread(self.history.snapshot_of, memo.version):
            memo.version = await in_thread(self.history.add, now, [memo.version])
        self._remember(memo)
        return memo

    async def _finish_writing(self, memo: BranchMemo) -> None:
        def write(before: str) -> dict[str, str]:
            merged = self.history.snapshot_of(memo.version)
            paths = [change.path for change in self.files.changes(before, merged)]
            return self.files.restore(merged, paths).not_restored

        if memo.writing is not None:
            if refused := await in_thread(write, memo.writing):
                memo.conflicts |= refused
                memo.settled = memo.settled or memo.version
            memo.writing = None
            self._remember(memo)

    def _recall(self) -> BranchMemo | None:
        stored = current_call().recall(BRANCH_KEY)
        return stored and msgspec.convert(stored, BranchMemo)

    def _remember(self, memo: BranchMemo) -> None:
        if memo != self._recall():
            current_call().remember(BRANCH_KEY, msgspec.to_builtins(memo))


def distinct_checks(jobs: Iterable[Recipe]) -> list[tuple[CheckSettings, str]]:
    """Each with the folder that it runs in."""
    return [*dict.fromkeys((job.check, job.folder) for job in jobs if job.check is not None)]


def _merging_node() -> NodeContext:
    node: NodeContext = current_call().call.part.parent.context
    return node


def _in_words(conflicts: dict[str, str]) -> str:
    lines = "\n".join(f"{path}: {why}" for path, why in conflicts.items())
    return cap(Secrets().mask(lines), _REPORT_CHARS)
