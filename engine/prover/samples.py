"""Made-up values with which to try a field."""

import builtins
from collections.abc import Callable, Iterable, Iterator
from copy import copy
from enum import Enum
from types import CodeType, FunctionType
from typing import Any

import attrs

from loopchart.engine.table import Transition

_FAR = 10**9
_NUMBERS = (int, float)


def literals_of(transitions: Iterable[Transition]) -> list[object]:
    """The texts and numbers that their rules name, also in helpers of the rule's own module."""
    rules: list[Callable[..., object]] = []
    for transition in transitions:
        rules += [
            *transition.validators,
            *(rule for rule, _ in (*transition.guards, *transition.actions)),
        ]
    found: dict[object, None] = {}
    for rule in rules:
        if isinstance(rule, FunctionType):
            for each in _named_in(rule.__code__, rule.__globals__):
                if not isinstance(each, FunctionType):
                    found[each] = None
                elif each.__globals__ is rule.__globals__ and each not in rules:
                    rules.append(each)
    return list(found)


def errors_named_by(function: object) -> Iterator[Exception]:
    """One of each class of exception that it can tell from the rest."""
    if isinstance(function, FunctionType):
        names = vars(builtins) | function.__globals__
        for kind in map(names.get, function.__code__.co_names):
            if isinstance(kind, type) and issubclass(kind, Exception):
                yield kind.__new__(kind)  # its arguments are not known


def _named_in(value: object, names: dict[str, Any]) -> Iterator[object]:
    if isinstance(value, CodeType):
        value = (*value.co_consts, *map(names.get, value.co_names))
    if isinstance(value, tuple | frozenset | list | set):
        for each in sorted(value, key=str) if isinstance(value, frozenset | set) else value:
            yield from _named_in(each, names)
    elif type(value) in (str, *_NUMBERS, FunctionType):
        yield value


def other_values(value: Any, literals: Iterable[object] = ()) -> Iterator[object]:
    """Of the value's own type: the literals, the least, and last of all one far away."""
    kinds = _NUMBERS if type(value) in _NUMBERS else (type(value),)
    yield from (each for each in literals if value is None or type(each) in kinds)
    if value is None:
        yield from (_FAR, "other")
    elif isinstance(value, bool):
        yield not value
    elif isinstance(value, Enum):
        yield from (each for each in type(value) if each is not value)
    elif isinstance(value, int | float):
        yield from (0, value + 1, value + _FAR)
    elif isinstance(value, str):
        yield from ("", f"other {value}" * 100)
    elif type(value) in (list, tuple):
        yield from (type(value)(), (value or type(value)(["other"])) * 100)
    elif type(value) in (dict, set):
        yield type(value)() if value else type(value)(dict.fromkeys(["other"], 1))
    elif hasattr(value, "_fields"):
        yield value._make(each + _FAR if type(each) in _NUMBERS else each for each in value)
    elif attrs.has(type(value)):
        for each in attrs.fields(type(value)):
            held = getattr(value, each.name)
            if isinstance(held, bool | int | float | str):
                changed = copy(value)
                object.__setattr__(changed, each.name, [held, *other_values(held)][-1])
                yield changed
