"""What clients, the workflow and its activities say to each other.

Every message is JSON in a `RawValue`. So its size is known before it is sent, and the host's
payload converter has no say in it, while the host's payload codec still applies.
"""

import zlib
from typing import Any, Literal, Self, TypeVar

import msgspec
from msgspec import Raw, Struct
from temporalio.api.common.v1 import Payload
from temporalio.common import RawValue
from temporalio.exceptions import ApplicationError

from loopchart.audit.errors import LogError, ReplayMismatch
from loopchart.audit.format import encode
from loopchart.engine import NoteKind, Rest, Spend, errors
from loopchart.engine.errors import EventRefused, LoopchartError, UnloggableValue
from loopchart.engine.records import Sender
from loopchart.engine.session import DEFAULT_MAX_REPEATS

T = TypeVar("T")

WORKFLOW = "loopchart"
CALL_ACTIVITY = "loopchart.call"
DECIDE_ACTIVITY = "loopchart.decide"
READ_ACTIVITY = "loopchart.read_log"
STATUS_QUERY = "status"
LOG_QUERY = "log"
RECORDS_SIGNAL = "records"
RETRY_SIGNAL = "retry"

MAX_MESSAGE_BYTES = 2_000_000
"""Temporal's limit is 2 MiB. The rest is left for envelopes and the host's codec."""
PAGE_BYTES = 1_000_000
MAX_CARRIED_BYTES = 24 * 2**20
"""The longest log that a new workflow run can copy into its history, and still have room."""
_WORTH_COMPRESSING_BYTES = 16_384
_MAX_ERROR_LENGTH = 4000

KEEP_ELSEWHERE = "keep large data elsewhere, and pass on its path or key"
GO_ON_LOCALLY = "to go on, export the log and resume it locally"


class PayloadTooLarge(UnloggableValue):
    """Something is too large to pass through Temporal."""


_ERRORS: dict[str | None, type[LoopchartError]] = {
    kind.__name__: kind
    for kind in (*vars(errors).values(), LogError, ReplayMismatch, PayloadTooLarge)
    if isinstance(kind, type) and issubclass(kind, LoopchartError)
}


class ErrorInfo(Struct, omit_defaults=True):
    """One of our errors, by the nearest class that the other side is sure to have."""

    kind: str | None
    message: str
    details: list[Any] = []

    @classmethod
    def of(cls, error: LoopchartError) -> Self:
        kind = next(each.__name__ for each in type(error).__mro__ if each in _ERRORS.values())
        info = cls(kind, str(error)[:_MAX_ERROR_LENGTH].encode(errors="replace").decode())
        if isinstance(error, EventRefused):
            info.details = [error.state, error.event, *error.allowed]
        return info

    def error(self) -> LoopchartError:
        error = _ERRORS.get(self.kind, LoopchartError)(self.message)
        if isinstance(error, EventRefused) and self.details:
            error.state, error.event, *allowed = self.details
            error.allowed = tuple(allowed)
        return error

    def failure(self) -> ApplicationError:
        """Temporal would take any other error for a bug, and retry the workflow task for ever."""
        return ApplicationError(self.message, *self.details, type=self.kind, non_retryable=True)


class PendingCall(Struct):
    """`repeats` counts how often it was made again after an interruption."""

    id: str
    actor: str
    node: str | None
    repeats: int


class Status(Struct):
    """Where a run stands, as it was recorded.

    Attributes:
        part_states: The state of each graph node and nested loop.
        rest: The ending or pause that it has come to, or None while any call is under way.
        records: How many records its log has.
        blocked: Why the workers' code cannot go on with the run, if it cannot.
    """

    run_id: str = ""
    machine: str = ""
    state: str = ""
    part_states: dict[str, str] = {}
    pending: list[PendingCall] = []
    spent: Spend = Spend()
    rest: Rest | None = None
    records: int = 0
    blocked: str | None = None


class CallState(Struct, omit_defaults=True, frozen=True):
    """What the log does not tell about a call that is pending, or withdrawn and still running.

    Attributes:
        phase: A `sleeping` call is a wait, or is to be repeated. A `stuck` one stays pending.
        records, ran_ms: How much of what this try has reported is in the log.
    """

    actor: str
    part: str | None = None
    node: str | None = None
    repeats: int = 0
    phase: Literal["waiting", "running", "stopping", "sleeping", "stuck"] = "waiting"
    is_pending: bool = True
    wake_at_ms: float = 0
    records: int = 0
    ran_ms: int = 0
    error: ErrorInfo | None = None


class RunOptions(Struct, omit_defaults=True):
    """The options of `start`."""

    max_repeats: int = DEFAULT_MAX_REPEATS
    heartbeat_timeout_ms: int = 30_000


class SentCommand(Struct):
    """An event from outside, by its name in the chart."""

    event: str
    payload: Raw
    sender: Sender | None = None


class LogPage(Struct):
    """A compressed stretch of the log of `size` bytes that `workflow_run` holds."""

    data: bytes
    size: int
    workflow_run: str
    options: RunOptions


class Handover(Struct, omit_defaults=True):
    """What a workflow run takes over from the last. It reads the rest of the log from there.

    Attributes:
        reopened: Whether that one had closed, rather than continued as new.
        command: What it was reopened for.
    """

    first_page: LogPage
    status: Status
    calls: dict[int, CallState] = {}
    reopened: bool = False
    command: SentCommand | None = None


class WorkflowInput(Struct, omit_defaults=True):
    """A new run needs only the first two fields."""

    machine: str
    config: Raw
    options: RunOptions = msgspec.field(default_factory=RunOptions)
    handover: Handover | None = None


class WorkflowOutput(Struct):
    """With the first page of the log, so that a short run's result needs no worker."""

    rest: Rest
    first_page: LogPage


class ReportedRecord(Struct, omit_defaults=True):
    """One record that a call adds to the log: a note or, without `note`, its outcome."""

    note: NoteKind | None
    event: str | None
    payload: Raw
    version: int  # of the machine on that worker, which a deploy may since have replaced


class CallReport(Struct, omit_defaults=True):
    """A call's records from number `first` on: a signal while it runs, and then its result.

    Attributes:
        error: Why it has no outcome.
        is_repeatable: Whether making it again could help.
    """

    activity: str
    ran_ms: int
    first: int = 0
    records: list[ReportedRecord] = []
    error: ErrorInfo | None = None
    is_repeatable: bool = True


def require_fit(size: int, what: str, advice: str) -> None:
    if size > MAX_MESSAGE_BYTES:
        raise PayloadTooLarge(
            f"{what} would take {size:,} bytes, past Temporal's payload limit of "
            f"{MAX_MESSAGE_BYTES:,}; {advice}"
        )


def pack(message: object, compress: bool = False) -> RawValue:
    data = encode(message)
    if compress and len(data) > _WORTH_COMPRESSING_BYTES:
        return binary(zlib.compress(data, 1))
    return RawValue(Payload(metadata={"encoding": b"json/plain"}, data=data))


def binary(data: bytes) -> RawValue:
    return RawValue(Payload(metadata={"encoding": b"binary/plain"}, data=data))


def size_of(packed: RawValue) -> int:
    return packed.payload.ByteSize()


def unpack(packed: RawValue, kind: type[T]) -> T:
    data = packed.payload.data
    if packed.payload.metadata.get("encoding") == b"binary/plain":
        data = zlib.decompress(data)
    return msgspec.json.decode(data, type=kind)
