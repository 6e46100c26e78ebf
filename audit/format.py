"""The lines of a log, and the hash that chains them. docs/log.md describes the format."""

from binascii import hexlify
from collections.abc import Callable
from hashlib import sha256
from typing import Annotated, Any

import msgspec
from attrs import evolve
from msgspec import UNSET, Raw, Struct, UnsetType, field
from msgspec.structs import astuple

from loopchart.audit.errors import LogError
from loopchart.engine import Call, Note, NoteKind, Rest, Spend, Step
from loopchart.engine.errors import as_text
from loopchart.engine.execution import Execution
from loopchart.engine.outline import Outline
from loopchart.engine.records import Sender

FORMAT_VERSION = 2
MAX_LINE_BYTES = 128 * 2**20
MAX_PAYLOAD_BYTES = 32 * 2**20
MAX_NESTING = 100
LONG_VALUE = 1024
"""The bytes from which a value is worth storing only once."""

HASH_LENGTH = 32
_HASH_KEY = b',"hash":"'
SEAL_LENGTH = len(_HASH_KEY) + HASH_LENGTH + len(b'"}')

DataPath = tuple[str | int, ...]
_Count = Annotated[int, msgspec.Meta(ge=0)]
Piece = str | tuple[int, str, _Count, _Count]
"""New JSON text, or a range of an earlier value's: its record, place, start and length."""

encode = msgspec.json.Encoder().encode
decode = msgspec.json.Decoder().decode


class Parent(Struct):
    """The run that this one was forked from, and the last record that they share."""

    run: str
    log: str
    step: int
    hash: str


class Header(Struct, omit_defaults=True):
    """A log's first line."""

    loopchart: int
    run: str
    t: int
    machine: str
    fingerprint: str
    config: Any
    charts: tuple[Outline, ...]
    meta: dict[str, Any] = {}
    parent: Parent | None = None
    versions: dict[str, int] = {}
    hash: str = ""


class Upgrade(Struct):
    """What the header would say of the code that wrote this record, and those after it."""

    loopchart: int
    versions: dict[str, int]
    fingerprint: str
    charts: tuple[Outline, ...]


class CallRecord(Struct, omit_defaults=True, gc=False):
    """A call that a step asked for."""

    id: int
    actor: str
    args: Any
    part: str | None = None
    timeout_ms: int | float | None = None
    budget_ms: int | float | None = None


class Move(Struct, omit_defaults=True, gc=False):
    """A further transition within a step."""

    part: str | None
    event: str
    source: str = field(name="from")
    target: str = field(name="to")
    guard: str | None = None


class Spent(Struct, omit_defaults=True, gc=False):
    """The run's totals so far. The cost leaves out the unpriced tokens."""

    tokens: int
    cost_usd: float
    unpriced_tokens: int
    incomplete_turns: int = 0
    unknown_turns: int = 0

    def as_spend(self) -> Spend:
        return Spend(*astuple(self))


class Copy(Struct, gc=False):
    """In format 1, a long text left out at `to`, since record `n`'s payload has it at `from`."""

    target: DataPath = field(name="to")
    n: int
    source: DataPath = field(name="from")


class Record(Struct, omit_defaults=True, gc=False):
    """Every line after the header: a step or, if it has `note`, a note."""

    n: int
    t: int
    note: NoteKind | None = None
    part: str | None = None
    call: int | None = None
    event: str | None = None
    payload: Any = None
    source: str | None = field(default=None, name="from")
    target: str | None = field(default=None, name="to")
    guard: str | None = None
    calls: list[CallRecord] = []
    moves: list[Move] = []
    withdrawn: list[int] = []
    spent: Spent | None = None
    rest: Rest | None = None
    result: Raw | UnsetType = UNSET  # left as JSON text, since only a run's last is read
    sender: Sender | None = None
    upgrade: Upgrade | None = None
    deltas: dict[str, list[Piece]] = {}
    copies: list[Copy] = []
    hash: str = ""


def to_record(
    taken: Step | Note,
    payload: Any,
    run: Execution[Any],
    spent_before: Spend,
    args_of: Callable[[Call], Any],
) -> Record:
    """The line for a record that the run has just taken. Writing and replay both use it."""
    if isinstance(taken, Step):
        transition, answers = taken.transition, taken.answers
        record = Record(
            taken.number,
            taken.time_ms,
            None,
            taken.part,
            None if answers is None else answers.number,
            transition.event,
            payload,
            transition.source.name,
            transition.target.name,
            transition.guard,
        )
        for call in taken.calls:
            record.calls.append(
                CallRecord(
                    call.number,
                    call.actor,
                    args_of(call),
                    call.part.name,
                    call.timeout_ms,
                    call.budget_ms,
                )
            )
        for part, transition in taken.moves:
            record.moves.append(
                Move(
                    part,
                    transition.event,
                    transition.source.name,
                    transition.target.name,
                    transition.guard,
                )
            )
        record.sender = taken.sender
        if taken.withdrawn:
            record.withdrawn = [call.number for call in taken.withdrawn]
        if not run.pending and (rest := run.rest()) is not None:
            record.rest = rest if rest.reason is None else evolve(rest, reason=as_text(rest.reason))
    else:
        record = Record(
            taken.number, taken.time_ms, taken.kind, taken.part, taken.call, taken.event, payload
        )
    spent = run.root.context.spent
    if spent != spent_before:
        record.spent = Spent(*spent)
    return record


def seal(previous_hash: bytes, body: bytes | memoryview) -> tuple[bytes, bytes]:
    """The hash of a line whose text up to the hash is `body`, and the text that ends the line."""
    digest = sha256(previous_hash)
    digest.update(body)
    line_hash = hexlify(digest.digest())[:HASH_LENGTH]
    return line_hash, _HASH_KEY + line_hash + b'"}'


def sealed(previous_hash: bytes, body: bytes | memoryview) -> tuple[bytes, bytes]:
    """Its hash, and the whole line."""
    if len(body) + SEAL_LENGTH > MAX_LINE_BYTES:
        raise LogError(f"a line of the log would pass {MAX_LINE_BYTES >> 20} MiB")
    line_hash, ending = seal(previous_hash, body)
    return line_hash, b"".join((body, ending, b"\n"))


def fingerprint(charts: tuple[Outline, ...]) -> str:
    """Changes with any state, transition, or name of a guard, action or actor."""
    return sha256(msgspec.json.encode(charts, order="sorted")).hexdigest()[:16]


def json_schema() -> dict[str, Any]:
    """The JSON Schema of one line."""
    lines, definitions = msgspec.json.schema_components([Header, Record])
    for line in ("Header", "Record"):
        definitions[line]["required"].append("hash")
        definitions[line]["properties"]["hash"] = {
            "type": "string",
            "pattern": f"^[0-9a-f]{{{HASH_LENGTH}}}$",
        }
    for definition in definitions.values():
        for each in definition.get("properties", {}).values():
            each.get("anyOf", []).sort(key=str)  # msgspec's own order depends on its version
    return {
        "$schema": "https://json-schema.org/draft/2020-12/schema",
        "title": "One line of a loopchart log",
        "oneOf": list(lines),
        "$defs": decode(encode(definitions)),  # which makes lists of the tuples
    }
