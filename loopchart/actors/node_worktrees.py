"""The actors that give a workflow's node a worktree, and save the work that it does there."""

import asyncio
from hashlib import sha256
from typing import Any

import msgspec

from loopchart.actors.judge.case import made_by_checks, memo_keys
from loopchart.actors.judge.check import journal_in, records_of
from loopchart.actors.judge.swap import recover
from loopchart.actors.recipe import Recipe
from loopchart.actors.run_branch import RunBranch
from loopchart.actors.secrets import Secrets
from loopchart.actors.work_folder import WorkFolder
from loopchart.actors.workspace import committing
from loopchart.actors.workspace.changes import ChangeKind
from loopchart.actors.workspace.git import WorkspaceError, in_thread
from loopchart.actors.workspace.restoring import remove_files
from loopchart.actors.workspace.run_snapshots import MAIN_ROOT
from loopchart.actors.workspace.snapshots import Snapshots
from loopchart.actors.workspace.turn_recorder import START_KEY, WORKTREE_KEY
from loopchart.actors.workspace.worktree import Worktree
from loopchart.engine.active_call import current_call
from loopchart.engine.errors import ConfigError
from loopchart.machines.graph import Escalate, Node
from loopchart.machines.graph.signals import Opened, Saved
from loopchart.machines.graph.state import NodeContext


class WorktreeMemo(msgspec.Struct):
    """A node's worktree as the log has it.

    Attributes:
        start: The version of the files that it started from.
        base, opened: Its own snapshots: once it was set up, and then with its inputs' work.
        saved, version: Its own snapshot as it last completed, and the version that that made.
    """

    start: str
    base: str
    opened: str
    saved: str | None = None
    version: str | None = None


def node_folder(node: Node, recipe: Recipe, run: WorkFolder) -> WorkFolder:
    """Where a node or an item works."""
    if node.worktree:
        assert run.worktree is not None
        run = run.in_worktree(run.worktree.tree.of_node(node.id))
    return run.joined(recipe.job_of(node).folder)


class WorktreeActors:
    """The graph's `open_worktree` and `save_worktree`."""

    def __init__(self, recipe: Recipe, folder: WorkFolder) -> None:
        assert folder.worktree is not None
        self._recipe, self._folder, self._branch = recipe, folder, RunBranch(recipe, folder)
        self._run = folder.worktree
        self._adding = asyncio.Lock()  # git reads every worktree's records as it writes one's

    async def open_worktree(self, source: str | None, tasks: list[str]) -> Opened | Escalate:
        """Made anew each time, so that nothing of an earlier launch is left."""
        call, node = current_call(), _current_node()
        tree, name = self._run.tree.of_node(node.config.id), node.config.id
        if call.recall(START_KEY) is None:  # turn 0 of the run's own files
            call.remember(START_KEY, {"root": MAIN_ROOT, "snapshot": self._run.base})
        saved = None if source is None else node.graph.nodes[source].saved
        start = saved.files if saved else await self._version_after(tasks)
        top = self._folder.in_worktree(tree)
        try:
            async with top.supervision(), self._adding:
                await in_thread(self._create, tree)
            if self._recipe.setup is not None:
                top.path.mkdir(parents=True, exist_ok=True)
                if not (result := await top.run(self._recipe.setup, timeout=None)).ok:
                    why = f"the set-up command {result.description}\n{result.output}"
                    return Escalate(why.rstrip())
            memo = await in_thread(self._bring_inputs, top.snapshots, start)
        except (WorkspaceError, ConfigError, OSError) as error:
            return Escalate(f"its worktree could not be made: {error}")
        top.path.mkdir(parents=True, exist_ok=True)
        call.remember(START_KEY + name, None)
        call.remember(WORKTREE_KEY + name, msgspec.to_builtins(memo))
        return Opened()

    async def save_worktree(self) -> Saved:
        call, node = current_call(), _current_node()
        key = WORKTREE_KEY + node.config.id
        memo = msgspec.convert(call.recall(key), WorktreeMemo)
        folder = node_folder(node.config, self._recipe, self._folder)
        judged = memo_keys(node.id)[1]
        saved = await in_thread(
            self._save, node, memo, folder.snapshots, {judged: call.recall(judged)}
        )
        call.remember(key, msgspec.to_builtins(memo))
        return saved

    async def _version_after(self, tasks: list[str]) -> str:
        """The run's files as the first node to need these tasks found them."""
        call, key = current_call(), f"files after:{sha256(repr(tasks).encode()).hexdigest()[:16]}"
        if not tasks:
            return await in_thread(self._branch.first_version)
        if call.recall(key) is None:
            async with self._folder.editing():
                if call.recall(key) is None:
                    call.remember(key, await self._branch.settled_version())
        return str(call.recall(key))

    def _create(self, tree: Worktree) -> None:
        recover(journal_in(records_of(self._folder.state_folder, tree.path)))
        tree.remove()  # git may know of it though its folder is gone
        users = self._folder.recorder.snapshots.at(str(tree.main))
        Worktree.create(
            users, self._run.origin, tree.path.parent, tree.branch, self._run.tree.branch
        )

    def _bring_inputs(self, own: Snapshots, start: str) -> WorktreeMemo:
        """After the set-up, which so meets the same files as it did in the run's own worktree."""
        files, base = self._branch.files, own.take()
        wanted = self._branch.history.snapshot_of(start)
        if not (changes := files.changes(self._run.base, wanted)):
            return WorktreeMemo(start, base, base)
        remove_files(own.root, (each.path for each in changes if each.kind is ChangeKind.DELETED))
        files.export(wanted, own.root, [each.path for each in changes])
        return WorktreeMemo(start, base, own.take())

    def _save(
        self, node: NodeContext, memo: WorktreeMemo, own: Snapshots, memos: dict[str, Any]
    ) -> Saved:
        files, history = self._branch.files, self._branch.history
        # Every worktree has what its check made, so those files would clash.
        outputs = made_by_checks(memos, own, memo.opened)
        now = own.restore(memo.opened, outputs).after if outputs else own.take()
        files.adopt(own, memo.opened, now)
        # What a set-up makes can differ from one worktree to the next, and is no work.
        started_from, work = history.snapshot_of(memo.start), now
        if started_from != memo.opened:
            work = files.merge(memo.opened, started_from, now).snapshot or now
        # It descends from its earlier work, so that merging it takes that back.
        version = history.add(work, [memo.start, *([node.saved.files] if node.saved else [])])
        changes = own.changes(memo.opened, now)
        spans = {memo.base, memo.saved or memo.base} - {memo.opened}
        others = [each for span in spans for each in own.changes(span, now)]
        tree = self._run.tree.of_node(node.config.id)
        committing.commit_work(
            tree.path, tree.main, {each.path for each in (*changes, *others)}, subject_of(node)
        )
        memo.saved, memo.version = now, version
        added = sum(each.lines_added for each in changes)
        return Saved(version, added, sum(each.lines_removed for each in changes))


def subject_of(node: NodeContext) -> str:
    """For a commit of its work: the first line of its item or its prompt."""
    item = None if node.parent is None else node.declared.attempt.values[node.index]
    text = item if isinstance(item, str) else node.declared.config.prompt
    return committing.subject(Secrets().mask(text)) or node.config.id


def _current_node() -> NodeContext:
    node: NodeContext = current_call().context
    return node
