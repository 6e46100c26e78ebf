"""The values that are stored as one JSON string or number, such as a date or a decimal."""

import re
from collections.abc import Callable
from datetime import date, datetime, time, timedelta
from decimal import Decimal
from fractions import Fraction
from functools import cache
from ipaddress import IPv4Address, IPv4Network, IPv6Address, IPv6Network
from pathlib import Path, PurePath, PurePosixPath, PureWindowsPath
from typing import Any, NamedTuple
from uuid import UUID
from zoneinfo import ZoneInfo

import msgspec

_PYDANTIC_URLS = {"AnyUrl", "Url", "MultiHostUrl", "_BaseMultiHostUrl"}
_ZONED = re.compile(r"(?P<moment>[^\[]*)(\[(?P<zone>[^\]=]+)\])?(?P<fold>\[fold=1\])?")


class Scalar(NamedTuple):
    """`read` takes the class to build and what `write` gave, which is a `stored_as`."""

    write: Callable[[Any], Any]
    read: Callable[[Any, Any], Any] = lambda kind, data: kind(data)
    stored_as: type = str


def _write_moment(moment: datetime | time) -> str:
    """ISO 8601, and a named time zone in brackets as in RFC 9557."""
    text = moment.isoformat()
    if text.endswith("+00:00"):
        text = text.removesuffix("+00:00") + "Z"
    if isinstance(moment.tzinfo, ZoneInfo) and moment.tzinfo.key:
        text += f"[{moment.tzinfo.key}]"
    return text + "[fold=1]" * moment.fold


def _read_moment(kind: type[datetime] | type[time], text: str) -> datetime | time:
    if (parts := _ZONED.fullmatch(text)) is None:
        raise ValueError(f"{text!r:.40} is not a {kind.__name__}")
    moment = kind.fromisoformat(parts["moment"])
    zone = ZoneInfo(parts["zone"]) if parts["zone"] else moment.tzinfo
    return moment.replace(tzinfo=zone, fold=1 if parts["fold"] else 0)


def _by_msgspec(base: type) -> Scalar:
    return Scalar(msgspec.to_builtins, lambda _kind, text: msgspec.convert(text, base))


_TEXT = Scalar(str)
_SCALARS: dict[type, Scalar] = {
    str: Scalar(str.__str__),
    int: Scalar(int.__int__, stored_as=int),
    float: Scalar(float.__float__, stored_as=float),
    bytes: _by_msgspec(bytes),
    bytearray: _by_msgspec(bytearray),
    timedelta: _by_msgspec(timedelta),
    datetime: Scalar(_write_moment, _read_moment),
    time: Scalar(_write_moment, _read_moment),
    date: Scalar(date.isoformat, lambda kind, text: kind.fromisoformat(text)),
    Fraction: Scalar(str, lambda kind, text: kind(*map(int, text.split("/")))),
    **dict.fromkeys([complex, Decimal, UUID, PurePath, Path], _TEXT),
    **dict.fromkeys([PurePosixPath, PureWindowsPath], _TEXT),
    **dict.fromkeys([IPv4Address, IPv6Address, IPv4Network, IPv6Network], _TEXT),
}
STANDARD_SCALARS = tuple(_SCALARS)


@cache
def scalar_of(kind: type) -> Scalar | None:
    for base in kind.__mro__:
        if base in _SCALARS:
            return _SCALARS[base]
        if base.__name__ in _PYDANTIC_URLS and base.__module__.startswith("pydantic"):
            return _TEXT
    return None
