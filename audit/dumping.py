"""Turns a value into JSON data, with a tag wherever its annotation does not tell its class."""

from collections import defaultdict, deque
from collections.abc import Iterable, Mapping
from enum import Enum
from math import isfinite
from typing import Any

from loopchart.audit.annotations import ANY, ATOMS, MAPPINGS, SEQUENCES, Declared
from loopchart.audit.class_names import ClassNames
from loopchart.audit.format import MAX_NESTING, encode
from loopchart.audit.scalars import scalar_of
from loopchart.audit.structs import Struct, struct_of
from loopchart.audit.tags import EXTRA, ITEMS, TYPE, UNSET, VALUE
from loopchart.engine import Machine

_DEEPEST = MAX_NESTING + 10  # a value lies some levels down in its event or configuration


class Misfit(ValueError):
    """A part of a value cannot be stored or read. Each level that it passes adds to `path`."""

    path = ""

    def within(self, step: str) -> "Misfit":
        self.path = step + self.path
        return self


class Dumper:
    """Every method raises `Misfit`. `depth` counts the levels of JSON above the value."""

    def __init__(self, names: ClassNames, with_private: bool = True) -> None:
        self._with_private = with_private
        self._names = names
        self.machines: dict[str, type[Machine[Any]]] = {}

    def dump(self, value: Any, declared: Declared, depth: int = 0) -> Any:
        kind: Any = type(value)
        data: Any
        if kind in ATOMS:
            if kind is str:
                if not value.isascii() and not _is_unicode(value):
                    return {TYPE: "str", VALUE: _escaped(value), "$escaped": True}
            elif kind is float and not isfinite(value):
                return {TYPE: "float", VALUE: repr(value)}
            return value if kind in declared.atoms else {TYPE: "json", VALUE: value}
        if depth > _DEEPEST:
            raise Misfit(f"it is nested more than {MAX_NESTING} levels deep, or holds itself")
        if isinstance(value, Machine) and kind not in declared.classes.values():
            kind, data = Machine, self._machine(value, depth + 1)
            if kind not in declared.classes.values():
                return {TYPE: self._name(kind, declared), **data}
            return data
        if (struct := struct_of(kind)) is not None and not isinstance(value, Enum):
            data = self._fields(value, struct, declared, depth + 1)
            if declared.untagged.get(dict) == (kind,) and EXTRA not in data and UNSET not in data:
                return data
            return {TYPE: self._name(kind, declared), **data}
        beside: dict[str, Any] = {}
        if isinstance(value, Enum):
            data = self.dump(value.value, ANY, depth + 1)
            if type(data) not in ATOMS:
                return {TYPE: self._name(kind, declared), VALUE: value.name, "$by_name": True}
        elif isinstance(value, MAPPINGS):
            data = self._mapping(value, declared, depth + (1 if kind is dict else 2))
            if isinstance(value, defaultdict):
                beside = self._factory(value)
            if type(data) is list:
                return {TYPE: self._name(kind, declared), ITEMS: data, **beside}
            if TYPE in data:
                return {TYPE: self._name(kind, declared), VALUE: data, **beside}
        elif isinstance(value, SEQUENCES):
            data = self._sequence(value, declared, depth + (1 if kind is list else 2))
            if isinstance(value, deque) and value.maxlen is not None:
                beside = {"$maxlen": value.maxlen}
        elif (scalar := scalar_of(kind)) is not None:
            data = scalar.write(value)
            if type(tagged := self.dump(data, ANY)) is dict:
                return {**tagged, TYPE: self._name(kind, declared)}
        else:
            raise Misfit(f"a log has no way to store a {kind.__name__}")
        if not beside and declared.untagged.get(type(data)) == (kind,):
            return data
        return {TYPE: self._name(kind, declared), VALUE: data, **beside}

    def _name(self, kind: type, declared: Declared) -> str:
        try:
            return self._names.name(kind, declared)
        except ValueError as error:
            raise Misfit(str(error)) from None

    def _machine(self, machine: Machine[Any], depth: int) -> dict[str, Any]:
        kind: Any = type(machine)
        if (struct := struct_of(kind)) is None:
            raise Misfit(f"{machine.name} must be an attrs class, a dataclass or a pydantic model")
        if self.machines.setdefault(machine.name, kind) is not kind:
            raise Misfit(f"two machines are called {machine.name!r}; give one another `name`")
        self._names.add_machine(kind)
        return {"machine": machine.name, "config": self._fields(machine, struct, ANY, depth + 1)}

    def _fields(self, value: Any, struct: Struct, declared: Declared, depth: int) -> dict[str, Any]:
        fields, data = declared.fields(type(value)), {}
        for name, item in struct.take_apart(value).items():
            if not self._with_private and name.startswith("_"):
                continue
            try:
                data[name] = self.dump(item, fields[name], depth)
            except Misfit as misfit:
                if name not in struct.derived:  # which __init__ may well work out again
                    raise misfit.within(f".{name}") from None
        return data

    def _sequence(self, items: Iterable[Any], declared: Declared, depth: int) -> list[Any]:
        data: list[Any] = []
        positions, other = declared.positions, declared.item
        try:
            for at, item in enumerate(items):
                data.append(self.dump(item, positions[at] if at < len(positions) else other, depth))
        except Misfit as misfit:
            raise misfit.within(f"[{len(data)}]") from None
        if isinstance(items, set | frozenset):
            data.sort(key=_in_order)
        return data

    def _mapping(self, items: Mapping[Any, Any], declared: Declared, depth: int) -> Any:
        """An object if every key is stored as a string, or else a list of pairs."""
        keys, values = [], []
        of_key, keyed, other = declared.key, declared.keyed, declared.value
        has_text_keys = True
        for key, item in items.items():
            try:
                keys.append(stored := self.dump(key, of_key, depth + 2))
                if type(stored) is not str and has_text_keys:
                    has_text_keys, depth = False, depth + 2
                values.append(self.dump(item, keyed.get(key, other), depth))
            except Misfit as misfit:
                raise misfit.within(f"[{key!r:.40}]") from None
        if has_text_keys:
            return dict(zip(keys, values, strict=True))
        return list(map(list, zip(keys, values, strict=True)))

    def _factory(self, value: defaultdict[Any, Any]) -> dict[str, Any]:
        factory = value.default_factory
        if factory is not None and not isinstance(factory, type):
            raise Misfit("a defaultdict's factory must be a class, such as list")
        return {"$factory": factory and self._name(factory, ANY)}


def _in_order(data: Any) -> tuple[int, Any]:
    """A set's own order differs from one process to the next."""
    return (0, data) if type(data) in (int, float) else (1, encode(data))


def _is_unicode(text: str) -> bool:
    """False for a text with half of a surrogate pair, as a file name or a cut reply can have."""
    try:
        text.encode()
    except UnicodeError:
        return False
    return True


def _escaped(text: str) -> str:
    return text.encode("unicode_escape").decode()
