"""What a validator run remembers, and how it writes its audit rows."""

from datetime import UTC, datetime

from attrs import define, field

from loopchart.machines.turns.context import TurnContext
from loopchart.machines.validator.config import ValidatorConfig
from loopchart.machines.validator.values import (
    Attest,
    AuditEntry,
    Fault,
    Reject,
    RetryDecision,
)


@define
class ValidatorContext(TurnContext[ValidatorConfig]):
    """Guards read only the first group of fields.

    Attributes:
        attempt: The shared counter: the number of the latest spawn, over the whole run.
        faults: How often each row has been hit, sorted, since the order decides nothing.
        worker_is_next: The work was rejected, and the worker has not been respawned since.
        validator_is_next: A fault met the shared cap, with retries left in its row.
        first_turn_owed, has_worked: Whether the worker's first turn is to come, or is over.
        before_spawn: The `verdict` and `downgrade` that the latest spawn used up.
        validator_conversation: Numbers the validator's, as `conversation` does the worker's.
        spawns_since_respawn: What a request calls its attempt number.
    """

    attempt: int = 0
    faults: tuple[tuple[str, int], ...] = ()
    worker_is_next: bool = False
    validator_is_next: bool = False
    first_turn_owed: bool = False
    has_worked: bool = False
    is_validating: bool = False

    before_spawn: tuple[Attest | Reject | None, bool] = (None, False)
    validator_conversation: int = 0
    spawns_since_respawn: int = 0
    downgrade: bool = False
    verdict: Attest | Reject | None = None
    fault: Fault | None = None
    timestamp: str | None = None
    attempts: list[AuditEntry] = field(factory=list)

    def replace_conversation(self) -> None:
        if self.first_turn_owed or self.worker_is_next:
            TurnContext.replace_conversation(self)
        else:
            self.validator_conversation += 1

    def audit(self, decision: RetryDecision, backoff_ms: int | None = None) -> None:
        """Add a row about the latest fault or, if there is none, the latest verdict."""
        config, fault = self.config, self.fault
        kind = detail = family = classification = None
        if fault is not None:
            kind, message, detail = config.row_name(fault.kind), fault.message, fault.detail
            if kind != fault.kind:
                message = f"unknown fault kind {fault.kind!r}: {message}"
        else:
            assert self.verdict is not None
            message = self.verdict.summary
            kind = "validator-partial" if type(self.verdict) is Reject else None
        if kind is not None:
            row = config.fault_table[kind]
            family, classification = row.family, row.classification
        timestamp, self.timestamp = self.timestamp or _iso_time(self.now_ms), None
        self.attempts.append(
            AuditEntry(
                timestamp,
                config.worker_task_id,
                self.attempt,
                family,
                kind,
                classification,
                backoff_ms,
                decision,
                message,
                detail,
            )
        )


def _iso_time(time_ms: int) -> str:
    seconds, ms = divmod(time_ms, 1000)
    return f"{datetime.fromtimestamp(seconds, UTC):%Y-%m-%dT%H:%M:%S}.{ms:03}Z"
