"""Strict converters and checks for the fields of events and configurations."""

from enum import StrEnum
from typing import Any, TypeVar

from attrs import Attribute
from attrs.validators import optional

from loopchart.engine import Usage, checks
from loopchart.engine.errors import ConfigError

T = TypeVar("T")


class StrictEnum(StrEnum):
    """As a field's converter, it takes a member's spelling, and lists them if given another."""

    @classmethod
    def _missing_(cls, value: object) -> None:
        raise ConfigError(f"a {cls.__name__} must be one of {', '.join(cls)}, not {value!r:.80}")


def tuple_of(kind: type[T], name: str, value: object) -> tuple[T, ...]:
    """Takes a list too, but never a string for a sequence of them."""
    if isinstance(value, tuple | list) and all(isinstance(each, kind) for each in value):
        return tuple(value)
    raise ConfigError(f"{name} must be a list of {kind.__name__}, not {value!r:.80}")


def of_type(kind: type, *, or_none: bool = False) -> checks.Check:
    def check(_instance: object, attribute: "Attribute[Any]", value: object) -> None:
        if not ((value is None and or_none) or isinstance(value, kind)):
            wanted = f"a {kind.__name__} or None" if or_none else f"a {kind.__name__}"
            raise ConfigError(f"{attribute.name} must be {wanted}, not {value!r:.80}")

    return check


text_or_none: checks.Check = optional(checks.text)
count_or_none: checks.Check = optional(checks.count)
positive_or_none: checks.Check = optional(checks.positive_int)
amount_or_none: checks.Check = optional(checks.amount)
dict_or_none = of_type(dict, or_none=True)


def usage_or_none(_instance: object, attribute: "Attribute[Any]", value: object) -> None:
    """The step counts nothing but `Usage` itself, so a subclass is refused."""
    if value is not None and type(value) is not Usage:
        raise ConfigError(f"{attribute.name} must be a Usage or None, not {value!r:.80}")
