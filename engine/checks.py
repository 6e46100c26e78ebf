"""attrs validators for limits and amounts. None of them takes a bool for a number."""

from collections.abc import Callable
from math import inf
from typing import Any

from attrs import Attribute

from loopchart.engine.errors import ConfigError

Check = Callable[[object, "Attribute[Any]", Any], None]


def _check(wanted: str, holds: Callable[[Any], bool]) -> Check:
    def check(_instance: object, attribute: "Attribute[Any]", value: Any) -> None:
        if not holds(value):
            raise ConfigError(f"{attribute.name} must be {wanted}, not {value!r:.80}")

    return check


def _is_number(value: object) -> bool:
    return isinstance(value, int | float) and not isinstance(value, bool)


positive_int = _check("a positive integer", lambda value: type(value) is int and value > 0)
count = _check("a whole number, zero or more", lambda value: type(value) is int and value >= 0)
amount = _check(
    "a finite number, zero or more", lambda value: _is_number(value) and 0 <= value < inf
)
text = _check("a string", lambda value: isinstance(value, str))
flag = _check("True or False", lambda value: type(value) is bool)
