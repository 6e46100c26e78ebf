"""attrs validators for limits and amounts. None of them takes a bool for a number."""

from collections.abc import Callable
from math import inf
from typing import Any

from attrs import Attribute

from loopchart.engine.errors import ConfigError

Check = Callable[[object, "Attribute[Any]", Any], None]


def _bad(attribute: "Attribute[Any]", wanted: str, value: object) -> ConfigError:
    return ConfigError(f"{attribute.name} must be {wanted}, not {value!r:.80}")


def positive_int(_instance: object, attribute: "Attribute[Any]", value: Any) -> None:
    if type(value) is not int or value <= 0:
        raise _bad(attribute, "a positive integer", value)


def count(_instance: object, attribute: "Attribute[Any]", value: Any) -> None:
    if type(value) is not int or value < 0:
        raise _bad(attribute, "a whole number, zero or more", value)


def amount(_instance: object, attribute: "Attribute[Any]", value: Any) -> None:
    if not ((isinstance(value, float) or type(value) is int) and 0 <= value < inf):
        raise _bad(attribute, "a finite number, zero or more", value)


def text(_instance: object, attribute: "Attribute[Any]", value: Any) -> None:
    if not isinstance(value, str):
        raise _bad(attribute, "a string", value)


def flag(_instance: object, attribute: "Attribute[Any]", value: Any) -> None:
    if type(value) is not bool:
        raise _bad(attribute, "True or False", value)
