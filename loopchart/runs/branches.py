"""The branches of a run whose nodes have worktrees, and merging them one by one."""

import posixpath
from collections.abc import Iterator
from functools import cached_property

import msgspec
from attrs import evolve, frozen

from loopchart.actors.judge.case import CaseState, memo_keys
from loopchart.actors.node_worktrees import WorktreeMemo, subject_of
from loopchart.actors.recipe import MERGE_JOB, Recipe
from loopchart.actors.run_branch import BranchMemo, distinct_checks
from loopchart.actors.work_folder import Watcher, WorkFolder
from loopchart.actors.workspace.changes import Change
from loopchart.actors.workspace.git import Git
from loopchart.actors.workspace.history import FileHistory
from loopchart.actors.workspace.ignore_rules import exactly
from loopchart.actors.workspace.run_snapshots import MAIN_ROOT
from loopchart.actors.workspace.turn_recorder import BRANCH_KEY, WORKTREE_KEY
from loopchart.actors.workspace.worktree import RunWorktree, Worktree
from loopchart.engine import StateKind
from loopchart.machines.graph import NodeStatus
from loopchart.machines.graph.state import GraphContext, NodeContext
from loopchart.runs.merge import Merge, MergeResult, MergeSource, merged_action, worktree_to_merge
from loopchart.runs.stored_run import StoredRun
from loopchart.runs.verifying import JudgedWork, opened
from loopchart.runs.workspace import RunWorkspace


@frozen
class BranchMerge:
    """What became of one branch. `node` is None for the run's own.

    Attributes:
        left_out: Why it is not merged.
        result: Of the merge, if one was tried now.
        worktree: Where to mend it, if that merge failed.
    """

    node: str | None
    title: str
    branch: str
    left_out: str | None = None
    result: MergeResult | None = None
    worktree: str | None = None


def ending_of(node: NodeContext) -> str:
    """In one word, as its loop has it, where that says more than the node's status."""
    attempt = node.attempt
    if node.status is NodeStatus.BLOCKED and node.is_stopped:
        return attempt.waits_for
    if node.id in node.graph.refused:
        return "budget"
    rest = attempt.nest and attempt.nest.rest
    if rest and node.status is NodeStatus.ESCALATED and attempt.last_signal is None:
        return "rejected"
    is_its_own = node.status in (NodeStatus.COMPLETED, NodeStatus.ESCALATED, NodeStatus.BLOCKED)
    return rest.word if rest and is_its_own else node.status.value


def finished_merges(stored: StoredRun) -> set[str]:
    """For `is_merged`."""
    return {each.action for each in stored.snapshots.rewinds() if each.finished}


def is_merged(tree: Worktree, merges: set[str]) -> bool:
    return merged_action(tree) in merges and not tree.path.exists()


