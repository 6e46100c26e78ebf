"""Merges a run's worktree into the user's own files, all or nothing.

The merged files are checked in the worktree, so the user's folder changes only once they pass.
"""

import asyncio
from collections.abc import Iterable, Mapping
from functools import cached_property
from pathlib import Path
from typing import Any, Literal

from attrs import evolve, field, frozen

from loopchart.actors.ignored_files import IgnoredFiles
from loopchart.actors.judge.case import made_by_checks
from loopchart.actors.secrets import Secrets
from loopchart.actors.work_folder import Watcher
from loopchart.actors.workspace import committing
from loopchart.actors.workspace.changes import Change
from loopchart.actors.workspace.git import Git, GitFailed, WorkspaceError
from loopchart.actors.workspace.run_snapshots import MAIN_ROOT, Rewind
from loopchart.actors.workspace.snapshots import Snapshots
from loopchart.actors.workspace.worktree import RunWorktree, Worktree
from loopchart.engine import StateKind
from loopchart.engine.errors import ConfigError
from loopchart.machines.graph import Graph
from loopchart.machines.judge.wording import review_reason
from loopchart.runs.permission import require_person
from loopchart.runs.verifying import JudgedWork, judge_merged, judged_work, opened
from loopchart.runs.workspace import RunWorkspace


@frozen
class MergeResult:
    """Unless its status is `merged`, nothing has changed.

    Attributes:
        conflicts: The reason for each.
        report: How the check ended, or None if the run has none.
        uncommitted: Why the changes were left uncommitted.
        branch: The run's branch, if it stays because it has commits that were not merged.
        spared: The files that keep the user's uncommitted work, which the run had discarded.
        outputs: The files that only the check has made, which are not merged.
        ignored: The files that the run wrote and git ignores, each with the path of its copy.
            They are not merged either.
    """

    status: Literal["merged", "conflict", "check_failed"]
    changes: tuple[Change, ...] = ()
    conflicts: dict[str, str] = field(factory=dict)
    report: str | None = None
    commit: str | None = None
    uncommitted: str | None = None
    branch: str | None = None
    spared: tuple[str, ...] = ()
    outputs: tuple[str, ...] = ()
    ignored: dict[str, str] = field(factory=dict)

    @property
    def left_out(self) -> dict[str, str]:
        """The worktree's files that are not merged, each with the reason."""
        return dict.fromkeys(self.outputs, "only the check wrote it") | {
            path: f"git ignores it, though the check may need it; it is kept as {copy}"
            for path, copy in self.ignored.items()
        }


@frozen
class MergeSource:
    """A worktree to merge: the run's own, or that of a node.

    Attributes:
        root: Which of the run's stores has its snapshots.
        checks: What the merged files must pass, in that worktree.
        memos: The run's, which know what a person has approved.
        title: For the commit.
        stays: It is not removed once it is merged.
    """

    kept: RunWorktree
    root: str
    checks: list[JudgedWork]
    memos: Mapping[str, Any]
    title: str
    stays: bool = False


def merged_action(tree: Worktree) -> str:
    """What the run's list of rewinds calls the merge of this worktree."""
    return f"merged {tree.branch}"


def worktree_to_merge(run: RunWorkspace) -> RunWorktree:
    """Raises unless the run has one, and this process may merge it now."""
    if (kept := run.stored.worktree) is None:
        raise ConfigError("this run had no --worktree: its changes are in your files already")
    if run.stored.lost_worktree:
        raise ConfigError(f"its worktree, {kept.tree.path}, has been merged or removed already")
    require_person(run.stored.header, "merge")
    run.require_idle()
    run.stored.require_own_worktree()
    return kept


def _whole_run(run: RunWorkspace) -> MergeSource:
    kept = worktree_to_merge(run)
    execution, recipe, folder = opened(run.stored, Watcher())
    checks = [each for each in judged_work(execution, recipe, folder) if each.reviews is None]
    if not checks and run.status.kind is not StateKind.SUCCESS:
        raise ConfigError(f"the run is {run.status.status}, and has no check to judge its files")
    return MergeSource(kept, MAIN_ROOT, checks, execution.memos, run.title)


