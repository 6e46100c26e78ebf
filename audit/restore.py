"""Runs a log's events through today's chart, with no actor, and holds every step to its record.

A step of today's version is decided again, and may differ from its record only in wording. A step
of an older version is followed. Either way what was recorded stands: the arguments of the calls,
the ending and the result.
"""

import sys
from collections.abc import Iterable
from itertools import islice
from typing import Any

import attrs
from attrs import frozen
from msgspec import UNSET, to_builtins
from msgspec.structs import replace

from loopchart.audit.codec import Codec
from loopchart.audit.errors import DamagedLog, LogError, ReplayMismatch, UnknownClass
from loopchart.audit.following import CannotFollow, Follower, match_calls
from loopchart.audit.format import CallRecord, Path, Record, decode, encode, to_record
from loopchart.audit.format_1 import escape, would_write
from loopchart.audit.nesting import decode_shallow
from loopchart.audit.reader import LogReader
from loopchart.audit.restored_run import Difference, RestoredRun, excerpts
from loopchart.audit.results import digest, has_result, result_data, stands_for
from loopchart.audit.stored_form import ABSENT, differences, with_recorded
from loopchart.audit.tags import plain
from loopchart.audit.versions import Translation, version_of
from loopchart.engine import Machine, Note, NoteKind, Rest, Step
from loopchart.engine.errors import describe_error
from loopchart.engine.execution import Execution
from loopchart.engine.machine import classes_of
from loopchart.engine.part import Part
from loopchart.engine.records import MENDED_CONFIG

_DECIDED = ("part", "from", "to", "calls", "moves", "withdrawn", "spent", "rest")
# A renamed guard is no different step, and the other two are compared as wording.
_LEFT_OUT = {"moves": "guard", "rest": "reason", "calls": "args"}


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


@frozen
class _Site:
    """A record, and how it was read."""

    record: Record
    line: int
    is_followed: bool
    has_all_fields: bool


