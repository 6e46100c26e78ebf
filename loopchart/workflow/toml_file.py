"""Reads a user's TOML file into attrs classes, strictly, and describes the same as a JSON Schema.

A field is annotated with `str`, `bool`, `int`, `float`, `Any`, a `Literal` or string enum,
`Duration`, `Count`, `Dollars`, an attrs class, `tuple[X, ...]` or `dict[str, X]`; or with a union
of those that are written differently in TOML. A class refuses a value by raising `ConfigError`,
and the reader adds the place.
"""

import math
import os
import re
import tomllib
from collections.abc import Callable, Iterable, Iterator
from enum import Enum
from functools import cache
from types import NoneType, UnionType
from typing import Any, Literal, NewType, TypeVar, Union, get_args, get_origin

import attrs
from cattrs import ClassValidationError, Converter
from cattrs.errors import ForbiddenExtraKeysError
from cattrs.gen import make_dict_structure_fn

from loopchart.actors.secrets import Secrets
from loopchart.engine.errors import ConfigError, suggest
from loopchart.workflow.amounts import parse_count, parse_dollars, parse_duration_ms
from loopchart.workflow.text_file import read_text

T = TypeVar("T")
Place = tuple[str | int, ...]

Duration = NewType("Duration", int)
"""Milliseconds, written as `"1h30m"` or as a number of seconds."""
Count = NewType("Count", int)
"""One or more, written as `5000` or `"200k"`."""
Dollars = NewType("Dollars", float)
"""Written as `20` or `"$0.50"`."""

MAX_BYTES = 4 << 20
MAX_NESTING = 32

_AMOUNTS: dict[Any, tuple[Callable[[str], Any], str, tuple[type, ...]]] = {
    Duration: (parse_duration_ms, 'a duration, such as "10m"', (str, int, float)),
    Count: (parse_count, 'a count, such as 5000 or "200k"', (str, int)),
    Dollars: (parse_dollars, "an amount of dollars, such as 2.50", (str, int, float)),
}
_WORDS: dict[type, tuple[str, str]] = {
    str: ("text in quotes", "string"),
    bool: ("true or false", "boolean"),
    int: ("a whole number", "integer"),
    float: ("a number", "number"),
    list: ("a list in [brackets]", "array"),
    dict: ("a table", "object"),
}
# tomllib takes quadratic time over the parts of a dotted key.
_KEY_PART = r"""(?:\.[ \t]*+(?:[\w-]++|"(?:[^"\\\n]|\\.)*+"|'[^'\n]*+')[ \t]*+)"""
_DOTTED_KEY = re.compile(rf"{_KEY_PART}{{1,200}}+(?P<endless>{_KEY_PART})?")


def key(about: str, default: Any = attrs.NOTHING, *, least: float | None = None) -> Any:
    """A field, with its line in the schema and the least number that it takes."""
    return attrs.field(default=default, metadata={"about": about, "least": least})


def read_toml(path: str | os.PathLike[str], kind: type[T]) -> T:
    """Raises `ConfigError`, naming the file, the table and the key."""
    try:
        document = _parse(read_text(path, MAX_BYTES))
        _require_plain(document, ())
        return _converter.structure(document, kind)
    except ClassValidationError as error:
        raise in_file(path, fault(*next(_faults(error, ())))) from None
    except ConfigError as error:
        raise in_file(path, error) from None


def in_file(path: str | os.PathLike[str], why: object) -> ConfigError:
    """An error that starts with its file, and quotes no secret from it."""
    return ConfigError(Secrets().hide(f"{os.fspath(path)}: {why}"))


def fault(place: Place, why: object) -> ConfigError:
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


def json_schema(kind: type, title: str) -> dict[str, Any]:
    tables: dict[str, Any] = {}
    root = _table_schema(kind, tables)
    draft = "http://json-schema.org/draft-07/schema#"  # the latest that TOML editors all read
    return {"$schema": draft, "title": title, **root, "definitions": tables}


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


def _require_plain(value: Any, place: Place) -> None:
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
    elif not isinstance(value, int | float):
        raise fault(place, f"{value} is a date or a time; put it in quotes to make it text")
    elif not -math.pow(2, 63) < value < math.pow(2, 63):
        raise fault(place, "is not a number of ordinary size")


def _choices(kind: Any) -> list[Any]:
    if isinstance(kind, type) and issubclass(kind, Enum):
        return [member.value for member in kind]
    return list(get_args(kind)) if get_origin(kind) is Literal else []


def _members(kind: Any) -> list[Any]:
    if get_origin(kind) not in (Union, UnionType):
        return [kind]
    return [member for member in get_args(kind) if member is not NoneType]


def _written_as(kind: Any) -> tuple[type, ...]:
    if kind in _AMOUNTS:
        return _AMOUNTS[kind][2]
    if choices := _choices(kind):
        return (type(choices[0]),)
    if attrs.has(kind):
        return (dict,)
    origin = get_origin(kind) or kind
    return (float, int) if origin is float else (list if origin is tuple else origin,)


def _in_words(kind: Any) -> str:
    if choices := _choices(kind):
        return "one of " + ", ".join(f'"{choice}"' for choice in choices)
    return _AMOUNTS[kind][1] if kind in _AMOUNTS else _WORDS[_written_as(kind)[0]][0]


