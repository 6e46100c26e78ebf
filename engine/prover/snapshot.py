"""Puts a run back as it was, in place. That costs a small fraction of a deep copy."""

from collections import deque
from collections.abc import Iterable
from enum import Enum
from functools import cache
from types import FunctionType, ModuleType
from typing import Any

from attrs import has

from loopchart.engine.table import Shared

_CHANGELESS = (str, bytes, int, float, type(None), Enum, Shared, type, FunctionType, ModuleType)
_CONTAINERS = (dict, list, set, deque)
_UNSET = object()
_exhaust = deque[object](maxlen=0).extend


class Snapshot:
    """Every slot and container that can be reached from an object, with what it held."""

    __slots__ = ("containers", "names", "owners", "values")

    def __init__(self) -> None:
        self.owners: list[object] = []
        self.names: list[str] = []
        self.values: list[object] = []
        self.containers: list[tuple[Any, Any]] = []

    def restore(self) -> None:
        _exhaust(map(setattr, self.owners, self.names, self.values))
        for container, contents in self.containers:
            container.clear()
            if contents:
                (container.extend if type(contents) is tuple else container.update)(contents)


class Camera:
    """Takes snapshots, and learns on the way which values it need never look into again."""

    def __init__(self) -> None:
        self._changeless_types: set[type] = set()
        self._changeless: dict[int, object] = {}  # holding each keeps its id from being reused

    def take(self, root: object) -> Snapshot:
        snapshot = Snapshot()
        self._visit((root,), snapshot, set())
        return snapshot

    def _visit(self, values: Iterable[object], snapshot: Snapshot, seen: set[int]) -> bool:
        """Whether any of the values can change."""
        can_change, plain = False, self._changeless_types
        for value in values:
            if type(value) in plain or (identity := id(value)) in self._changeless:
                continue
            if identity in seen:
                can_change = True
            elif isinstance(value, _CHANGELESS):
                plain.add(type(value))
            else:
                seen.add(identity)
                if self._record(value, snapshot, seen):
                    can_change = True
                else:
                    self._changeless[identity] = value
        return can_change

    def _record(self, value: Any, snapshot: Snapshot, seen: set[int]) -> bool:
        if isinstance(value, tuple | frozenset):
            return self._visit(value, snapshot, seen)
        if isinstance(value, _CONTAINERS):
            contents = value.copy() if isinstance(value, dict | set) else tuple(value)
            snapshot.containers.append((value, contents))
            self._visit(value.values() if isinstance(value, dict) else value, snapshot, seen)
            return True
        kind: type = type(value)
        names, is_frozen = _layout(kind)
        held = [getattr(value, name, _UNSET) for name in names]
        attributes = getattr(value, "__dict__", None)
        if is_frozen:
            return self._visit([*held, *(attributes or {}).values()], snapshot, seen)
        if any(each is _UNSET for each in held):
            names = tuple(name for name in names if hasattr(value, name))
            held = [each for each in held if each is not _UNSET]
        snapshot.owners += [value] * len(names)
        snapshot.names += names
        snapshot.values += held
        self._visit(held if attributes is None else [*held, attributes], snapshot, seen)
        return bool(names) or attributes is not None


@cache
def _layout(kind: type) -> tuple[tuple[str, ...], bool]:
    """A class's slots, and whether it is frozen."""
    slots = (name for base in kind.__mro__ for name in vars(base).get("__slots__", ()))
    declared: Any = kind
    if has(kind):
        is_frozen = declared.__attrs_props__.is_frozen
    else:
        is_frozen = getattr(getattr(kind, "__dataclass_params__", None), "frozen", False)
    return tuple(name for name in slots if not name.startswith("__")), is_frozen
