"""Merges a run's worktree into the user's own files, all or nothing.

The merged files are checked in the worktree, so the user's folder changes only once they pass.
"""

import asyncio
from collections.abc import Iterable
from typing import Literal

from attrs import field, frozen

from loopchart.actors.secrets import Secrets
from loopchart.actors.work_folder import Watcher
from loopchart.actors.workspace import committing
from loopchart.actors.workspace.changes import Change
from loopchart.actors.workspace.git import GitFailed, WorkspaceError
from loopchart.actors.workspace.run_snapshots import Rewind
from loopchart.actors.workspace.snapshots import Snapshots
from loopchart.engine import StateKind
from loopchart.engine.errors import ConfigError
from loopchart.machines.judge.wording import review_reason
from loopchart.runs.senders import require_person
from loopchart.runs.verifying import judge_merged
from loopchart.runs.workspace import RunWorkspace

_SUBJECT_LENGTH = 72


@frozen
class MergeResult:
    """Unless its status is `merged`, nothing has changed.

    Attributes:
        conflicts: The reason for each.
        report: How the check ended, or None if the run has none.
        uncommitted: Why the changes were left uncommitted.
        branch: The run's branch, if it stays because it has commits that were not merged.
    """

    status: Literal["merged", "conflict", "check_failed"]
    changes: tuple[Change, ...] = ()
    conflicts: dict[str, str] = field(factory=dict)
    report: str | None = None
    commit: str | None = None
    uncommitted: str | None = None
    branch: str | None = None


class Merge:
    """The merge of one run's worktree. Making one changes nothing."""

    def __init__(self, run: RunWorkspace, watcher: Watcher | None = None) -> None:
        stored = run.stored
        if (kept := stored.worktree) is None:
            raise ConfigError("this run had no --worktree: its changes are in your files already")
        if not kept.tree.path.is_dir():
            raise ConfigError(f"its worktree, {kept.tree.path}, has been merged or removed already")
        require_person(stored.header, "merge")
        self._run, self._kept, self._watcher = run, kept, watcher or Watcher()
        self._own_root = str(kept.tree.main)
        self._own, self._theirs = run.snapshots.at(self._own_root), run.snapshots.main
        recipe = stored.recipe(with_secrets=True)
        self._jobs = [job for job in (recipe, *recipe.jobs) if job.check]
        if not self._jobs and run.status.kind is not StateKind.SUCCESS:
            raise ConfigError(
                f"the run is {run.status.status}, and has no check to judge its files"
            )

    def preview(self) -> tuple[Change, ...]:
        """What the run has changed in its worktree."""
        with self._run.alone([self._theirs.root]):
            return self._theirs.changes(self._kept.base, self._theirs.take())

    def apply(self) -> MergeResult:
        own, theirs, kept = self._own, self._theirs, self._kept
        with self._run.alone([own.root, theirs.root]):
            before = own.take()
            theirs.adopt(own, kept.origin, before)
            merged, conflicts = theirs.merge(kept.base, before, theirs.take())
            if merged is None:
                return MergeResult("conflict", conflicts=conflicts)
            changes = theirs.changes(before, merged)
            # Elsewhere the worktree differs only by what its set-up made, which the check needs.
            paths = _paths((*changes, *theirs.changes(kept.origin, before)))
            with self._run.snapshots.trying(merged, paths) as missing:
                if missing := {
                    p: why for p, why in missing.items() if p not in own.left_out(before)
                }:
                    return MergeResult("conflict", conflicts=missing)
                passed, report = asyncio.run(self._check(before))
            if not passed:
                return MergeResult("check_failed", changes, report=report)
            own.adopt(theirs, merged)
            return self._land(before, merged, changes, report)

    async def _check(self, originals: str) -> tuple[bool, str | None]:
        rulings = await judge_merged(self._run.stored, originals, self._watcher)
        failed = next((each for each in rulings if not each.holds), None)
        if failed is not None and failed.needs_review:
            return False, f"{review_reason(failed.evidence)}\n{failed.report}"
        return failed is None, (failed or rulings[-1]).report if rulings else None

    def _land(
        self, checked_over: str, merged: str, changes: tuple[Change, ...], report: str | None
    ) -> MergeResult:
        own, tree, paths = self._own, self._kept.tree, _paths(changes)
        before = own.take()
        if edited := set(_paths(own.changes(checked_over, before))).intersection(paths):
            why = "it changed while the check ran"
            return MergeResult("conflict", conflicts=dict.fromkeys(sorted(edited), why))
        uncommitted = committing.obstacle_to_commit(tree.main, paths)
        with self._run.snapshots.rewinding(Rewind("merged", {self._own_root: before})):
            if refused := own.restore(merged, paths).not_restored:
                _require_restored(own, before, paths)
                return MergeResult("conflict", conflicts=refused)
        commit = None
        try:
            if paths and uncommitted is None:
                commit = committing.commit(tree.main, paths, self._message(), tree.branch)
        except GitFailed as error:
            uncommitted = str(error)
        branch = tree.branch if tree.remove() else None
        return MergeResult("merged", changes, {}, report, commit, uncommitted, branch)

    def _message(self) -> str:
        subject = Secrets().mask(self._run.title).strip().partition("\n")[0][:_SUBJECT_LENGTH]
        header = self._run.stored.header
        return f"{subject or 'Merge'}\n\nFrom loopchart {header.machine} run {header.run}.\n"


def _paths(changes: Iterable[Change]) -> list[str]:
    return [change.path for change in changes]


def _require_restored(files: Snapshots, snapshot: str, paths: list[str]) -> None:
    for path, why in files.restore(snapshot, paths).not_restored.items():
        raise WorkspaceError(f"the merge failed, and {path!r} could not be put back: {why}")
