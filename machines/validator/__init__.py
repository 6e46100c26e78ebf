"""The validator loop: validate a worker's task, retry what can be retried, or escalate."""

from loopchart.machines.validator.config import (
    DEFAULT_SUBAGENT_TIMEOUT_MS,
    DEFAULT_VALIDATOR_RETRY_MAX,
    VALIDATOR_RETRIES_AUDIT_FILE,
)
from loopchart.machines.validator.faults import (
    MAX_N_ROWS,
    BackoffKind,
    BackoffStrategy,
    Classification,
    FaultFamily,
    FaultKind,
    FaultRow,
    resolve_backoff_ms,
)
from loopchart.machines.validator.machine import ValidatorLoop
from loopchart.machines.validator.values import (
    Attest,
    AuditEntry,
    Fault,
    Finding,
    FindingStatus,
    Reject,
    Respawned,
    RetryDecision,
    SpawnRequest,
    ValidatorOutcome,
    ValidatorResult,
    WorkerRespawnContext,
)

__all__ = [
    "DEFAULT_SUBAGENT_TIMEOUT_MS",
    "DEFAULT_VALIDATOR_RETRY_MAX",
    "MAX_N_ROWS",
    "VALIDATOR_RETRIES_AUDIT_FILE",
    "Attest",
    "AuditEntry",
    "BackoffKind",
    "BackoffStrategy",
    "Classification",
    "Fault",
    "FaultFamily",
    "FaultKind",
    "FaultRow",
    "Finding",
    "FindingStatus",
    "Reject",
    "Respawned",
    "RetryDecision",
    "SpawnRequest",
    "ValidatorLoop",
    "ValidatorOutcome",
    "ValidatorResult",
    "WorkerRespawnContext",
    "resolve_backoff_ms",
]