class Merge:
    """The merge of one worktree, by default the run's own. Making one changes nothing."""

    def __init__(self, run: RunWorkspace, source: MergeSource | None = None) -> None:
        self._source = source = source or _whole_run(run)
        self._run, self._kept = run, source.kept
        self._own_root = str(source.kept.tree.main)
        self._own, self._theirs = run.snapshots.at(self._own_root), run.snapshots.at(source.root)

    def preview(self) -> tuple[Change, ...]:
        """What the run has changed in its worktree."""
        with self._run.alone([self._theirs.root]):
            return self._theirs.changes(*self._work()[:2])

    def _work(self) -> tuple[str, str, list[str]]:
        """The snapshots between which the run's work lies, and where it discarded the user's.

        To an agent, the user's edits are clutter that `git stash` or `git clean` gets rid of. Its
        work on those files starts from the commit, so that getting rid of them is no part of it.
        """
        files, base = self._theirs, self._kept.base
        now = files.take()
        discarded = files.discarded(base, now)
        return files.as_committed(base, discarded), files.without(now, self._outputs), discarded

    @cached_property
    def _outputs(self) -> list[str]:
        return made_by_checks(self._source.memos, self._theirs, self._kept.base)

    def apply(self) -> MergeResult:
        own, theirs, kept = self._own, self._theirs, self._kept
        with self._run.alone([own.root, theirs.root]):
            before = own.take()
            theirs.adopt(own, kept.origin, before)
            base, work, discarded = self._work()
            merged, conflicts = theirs.merge(base, before, work)
            if merged is None:
                return MergeResult("conflict", conflicts=conflicts)
            changes = theirs.changes(before, merged)
            spared = theirs.files(before, discarded) if discarded else []
            # Elsewhere the worktree differs only by what its set-up made, which the check needs.
            paths = [*_paths((*changes, *theirs.changes(kept.origin, before))), *discarded]
            with self._run.snapshots.trying(self._source.root, merged, paths) as missing:
                if missing := {
                    p: why for p, why in missing.items() if p not in own.left_out(before)
                }:
                    return MergeResult("conflict", conflicts=missing)
                passed, report = asyncio.run(self._check(before))
            if not passed:
                return MergeResult("check_failed", changes, report=report)
            own.adopt(theirs, merged)
            copies = self._run.snapshots.path / "ignored" / kept.tree.path.parent.name
            ignored = IgnoredFiles(theirs, "", copies).rescue(kept.base)
            landed = self._land(before, work, merged, changes, report)
            return evolve(
                landed, spared=tuple(spared), outputs=tuple(self._outputs), ignored=ignored
            )

    async def _check(self, originals: str) -> tuple[bool, str | None]:
        rulings = await judge_merged(self._source.checks, originals, self._source.memos)
        failed = next((each for each in rulings if not each.holds), None)
        if failed is not None and failed.needs_review:
            return False, f"{review_reason(failed.evidence)}\n{failed.report}"
        return failed is None, (failed or rulings[-1]).report if rulings else None

    def _land(
        self,
        checked_over: str,
        work: str,
        merged: str,
        changes: tuple[Change, ...],
        report: str | None,
    ) -> MergeResult:
        own, tree, paths = self._own, self._kept.tree, _paths(changes)
        before = own.take()
        if edited := set(_paths(own.changes(checked_over, before))).intersection(paths):
            why = "it changed while the check ran"
            return MergeResult("conflict", conflicts=dict.fromkeys(sorted(edited), why))
        uncommitted = committing.obstacle_to_commit(tree.main, paths)
        noted = Rewind(
            merged_action(tree), {self._own_root: before}, merged={self._source.root: work}
        )
        with self._run.snapshots.rewinding(noted):
            if refused := own.restore(merged, paths).not_restored:
                _require_restored(own, before, paths)
                return MergeResult("conflict", conflicts=refused)
        commit = None
        try:
            if paths and uncommitted is None:
                commit = committing.commit(Git(tree.main), paths, self._message(), tree.branch)
        except GitFailed as error:
            uncommitted = str(error)
        branch = tree.branch if not self._source.stays and tree.remove() else None
        return MergeResult("merged", changes, {}, report, commit, uncommitted, branch)

    def _message(self) -> str:
        title, header = self._source.title, self._run.stored.header
        if header.machine == Graph.name and self._source.root == MAIN_ROOT:
            title = f"Apply the workflow {Path(title).name}"
        subject = committing.subject(Secrets().mask(title))
        return f"{subject or 'Merge'}\n\nFrom loopchart {header.machine} run {header.run}.\n"


def _paths(changes: Iterable[Change]) -> list[str]:
    return [change.path for change in changes]


def _require_restored(files: Snapshots, snapshot: str, paths: list[str]) -> None:
    for path, why in files.restore(snapshot, paths).not_restored.items():
        raise WorkspaceError(f"the merge failed, and {path!r} could not be put back: {why}")
