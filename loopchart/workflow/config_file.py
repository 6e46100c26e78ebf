"""A project's `loopchart.toml`: defaults for the flags that start a loop.

An agent can write that file, so it counts only while it says what a person last trusted. That copy
is kept in the state folder.
"""

import json
import os
from hashlib import sha256
from pathlib import Path
from typing import Any, Self

from attrs import frozen

from loopchart.actors.process.origins import runs_behind
from loopchart.audit.disk import write_atomically
from loopchart.engine.errors import ConfigError
from loopchart.workflow.tables import AGENT_KEYS, LoopTable
from loopchart.workflow.toml_file import Count, NonBlank, convert_table, in_file, read_toml

CONFIG_FILE = "loopchart.toml"
Settings = dict[str, Any]
"""By key, as they are written."""


class ConfigTable(LoopTable, frozen=True, kw_only=True):
    """Each key is the name of a flag, so arguments can also be written in one string."""

    agent_args: tuple[str, ...] | str | None = None  # type: ignore[assignment]
    fallback_args: tuple[str, ...] | str | None = None  # type: ignore[assignment]
    validator_args: tuple[str, ...] | str | None = None  # type: ignore[assignment]
    max_parallel: Count | None = None
    setup: NonBlank | None = None
    notify: NonBlank | None = None


def read_settings(path: Path) -> Settings:
    if not path.is_file():  # reading a pipe would never end
        raise in_file(path, "is not a file")
    settings = read_toml(path, Settings)
    try:
        require_valid(settings)
    except ConfigError as error:
        raise in_file(path, error) from None
    return settings


def require_valid(settings: Settings) -> None:
    if "hidden_check" in settings:
        raise ConfigError("the agent can read this file, so give hidden_check as --hidden-check")
    convert_table(settings, ConfigTable)


@frozen
class ConfigFile:
    """One reading of the file, beside what was last trusted. None stands for no file."""

    path: Path
    settings: Settings | None
    trusted: Settings | None
    _record: Path

    @classmethod
    def in_folder(cls, folder: Path, state_folder: Path) -> Self:
        path = folder / CONFIG_FILE
        record = state_folder / "trusted" / f"{sha256(os.fsencode(path)).hexdigest()}.json"
        try:
            trusted = json.loads(record.read_bytes())
        except (OSError, ValueError):
            trusted = None
        return cls(path, read_settings(path) if os.path.lexists(path) else None, trusted, record)

    @classmethod
    def find(cls, folder: Path, state_folder: Path) -> Self | None:
        """The nearest, in this folder or above. One that was trusted and is gone counts too."""
        for each in (folder, *folder.parents):
            found = cls.in_folder(each, state_folder)
            if found.settings is not None or found.trusted is not None:
                return found
        return None

    @property
    def is_trusted(self) -> bool:
        return self.settings == self.trusted

    def trust(self) -> None:
        require_outside_runs()
        if self.settings is None:
            self._record.unlink(missing_ok=True)
            return
        self._record.parent.parent.mkdir(0o700, parents=True, exist_ok=True)
        self._record.parent.mkdir(0o700, exist_ok=True)
        write_atomically(self._record, json.dumps(self.settings).encode())

    def defaults(self, given: Settings) -> Settings:
        """The trusted settings that apply beside the flags `given`."""
        defaults = dict(self.trusted or {})
        for owner, keys in AGENT_KEYS.items():
            if owner in given and defaults.get(owner, given[owner]) != given[owner]:
                defaults = {key: value for key, value in defaults.items() if key not in keys}
        if not given.get("worktree", defaults.get("worktree")):
            defaults.pop("setup", None)
        return defaults


def require_outside_runs() -> None:
    if runs_behind(os.getpid()):
        raise ConfigError(
            f"only a person may trust {CONFIG_FILE}, and this process was started by a run"
        )
