"""The validator loop's configuration."""

import os
from collections.abc import Mapping
from typing import ClassVar

from attrs import Factory, field, frozen

from loopchart.engine import checks
from loopchart.engine.errors import ConfigError
from loopchart.machines.fields import of_type
from loopchart.machines.turns.budget import BUDGETS
from loopchart.machines.turns.config import TurnConfig
from loopchart.machines.validator.faults import MAX_N_ROWS, FaultRow

DEFAULT_VALIDATOR_RETRY_MAX = 3
DEFAULT_SUBAGENT_TIMEOUT_MS = 300_000
DEFAULT_WORKER_TIMEOUT_MS = 3_600_000
VALIDATOR_RETRIES_AUDIT_FILE = ".cleo/audit/validator-retries.jsonl"

_STANDARD_TABLE = dict(MAX_N_ROWS)
"""One copy for all loops, since Temporal must pickle it and cannot pickle a read-only view."""


def _absolute(folder: str | os.PathLike[str] | None) -> str | None:
    if not (folder is None or isinstance(folder, str | os.PathLike)) or "\0" in str(folder):
        raise ConfigError(f"project_root must be a folder's path, not {folder!r:.80}")
    return None if folder is None else os.path.abspath(folder)


def _current_folder(loop: "ValidatorConfig") -> str | None:
    return None if loop.project_root or loop.suppress_audit else os.getcwd()


def _checked_table(table: Mapping[str, FaultRow]) -> Mapping[str, FaultRow]:
    if table is MAX_N_ROWS or table is _STANDARD_TABLE:
        return _STANDARD_TABLE
    if not (isinstance(table, Mapping) and all(type(row) is FaultRow for row in table.values())):
        raise ConfigError(f"fault_table must map each kind to a FaultRow, not {table!r:.80}")
    for kind, use in (("timeout", "an actor's exception"), ("validator-partial", "a rejection")):
        if kind not in table:
            raise ConfigError(f"fault_table needs a row {kind!r}, under which {use} is audited")
    return {str(kind): row for kind, row in table.items()}


@frozen
class ValidatorConfig(TurnConfig):
    """The fields of `ValidatorLoop`.

    Args:
        validator_retry_max: The cap on spawns, which rejections and all faults share.
        project_root: Where the retry file goes. By default, the project around `started_in`.
        suppress_audit: Write no retry file.
        started_in: The current folder, kept so that a resume from another finds the same file.
        briefing: Text to pass on in every request.
        first_turn: The worker goes first, with no rejection. A run that loopchart 0.1 stored has
            None, since its validator's actor alone knows.
    """

    worker_task_id: str = field(validator=checks.text)
    validator_retry_max: int = field(
        default=DEFAULT_VALIDATOR_RETRY_MAX, validator=checks.positive_int
    )
    project_root: str | None = field(default=None, kw_only=True, converter=_absolute)
    suppress_audit: bool = field(default=False, kw_only=True, validator=checks.flag)
    started_in: str | None = field(
        default=Factory(_current_folder, takes_self=True), kw_only=True, repr=False
    )
    subagent_timeout_ms: int = field(
        default=DEFAULT_SUBAGENT_TIMEOUT_MS, kw_only=True, validator=checks.positive_int
    )
    worker_timeout_ms: int = field(
        default=DEFAULT_WORKER_TIMEOUT_MS, kw_only=True, validator=checks.positive_int
    )
    briefing: str = field(default="", kw_only=True, validator=checks.text)
    fault_table: Mapping[str, FaultRow] = field(
        default=MAX_N_ROWS, kw_only=True, converter=_checked_table, repr=False, hash=False
    )
    first_turn: bool | None = field(
        default=False, kw_only=True, validator=of_type(bool, or_none=True)
    )

    limits: ClassVar[tuple[str, ...]] = ("validator_retry_max", *BUDGETS)

    def row_name(self, kind: str) -> str:
        """A kind that the table lacks is a malformed outcome, and so counts as a timeout."""
        return kind if kind in self.fault_table else "timeout"
