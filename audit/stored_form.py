"""Compares a value that today's code made with the JSON that a log holds in its place."""

from collections import deque
from collections.abc import Iterator, Mapping
from copy import copy
from enum import Enum
from typing import Any

from loopchart.audit.format import DataPath, encode
from loopchart.engine import RunResult
from loopchart.engine.value_fields import is_model

ABSENT: Any = object()
"""Stands for a key that one side lacks."""
_SCALARS = (str, int, float, bool, type(None))


def differences(
    recorded: Any, replayed: Any, path: DataPath = ()
) -> Iterator[tuple[DataPath, Any, Any]]:
    """Each innermost place where two pieces of JSON differ, with what each has there."""
    if recorded == replayed:
        return
    if type(recorded) is dict and type(replayed) is dict:
        for key in recorded | replayed:
            yield from differences(
                recorded.get(key, ABSENT), replayed.get(key, ABSENT), (*path, key)
            )
    elif type(recorded) is list and type(replayed) is list and len(recorded) == len(replayed):
        for at, pair in enumerate(zip(recorded, replayed, strict=True)):
            yield from differences(*pair, (*path, at))
    else:
        yield path, recorded, replayed


def with_recorded(value: Any, path: DataPath, recorded: Any, only_text: bool) -> Any:
    """A copy of `value` with what was recorded at `path`. An object keeps a field that is new.

    Raises:
        LookupError: What was recorded is no scalar, or no text, or cannot stand there.
    """
    if not path:
        return _scalar(value, recorded, only_text)
    key, inner = path[0], path[1:]
    if isinstance(value, RunResult) and recorded is ABSENT and len(inner) == 1:
        return value  # its `values` are the fields of an object too
    if isinstance(value, Mapping) and not isinstance(value, dict):
        raise LookupError(key)
    if isinstance(value, dict | list | deque):
        if isinstance(value, dict) and key not in value:  # JSON made a string of it
            key = {encode(each).decode().strip('"'): each for each in value}[str(key)]
        twin: Any = copy(value)
        twin[key] = with_recorded(twin[key], inner, recorded, only_text)
        return twin
    if isinstance(value, tuple):
        names = getattr(value, "_fields", ())
        items, at = list(value), key if isinstance(key, int) else names.index(key)
        items[at] = with_recorded(items[at], inner, recorded, only_text)
        return type(value)(*items) if names else tuple(items)
    if not (isinstance(key, str) and hasattr(value, key)):
        raise LookupError(key)
    if recorded is ABSENT and not inner:
        return value
    # Past validators and frozenness: it is a value that the run really had.
    field = with_recorded(getattr(value, key), inner, recorded, only_text)
    if is_model(type(value)):
        return value.model_copy(update={key: field})
    object.__setattr__(twin := copy(value), key, field)
    return twin


def _scalar(value: Any, recorded: Any, only_text: bool) -> Any:
    if type(value) is str and type(recorded) is str:
        return recorded
    if not only_text and type(recorded) in _SCALARS:
        if type(value) in _SCALARS or (recorded is None and value is not ABSENT):
            return recorded
        if isinstance(value, Enum):
            return {each.value: each for each in type(value)}[recorded]
    raise LookupError(recorded)
