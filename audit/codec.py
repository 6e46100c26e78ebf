"""Turns events and configuration into JSON and back, strictly: nothing is coerced or lost."""

from collections.abc import Callable, Iterator, Mapping
from contextvars import ContextVar
from copy import copy
from enum import Enum
from functools import cache
from typing import Any, get_origin

import attrs
import msgspec
from cattrs import BaseValidationError, Converter, transform_error
from cattrs.gen import make_dict_structure_fn, make_dict_unstructure_fn

from loopchart.audit.format import MAX_LINE_BYTES, MAX_NESTING, MAX_PAYLOAD_BYTES, decode, encode
from loopchart.audit.nesting import nests_beyond
from loopchart.engine import Machine
from loopchart.engine.errors import UnloggableValue

FindMachine = Callable[[str], type[Machine[Any]]]
"""Gives the class for a machine's name in a log, from among those that the caller allows."""

_ATOMS = frozenset({str, int, float, bool, type(None)})
_find_machine: ContextVar[FindMachine] = ContextVar("loopchart.find_machine")
_classes_seen: ContextVar[dict[str, type[Machine[Any]]]] = ContextVar("loopchart.classes_seen")
_converter = Converter(forbid_extra_keys=True)


def _exactly(*allowed: type) -> Callable[[Any, type], Any]:
    def structure(value: Any, wanted: type) -> Any:
        if type(value) not in allowed:
            raise TypeError(f"expected {wanted.__name__}, not {value!r:.40}")
        return value if wanted in _ATOMS else wanted(value)  # subclasses, such as string enums

    return structure


def _structure_any(value: Any, _wanted: object = None) -> Any:
    if type(value) not in _ATOMS and nests_beyond(MAX_NESTING, value):
        raise ValueError(f"nested more than {MAX_NESTING} levels deep")
    return value


def _is_any_machine(annotation: Any) -> bool:
    return (get_origin(annotation) or annotation) is Machine


def _unstructure_nested_machine(machine: Machine[Any]) -> dict[str, Any]:
    _classes_seen.get()[machine.name] = type(machine)
    return {"machine": machine.name, "config": _converter.unstructure(machine)}


_converter.register_structure_hook(str, _exactly(str))
_converter.register_structure_hook(int, _exactly(int))
_converter.register_structure_hook(bool, _exactly(bool))
_converter.register_structure_hook(float, _exactly(float, int))
_converter.register_structure_hook_func(lambda t: t is Any, _structure_any)
_converter.register_unstructure_hook_func(lambda t: t is Any, lambda value: value)
_converter.register_unstructure_hook_func(_is_any_machine, _unstructure_nested_machine)
_converter.register_structure_hook_func(
    _is_any_machine,
    lambda data, _: _converter.structure(data["config"], _find_machine.get()(data["machine"])),
)


@cache
def _hooks(kind: type) -> tuple[Callable[[Any], Any], Callable[[Any, type], Any]]:
    if not attrs.has(kind):
        return (lambda value: value), _structure_any
    return (
        make_dict_unstructure_fn(kind, _converter),
        make_dict_structure_fn(kind, _converter, _cattrs_forbid_extra_keys=True),
    )


def load(data: Any, kind: type) -> Any:
    """An event from its stored form. Raises `ValueError`, naming the path of a fault."""
    try:
        return _hooks(kind)[1](data, kind)
    except Exception as error:
        raise ValueError(_explain(error)) from error


def load_machine(name: str, config: Any, find_machine: FindMachine) -> Machine[Any]:
    reset = _find_machine.set(find_machine)
    try:
        machine: Machine[Any] = load(config, find_machine(name))
        return machine
    finally:
        _find_machine.reset(reset)


def to_json(data: Any, max_bytes: int = MAX_PAYLOAD_BYTES) -> msgspec.Raw:
    stored = encode(data)
    if len(stored) > max_bytes:
        raise ValueError(f"it takes more than {max_bytes >> 20} MiB")
    return msgspec.Raw(stored)


