"""The validator loop's configuration, and how its chart meets the engine."""

import os
from collections.abc import Mapping
from typing import Self

from attrs import Factory, evolve, field, frozen

from loopchart.engine import Actor, Brief, Legend, Machine, Rest, checks
from loopchart.engine.errors import ConfigError, describe_error
from loopchart.engine.prover import Bound, Declaration
from loopchart.machines.validator.chart import ValidatorChart
from loopchart.machines.validator.context import ValidatorContext
from loopchart.machines.validator.faults import MAX_N_ROWS, FaultRow
from loopchart.machines.validator.values import (
    Attest,
    Fault,
    Reject,
    Respawned,
    Timestamp,
    ValidatorOutcome,
    ValidatorResult,
)

DEFAULT_VALIDATOR_RETRY_MAX = 3
DEFAULT_SUBAGENT_TIMEOUT_MS = 300_000
DEFAULT_WORKER_TIMEOUT_MS = 3_600_000
VALIDATOR_RETRIES_AUDIT_FILE = ".cleo/audit/validator-retries.jsonl"

_RESPAWNED = Respawned()
_STANDARD_TABLE = dict(MAX_N_ROWS)
"""One copy for all loops, since Temporal must pickle it and cannot pickle a read-only view."""


def _raised(error: BaseException) -> Fault:
    return Fault("timeout", describe_error(error))


def _timed_out() -> Fault:
    return Fault("timeout", "no outcome before the deadline")


def _respawned(returned: object) -> Respawned:
    if returned is not None:
        raise TypeError(f"respawn_worker must return None, Respawned or Fault: {returned!r:.80}")
    return _RESPAWNED


def _absolute(folder: str | os.PathLike[str] | None) -> str | None:
    if not (folder is None or isinstance(folder, str | os.PathLike)) or "\0" in str(folder):
        raise ConfigError(f"project_root must be a folder's path, not {folder!r:.80}")
    return None if folder is None else os.path.abspath(folder)


def _current_folder(loop: "ValidatorLoop") -> str | None:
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
class ValidatorLoop(Machine[ValidatorResult]):
    """Has a worker's task validated, and the worker respawned until it passes, up to a cap.

    The actors are `spawn_validator(request)` and `respawn_worker(task_id, rejection, attempt)`.

    Args:
        validator_retry_max: The cap on spawns, which rejections and all faults share.
        project_root: Where the retry file goes. By default, the project around `started_in`.
        suppress_audit: Write no retry file.
        started_in: The current folder, kept so that a resume from another finds the same file.
        briefing: Text to pass on in every request.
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

    name = "validator"
    chart = ValidatorChart
    context = ValidatorContext
    limits = ("validator_retry_max",)
    events = {
        "attest": Attest,
        "reject": Reject,
        "fault": Fault,
        "respawned": Respawned,
        "timestamp": Timestamp,
    }
    actors = {
        "spawn_validator": Actor(
            returns=(Attest, Reject, Fault), raised=_raised, timed_out=_timed_out
        ),
        "respawn_worker": Actor(
            returns=(Respawned, Fault), wrap=_respawned, raised=_raised, timed_out=_timed_out
        ),
    }

    @classmethod
    def example(cls) -> Self:
        return cls("the task", suppress_audit=True)

    def declaration(self) -> Declaration:
        from loopchart.machines.validator.proof import declaration

        return declaration(self)

    def bound(self) -> Bound:
        from loopchart.machines.validator.proof import bound

        return bound(self)

    def row_name(self, kind: str) -> str:
        """A kind that the table lacks is a malformed outcome, and so counts as a timeout."""
        return kind if kind in self.fault_table else "timeout"

    def result(self, state: str, ctx: ValidatorContext) -> ValidatorResult:
        return ValidatorResult(
            ValidatorOutcome(state),
            self.worker_task_id,
            ctx.attempts.copy(),
            ctx.verdict,
            ctx.fault,
            ctx.reason,
        )

    def rest(self, state: str, ctx: ValidatorContext) -> Rest:
        return Rest(state, self.blueprint.table.states[state].kind, ctx.reason)

    def briefed(self, brief: Brief) -> Self:
        return evolve(self, briefing=brief.around(self.briefing))

    def answer(self, result: ValidatorResult) -> str:
        return "" if result.verdict is None else result.verdict.summary

    def legend(self) -> Legend:
        return Legend(
            f"Fault table. Rejections and faults share a cap of {self.validator_retry_max} spawns; "
            "an actor that raises is a timeout",
            ("fault", "family", "retries", "backoff", "classification"),
            tuple(
                (kind, row.family, str(row.retry_count), str(row.backoff), row.classification)
                for kind, row in self.fault_table.items()
            ),
        )

    def observe(self, ctx: ValidatorContext, event: object, node: str | None, late: bool) -> None:
        if type(event) is Timestamp and not late:
            ctx.timestamp = event.text
