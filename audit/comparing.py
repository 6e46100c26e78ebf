"""Holds what today's code does to one record of a log.

A step of today's version may differ from its record only in wording, and one of an older version
in its numbers too. Either way what was recorded stands.
"""

from collections.abc import Iterable
from pathlib import Path
from typing import Any

import attrs
from msgspec import UNSET, to_builtins
from msgspec.structs import replace

from loopchart.audit import format_1
from loopchart.audit.errors import DamagedLog, ReplayMismatch
from loopchart.audit.format import DataPath, Record, decode, encode
from loopchart.audit.nesting import require_shallow
from loopchart.audit.restored_run import Difference, RestoredRun, excerpts
from loopchart.audit.results import digest, result_data, stands_for
from loopchart.audit.stored_form import ABSENT, differences, with_recorded
from loopchart.audit.tags import plain
from loopchart.audit.versions import Translation, version_of
from loopchart.engine import Call, Rest
from loopchart.engine.errors import describe_error

_DECIDED = ("part", "from", "to", "calls", "moves", "withdrawn", "spent", "rest")
# A renamed guard is no different step, and the other two are compared as wording.
_LEFT_OUT = {"moves": "guard", "rest": "reason", "calls": "args"}


@attrs.define
class RecordCheck:
    """Its methods raise `ReplayMismatch`: if `strict`, for a difference of wording too.

    Attributes:
        is_followed: Whether an older version wrote the record.
    """

    run: RestoredRun
    record: Record
    log: Path
    line: int
    is_followed: bool
    is_format_1: bool
    strict: bool

    def check_step(self, replayed: Record, calls: list[Call]) -> None:
        """Also gives the step's calls their recorded arguments and deadlines."""
        record = self.record
        recorded, found = self._decisions(record), self._decisions(replayed)
        if differing := [name for name in _DECIDED if recorded.get(name) != found.get(name)]:
            shown = ({name: side.get(name) for name in differing} for side in (recorded, found))
            raise self._mismatch(recorded, found, _excerpts(*shown))
        if record.rest and replayed.rest and record.rest.reason != replayed.rest.reason:
            self._reworded("reason", record.rest.reason, replayed.rest.reason)
        for call, asked, stored in zip(calls, replayed.calls, record.calls, strict=True):
            call.timeout_ms, call.budget_ms = stored.timeout_ms, stored.budget_ms
            if not (self.is_format_1 and format_1.would_write(call.args, stored.args)):
                where = f"call {stored.id} to {stored.actor}: args"
                found_now = differences(plain(stored.args), plain(asked.args))
                call.args = self._as_recorded(where, call.args, found_now, self.is_followed)

    def failure(self, why: str) -> ReplayMismatch:
        """For a step that today's code could not take at all."""
        shown = f"{self.record.source} -> {self.record.target}", why
        return self._mismatch(_decided(self.record), {"error": why}, shown)

    def check_result(self, rest: Rest, translation: Translation) -> None:
        """Make the recorded ending and result the run's own."""
        try:
            require_shallow(stored := dict(decode(self.record.result or b"{}")))
        except (TypeError, ValueError, RecursionError):
            why = f"{self.log} is damaged at line {self.line}: its result cannot be read"
            raise DamagedLog(why, self.line) from None
        try:
            result = self._recorded_result(stored, translation, rest)
        except ReplayMismatch as mismatch:
            if self.strict or ("value" in stored and not self.is_followed):
                raise
            self.run.keep(rest, refusal=mismatch)  # a parked run can still go on
        else:
            self.run.keep(rest, result)
            self.run.result_is_recorded = "value" in stored or "digest" in stored

    def _recorded_result(self, stored: dict[str, Any], translation: Translation, rest: Rest) -> Any:
        try:
            result, today = self.run.result(), self.run.rest()
            if "value" in stored:
                differing = differences(translation.result(stored["value"]), result_data(result))
        except Exception as error:
            if not stored:
                return ABSENT
            shown = "a result", describe_error(error)
            raise self._mismatch(stored, {"error": shown[1]}, shown) from error
        if "value" in stored:
            differing = (each for each in differing if not stands_for(*each[1:]))
            return self._as_recorded("result", result, differing, may_differ=False)
        if "digest" not in stored:
            return _with_reason(result, today.reason if today else None, rest.reason)
        if (found := {"digest": digest(result)}) != stored:
            shown = "a result that could not be stored", "another result"
            raise self._mismatch(stored, found, shown)
        return result

    def _decisions(self, record: Record) -> dict[str, Any]:
        """Of a step that was followed, the states and the calls have been matched already."""
        if not self.is_followed:
            return _decided(record)
        return {
            "withdrawn": sorted(record.withdrawn),
            "spent": to_builtins(record.spent),
            "rest": record.rest and {"kind": record.rest.kind},
        }

    def _as_recorded(
        self, where: str, value: Any, found: Iterable[tuple[DataPath, Any, Any]], may_differ: bool
    ) -> Any:
        """Today's value with the recorded words in it, and an older version's numbers too."""
        for path, was, now in found:
            place = where + "".join(f"[{key}]" if type(key) is int else f".{key}" for key in path)
            try:
                if was is ABSENT and not (self.is_format_1 or self.is_followed):
                    raise LookupError(place)
                value = with_recorded(value, path, was, only_text=not self.is_followed)
            except (LookupError, AttributeError, TypeError, ValueError):
                if not may_differ:
                    sides = [{} if each is ABSENT else {place: each} for each in (was, now)]
                    raise self._mismatch(sides[0], sides[1], _excerpts(*sides)) from None
            if type(was) is str and type(now) is str:
                self._reworded(place, was, now)
        return value

    def _reworded(self, where: str, recorded: Any, replayed: Any) -> None:
        if self.strict:
            sides = {where: recorded}, {where: replayed}
            advice = "Only the wording differs, which a replay that is not strict allows"
            raise self._mismatch(*sides, _excerpts(*sides), advice)
        self.run.add_difference(Difference(self.record.n, where, recorded, replayed))

    def _mismatch(
        self, recorded: dict[str, Any], found: dict[str, Any], shown: tuple[str, str], fix: str = ""
    ) -> ReplayMismatch:
        record = self.record
        return ReplayMismatch(
            f"{self.log} differs from today's chart at step {record.n} "
            f"(line {self.line}), event {record.event!r}\n"
            f"  recorded: {shown[0]}\n  replayed: {shown[1]}\n{fix or self._fix()}",
            record.n,
            recorded,
            found,
        )

    def _fix(self) -> str:
        if self.is_followed:
            return "An older version wrote this step; say in its Migration what has changed since"
        kind = type(self.run.parts.get(self.record.part, self.run.root).machine)
        version = version_of(kind)
        return (
            f"If the change is meant, give {kind.__name__} `version = {version + 1}` and add "
            f"a migration: `migrations = {{{version}: Migration()}}`. If the code is the same, "
            "a rule reads something outside the run, such as the clock"
        )


def _decided(record: Record) -> dict[str, Any]:
    """What a step decided, without its words."""
    calls = [replace(call, args=None) for call in record.calls]
    fields = decode(encode(replace(record, payload=None, result=UNSET, upgrade=None, calls=calls)))
    for name, left_out in _LEFT_OUT.items():
        value = fields.get(name, [])
        for each in value if isinstance(value, list) else [value]:
            each.pop(left_out, None)
    return {name: fields[name] for name in _DECIDED if name in fields}


def _with_reason(result: Any, reworded: str | None, recorded: str | None) -> Any:
    """A log that holds no result still holds the reason, which a result often repeats."""
    if reworded and recorded and reworded != recorded and attrs.has(type(result)):
        for field in attrs.fields(type(result)):
            if type(value := getattr(result, field.name)) is str and value == reworded:
                result = with_recorded(result, (field.name,), recorded, only_text=True)
    return result


def _excerpts(*sides: object) -> tuple[str, str]:
    one, other = (encode(side).decode() for side in sides)
    return excerpts(one, other)
