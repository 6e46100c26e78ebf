"""Runs a log's events through today's chart, with no actor, and compares every step."""

from collections.abc import Iterator
from typing import Any

from msgspec.structs import replace

from loopchart.audit.class_names import UnknownClass
from loopchart.audit.codec import Codec
from loopchart.audit.errors import LogError, ReplayMismatch
from loopchart.audit.format import Record, decode, encode, to_record
from loopchart.audit.reader import LogReader
from loopchart.audit.tags import plain
from loopchart.engine import Note, Step
from loopchart.engine.errors import describe_error
from loopchart.engine.execution import Execution

# A renamed guard or a reworded reason is not a different step.
_COMPARED = ("part", "from", "to", "calls", "moves", "withdrawn", "spent", "rest")
_IGNORED_WITHIN = {"moves": "guard", "rest": "reason"}
_EXCERPT_LENGTH = 240


def fresh_execution(reader: LogReader, codec: Codec) -> Execution[Any]:
    """The run of this log as it was before its first record."""
    header = reader.header
    try:
        machine = codec.load_machine(header.machine, header.config)
    except ValueError as error:
        raise LogError(f"the configuration in {reader.path} cannot be loaded: {error}") from None
    return Execution(machine, header.run)


def replay_records(reader: LogReader, run: Execution[Any], codec: Codec) -> Iterator[Step | Note]:
    """Take the log's records one by one. Raises `ReplayMismatch` at the first that differs."""
    for record in reader:
        spent_before = run.root.context.spent
        try:
            taken = _take(run, record, codec)
            replayed = to_record(taken, record.payload, run, spent_before)
            for asked in replayed.calls:
                asked.args = codec.dump_args(asked.args)
            is_same = _bare(replayed) == _bare(record)
        except UnknownClass as error:
            raise UnknownClass(
                f"cannot read line {reader.line} of {reader.path}: {error}"
            ) from None
        except Exception as error:
            raise _mismatch(reader, record, {"error": describe_error(error)}) from error
        if not is_same and (actual := _essentials(replayed)) != _essentials(record):
            raise _mismatch(reader, record, actual)
        yield taken


def _take(run: Execution[Any], record: Record, codec: Codec) -> Step | Note:
    kind: Any = Any
    if record.event is not None:
        part = run.parts.get(record.part)
        if part is None:
            raise LookupError(f"the run has no part {record.part!r}")
        kind = part.machine.blueprint.event_types.get(record.event)
        if kind is None:
            raise LookupError(f"{part.machine.name} has no event {record.event!r}")
    payload = codec.load(record.payload, kind)
    if record.note is not None:
        return run.note(record.note, record.t, record.call, record.part, payload)
    return run.advance(payload, record.t, None if record.call is None else run.pending[record.call])


def _bare(record: Record) -> Record:
    return replace(record, payload=None, typed=False, hash="")


def _essentials(record: Record) -> dict[str, Any]:
    fields = plain(decode(encode(_bare(record))))
    for name, ignored in _IGNORED_WITHIN.items():
        value = fields.get(name, [])
        for each in value if isinstance(value, list) else [value]:
            each.pop(ignored, None)
    return {name: fields[name] for name in _COMPARED if name in fields}


def _mismatch(reader: LogReader, record: Record, replayed: dict[str, Any]) -> ReplayMismatch:
    recorded = _essentials(record)
    differing = [name for name in _COMPARED if recorded.get(name) != replayed.get(name)]
    if "error" in replayed:
        before, after = f"{record.source} -> {record.target}", replayed["error"]
    else:
        before, after = _excerpts(
            *(
                encode({name: side.get(name) for name in differing}).decode()
                for side in (recorded, replayed)
            )
        )
    return ReplayMismatch(
        f"{reader.path} differs from today's chart at step {record.n} (line {reader.line}), "
        f"event {record.event!r}\n  recorded: {before}\n  replayed: {after}",
        record.n,
        recorded,
        replayed,
    )


def _excerpts(one: str, other: str) -> tuple[str, str]:
    """The two texts, cut to the stretch where they first differ."""
    pairs = enumerate(zip(one, other, strict=False))
    start = max(0, next((at for at, (a, b) in pairs if a != b), 0) - _EXCERPT_LENGTH // 2)

    def cut(text: str) -> str:
        end = start + _EXCERPT_LENGTH
        return f"{'…' if start else ''}{text[start:end]}{'…' if len(text) > end else ''}"

    return cut(one), cut(other)
