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
from loopchart.workflow.tables import AGENT_KEYS
from loopchart.workflow.toml_file import (
    Count,
    Dollars,
    Duration,
    NonNegative,
    TomlTable,
    convert_table,
    in_file,
    read_toml,
)

CONFIG_FILE = "loopchart.toml"
Settings = dict[str, Any]
"""By key, as they are written."""


class ConfigTable(TomlTable, frozen=True, kw_only=True):
    """Each key is the name of a flag."""

    agent: str | None = None
    model: str | None = None
    agent_args: tuple[str, ...] | str | None = None
    prices: str | None = None
    fresh_context: bool | None = None
    fallback_agent: str | None = None
    fallback_model: str | None = None
    fallback_args: tuple[str, ...] | str | None = None
    fallback_prices: str | None = None

    check: str | None = None
    protect: tuple[str, ...] | None = None
    allow: tuple[str, ...] | None = None

    validator: str | None = None
    validator_model: str | None = None
    validator_args: tuple[str, ...] | str | None = None
    validator_prices: str | None = None

    max_iterations: Count | None = None
    max_attempts: Count | None = None
    max_cost: Dollars | None = None
    max_tokens: Count | None = None
    max_time: Duration | None = None
    max_parallel: Count | None = None
    stall_limit: NonNegative | None = None
    agent_timeout: Duration | None = None
    idle_timeout: Duration | None = None
    check_timeout: Duration | None = None
    validator_timeout: Duration | None = None
    limit_wait: Duration | None = None

    worktree: bool | None = None
    setup: str | None = None
    notify: str | None = None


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
    for key in ("agent", "fallback_agent", "check", "validator", "setup", "notify"):
        if key in settings and not settings[key].strip():
            raise ConfigError(f"{key}: is empty")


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