@cache
def _reader(kind: Any) -> Callable[[Any, Any], Any]:
    """The hook for any annotation. It picks by what was written, so nothing is coerced."""
    if kind is Any:
        return lambda value, _: value
    members = _members(kind)
    readers = {written: (_of(each), each) for each in members for written in _written_as(each)}

    def read(value: Any, _kind: Any) -> Any:
        if type(value) not in readers:
            found = _WORDS[type(value)][0] if isinstance(value, dict | list) else f"{value!r:.60}"
            found = found.lower() if isinstance(value, bool) else found
            raise ConfigError(f"must be {' or '.join(map(_in_words, members))}, not {found}")
        hook, member = readers[type(value)]
        return hook(value, member)

    return read


def _of(kind: Any) -> Callable[[Any, Any], Any]:
    """The hook for a value that is already known to be of the right TOML type."""
    if kind in _AMOUNTS:
        return lambda value, _: _AMOUNTS[kind][0](str(value))
    if _choices(kind):
        return _choose
    if attrs.has(kind):
        return _table_reader(kind)
    if get_origin(kind) is tuple:
        return lambda value, _: tuple(_read_items(enumerate(value), get_args(kind)[0]).values())
    if get_origin(kind) is dict:
        return lambda value, _: _read_items(value.items(), get_args(kind)[1])
    return lambda value, _: kind(value)


class _InItem(Exception):
    """Its cause is the fault of the item that its argument names."""


def _read_items(items: Iterable[tuple[Any, Any]], kind: Any) -> dict[Any, Any]:
    """Stops at the first fault. cattrs would gather them all, which is slow in a large file."""
    found = {}
    for name, item in items:
        try:
            found[name] = _reader(kind)(item, kind)
        except Exception as error:
            raise _InItem(name) from error
    return found


def _choose(value: Any, kind: Any) -> Any:
    if value not in _choices(kind):
        nearest = suggest(str(value).lower(), map(str, _choices(kind)))
        raise ConfigError(f"must be {_in_words(kind)}, not {value!r:.60}{nearest}")
    return value if get_origin(kind) is Literal else kind(value)


def _table_reader(kind: type) -> Callable[[Any, Any], Any]:
    structure: Callable[[Any, Any], Any] = make_dict_structure_fn(kind, _converter)
    floors = {each.name: each.metadata.get("least") for each in attrs.fields(kind)}

    def read(table: dict[str, Any], _kind: Any) -> Any:
        for name, value in table.items():
            least = floors.get(name)
            if least is not None and type(value) in (int, float) and value < least:
                raise ConfigError(f"{name} must be at least {least:g}, not {value}")
        return structure(table, kind)

    return read


def _faults(error: BaseException, place: Place) -> Iterator[tuple[Place, str]]:
    if isinstance(error, ClassValidationError):
        keyed, general = error.group_exceptions()
        for cause in general:  # first, since a misspelt key also shows up as a missing one
            yield from _faults(cause, place)
        for cause, key_note in keyed:
            yield from _faults(cause, (*place, key_note.name))
    elif isinstance(error, _InItem) and error.__cause__:
        yield from _faults(error.__cause__, (*place, *error.args))
    elif isinstance(error, ForbiddenExtraKeysError):
        name, known = min(error.extra_fields), list(attrs.fields_dict(error.cl))
        hint = suggest(name.lower()[:80], known) or f"; the keys here are {', '.join(known)}"
        yield place, f"unknown key {name!r:.80}{hint}"
    elif isinstance(error, KeyError):
        yield place, "is missing"
    elif isinstance(error, ValueError):
        yield place, str(error)
    else:
        raise error


def _table_schema(kind: type, tables: dict[str, Any]) -> dict[str, Any]:
    keys = {}
    for each in attrs.fields(kind):
        notes = {"description": each.metadata.get("about"), "minimum": each.metadata.get("least")}
        keys[each.name] = {name: note for name, note in notes.items() if note is not None}
        keys[each.name] |= _schema(each.type, tables)
    required = [each.name for each in attrs.fields(kind) if each.default is attrs.NOTHING]
    table = {"type": "object", "properties": keys, "additionalProperties": False}
    return table | {"required": required} if required else table


def _schema(kind: Any, tables: dict[str, Any]) -> dict[str, Any]:
    kind, *others = _members(kind)
    if others:
        return {"anyOf": [_schema(member, tables) for member in (kind, *others)]}
    if kind is Any:
        return {}
    if kind in _AMOUNTS:
        return {"type": [_WORDS[each][1] for each in _written_as(kind)], "exclusiveMinimum": 0}
    if choices := _choices(kind):
        return {"enum": choices}
    if attrs.has(kind):
        tables[kind.__name__] = _table_schema(kind, tables)
        return {"$ref": f"#/definitions/{kind.__name__}"}
    if get_origin(kind) is tuple:
        return {"type": "array", "items": _schema(get_args(kind)[0], tables)}
    if get_origin(kind) is dict:
        return {"type": "object", "additionalProperties": _schema(get_args(kind)[1], tables)}
    return {"type": _WORDS[kind][1]}


_converter = Converter(forbid_extra_keys=True)
_converter.register_structure_hook_factory(lambda _kind: True, _reader)
for _atom in (str, int, float, bool, Enum):  # cattrs has hooks for these by class, which come first
    _converter.register_structure_hook(_atom, lambda value, kind: _reader(kind)(value, kind))
