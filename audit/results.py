"""Records a run's result each time that it comes to rest, so that replay never invents one.

A record's `result` holds one of these, or nothing if the machine gave no result:

- `value`, the result as JSON;
- `patch`, what turns the result before it into this one, so that a run with many pauses
  writes only what changed;
- `digest`, for a result that JSON cannot hold or that is too large.

A long text that an actor returned is in the log already, so a result holds only its digest.
"""

from collections.abc import Callable, Mapping, Set
from hashlib import sha256
from itertools import compress, count
from operator import is_not, ne
from typing import Any

import attrs
from msgspec import Raw

from loopchart.audit.codec import Codec
from loopchart.audit.deltas import LONG_VALUE
from loopchart.audit.format import MAX_NESTING, MAX_PAYLOAD_BYTES, Record, decode, encode
from loopchart.audit.nesting import nests_beyond
from loopchart.audit.stored_form import ABSENT
from loopchart.audit.tags import plain
from loopchart.engine.execution import Execution

_TEXT = "$digest"

Patch = dict[str, "Patch"] | list[Any]
"""`[value]` replaces a value, and `[start, end, value]` that slice of a list or a text. An object
patches some of an object's or a list's items, by key or index."""


def can_change_result(record: Record) -> bool:
    """Besides a step, a late outcome can: its usage counts."""
    return record.note is None or record.event is not None or record.spent is not None


def result_data(result: Any) -> Any:
    """As plain JSON, since it is compared and never loaded. Raises `UnloggableValue`."""
    return plain(Codec().dump(result))


class ResultRecorder:
    """Gives each record of a run that is at rest its `result`.

    A result whose class sets `shares_unchanged_parts` promises that an object which it shares with
    the result before it has not changed. Then only the rest is looked into.

    Args:
        data: The last result that the log holds already.
    """

    def __init__(self, data: Any = ABSENT) -> None:
        self._data = data
        self._result: Any = ABSENT
        self._logged_texts: set[int] = set()

    def add_to(self, record: Record, run: Execution[Any]) -> None:
        if type(record.payload) is Raw and len(record.payload) >= LONG_VALUE:
            _with_long_texts(
                decode(record.payload), lambda text: self._logged_texts.add(hash(text))
            )
        if not run.pending and run.started and can_change_result(record):
            record.result = self._stored(run)

    def _stored(self, run: Execution[Any]) -> dict[str, Any]:
        earlier, earlier_data = self._result, self._data
        self._result = self._data = ABSENT
        try:
            result = run.result()
        except Exception:  # whoever asks for the result is told
            return {}
        try:
            data = self._reusing(result, earlier, earlier_data)
            whole = earlier_data is ABSENT
            stored = {"value": data} if whole else {"patch": _patch(earlier_data, data)}
            size = len(encode(stored))
            too_deep = size > MAX_NESTING and nests_beyond(2 * MAX_NESTING - 10, stored)
            if size <= MAX_PAYLOAD_BYTES and not too_deep:
                self._data = data
                self._result = (
                    result if getattr(result, "shares_unchanged_parts", False) else ABSENT
                )
                return stored
        except Exception:
            pass
        return {} if (found := digest(result)) is None else {"digest": found}

    def _reusing(self, value: Any, earlier: Any, earlier_data: Any) -> Any:
        """The value's data. What it shares with the earlier result is not looked into again."""
        if value is earlier:
            return earlier_data
        if type(value) is type(earlier) and type(earlier_data) is dict:
            if attrs.has(type(value)):
                return {
                    name: self._reusing(getattr(value, name), getattr(earlier, name), data)
                    for name, data in earlier_data.items()
                }
            if type(value) is dict and list(value) == list(earlier) == list(earlier_data):
                changed = compress(value, map(is_not, value.values(), earlier.values()))
                return earlier_data | self._fresh({key: value[key] for key in changed})
        if type(value) is type(earlier) is list and set(map(type, value)) == {str}:
            return value[:]
        return self._fresh(value)

    def _fresh(self, value: Any) -> Any:
        def shortened(text: str) -> Any:
            return {_TEXT: digest(text)} if hash(text) in self._logged_texts else text

        data = result_data(value)
        return _with_long_texts(data, shortened) if self._logged_texts else data


def stands_for(recorded: Any, text: Any) -> bool:
    """Whether a stored result has this text's digest in its place."""
    return type(recorded) is dict and type(text) is str and recorded == {_TEXT: digest(text)}


def patched(data: Any, stored: dict[str, Any]) -> Any:
    """The result that follows `data`, which is changed in place. ABSENT if it was not stored."""
    if "patch" not in stored:
        return stored.get("value", ABSENT)
    return _applied(data, stored["patch"])


def _applied(data: Any, patch: Patch) -> Any:
    if isinstance(patch, dict):
        for name, inner in patch.items():
            if type(data) is list:
                data[int(name)] = _applied(data[int(name)], inner)
            else:
                data[name] = _applied(data.get(name), inner)
        return data
    if len(patch) == 1:
        return patch[0]
    start, end, value = patch
    return data[:start] + value + data[end:]


def digest(result: Any) -> str | None:
    """The same in every process for an equal result. None for one that holds itself."""
    try:
        return sha256(_described(result).encode(errors="surrogatepass")).hexdigest()[:32]
    except Exception:
        return None


def _described(value: Any) -> str:
    kind = type(value)
    if value is None or kind in (str, bytes, int, float, bool):
        return repr(value)
    if isinstance(value, Mapping):
        return "{" + ",".join(sorted(map(_described, value.items()))) + "}"
    if isinstance(value, Set):
        return "{" + ",".join(sorted(map(_described, value))) + "}"
    if isinstance(value, list | tuple):
        return "[" + ",".join(map(_described, value)) + "]"
    try:
        state = value.__reduce_ex__(2)[1:3]
    except TypeError:  # a lock, a function or a class
        state = ()
    return kind.__name__ + _described(state)


def _with_long_texts(data: Any, change: Callable[[str], Any]) -> Any:
    if type(data) is dict:
        return {key: _with_long_texts(item, change) for key, item in data.items()}
    if type(data) is list:
        return [_with_long_texts(item, change) for item in data]
    return change(data) if type(data) is str and len(data) >= LONG_VALUE else data


def _patch(old: Any, new: Any) -> Patch:
    """Empty if they are equal."""
    kind = type(new) if type(old) is type(new) else None
    if kind is dict and (keys := list(new))[: len(old)] == list(old):
        others = compress(keys, map(is_not, old.values(), new.values()))
        changed = {key: inner for key in others if (inner := _patch(old[key], new[key]))}
        return changed | {key: [new[key]] for key in keys[len(old) :]}
    if kind is not None and old == new:
        return {}
    if kind is list and len(old) == len(new):
        return {str(at): _patch(old[at], new[at]) for at in compress(count(), map(ne, old, new))}
    if kind is list:
        start = _common_length(old, new)
        kept = _common_length(old[start:][::-1], new[start:][::-1])
        return [start, len(old) - kept, new[start : len(new) - kept]]
    if kind is str and old and new.startswith(old):
        return [len(old), len(old), new[len(old) :]]
    return [new]


def _common_length(one: list[Any], other: list[Any]) -> int:
    return next(compress(count(), map(ne, one, other)), min(len(one), len(other)))
