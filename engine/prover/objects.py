"""What a value holds, whether it can change, and putting it back as it was."""

from collections import deque
from collections.abc import Callable, Container, Iterable, Mapping
from enum import Enum
from types import BuiltinFunctionType, FunctionType, ModuleType
from typing import Any

from loopchart.engine.prover.domains import cached, fields_of, is_mutable_record
from loopchart.engine.prover.stand_ins import ALIAS, Counter, Unknown
from loopchart.engine.table import Shared

CONTAINERS = (list, dict, set, deque, bytearray)
ATOMS = (str, bytes, int, float, type(None), Enum, type, FunctionType, BuiltinFunctionType)
_exhaust = deque[object](maxlen=0).extend


def contents(
    values: Iterable[Any], into_shared: bool = False, skip: Container[int] = ()
) -> list[Any]:
    """The values and all that they hold, but for atoms. `skip` has ids not to look into."""
    found = [each for each in values if not issubclass(type(each), ATOMS)]
    seen = set(map(id, found))
    for value in found:
        if type(value) is Unknown or id(value) in skip:
            continue
        if into_shared or not isinstance(value, Shared):
            for each in parts_of(value):
                if id(each) not in seen and not issubclass(type(each), ATOMS):
                    seen.add(id(each))
                    found.append(each)
    return found


def parts_of(value: Any) -> Iterable[Any]:
    """What a collection or an object holds."""
    return _reader(value.__class__)(value)


@cached
def _reader(kind: Any) -> Callable[[Any], Iterable[Any]]:
    if issubclass(kind, (*ATOMS, ModuleType, Unknown, Counter)):
        return lambda _value: ()
    if issubclass(kind, Mapping):
        return lambda value: (*value.keys(), *value.values())
    if issubclass(kind, (tuple, frozenset, *CONTAINERS, type({}.values()), type({}.items()))):
        return iter
    if issubclass(kind, BaseException):
        return lambda error: error.args
    names = slots_of(kind)
    return lambda value: [
        *[getattr(value, name, None) for name in names],
        *getattr(value, "__dict__", {}).values(),
    ]


@cached
def slots_of(kind: Any) -> list[str]:
    slots = (name for base in kind.__mro__ for name in vars(base).get("__slots__", ()))
    return [name for name in slots if not name.startswith("__")]


def can_change(value: Any) -> bool:
    return is_mutable(type(value))


def may_be_state(value: Any) -> bool:
    """Whether a change to the state could be made through it."""
    return ALIAS in value.depends_on if type(value) is Unknown else can_change(value)


@cached
def is_mutable(kind: Any) -> bool:
    if issubclass(kind, (*ATOMS, Shared, BaseException, ModuleType, Unknown, Counter)):
        return False
    if fields_of(kind) is not None:
        return is_mutable_record(kind)
    is_value = kind.__module__ in ("pathlib", "uuid", "fractions") or issubclass(kind, tuple)
    has_attributes = bool(kind.__dictoffset__ or slots_of(kind))
    return issubclass(kind, CONTAINERS) or (has_attributes and not is_value)


class Snapshot:
    """All that can be changed from an object, with what it holds now.

    Putting that back in place costs a small fraction of a deep copy.
    """

    def __init__(self, root: object) -> None:
        changing = [*filter(can_change, contents([root]))]
        slots = (
            (each, name, getattr(each, name))
            for each in changing
            for name in slots_of(type(each))
            if hasattr(each, name)
        )
        self._slots = [*zip(*slots, strict=True)]
        containers = [each for each in changing if isinstance(each, CONTAINERS)]
        containers += [vars(each) for each in changing if hasattr(each, "__dict__")]
        self._containers: list[tuple[Any, Any]] = [
            (each, dict(each) if isinstance(each, dict) else tuple(each)) for each in containers
        ]

    def restore(self) -> None:
        _exhaust(map(object.__setattr__, *self._slots))
        for container, items in self._containers:
            container.clear()
            if items:
                (container.update if isinstance(container, dict | set) else container.extend)(items)
