"""A stored run as its log's header describes it. The header keeps the recipe, to resume with."""

import os
import shlex
from collections.abc import Callable
from contextlib import suppress
from functools import cached_property
from pathlib import Path
from typing import Any, Self

from attrs import asdict, frozen

from loopchart.actors.recipe import Recipe
from loopchart.actors.secrets import Secrets
from loopchart.actors.work_folder import Watcher, WorkFolder
from loopchart.actors.workspace.run_snapshots import RunSnapshots
from loopchart.actors.workspace.turn_recorder import TurnRecorder
from loopchart.actors.workspace.worktree import RunWorktree, Worktree
from loopchart.audit.codec import load
from loopchart.audit.errors import LogError
from loopchart.audit.forking import fork_log
from loopchart.audit.format import Header
from loopchart.audit.reader import LogReader
from loopchart.audit.spare import spare_folder, stored_at
from loopchart.audit.tags import plain
from loopchart.catalog import BUILT_IN
from loopchart.engine import NoteKind
from loopchart.engine.clock import SYSTEM_CLOCK
from loopchart.engine.errors import ConfigError
from loopchart.machines.validator import VALIDATOR_RETRIES_AUDIT_FILE
from loopchart.runs.store import RunStore, current_folder, real_path
from loopchart.sessions import new_run_id

RECIPE = "launch"
"""The recipe's key in a header's `meta`, and in a mend."""
RELOADED = "reloaded"
IS_LIVE = "the run is live"


@frozen
class StoredRun:
    """A log and its header. Reading one takes no lock and runs nothing."""

    store: RunStore
    log: Path
    header: Header

    @classmethod
    def read(cls, store: RunStore, log: Path) -> Self:
        with LogReader(log) as reader:
            return cls(store, real_path(log), reader.header)

    @classmethod
    def find(cls, run: str) -> Self:
        """In the command line's store, by what a person would type for it."""
        return cls.read(store := RunStore(), store.find_log(run))

    @property
    def indexed(self) -> bool:
        """Whether its id finds this log."""
        return self.store.index_of(self.header.run, self.log) is not None

    @cached_property
    def name(self) -> str:
        """What a person would type for it."""
        return self.header.run if self.indexed else shlex.quote(str(self.log))

    @property
    def trusted(self) -> bool:
        """Whether its commands may be run without asking."""
        recipes = (each.get(RECIPE) for each in self.mends)
        return self.store.trusts(self.header) and all(map(self.store.vouches_for, recipes))

    @property
    def has_recipe(self) -> bool:
        """False for a run that was started from Python, with actors of its own."""
        meta = self.header.meta
        stored = meta.get(RECIPE) is not None and isinstance(meta.get("folder"), str)
        return stored and self.header.machine in BUILT_IN

    @property
    def folder(self) -> Path:
        """Where it works: where it was started, or that folder in its worktree."""
        return Path(self._meta()["folder"])

    @property
    def worktree(self) -> RunWorktree | None:
        if not self.has_recipe or (stored := self.header.meta.get("worktree")) is None:
            return None
        try:
            tree = Worktree(Path(stored["main"]), Path(stored["path"]), str(stored["branch"]))
            return RunWorktree(tree, str(stored["origin"]), str(stored["base"]))
        except (KeyError, TypeError):
            raise ConfigError("the worktree in this log cannot be read") from None

    @property
    def awaits_merge(self) -> bool:
        return self.worktree is not None and self.worktree.tree.path.exists()

    @property
    def lost_worktree(self) -> bool:
        """Whether it had one, which has been merged or removed. It cannot go on then."""
        return self.worktree is not None and not self.awaits_merge

    @property
    def owns_worktree(self) -> bool:
        return self.awaits_merge and self._worktree_owner() == self.header.run

    def take_worktree(self) -> None:
        if (kept := self.worktree) and kept.tree.path.exists():
            kept.tree.owner_file.write_text(self.header.run)

    def require_own_worktree(self) -> None:
        """Or else it would work on, or merge, the files of a fork as if they were its own."""
        if (owner := self._worktree_owner()) != self.header.run:
            raise ConfigError(
                f"since a fork, its worktree has the files of run {owner}. Go on with that run, "
                f"or bring this one's back with `loopchart rewind {self.name} --turn N`"
            )

    def _worktree_owner(self) -> str:
        file = self.worktree and self.worktree.tree.owner_file
        return file.read_text() if file and file.exists() else self.header.run

    @property
    def edited_folders(self) -> list[Path]:
        return edited_folders(self.recipe(), self.folder)

    @property
    def snapshots(self) -> RunSnapshots:
        """It is empty for a run that took none, or that has been pruned."""
        path = self.store.snapshots_folder(self.log, self.header.run)
        if not self.has_recipe:
            return RunSnapshots(path, Path())
        own_files = self.log, self.store.root
        return RunSnapshots(path, self.folder, own_files, self.recipe().check_commands)

    @cached_property
    def mends(self) -> list[dict[str, Any]]:
        """The changes that people had made to it, when this was first asked."""
        if not _mentions(self.log, b'"mended"'):
            return []
        found = []
        with suppress(LogError), LogReader(self.log) as reader:  # which replay reports
            for record in reader:
                if record.note is NoteKind.MENDED and isinstance(record.payload, dict):
                    found.append(plain(record.payload))
        return found

    def recipe(self, *, with_secrets: bool = False) -> Recipe:
        """Secrets stay placeholders, fit to show, unless they are asked for."""
        stored = self._latest(RECIPE)
        return self.with_secrets(stored) if with_secrets else load_recipe(stored)

    def recipe_as_loaded(self) -> Recipe:
        """As it was when its file was last read, before any change of agent."""
        return load_recipe(self._latest(RELOADED))

    def with_secrets(self, stored: Any) -> Recipe:
        secrets = Secrets(folder=self.first_folder)
        secrets.note_files()
        return load_recipe(_map_text(stored, secrets.refill))

    def work_folder(self, watcher: Watcher) -> WorkFolder:
        run, recipe = self.header.run, self.recipe()
        return work_folder(self.store, self.log, run, recipe, self.folder, watcher, self.worktree)

    def fork(self, step: int, log: Path | None = None) -> Self:
        """A new run of the current folder, with this one's history up to `step`."""
        run_id, folder = new_run_id(), current_folder()
        log = real_path(log or self.store.default_log(folder, run_id))
        fork_log(self.log, step, log, run_id, SYSTEM_CLOCK.now_ms())
        work = self.folder if self.has_recipe else None
        self.snapshots.copy_to(self.store.snapshots_folder(log, run_id, work))
        self.store.register(folder, log, trusted=self.trusted)
        (child := self.read(self.store, log)).take_worktree()
        return child

    @property
    def first_folder(self) -> Path:
        """Where it was started, which has the ignored files that a worktree lacks."""
        if (kept := self.worktree) is None:
            return self.folder
        return kept.tree.main / os.path.relpath(self.folder, kept.tree.path)

    def _latest(self, key: str) -> Any:
        first = self._meta()[RECIPE]
        return next((each[key] for each in reversed(self.mends) if key in each), first)

    def _meta(self) -> dict[str, Any]:
        if not self.has_recipe:
            raise ConfigError(
                "this run was started from Python, so the log holds no commands to run; "
                "go on with loopchart.resume(log, **actors)"
            )
        return self.header.meta


