"""Puts ints in place of counters, which a library would take for objects of another kind."""

import operator
from collections import deque
from typing import Any

from loopchart.engine.prover.domains import fields_of
from loopchart.engine.prover.objects import contents
from loopchart.engine.prover.stand_ins import Counter, Unsupported, settled


def without_counters(
    args: tuple[Any, ...], named: dict[str, Any]
) -> tuple[tuple[Any, ...], dict[str, Any]]:
    """Collections and records are changed in place, since the library may give one back."""
    args = _exact(args)
    for each in contents([args, named]):
        _settle(each)
    if Counter in map(type, contents([args, named])):
        raise Unsupported("hands a library an object that holds a count")
    return args, named


def _settle(value: Any) -> None:
    put: Any = operator.setitem
    if isinstance(value, dict | list | deque):
        items = list(value.items() if isinstance(value, dict) else enumerate(value))
    elif isinstance(value, tuple):
        return  # whatever holds it gets a new one
    else:
        put = object.__setattr__
        items = [(name, getattr(value, name, None)) for name in fields_of(type(value)) or ()]
    for at, item in items:
        if (exact := _exact(item)) is not item:
            put(value, at, exact)


def _exact(value: Any) -> Any:
    if not isinstance(value, tuple):
        return settled(value)
    items = [*map(_exact, value)]
    return value if all(map(operator.is_, items, value)) else tuple.__new__(type(value), items)