class _Restorer:
    def __init__(self, reader: LogReader, codec: Codec, run: RestoredRun, strict: bool) -> None:
        self.run = run
        self._reader = reader
        self._codec = codec
        self._strict = strict
        self._rest: Rest | None = None
        self._result: tuple[_Site, Translation] | None = None
        self._read_versions()

    def take(self, record: Record) -> None:
        if record.upgrade is not None:
            self._read_versions()
        run, reader, spent_before = self.run, self._reader, self.run.root.context.spent
        try:
            taken = self._step(record)
            replayed = to_record(taken, record.payload, run, spent_before)
            replayed.result, replayed.upgrade = record.result, record.upgrade
            replayed.sender, replayed.hash = record.sender, record.hash
            for asked in replayed.calls:
                asked.args = self._codec.dump_args(asked.args)
        except UnknownClass as error:
            raise UnknownClass(
                f"cannot read line {reader.line} of {reader.path}: {error}"
            ) from None
        except Exception as error:
            why = str(error) if isinstance(error, CannotFollow) else describe_error(error)
            recorded, found = _fields(record), {"error": why}
            shown = f"{record.source} -> {record.target}", why
            raise self._mismatch(self._site(record), recorded, found, shown) from error
        if replayed != record:
            self._compare(self._site(record), replayed, taken)
        if record.note is None:
            self._rest = record.rest
        if has_result(record, run):
            self._result = self._site(record), self._translation(run.root)

    def finish(self) -> None:
        """Make the recorded ending and result the run's own."""
        run = self.run
        if self._rest is None or self._result is None:
            return
        site, translation = self._result
        stored = self._stored_result(site)
        try:
            run.keep(self._rest, *self._recorded_result(site, stored, translation, self._rest))
        except ReplayMismatch as mismatch:
            if self._strict or ("value" in stored and not site.is_followed):
                raise
            run.refuse_result(self._rest, mismatch)  # a parked run can still go on

    def _read_versions(self) -> None:
        reader, run = self._reader, self.run
        self._translations = {
            kind: Translation.of(kind, reader.written_by.versions, reader.path)
            for kind in classes_of(run.machine).values()
        }
        self._is_older = any(self._translations.values())
        run.was_migrated |= self._is_older

    def _translation(self, part: Part | None) -> Translation:
        return (
            Translation()
            if part is None
            else self._translations.get(type(part.machine), Translation())
        )

    def _if_followed(self, part: Part) -> Translation | None:
        """What a nested loop is told depends on its host, so it is followed when that is."""
        own = self._translation(part)
        return own if own or self._translation(self.run.root) else None

    def _site(self, record: Record) -> _Site:
        return _Site(
            record, self._reader.line, self._is_older, self._reader.written_by.loopchart > 1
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
            self._result, versions = None, self._reader.written_by.versions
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

    def _compare(self, site: _Site, replayed: Record, taken: Step | Note) -> None:
        record = site.record
        recorded, found = (_decisions(each, site.is_followed) for each in (record, replayed))
        if differing := [name for name in _DECIDED if recorded.get(name) != found.get(name)]:
            shown = ({name: side.get(name) for name in differing} for side in (recorded, found))
            raise self._mismatch(site, recorded, found, _excerpts(*shown))
        if record.rest and replayed.rest and record.rest.reason != replayed.rest.reason:
            self._reworded(site, "reason", record.rest.reason, replayed.rest.reason)
        calls = taken.calls if isinstance(taken, Step) else []
        for call, asked, stored in zip(calls, replayed.calls, record.calls, strict=True):
            call.timeout_ms, call.budget_ms = stored.timeout_ms, stored.budget_ms
            if not site.has_all_fields and would_write(call.args, stored.args):
                continue
            where = f"call {stored.id} to {stored.actor}: args"
            found_now = differences(plain(stored.args), plain(asked.args))
            call.args = self._as_recorded(site, where, call.args, found_now, site.is_followed)

    def _as_recorded(
        self,
        site: _Site,
        where: str,
        value: Any,
        found: Iterable[tuple[Path, Any, Any]],
        may_differ: bool,
    ) -> Any:
        """Today's value with the recorded words in it, and an older version's numbers too."""
        for path, was, now in found:
            place = where + _spelt(path)
            try:
                if was is ABSENT and site.has_all_fields and not site.is_followed:
                    raise LookupError(place)
                value = with_recorded(value, path, was, only_text=not site.is_followed)
            except (LookupError, AttributeError, TypeError, ValueError):
                if not may_differ:
                    sides = [{} if each is ABSENT else {place: each} for each in (was, now)]
                    raise self._mismatch(site, sides[0], sides[1], _excerpts(*sides)) from None
            if type(was) is str and type(now) is str:
                self._reworded(site, place, was, now)
        return value

    def _stored_result(self, site: _Site) -> dict[str, Any]:
        try:
            return dict(decode_shallow(bytes(site.record.result or b"{}")))
        except (TypeError, ValueError):
            why = f"{self._reader.path} is damaged at line {site.line}: its result cannot be read"
            raise DamagedLog(why, site.line) from None

    def _recorded_result(
        self, site: _Site, stored: dict[str, Any], translation: Translation, rest: Rest
    ) -> tuple[Any, bool]:
        """The result, or ABSENT for today's, and whether the log vouches for it."""
        run = self.run
        try:
            result, today = Execution.result(run), Execution.rest(run)
            if is_whole := "value" in stored:
                differing = differences(translation.result(stored["value"]), result_data(result))
        except Exception as error:
            if not stored:
                return ABSENT, False
            shown = "a result", describe_error(error)
            raise self._mismatch(site, stored, {"error": shown[1]}, shown) from error
        if is_whole:
            differing = (each for each in differing if not stands_for(*each[1:]))
            return self._as_recorded(site, "result", result, differing, may_differ=False), True
        if "digest" not in stored:
            return _with_reason(result, today.reason if today else None, rest.reason), False
        if (found := {"digest": digest(result)}) != stored:
            shown = "a result that could not be stored", "another result"
            raise self._mismatch(site, stored, found, shown)
        return result, True

    def _reworded(self, site: _Site, where: str, recorded: Any, replayed: Any) -> None:
        if self._strict:
            sides = {where: recorded}, {where: replayed}
            raise self._mismatch(site, *sides, _excerpts(*sides), only_wording=True)
        self.run.add_difference(Difference(site.record.n, where, recorded, replayed))

    def _mismatch(
        self,
        site: _Site,
        recorded: dict[str, Any],
        replayed: dict[str, Any],
        shown: tuple[str, str],
        only_wording: bool = False,
    ) -> ReplayMismatch:
        record = site.record
        kind = type(self.run.parts.get(record.part, self.run.root).machine)
        version = version_of(kind)
        if only_wording:
            advice = "Only the wording differs, which a replay that is not strict allows"
        elif site.is_followed:
            advice = "An older version wrote this step; say in its Migration what has changed since"
        else:
            advice = (
                f"If the change is meant, give {kind.__name__} `version = {version + 1}` and add "
                f"a migration: `migrations = {{{version}: Migration()}}`"
            )
        return ReplayMismatch(
            f"{self._reader.path} differs from today's chart at step {record.n} "
            f"(line {site.line}), event {record.event!r}\n"
            f"  recorded: {shown[0]}\n  replayed: {shown[1]}\n{advice}",
            record.n,
            recorded,
            replayed,
        )


def _fields(record: Record) -> dict[str, Any]:
    """What a step decided, without its words."""
    calls = [replace(call, args=None) for call in record.calls]
    fields = decode(encode(replace(record, payload=None, result=UNSET, upgrade=None, calls=calls)))
    for name, left_out in _LEFT_OUT.items():
        value = fields.get(name, [])
        for each in value if isinstance(value, list) else [value]:
            each.pop(left_out, None)
    return {name: fields[name] for name in _DECIDED if name in fields}


def _decisions(record: Record, is_followed: bool) -> dict[str, Any]:
    """Of a step that was followed, the states and the calls have been matched already."""
    if not is_followed:
        return _fields(record)
    return {
        "withdrawn": sorted(record.withdrawn),
        "spent": to_builtins(record.spent),
        "rest": record.rest and {"kind": record.rest.kind},
    }


def _with_reason(result: Any, reworded: str | None, recorded: str | None) -> Any:
    """A log that holds no result still holds the reason, which a result often repeats."""
    if reworded and recorded and reworded != recorded and attrs.has(type(result)):
        for field in attrs.fields(type(result)):
            if type(value := getattr(result, field.name)) is str and value == reworded:
                result = with_recorded(result, (field.name,), recorded, only_text=True)
    return result


def _spelt(path: Path) -> str:
    return "".join(f"[{key}]" if isinstance(key, int) else f".{key}" for key in path)


def _excerpts(*sides: object) -> tuple[str, str]:
    one, other = (encode(side).decode() for side in sides)
    return excerpts(one, other)