def header_meta(recipe: Recipe, folder: Path) -> dict[str, Any]:
    """What `StoredRun` reads back. It holds no secret."""
    if str(folder).encode(errors="replace").decode() != str(folder):
        raise ConfigError(f"a log cannot name the folder {folder}, whose path is not UTF-8")
    stored = storable_recipe(recipe)
    title = {"title": stored["file"]} if recipe.file else {}
    return {"folder": str(folder), RECIPE: stored, **title}


def storable_recipe(recipe: Recipe, *, is_hidden: bool = False) -> dict[str, Any]:
    """As JSON, with placeholders for its secrets. One that `is_hidden` has them already."""
    if is_hidden:
        return dict(_map_text(asdict(recipe), str))
    secrets, commands = Secrets(), list[str]()
    without_prose = asdict(recipe, filter=lambda field, _: field.name not in ("task", "criteria"))
    _map_text(without_prose, commands.append)
    secrets.note_command(*commands)
    secrets.note_tokens("\n".join(commands))
    return dict(_map_text(asdict(recipe), secrets.hide))


def load_recipe(stored: Any) -> Recipe:
    if isinstance(stored, dict) and "worker" in stored:  # as 0.1 stored a validator loop's
        stored = {"agent" if key == "worker" else key: item for key, item in stored.items()}
    try:
        recipe: Recipe = load(stored, Recipe)
    except ValueError as error:
        raise ConfigError(f"the commands in this log cannot be read: {error}") from None
    return recipe


def work_folder(
    store: RunStore,
    log: Path,
    run_id: str,
    recipe: Recipe,
    folder: Path,
    watcher: Watcher,
    worktree: RunWorktree | None = None,
) -> WorkFolder:
    return WorkFolder(
        folder,
        watcher,
        state_folder=store.root,
        recorder=TurnRecorder(run_snapshots(store, log, run_id, recipe, folder)),
        worktree=worktree,
        environment=worktree.tree.environment if worktree else {},
    )


def run_snapshots(
    store: RunStore, log: Path, run_id: str, recipe: Recipe, folder: Path
) -> RunSnapshots:
    ignore = [log, Path(f"{log}.torn"), spare_folder(), store.root]
    ignore.append(Path(VALIDATOR_RETRIES_AUDIT_FILE))
    # Our own output, if a shell has sent it to a file in the folder, is no part of the work.
    ignore += filter(os.path.isfile, (real_path(Path(f"/dev/std{end}")) for end in ("out", "err")))
    path = store.snapshots_folder(log, run_id, folder)
    return RunSnapshots(path, folder, ignore, recipe.check_commands)


def edited_folders(recipe: Recipe, folder: Path) -> list[Path]:
    return [folder / os.path.expanduser(each) for each in recipe.edited_folders]


def _mentions(log: Path, text: bytes) -> bool:
    """Far quicker than reading its records."""
    with suppress(OSError), open(stored_at(log), "rb") as lines:
        return any(text in line for line in lines)
    return False


def _map_text(value: Any, change: Callable[[str], object]) -> Any:
    if isinstance(value, dict):
        return {key: _map_text(item, change) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_map_text(item, change) for item in value]
    return change(value) if isinstance(value, str) else value
