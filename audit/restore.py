"""Runs a log's events through today's chart, with no actor, and holds every step to its record.

A step of today's version is decided again, and a step of an older version is followed.
"""

import sys
from itertools import islice
from typing import Any

from msgspec.structs import replace

from loopchart.audit.codec import Codec
from loopchart.audit.comparing import RecordCheck
from loopchart.audit.errors import LogError, UnknownClass
from loopchart.audit.following import CannotFollow, Follower, match_calls
from loopchart.audit.format import CallRecord, Record, decode, to_record
from loopchart.audit.format_1 import escape
from loopchart.audit.reader import LogReader
from loopchart.audit.restored_run import RestoredRun
from loopchart.audit.results import has_result
from loopchart.audit.tags import plain
from loopchart.audit.versions import Translation
from loopchart.engine import Machine, Note, NoteKind, Rest, Step
from loopchart.engine.errors import describe_error
from loopchart.engine.machine import classes_of
from loopchart.engine.part import Part
from loopchart.engine.records import MENDED_CONFIG


def restore(
    reader: LogReader, codec: Codec, until: int | None = None, strict: bool = False
) -> RestoredRun:
    """The run as the log leaves it, or as it was after the step `until`.

    Raises:
        ReplayMismatch: Today's code does something else or, if `strict`, words it otherwise.
    """
    header = reader.header
    try:
        machine = _load_machine(reader, codec, header.config, header.versions)
    except ValueError as error:
        raise LogError(
            f"the configuration in {reader.path} cannot be loaded: {error}. If its fields have "
            "changed, raise the machine's version, and add a Migration with `config=`"
        ) from None
    restorer = _Restorer(reader, codec, RestoredRun(machine, header.run), strict)
    for record in islice(reader, until and min(until, sys.maxsize)):
        restorer.take(record)
    restorer.finish()
    return restorer.run


def _load_machine(
    reader: LogReader, codec: Codec, config: Any, versions: dict[str, int]
) -> Machine[Any]:
    def migrated(kind: type[Machine[Any]], config: Any) -> Any:
        return Translation.of(kind, versions, reader.path).config(config)

    return codec.load_machine(reader.header.machine, config, migrated)


class _Restorer:
    def __init__(self, reader: LogReader, codec: Codec, run: RestoredRun, strict: bool) -> None:
        self.run = run
        self._reader = reader
        self._codec = codec
        self._strict = strict
        self._rest: Rest | None = None
        self._result: tuple[RecordCheck, Translation] | None = None
        self._read_versions()

    def take(self, record: Record) -> None:
        if record.upgrade is not None:
            self._read_versions()
        run, reader, spent_before = self.run, self._reader, self.run.root.context.spent
        try:
            taken = self._step(record)
            replayed = to_record(
                taken, record.payload, run, spent_before, self._codec.arguments.as_data
            )
            replayed.result, replayed.upgrade = record.result, record.upgrade
            replayed.sender, replayed.hash = record.sender, record.hash
        except UnknownClass as error:
            raise UnknownClass(
                f"cannot read line {reader.line} of {reader.path}: {error}"
            ) from None
        except Exception as error:
            why = str(error) if isinstance(error, CannotFollow) else describe_error(error)
            raise self._check(record).failure(why) from error
        if replayed == record:
            reader.recent.share_items(replayed)
        else:
            self._check(record).check_step(replayed, taken.calls if isinstance(taken, Step) else [])
        if record.note is None:
            self._rest = record.rest
        if has_result(record, run):
            self._result = self._check(record), self._translation(run.root)

    def finish(self) -> None:
        if self._rest is not None and self._result is not None:
            check, translation = self._result
            check.check_result(self._rest, translation)

    def _read_versions(self) -> None:
        reader, run = self._reader, self.run
        self._translations = {
            kind: Translation.of(kind, reader.written_by.versions, reader.path)
            for kind in classes_of(run.machine).values()
        }
        self._is_older = any(self._translations.values())
        run.was_migrated |= self._is_older

    def _translation(self, part: Part | None) -> Translation:
        return (part and self._translations.get(type(part.machine))) or Translation()

    def _if_followed(self, part: Part) -> Translation | None:
        """What a nested loop is told depends on its host, so it is followed when that is."""
        own = self._translation(part)
        return own if own or self._translation(self.run.root) else None

    def _check(self, record: Record) -> RecordCheck:
        reader = self._reader
        is_format_1 = reader.written_by.loopchart == 1
        return RecordCheck(
            self.run, record, reader.path, reader.line, self._is_older, is_format_1, self._strict
        )

    def _step(self, record: Record) -> Step | Note:
        run, payload = self.run, record.payload
        kind: Any = Any
        if (name := record.event) is not None:
            if (part := run.parts.get(record.part)) is None:
                raise CannotFollow(f"the run has no part {record.part!r}")
            if self._is_older:
                name, payload = self._translation(part).event(name, payload)
            if (kind := part.machine.compiled.event_types.get(name)) is None:
                raise CannotFollow(f"{part.machine.name} has no event {name!r}")
        payload = self._codec.load(payload, kind)
        if record.note is NoteKind.MENDED and MENDED_CONFIG in payload:
            self.finish()  # an ending is held to the configuration that led to it
            self._result, versions = None, payload["versions"]  # it may bring in a new loop
            config = decode(payload[MENDED_CONFIG])
            run.reconfigure(_load_machine(self._reader, self._codec, config, versions))
        if record.note is not None:
            return run.note(record.note, record.t, record.call, record.part, payload)
        answers = None if record.call is None else run.pending[record.call]
        if not self._is_older:
            return run.advance(payload, record.t, answers)
        follower = Follower(record, self._if_followed, super(RestoredRun, run).select)
        calls_made = run.calls_made
        step = run.follow(follower.select, payload, record.t, answers)
        follower.check_states(run, step)
        record.calls = [self._translated(call) for call in record.calls]
        match_calls(run, step, [(call.id, call.part, call.actor) for call in record.calls])
        run.calls_made = max([calls_made, *(call.id for call in record.calls)])
        return step

    def _translated(self, call: CallRecord) -> CallRecord:
        actor, args = self._translation(self.run.parts.get(call.part)).call(
            call.actor, plain(call.args)
        )
        return replace(call, actor=actor, args=escape(args))
