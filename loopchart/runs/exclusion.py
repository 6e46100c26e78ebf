"""One editing run to a folder."""

from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from loopchart.actors.workspace.folder_lock import FolderInUse, locked_folders, overlap
from loopchart.actors.workspace.repositories import root_of
from loopchart.audit.lock import is_held
from loopchart.engine.errors import ConfigError, LoopchartError
from loopchart.runs.store import RunStore
from loopchart.runs.stored_run import StoredRun

ADVISE_WORKTREE = "Wait for it, or start this run with --worktree, which gives it files of its own"


@contextmanager
def editing_alone(
    store: RunStore,
    folders: Iterable[Path],
    own_log: Path | None = None,
    advice: str = "Wait for it, or stop it",
) -> Iterator[None]:
    """Hold the folders' repositories. Raises `ConfigError`, naming the run that has one."""
    with ExitStack() as held:
        try:
            held.enter_context(locked_folders(map(root_of, set(folders))))
        except FolderInUse as refusal:
            holder = _holder(store, refusal.root, own_log)
            raise ConfigError(f"{holder} is editing {refusal.root}. {advice}") from None
        yield


def _holder(store: RunStore, root: Path, own_log: Path | None) -> str:
    for run, log in store.under_way():
        with suppress(LoopchartError, OSError):
            folders = StoredRun.read(store, log).edited_folders if is_held(log) else []
            if log != own_log and any(overlap(root_of(each), root) for each in folders):
                return f"the live run {run}"
    return "another run"
