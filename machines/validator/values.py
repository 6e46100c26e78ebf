"""What the validator loop's actors get and return, and what the loop returns."""

from enum import StrEnum
from typing import Any, ClassVar

from attrs import field, frozen

from loopchart.engine import Usage, checks
from loopchart.machines.fields import StrictEnum, dict_or_none, tuple_of, usage_or_none
from loopchart.machines.validator.faults import Classification, FaultFamily


class FindingStatus(StrictEnum):
    PASS = "pass"
    FAIL = "fail"
    INCONCLUSIVE = "inconclusive"


@frozen
class Finding:
    """What the validator found for one acceptance criterion."""

    criterion_id: str = field(validator=checks.text)
    status: FindingStatus = field(converter=FindingStatus)
    reasoning: str = field(default="", validator=checks.text)
    evidence: str = field(default="", validator=checks.text)


def _findings(value: tuple[Finding, ...] | list[Finding]) -> tuple[Finding, ...]:
    return tuple_of(Finding, "findings", value)


@frozen
class Attest:
    """The work meets its criteria. With a finding that did not pass, it counts as a rejection."""

    verdict: ClassVar[str] = "attest"

    summary: str = field(default="", validator=checks.text)
    findings: tuple[Finding, ...] = field(default=(), converter=_findings)
    usage: Usage | None = field(default=None, kw_only=True, validator=usage_or_none)


def _hints(value: tuple[str, ...] | list[str]) -> tuple[str, ...]:
    return tuple_of(str, "remediation_hints", value)


@frozen
class Reject:
    """The work is wrong. The worker is respawned with this."""

    verdict: ClassVar[str] = "reject"

    summary: str = field(validator=checks.text)
    findings: tuple[Finding, ...] = field(default=(), converter=_findings)
    remediation_hints: tuple[str, ...] = field(default=(), converter=_hints)
    usage: Usage | None = field(default=None, kw_only=True, validator=usage_or_none)


@frozen
class Fault:
    """No verdict came, or the worker could not be respawned. `kind` picks the table's row."""

    kind: str = field(validator=checks.text)
    message: str = field(default="", validator=checks.text)
    detail: dict[str, Any] | None = field(default=None, validator=dict_or_none)
    usage: Usage | None = field(default=None, kw_only=True, validator=usage_or_none)


@frozen
class Respawned:
    """The worker has had another go. Returning None says the same, with no usage."""

    usage: Usage | None = field(default=None, validator=usage_or_none)
    answer: str = field(default="", kw_only=True, validator=checks.text)


@frozen
class Timestamp:
    """Reported by a running call, to stand in the next audit row in place of the clock's time."""

    text: str = field(validator=checks.text)


@frozen
class WorkerRespawnContext:
    rejection: Reject


@frozen
class SpawnRequest:
    """What `spawn_validator` gets.

    Attributes:
        attempt_number: Starts at 1, and again after each respawn of the worker.
        downgrade_model_tier: Advice to use a smaller model, for this spawn only.
        worker_respawn_context: On the first spawn after a respawn, what was rejected.
        briefing: In a graph, the node's prompt and the answers from upstream.
    """

    worker_task_id: str
    attempt_number: int
    downgrade_model_tier: bool = False
    worker_respawn_context: WorkerRespawnContext | None = None
    briefing: str = ""


class RetryDecision(StrEnum):
    RETRY_VALIDATOR = "retry-validator"
    RETRY_WORKER = "retry-worker"
    ESCALATE_HITL = "escalate-hitl"
    ESCALATE_PERMANENT = "escalate-permanent"
    ATTEST = "attest"


@frozen
class AuditEntry:
    """One decision. `attempt_number` is the shared counter; `backoff_ms` is None at an ending."""

    timestamp: str
    task_id: str
    attempt_number: int
    fault_family: FaultFamily | None
    fault_kind: str | None
    classification: Classification | None
    backoff_ms: int | None
    retry_decision: RetryDecision
    message: str
    detail: dict[str, Any] | None = None


class ValidatorOutcome(StrEnum):
    ATTEST = "attest"
    ESCALATE_HITL = "escalate-hitl"
    ESCALATE_PERMANENT = "escalate-permanent"
    BUDGET = "budget"
    SUSPENDED = "suspended"
    BLOCKED = "blocked"
    CANCELLED = "cancelled"


@frozen
class ValidatorResult:
    """How the loop ended.

    Attributes:
        verdict: The attestation, or the rejection that the worker was not able to answer.
        fault: The fault that ended the run, if one did.
        reason: Why it escalated or stopped.
    """

    outcome: ValidatorOutcome
    task_id: str
    attempts: list[AuditEntry]
    verdict: Attest | Reject | None = None
    fault: Fault | None = None
    reason: str | None = None
