"""Reads a user's TOML file into msgspec structs, and describes the same as a JSON Schema.

msgspec decides what fits. This module says where a file does not, and why, in the words of TOML.
A table refuses a value by raising `ConfigError` in `__post_init__`, and the reader adds the place.
"""

import math
import os
import re
import tomllib
from collections.abc import Iterator
from contextlib import contextmanager
from types import NoneType, UnionType
from typing import Annotated, Any, TypeVar, Union, get_args, get_origin

import msgspec
from msgspec import inspect

from loopchart.actors.secrets import Secrets
from loopchart.engine.errors import ConfigError, suggest
from loopchart.workflow.amounts import parse_count, parse_dollars, parse_duration_ms
from loopchart.workflow.text_file import read_text

T = TypeVar("T")
KeyPath = tuple[str | int, ...]

MAX_BYTES = 4 << 20
MAX_NESTING = 32

# tomllib takes quadratic time over the parts of a dotted key.
_KEY_PART = r"""(?:\.[ \t]*+(?:[\w-]++|"(?:[^"\\\n]|\\.)*+"|'[^'\n]*+')[ \t]*+)"""
_DOTTED_KEY = re.compile(rf"{_KEY_PART}{{1,200}}+(?P<endless>{_KEY_PART})?")
_COMMAND_KEYS = {
    *("agent", "fallback_agent", "stand_in_agent", "validator"),
    *("check", "hidden_check", "oracle", "command", "setup", "notify"),
}
_QUOTED = re.compile(r"""'[^']*'|"[^"]*\"""")