def through_json(data: Any, max_bytes: int = MAX_PAYLOAD_BYTES) -> tuple[Any, msgspec.Raw]:
    """What a reader gets of this data, and its JSON."""
    stored = to_json(data, max_bytes)
    return decode(stored), stored


def round_trip(
    value: Any, through: Callable[[Any], tuple[Any, Any]] = through_json
) -> tuple[Any, Any]:
    """The value as a reader of the log will get it, and as stored. Raises if it would differ."""
    kind: type = type(value)
    try:
        unstructure, structure = _hooks(kind)
        data, stored = through(unstructure(value))
        read_back = structure(data, kind)
        if read_back == value:
            return read_back, stored
        why = "it would come back changed"
    except Exception as error:
        why = _explain(error)
    path, why = next(_faults(value, kind.__name__, True, 0), (kind.__name__, why))
    raise UnloggableValue(
        f"{path} cannot be logged: {why}. A logged run takes strings, finite numbers, booleans, "
        "None, lists, and dicts with string keys",
        path,
        value,
    )


def round_trip_machine(machine: Machine[Any]) -> tuple[Machine[Any], msgspec.Raw]:
    if not attrs.has(type(machine)):
        raise UnloggableValue(f"{machine.name} must be an attrs class for its runs to be logged")
    seen: dict[str, type[Machine[Any]]] = {}
    resets = _classes_seen.set(seen), _find_machine.set(seen.__getitem__)
    try:
        return round_trip(machine, lambda data: through_json(data, MAX_LINE_BYTES))
    finally:
        _classes_seen.reset(resets[0])
        _find_machine.reset(resets[1])


def detached(value: Any) -> Any:
    """A call's argument that shares nothing mutable with the context that it came from.

    An actor that changed a shared list would change the live run, and not its replay.
    """
    kind: type = type(value)
    if kind is tuple or kind is list:
        for item in value:
            if type(item) not in _ATOMS:
                return kind([detached(item) for item in value])
        return value[:]
    if kind is dict:
        return {key: detached(item) for key, item in value.items()}
    names = _field_names(kind)
    twin = value
    for name in names:
        item = getattr(value, name)
        if type(item) not in _ATOMS and (own := detached(item)) is not item:
            twin = copy(value) if twin is value else twin
            object.__setattr__(twin, name, own)
    return twin


@cache
def _field_names(kind: type) -> tuple[str, ...]:
    return tuple(each.name for each in attrs.fields(kind)) if attrs.has(kind) else ()


def _explain(error: BaseException) -> str:
    if isinstance(error, RecursionError):
        return f"nested more than {MAX_NESTING} levels deep"
    if isinstance(error, BaseValidationError):
        return transform_error(error, format_exception=lambda cause, _: _explain(cause))[0]
    return f"{error} is missing" if isinstance(error, KeyError) else str(error)


def _faults(value: Any, path: str, typed: bool, depth: int) -> Iterator[tuple[str, str]]:
    """Where a value departs from JSON. `typed` means that an annotation can restore its class."""
    kind = type(value)
    children: list[tuple[str, Any, bool]] = []
    if depth > MAX_NESTING:
        yield path[:80], f"it is nested more than {MAX_NESTING} levels deep, or holds itself"
    elif typed and attrs.has(kind):
        children = [
            (f"{path}.{each.name}", getattr(value, each.name), "Any" not in str(each.type))
            for each in attrs.fields(kind)
        ]
    elif isinstance(value, list) or (typed and kind is tuple):
        children = [(f"{path}[{index}]", item, typed) for index, item in enumerate(value)]
    elif isinstance(value, Mapping):
        for key in value:
            if not isinstance(key, str):
                yield f"{path}[{key!r}]", "its key is not a string"
        children = [(f"{path}[{key!r}]", item, typed and depth > 0) for key, item in value.items()]
    elif kind in _ATOMS:
        try:
            if decode(encode(value)) != value:
                yield path, f"JSON has no {value!r}"
        except ValueError as error:
            yield path, str(error)
    elif not (typed and isinstance(value, Enum)):
        yield path, f"JSON has no {kind.__name__}"
    for child_path, child, child_typed in children:
        yield from _faults(child, child_path, child_typed, depth + 1)
