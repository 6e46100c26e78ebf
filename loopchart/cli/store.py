"""The user's state folder: the default place for logs, and the index of runs started here.

An entry in the index also vouches for a log's header, which holds the commands that resuming
would run.
"""

import json
import os
from collections.abc import Iterator
from hashlib import sha256
from pathlib import Path
from typing import NamedTuple

from loopchart.engine.errors import ConfigError


class Entry(NamedTuple):
    """`header_hash` is None for a run whose commands came from somebody else's log."""

    run: str
    log: str
    started_ms: int
    header_hash: str | None


def state_folder() -> Path:
    if chosen := os.environ.get("LOOPCHART_STATE_DIR"):
        return Path(chosen).absolute()
    from platformdirs import user_state_path

    return user_state_path("loopchart")


def current_folder() -> Path:
    try:
        return Path.cwd()
    except FileNotFoundError:
        raise ConfigError("the current folder has been deleted; `cd` to one that exists") from None


def runs_folder(workspace: Path, create: bool = False) -> Path:
    folder = state_folder() / "runs" / sha256(os.fsencode(workspace.resolve())).hexdigest()[:16]
    if create:
        try:
            folder.parent.mkdir(0o700, parents=True, exist_ok=True)
            folder.mkdir(0o700, exist_ok=True)
        except OSError as error:
            raise ConfigError(
                f"cannot keep runs in {state_folder()}: {error.strerror}; "
                "LOOPCHART_STATE_DIR chooses another folder"
            ) from None
    return folder


def default_log(workspace: Path, run_id: str) -> Path:
    return runs_folder(workspace, create=True) / f"{run_id}.jsonl"


def real_path(log: Path) -> Path:
    """One spelling for a log, to show and to find it by."""
    return Path(os.path.realpath(log))


def register(workspace: Path, entry: Entry) -> None:
    path = runs_folder(workspace, create=True) / f"{entry.run}.json"
    draft = path.with_suffix(".draft")
    draft.touch(0o600)
    draft.write_text(json.dumps(entry._asdict()))
    draft.replace(path)


def entries(workspace: Path | None = None, id_prefix: str = "") -> list[Entry]:
    """The runs of one folder, or of all, whose logs still exist. The newest is first."""
    found = (entry for entry in _read(workspace, id_prefix) if os.path.exists(entry.log))
    return sorted(found, key=lambda entry: entry.started_ms, reverse=True)


def was_written_here(run_id: str, header_hash: str) -> bool:
    return any(entry.header_hash == header_hash for entry in _read(None, run_id))


def _read(workspace: Path | None, id_prefix: str) -> Iterator[Entry]:
    if id_prefix and not id_prefix.isalnum():
        return
    runs = state_folder() / "runs"
    folder = "*" if workspace is None else runs_folder(workspace).name
    for path in runs.glob(f"{folder}/{id_prefix}*.json"):
        try:
            yield Entry(**json.loads(path.read_bytes()))
        except (OSError, ValueError, TypeError):
            continue  # an unreadable entry hides one run from the list, and vouches for none
