"""What clients, the workflow and its activities say to each other.

Every message is JSON in a `RawValue`. So its size is known before it is sent, and the host's
payload converter has no say in it, while the host's payload codec still applies.
"""

from typing import Any, Literal, TypeVar

import msgspec
from msgspec import Raw, Struct
from temporalio.api.common.v1 import Payload
from temporalio.common import RawValue
from temporalio.exceptions import ApplicationError

from loopchart.audit.errors import LogError
from loopchart.audit.format import encode
from loopchart.engine import NoteKind, Rest, Spend
from loopchart.engine.errors import (
    ActorError,
    ChartError,
    ConfigError,
    EventRefused,
    LoopchartError,
    RepeatLimit,
    RunInterrupted,
    UnloggableValue,
)
from loopchart.engine.session import DEFAULT_MAX_REPEATS

T = TypeVar("T")

WORKFLOW = "loopchart"
ACTIVITY = "loopchart.call"
STATUS_QUERY = "status"
READ_QUERY = "read"
RECORDS_SIGNAL = "records"

MAX_MESSAGE_BYTES = 2_000_000
"""Temporal's limit is 2 MiB. The rest is left for envelopes and the host's codec."""
PAGE_BYTES = 1_400_000  # base64 adds a third
DEFAULT_HEARTBEAT_TIMEOUT_MS = 30_000
HEARTBEAT_SECONDS = 1

KEEP_ELSEWHERE = "keep large data elsewhere, and pass on its path or key"
GO_ON_LOCALLY = "to go on, export the log and resume it locally"


class PayloadTooLarge(UnloggableValue):
    """Something is too large to pass through Temporal."""


class Command(Struct):
    event: str
    payload: Raw


class Run(Struct, omit_defaults=True):
    """The workflow's input. A new run needs only the first two fields.

    Attributes:
        state: The frozen execution, if the run goes on from an earlier workflow run.
        previous: The id of that workflow run, which holds the log up to here.
        reopened: Whether the run had closed, rather than continued as new.
        command: What it was reopened for.
    """

    machine: str
    config: Raw
    max_repeats: int = DEFAULT_MAX_REPEATS
    heartbeat_timeout_ms: int = DEFAULT_HEARTBEAT_TIMEOUT_MS
    state: bytes | None = None
    previous: str | None = None
    reopened: bool = False
    command: Command | None = None


class PendingCall(Struct):
    """`repeats` counts how often it was made again after an interruption."""

    id: str
    actor: str
    node: str | None
    repeats: int


class Status(Struct):
    """Where a run stands.

    Attributes:
        part_states: The state of each graph node and nested loop.
        rest: The ending or pause that it has come to, or None while any call is under way.
        records: How many records its log has.
    """

    run_id: str
    machine: str
    state: str
    part_states: dict[str, str]
    pending: list[PendingCall]
    spent: Spend
    rest: Rest | None
    records: int


class WorkflowResult(Struct):
    """The workflow's result. `run` is left out if it is too large, and is then read in pages."""

    rest: Rest
    run: Run | None = None


class Read(Struct):
    what: Literal["log", "run"]
    offset: int


class Page(Struct):
    """A stretch of `size` bytes in all, as they were when the run had `records` records."""

    data: bytes
    size: int
    records: int
    workflow_run: str
    previous: str | None


class Order(Struct):
    """The activity's input. `frozen` is the call, and what its actor may look at."""

    machine: str
    actor: str
    frozen: bytes


class Entry(Struct, omit_defaults=True):
    """One record that a call adds to the log: a note or, without `note`, its outcome."""

    note: NoteKind | None
    event: str | None
    payload: Raw


class Stoppage(Struct):
    """Why a call has no outcome, and whether making it again could help."""

    kind: str
    message: str
    repeatable: bool


class Report(Struct, omit_defaults=True):
    """A call's entries from number `first` on: a signal while it runs, and then its result."""

    activity: str
    ran_ms: int
    first: int = 0
    entries: list[Entry] = []
    stoppage: Stoppage | None = None


def require_fit(size: int, what: str, advice: str) -> None:
    if size > MAX_MESSAGE_BYTES:
        raise PayloadTooLarge(
            f"{what} would take {size:,} bytes, past Temporal's payload limit of "
            f"{MAX_MESSAGE_BYTES:,}; {advice}"
        )


def pack(message: object) -> RawValue:
    return RawValue(Payload(metadata={"encoding": b"json/plain"}, data=encode(message)))


def size_of(packed: RawValue) -> int:
    return packed.payload.ByteSize()


def unpack(packed: RawValue, kind: type[T]) -> T:
    return msgspec.json.decode(packed.payload.data, type=kind)


_ERRORS: dict[str | None, type[LoopchartError]] = {
    kind.__name__: kind
    for kind in (
        ActorError,
        ChartError,
        ConfigError,
        EventRefused,
        LogError,
        LoopchartError,
        PayloadTooLarge,
        RepeatLimit,
        RunInterrupted,
        UnloggableValue,
    )
}


def kind_of(error: LoopchartError) -> str:
    """The nearest class of the error that the other side is sure to have."""
    return next(kind.__name__ for kind in type(error).__mro__ if kind in _ERRORS.values())


def error_of(kind: str | None, message: str) -> LoopchartError:
    return _ERRORS.get(kind, LoopchartError)(message)


def to_failure(error: LoopchartError) -> ApplicationError:
    details: list[Any] = []
    if isinstance(error, EventRefused):
        details = [error.state, error.event, *error.allowed]
    return ApplicationError(str(error), *details, type=kind_of(error), non_retryable=True)


def from_failure(failure: ApplicationError) -> LoopchartError:
    error = error_of(failure.type, failure.message)
    if isinstance(error, EventRefused):
        error.state, error.event, *allowed = failure.details
        error.allowed = tuple(allowed)
    return error