class TomlTable(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    """The base of every table in a file."""


class _Amount(type):
    """A kind of number with a spelling of its own. Calling it parses one, to a plain number."""

    def __call__(cls, written: object) -> Any:
        parse, words, json_types = _AMOUNTS[cls]
        if _JSON_TYPES.get(type(written)) not in json_types:
            raise ConfigError(f"must be {words}, not {_shown(written)}")
        return parse(str(written))

    def __instancecheck__(cls, value: object) -> bool:  # msgspec checks what its hook returns
        return type(value) in cls.__bases__


class Duration(int, metaclass=_Amount):
    """Milliseconds, written as `"1h30m"` or as a number of seconds."""


class Count(int, metaclass=_Amount):
    """One or more, written as `5000` or `"200k"`."""


class Dollars(float, metaclass=_Amount):
    """Dollars, written as `20` or `"$0.50"`."""


NonNegative = Annotated[int, msgspec.Meta(ge=0)]
Positive = Annotated[int, msgspec.Meta(ge=1)]
NonBlank = Annotated[str, msgspec.Meta(pattern=r"\S")]

_JSON_TYPES: dict[type, str] = {str: "string", int: "integer", float: "number"}
_AMOUNTS: dict[type, tuple[Any, str, list[str]]] = {
    Duration: (parse_duration_ms, 'a duration, such as "10m"', ["string", "integer", "number"]),
    Count: (parse_count, 'a count, such as 5000 or "200k"', ["string", "integer"]),
    Dollars: (parse_dollars, "an amount of dollars, such as 2.50", ["string", "integer", "number"]),
}
_WORDS: dict[type[inspect.Type], str] = {
    inspect.StrType: "text in quotes",
    inspect.BoolType: "true or false",
    inspect.IntType: "a whole number",
    inspect.FloatType: "a number",
    inspect.VarTupleType: "a list in [brackets]",
    inspect.DictType: "a table",
    inspect.StructType: "a table",
}


def read_toml(path: str | os.PathLike[str], kind: type[T]) -> T:
    """Raises `ConfigError`, naming the file, the table and the key."""
    try:
        return convert_table(_parse(read_text(path, MAX_BYTES)), kind)
    except ConfigError as error:
        raise in_file(path, error) from None


def convert_table(document: dict[str, Any], kind: type[T]) -> T:
    """Raises `ConfigError`, naming the table and the key."""
    _require_plain(document, ())
    table: T = _convert(document, kind, ())
    return table


def in_file(path: str | os.PathLike[str], why: object) -> ConfigError:
    """An error that starts with its file, and quotes no secret from it."""
    return ConfigError(Secrets().hide(f"{os.fspath(path)}: {why}"))


def fault(place: KeyPath, why: object) -> ConfigError:
    """An error that starts with its place, as in `nodes.build.needs[0]: why`."""
    parts = (
        f"[{part}]"
        if isinstance(part, int)
        else f".{part}"
        if re.fullmatch(r"[\w-]{1,80}", part)
        else f".{part!r:.80}"
        for part in place
    )
    return ConfigError(f"{''.join(parts).removeprefix('.')}: {why}" if place else str(why))


@contextmanager
def errors_at(*place: str) -> Iterator[None]:
    """Makes a `fault` of any `ConfigError`."""
    try:
        yield
    except ConfigError as error:
        raise fault(place, error) from None


def json_schema(kind: type, title: str) -> dict[str, Any]:
    """A key is described by its line under `Attributes` in its table's docstring."""
    _, tables = msgspec.json.schema_components(
        [kind],
        schema_hook=lambda amount: {"type": _AMOUNTS[amount][2], "exclusiveMinimum": 0},
        ref_template="#/definitions/{name}",
    )
    for table in _tables_under(TomlTable):
        keys = tables.get(table.__name__, {}).get("properties", {})
        documented = "\n".join(base.__doc__ or "" for base in table.__mro__)
        described = dict(re.findall(r"^ +(\w+): (.+)", documented, re.MULTILINE))
        for name, key in keys.items():
            key.pop("default", None)
            options = [each for each in key.get("anyOf", [key]) if each != {"type": "null"}]
            schema = options[0] if len(options) == 1 else {"anyOf": options}  # TOML has no null
            keys[name] = {"description": described.get(name, ""), **schema}
    for schema in tables.values():
        schema.pop("description", None)  # the whole docstring
    draft = "http://json-schema.org/draft-07/schema#"  # the latest that TOML editors all read
    return {"$schema": draft, **tables.pop(kind.__name__), "title": title, "definitions": tables}


def _tables_under(base: type[TomlTable]) -> Iterator[type[TomlTable]]:
    for table in base.__subclasses__():
        yield table
        yield from _tables_under(table)


def _parse(text: str) -> dict[str, Any]:
    try:
        if not any(match["endless"] for match in _DOTTED_KEY.finditer(text)):
            return tomllib.loads(text)
    except RecursionError:
        pass
    except ValueError as error:
        line = re.search(r"at line (\d+)", str(error))
        shown = text.split("\n")[int(line[1]) - 1].strip() if line else ""
        shown = Secrets().mask(shown)  # before it is cut, which could leave half of one
        raise ConfigError(
            f"is not valid TOML: {error}" + f": {shown!r:.120}" * bool(shown)
        ) from None
    raise ConfigError(f"is nested more than {MAX_NESTING} levels deep")


def _require_plain(value: Any, place: KeyPath) -> None:
    """Refuse what TOML can hold, and a log or a command cannot."""
    if len(place) > MAX_NESTING:
        raise fault(place[:3], f"is nested more than {MAX_NESTING} levels deep")
    if isinstance(value, dict | list):
        for name, item in value.items() if isinstance(value, dict) else enumerate(value):
            _require_plain(name, place)
            _require_plain(item, (*place, name))
    elif isinstance(value, str):
        if "\0" in value:
            raise fault(place, "holds a NUL character")
        if _COMMAND_KEYS.intersection(place[-1:]) and "\xa0" in _QUOTED.sub("", value):
            raise fault(place, "holds a no-break space, which a shell does not take for a space")
    elif not isinstance(value, int | float):
        raise fault(place, f"{value} is a date or a time; put it in quotes to make it text")
    elif not -math.pow(2, 63) < value < math.pow(2, 63):
        raise fault(place, "is not a number of ordinary size")


def _convert(value: Any, kind: Any, place: KeyPath) -> Any:
    """msgspec's errors leave out the keys of tables, so a refused value is tried part by part."""
    try:
        return msgspec.convert(value, kind, dec_hook=lambda amount, written: amount(written))
    except msgspec.ValidationError as error:
        cause = error.__cause__
    for member in _members(kind):
        for name, item, item_kind in _parts(value, member, place):
            _convert(item, item_kind, (*place, name))
    if isinstance(cause, ConfigError):
        raise fault(place, cause)
    raise _mismatch(value, _members(kind), place)


def _members(kind: Any) -> list[Any]:
    """The types that a key may have."""
    members = get_args(kind) if get_origin(kind) in (Union, UnionType) else [kind]
    return [member for member in members if member is not NoneType]


def _parts(value: Any, kind: Any, place: KeyPath) -> Iterator[tuple[str | int, Any, Any]]:
    """Each key or item of the value, with its type. Raises for an unknown or a missing key."""
    if type(value) is list and get_origin(kind) is tuple:
        yield from ((index, item, get_args(kind)[0]) for index, item in enumerate(value))
    elif type(value) is dict and get_origin(kind) is dict:
        yield from ((name, item, get_args(kind)[1]) for name, item in value.items())
    elif type(value) is dict and isinstance(kind, type) and issubclass(kind, TomlTable):
        known = kind.__struct_fields__
        if unknown := sorted(value.keys() - known)[:1]:
            hint = suggest(unknown[0].lower()[:80], known)
            hint = hint or f"; the keys here are {', '.join(known)}"
            raise fault(place, f"unknown key {unknown[0]!r:.80}{hint}")
        for field in msgspec.structs.fields(kind):
            if field.name in value:
                yield field.name, value[field.name], field.type
            elif field.required:
                raise fault((*place, field.name), "is missing")


def _mismatch(value: Any, members: list[Any], place: KeyPath) -> ConfigError:
    words, hint = [], ""
    for member in members:
        match inspect.type_info(member):
            case inspect.IntType(ge=int(least)) if type(value) in (int, float) and value < least:
                return fault(place[:-1], f"{place[-1]} must be at least {least}, not {value}")
            case inspect.StrType(pattern=str()) if isinstance(value, str):
                return fault(place[:-1], f"{place[-1]} is empty")
            case inspect.LiteralType() | inspect.EnumType():
                names = list(map(str, get_args(member) or member))
                words.append("one of " + ", ".join(f'"{name}"' for name in names))
                hint = suggest(value.lower(), names) if isinstance(value, str) else ""
            case other:
                words.append(_WORDS[type(other)])
    return fault(place, f"must be {' or '.join(words)}, not {_shown(value)}{hint}")


def _shown(value: object) -> str:
    if isinstance(value, dict | list):
        return _WORDS[inspect.DictType if isinstance(value, dict) else inspect.VarTupleType]
    return str(value).lower() if isinstance(value, bool) else f"{value!r:.60}"
