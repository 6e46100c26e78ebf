"""A run of the command line, held by this process: started or taken up, and driven."""

import shutil
from collections.abc import Iterable
from contextlib import ExitStack
from pathlib import Path
from typing import Any, Self

from loopchart.actors.process.orphans import stop_orphans
from loopchart.actors.recipe import Recipe
from loopchart.actors.wiring import build_actors
from loopchart.actors.work_folder import Watcher
from loopchart.actors.workspace.git import require_git
from loopchart.audit.errors import LogLocked
from loopchart.audit.writer import LogWriter
from loopchart.engine import Extend, Machine
from loopchart.engine.errors import ConfigError, EventRefused
from loopchart.engine.listener import Listener
from loopchart.engine.session import DEFAULT_MAX_REPEATS
from loopchart.engine.wording import counted
from loopchart.machines.graph import Approve, SendBack
from loopchart.machines.graph.state import GraphContext
from loopchart.machines.judge.values import ApproveTests
from loopchart.runs.choices import hears_feedback
from loopchart.runs.exclusion import ADVISE_WORKTREE, editing_alone
from loopchart.runs.held_run import HeldRun
from loopchart.runs.limits import require_raised
from loopchart.runs.permission import origin_meta, require_person
from loopchart.runs.store import RunStore, real_path
from loopchart.runs.stored_run import IS_LIVE, StoredRun, edited_folders, header_meta, work_folder
from loopchart.runs.worktrees import new_worktree
from loopchart.sessions import new_run_id
from loopchart.stepper import Stepper


class RecipeRun(HeldRun):
    """A held run whose actors are built from the recipe in its log.

    Attributes:
        recipe: With placeholders for its secrets.
    """

    def __init__(self, stored: StoredRun, stepper: Stepper[Any], watcher: Watcher) -> None:
        self.recipe, self.folder = stored.recipe(), stored.work_folder(watcher)
        self._folders = ExitStack()
        self._actors: dict[str, Any] | None = None
        super().__init__(stored, stepper)

    @classmethod
    def start(
        cls,
        store: RunStore,
        machine: Machine[Any],
        recipe: Recipe,
        folder: Path,
        *,
        log: Path | None = None,
        watcher: Watcher,
        listeners: Iterable[Listener] = (),
        meta: dict[str, Any] | None = None,
        worktree: bool = False,
    ) -> Self:
        """Store a new run, ready to `drive`. If it could not be driven, nothing is stored.

        Args:
            worktree: Work in a new git worktree, in which the recipe's `setup` runs first.
        """
        run_id = new_run_id()
        default_log = store.default_log(folder, run_id)  # refuses a store that cannot be written
        log = real_path(log or default_log)
        require_git()
        with ExitStack() as on_error:
            kept, path = None, folder
            if worktree or recipe.node_worktrees:
                kept = new_worktree(store, log, run_id, recipe, folder, watcher)
                on_error.callback(kept.tree.remove)
                path = kept.tree.counterpart(folder)
            meta = header_meta(recipe, path) | (kept.as_meta() if kept else {}) | (meta or {})
            meta |= origin_meta()
            work = work_folder(store, log, run_id, recipe, path, watcher, kept)
            actors = build_actors(machine, recipe, work)
            held = on_error.enter_context(ExitStack())
            folders = edited_folders(recipe, path)
            held.enter_context(editing_alone(store, folders, advice=ADVISE_WORKTREE))
            stepper = Stepper(machine, log=log, listeners=listeners, meta=meta, run_id=run_id)
            on_error.enter_context(stepper)
            store.register(folder, log)
            run = cls(StoredRun.read(store, log), stepper, watcher)
            on_error.pop_all()
        run.folder, run._actors, run._folders = work, actors, held
        return run

    @classmethod
    def take_up(
        cls, stored: StoredRun, *, watcher: Watcher, listeners: Iterable[Listener] = ()
    ) -> Self:
        """Open a run where its log ends. Raises `LogLocked` if it is live."""
        require_person(stored.header)
        with ExitStack() as on_error:
            try:
                stepper = on_error.enter_context(Stepper.open(stored.log, listeners=listeners))
            except LogLocked as error:
                raise LogLocked(
                    f"{IS_LIVE}: {error}. Stop that first, with Ctrl-C or `kill`, "
                    f"or watch it with `loopchart show {stored.name} --follow`"
                ) from None
            run = cls(stored, stepper, watcher)
            on_error.pop_all()
        return run

    def vet(self, event: object) -> None:
        super().vet(event)
        if isinstance(event, Extend):
            require_raised(self.execution, event.limits)
        if isinstance(ctx := self.execution.root.context, GraphContext):
            node = ctx.nodes.get(event.node_id) if isinstance(event, SendBack) else None
            if node is not None and not hears_feedback(node, self.recipe):
                raise EventRefused(
                    f"node {node.config.id!r} has no agent, so nobody would get the feedback; "
                    "reject it, and retry an earlier node with --modify-prompt"
                )
        elif isinstance(event, Approve | ApproveTests) and not getattr(ctx, "in_review", False):
            raise EventRefused("this run has no edits to tests that wait for approval")

    def require_drivable(self, trust: bool = False) -> None:
        if not (trust or self.stored.trusted):
            raise ConfigError("this log was not written here, so its commands are not run")
        if not self.folder.path.is_dir():
            raise ConfigError(f"the run's folder, {self.folder.path}, is gone")
        self.stored.require_own_worktree()

    def prepare(self, *, trust: bool = False) -> None:
        """Build the actors of a run that was taken up.

        Args:
            trust: A person has seen the recipe, and accepts it though the store does not.
        """
        self.require_drivable(trust)
        recipe = self.stored.recipe(with_secrets=True)
        self._actors = build_actors(self.stepper.machine, recipe, self.folder)
        stored = self.stored
        self._folders.enter_context(editing_alone(stored.store, stored.edited_folders, stored.log))
        stored.snapshots.recover()

    async def drive(self, max_repeats: int = DEFAULT_MAX_REPEATS) -> None:
        """Make calls until the run ends or waits."""
        assert self._actors is not None, "a run that was taken up must be prepared first"
        try:
            await self.drive_with(self._actors, max_repeats)
        finally:
            self._mention_repairs()

    async def stop_orphans(self) -> None:
        """Stop whatever a killed driver of this run left running."""
        if stopped := await stop_orphans(self.stepper.run_id, self.execution.memos.get):
            processes = counted(stopped, "process", "processes")
            self.folder.watcher.notice(None, f"stopped {processes} left by the last driver")

    def close(self) -> None:
        if not self.stepper.pending:
            shutil.rmtree(self.folder.kept_results(self.stepper.run_id), ignore_errors=True)
        self._folders.close()  # first, so that the log's next owner finds them free
        super().close()

    def _mention_repairs(self) -> None:
        writer = self.stepper._session.journal
        assert isinstance(writer, LogWriter)
        if repairs := writer.take_repairs():
            what = " and ".join(dict.fromkeys(repairs))
            self.folder.watcher.notice(None, f"the log was {what}, and has been put back")
