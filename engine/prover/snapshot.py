"""Puts a run back as it was, in place. That costs a small fraction of a deep copy."""

from collections import deque
from collections.abc import Callable, Iterable
from functools import cache
from operator import attrgetter
from types import ModuleType
from typing import Any

from loopchart.engine.prover.domains import fields_of, is_mutable_record
from loopchart.engine.prover.purity import ATOMS
from loopchart.engine.prover.stand_ins import Counter, Unknown
from loopchart.engine.table import Shared

_CHANGELESS = (*ATOMS, Shared, ModuleType, Unknown, Counter)
_TUPLE, _CONTAINER, _FROZEN, _MUTABLE = "tuple", "container", "frozen", "mutable"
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
        _exhaust(map(object.__setattr__, self.owners, self.names, self.values))
        for container, contents in self.containers:
            container.clear()
            if contents:
                (container.extend if type(contents) is tuple else container.update)(contents)


class Snapshotter:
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
        can_change, plain, changeless = False, self._changeless_types, self._changeless
        for value in values:
            if type(value) in plain or (identity := id(value)) in changeless:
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
                    changeless[identity] = value
        return can_change

    def _record(self, value: Any, snapshot: Snapshot, seen: set[int]) -> bool:
        kind: type = type(value)
        shape, names, read, has_dict = _layout(kind)
        if shape is _TUPLE:
            return self._visit(value, snapshot, seen)
        if shape is _CONTAINER:
            contents = value.copy() if isinstance(value, dict | set) else tuple(value)
            snapshot.containers.append((value, contents))
            if contents:
                self._visit(value.values() if isinstance(value, dict) else value, snapshot, seen)
            return True
        try:
            held = read(value)[2:]
        except AttributeError:
            names = tuple(name for name in names if hasattr(value, name))
            held = tuple(getattr(value, name) for name in names)
        if shape is _FROZEN:
            return self._visit((*held, *vars(value).values()) if has_dict else held, snapshot, seen)
        snapshot.owners += [value] * len(names)
        snapshot.names += names
        snapshot.values += held
        self._visit((*held, vars(value)) if has_dict else held, snapshot, seen)
        return bool(names) or has_dict


@cache
def _layout(kind: Any) -> tuple[str, tuple[str, ...], Callable[[object], Any], bool]:
    """A class's shape, its slots, a reader of them, and whether it has a `__dict__`.

    The reader gives the class twice first, so that it gives a tuple however few the slots are.
    """
    slots = (name for base in kind.__mro__ for name in vars(base).get("__slots__", ()))
    names = tuple(name for name in slots if not name.startswith("__"))
    if issubclass(kind, tuple | frozenset):
        shape = _TUPLE
    elif issubclass(kind, dict | list | set | deque):
        shape = _CONTAINER
    else:
        shape = _MUTABLE if fields_of(kind) is None or is_mutable_record(kind) else _FROZEN
    return shape, names, attrgetter("__class__", "__class__", *names), bool(kind.__dictoffset__)