class BranchMerges:
    """The merges of a run whose nodes have worktrees. Making it changes nothing."""

    def __init__(self, run: RunWorkspace) -> None:
        self._run, self._kept = run, worktree_to_merge(run)
        execution, self._recipe, self._folder = opened(run.stored, Watcher())
        self._memos = execution.memos
        assert isinstance(execution.root.context, GraphContext)
        self._graph = execution.root.context
        self._passed: list[Recipe] = []  # the jobs whose checks the merged branches have passed

    def preview(self) -> list[Change]:
        sources = [self._own_source()] if self._own_has_work else []
        nodes = (each for each in self._nodes if self._is_tip(each))
        sources += [self._source(each) for each in nodes if self._tree(each).path.is_dir()]
        return [each for source in sources for each in Merge(self._run, source).preview()]

    def apply(self) -> Iterator[BranchMerge]:
        """Each is checked with its own check, and with those of the branches before it."""
        merges, all_merged = finished_merges(self._run.stored), True
        if self._own_has_work:
            yield (outcome := self._merge_own())
            all_merged = outcome.left_out is None
        for node in self._nodes:
            if node.status is not NodeStatus.COMPLETED or self._is_tip(node) or self._edits(node):
                yield (outcome := self._merge_node(node, merges))
                all_merged = all_merged and outcome.left_out is None
        if all_merged and self._run.status.kind.is_ending:
            self._clear_up()

    def _merge_own(self) -> BranchMerge:
        source, why = self._own_source(), None
        if self._branch is not None and self._branch.settled is not None:
            why = "a merge into it has not passed its check"
        elif not source.checks and self._run.status.kind is not StateKind.SUCCESS:
            why = f"the run is {self._run.status.status}, and has no check to judge these files"
        outcome = self._merge(None, source, why)
        self._passed += [] if outcome.left_out else self._own_jobs
        return outcome

    def _merge_node(self, node: NodeContext, merges: set[str]) -> BranchMerge:
        tree, name, title = self._tree(node), node.config.id, subject_of(node)
        if node.status is not NodeStatus.COMPLETED:
            why = ": ".join(filter(None, (ending_of(node), node.attempt.reason)))
            return BranchMerge(name, title, tree.branch, why)
        if not self._is_tip(node):
            why = (
                f"{self._edits(node)} changed in its worktree after a later node took its work. "
                f"Copy what you want, and then run `git worktree remove --force {tree.path}`"
            )
            return BranchMerge(name, title, tree.branch, why)
        if is_merged(tree, merges) or self._was_merged_by_hand(tree):
            outcome = BranchMerge(name, title, tree.branch)
        elif not tree.path.is_dir():
            outcome = BranchMerge(name, title, tree.branch, "its worktree is gone")
        elif self._was_rewound(tree):
            why = f"its work was rewound; see `loopchart rewind {self._run.stored.name} --undo`"
            outcome = BranchMerge(name, title, tree.branch, why)
        else:
            outcome = self._merge(name, self._source(node))
        if (
            outcome.left_out is None
            and (job := self._recipe.job_of(node.config)) not in self._passed
        ):
            self._passed.append(job)
        return outcome

    def _merge(self, node: str | None, source: MergeSource, why: str | None = None) -> BranchMerge:
        result = None if why else Merge(self._run, source).apply()
        if result is not None and result.status == "conflict":
            why = f"it conflicts in {', '.join(result.conflicts)}"
        elif result is not None and result.status == "check_failed":
            why = "the merged files fail the check"
        tree = source.kept.tree
        to_mend = str(tree.path) if why and result else None
        return BranchMerge(node, source.title, tree.branch, why, result, to_mend)

    @property
    def _own_jobs(self) -> list[Recipe]:
        recipe, nodes = self._recipe, self._graph.config.nodes
        merged_in = self._branch.checks if self._branch else []
        fallbacks = [node.data[MERGE_JOB] for node in nodes if MERGE_JOB in node.data]
        jobs = [recipe.job_of(node) for node in nodes if not node.worktree]
        return jobs + [recipe.jobs[number] for number in merged_in or fallbacks]

    def _own_source(self) -> MergeSource:
        checks = self._checks(self._own_jobs, self._folder, None)
        return MergeSource(self._kept, MAIN_ROOT, checks, self._memos, self._run.title, stays=True)

    def _source(self, node: NodeContext) -> MergeSource:
        tree, name = self._tree(node), node.config.id
        jobs = [*self._passed, self._recipe.job_of(node.config)]
        return MergeSource(
            RunWorktree(tree, self._kept.origin, self._memo(node).base),
            self._run.snapshots.root_covering(tree.path),
            self._checks(jobs, self._folder.in_worktree(tree), name),
            self._memos,
            subject_of(node),
        )

    def _checks(self, jobs: list[Recipe], top: WorkFolder, node: str | None) -> list[JudgedWork]:
        """A node's own judge knows what was approved there. Others hear of it by `allow`."""
        approved = [] if node and self._recipe.is_backlog else self._approved
        return [
            JudgedWork(node, evolve(check, allow=(*check.allow, *approved)), top.joined(folder))
            for check, folder in distinct_checks(jobs)
        ]

    @cached_property
    def _approved(self) -> list[str]:
        """As patterns, the tests whose edits a person has approved in any node."""
        cases = (self._memos.get(memo_keys(node_id)[1]) for node_id in self._graph.nodes)
        states = (msgspec.convert(each, CaseState) for each in cases if each)
        return [
            exactly(posixpath.relpath(path, state.work.folder))
            for state in states
            if state.approved
            for path in state.work.kept
        ]

    def _memo(self, node: NodeContext) -> WorktreeMemo:
        return msgspec.convert(self._memos[WORKTREE_KEY + node.config.id], WorktreeMemo)

    def _edits(self, node: NodeContext) -> str:
        """The files that a person has changed in its worktree since it completed."""
        tree, snapshots = self._tree(node), self._run.snapshots
        if not tree.path.is_dir() or self._was_rewound(tree):
            return ""
        files = snapshots.at(snapshots.root_covering(tree.path))
        now = files.take()
        return ", ".join(each.path for each in files.changes(self._memo(node).saved or now, now))

    def _tree(self, node: NodeContext) -> Worktree:
        return self._kept.tree.of_node(node.config.id)

    @cached_property
    def _nodes(self) -> list[NodeContext]:
        """Those whose work is wanted. A node with `for_each` stands for items that it lacks."""
        found: list[NodeContext] = []
        for node in (each for each in self._graph.nodes.values() if each.parent is None):
            if node.config.worktree and not (
                node.status is NodeStatus.SKIPPED or node.attempt.lost
            ):
                is_empty = node.config.for_each is not None and node.status is NodeStatus.COMPLETED
                found += node.listed_items or ([] if is_empty else [node])
        return found

    @cached_property
    def _branch(self) -> BranchMemo | None:
        stored = self._memos.get(BRANCH_KEY)
        return stored and msgspec.convert(stored, BranchMemo)

    @cached_property
    def _tips(self) -> set[str]:
        """The versions that no other holds. Merging these merges all."""
        done = (each for each in self._nodes if each.status is NodeStatus.COMPLETED)
        versions = [node.saved.files for node in done if node.saved is not None]
        versions += [self._branch.version] if self._branch else []
        return FileHistory(self._run.snapshots.main).independent(versions) if versions else set()

    def _is_tip(self, node: NodeContext) -> bool:
        saved = node.saved if node.status is NodeStatus.COMPLETED else None
        return saved is not None and saved.files in self._tips

    @cached_property
    def _own_has_work(self) -> bool:
        files = self._run.snapshots.main
        if (now := files.take()) == self._kept.base:
            return False
        if self._branch is None or self._branch.version in self._tips:
            return True
        return now != FileHistory(files).snapshot_of(self._branch.version)

    def _was_rewound(self, tree: Worktree) -> bool:
        """A rewind to a turn of one node also takes back the later turns of the others."""
        snapshots = self._run.snapshots
        root = snapshots.root_covering(tree.path)
        turns = [each for each in self._run.turns if each.root == root]
        if not turns or not any(root in each.targets for each in snapshots.rewinds()):
            return False
        now = snapshots.at(root).take()
        return now != turns[-1].after and any(each.before == now for each in turns)

    def _was_merged_by_hand(self, tree: Worktree) -> bool:
        git, branch = Git(tree.main), f"refs/heads/{tree.branch}"
        in_head, is_empty = (
            git.ask("merge-base", "--is-ancestor", branch, other) is not None
            for other in ("HEAD", f"refs/heads/{self._kept.tree.branch}")
        )
        return in_head and not is_empty

    def _clear_up(self) -> None:
        """The work of a node that is no tip has been merged with that of a later one."""
        with self._run.alone([self._kept.tree.path]):
            for node in self._nodes:
                tree = self._tree(node)
                if tree.path.exists() and tree.remove() and not self._is_tip(node):
                    Git(tree.main).ask("branch", "--delete", "--force", tree.branch)
            self._kept.tree.remove()


def merge_of(run: RunWorkspace) -> Merge | BranchMerges:
    has_branches = run.stored.has_recipe and run.stored.recipe().node_worktrees
    return BranchMerges(run) if has_branches else Merge(run)
