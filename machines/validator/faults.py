"""The fault table: for each kind of fault, how often it is retried and after what wait."""

from collections.abc import Mapping
from enum import StrEnum
from types import MappingProxyType

from attrs import field, frozen

from loopchart.engine import checks
from loopchart.machines.fields import StrictEnum, of_type


class FaultKind(StrEnum):
    """The kinds in the standard table. A plain string does as well, and a host may add more."""

    NO_ACS = "validator-rejected-no-acs"
    PARTIAL = "validator-partial"
    UNREACHABLE = "validator-unreachable"
    TOOL_NOT_RESOLVED = "tool-not-resolved"
    TIMEOUT = "timeout"
    CONDUIT_DROP = "conduit-drop"
    OOM = "validator-OOM"


class FaultFamily(StrictEnum):
    SEMANTIC = "semantic"  # a decision by the validator or its tools
    INFRA = "infra"  # a failure of a process or transport


class Classification(StrictEnum):
    TRANSIENT = "transient"
    PERMANENT = "permanent"
    TRANSIENT_THEN_PERMANENT = "transient-then-permanent"  # once its retries are spent


class BackoffKind(StrictEnum):
    IMMEDIATE = "immediate"
    EXPONENTIAL = "exponential"
    IMMEDIATE_DOWNGRADE = "immediate-downgrade"


@frozen
class BackoffStrategy:
    """An exponential one waits `first_ms` before a row's first retry, and then `second_ms`."""

    kind: BackoffKind = field(converter=BackoffKind)
    first_ms: int = field(default=0, validator=checks.count)
    second_ms: int = field(default=0, validator=checks.count)

    def __str__(self) -> str:
        if self.kind is BackoffKind.EXPONENTIAL:
            return f"{self.first_ms / 1000:g} s, then {self.second_ms / 1000:g} s"
        return "none" if self.kind is BackoffKind.IMMEDIATE else "none, smaller model"


@frozen
class FaultRow:
    """`retry_count` is this row's own cap. `escalation_atom` starts the reason for escalating."""

    family: FaultFamily = field(converter=FaultFamily)
    retry_count: int = field(validator=checks.count)
    backoff: BackoffStrategy = field(validator=of_type(BackoffStrategy))
    classification: Classification = field(converter=Classification)
    escalation_atom: str = field(validator=checks.text)


def resolve_backoff_ms(strategy: BackoffStrategy, per_row_attempt: int) -> int:
    """The wait before a row's retry, where 1 is its first."""
    if strategy.kind is not BackoffKind.EXPONENTIAL:
        return 0
    return strategy.first_ms if per_row_attempt <= 1 else strategy.second_ms


_AT_ONCE = BackoffStrategy("immediate")
_DOWNGRADE = BackoffStrategy("immediate-downgrade")
_AFTER_5_S = BackoffStrategy("exponential", 5_000, 30_000)
_AFTER_10_S = BackoffStrategy("exponential", 10_000, 30_000)

MAX_N_ROWS: Mapping[str, FaultRow] = MappingProxyType(
    {
        "validator-rejected-no-acs": FaultRow(
            "semantic", 0, _AT_ONCE, "permanent", "E_VALIDATOR_NO_ACS"
        ),
        "validator-partial": FaultRow("semantic", 1, _AT_ONCE, "transient", "E_VALIDATOR_PARTIAL"),
        "validator-unreachable": FaultRow(
            "semantic", 2, _AFTER_10_S, "transient", "E_VALIDATOR_UNREACHABLE"
        ),
        "tool-not-resolved": FaultRow("semantic", 0, _AT_ONCE, "permanent", "E_TOOL_NOT_RESOLVED"),
        "timeout": FaultRow("infra", 2, _AFTER_5_S, "transient", "E_VALIDATOR_TIMEOUT"),
        "conduit-drop": FaultRow("infra", 3, _AT_ONCE, "transient", "E_VALIDATOR_VERDICT_DROPPED"),
        "validator-OOM": FaultRow(
            "infra", 1, _DOWNGRADE, "transient-then-permanent", "E_VALIDATOR_OOM"
        ),
    }
)
