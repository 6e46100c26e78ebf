"""Turns JSON data back into the value that it stands for. Nothing is coerced."""

from collections import defaultdict, deque
from collections.abc import Callable
from enum import Enum
from typing import Any

from loopchart.audit.annotations import ANY, ATOMS, MAPPINGS, SEQUENCES, Declared, name_of
from loopchart.audit.class_names import ClassNames
from loopchart.audit.dumping import Misfit
from loopchart.audit.errors import LogError
from loopchart.audit.scalars import scalar_of
from loopchart.audit.structs import Struct, struct_of
from loopchart.audit.tags import ITEMS, TYPE, VALUE
from loopchart.engine import Machine

FindMachine = Callable[[str], type[Machine[Any]]]
"""Gives the class for a machine's name in a log, from among those that the caller allows."""
Migrate = Callable[[type[Machine[Any]], Any], Any]
"""Brings the stored configuration of a machine of this class up to date."""


class Loader:
    """Every method raises `Misfit`, or `LogError` for a class that it was not given."""

    def __init__(self, names: ClassNames, find_machine: FindMachine) -> None:
        self._names = names
        self._find_machine = find_machine
        self.migrate: Migrate | None = None

    def load(self, data: Any, declared: Declared) -> Any:
        json_type = type(data)
        if json_type in declared.atoms:
            return data
        try:
            if json_type is dict and TYPE in data:
                return self._tagged(data, declared)
            kinds = declared.untagged.get(json_type)
            if kinds is None:
                raise Misfit(f"expected {declared}, not {data!r:.40}")
            if len(kinds) > 1:
                return self._first_fit(kinds, data, declared)
            return self._build(kinds[0], data, declared, {})
        except (Misfit, LogError, RecursionError):
            raise
        except Exception as error:  # from a validator, or from data that no writer wrote
            why = f"{error} is missing" if type(error) is KeyError else str(error)
            raise Misfit(why) from error

    def machine(self, name: str, config: Any) -> Machine[Any]:
        kind: Any = self._find_machine(name)
        self._names.add_machine(kind)
        if (struct := struct_of(kind)) is None:
            raise Misfit(f"{name} must be an attrs class, a dataclass or a pydantic model")
        if self.migrate is not None:
            config = self.migrate(kind, config)
        machine: Machine[Any] = struct.build(self._fields(kind, config, ANY))
        return machine

    def _tagged(self, data: dict[str, Any], declared: Declared) -> Any:
        if data[TYPE] == "json" and type(data[VALUE]) in ATOMS:
            return data[VALUE]
        kind = self._names.find(data[TYPE], declared)
        if VALUE not in data:
            return self._build(kind, data.get(ITEMS, data), declared, data)
        stored = data[VALUE]
        if "$escaped" in data:
            stored = stored.encode().decode("unicode_escape")
        elif issubclass(kind, float) and type(stored) is str:
            stored = float(stored)
        return self._build(kind, stored, declared, data)

    def _first_fit(self, kinds: tuple[type, ...], data: Any, declared: Declared) -> Any:
        """Format 1 told the classes of a union apart by their fields alone."""
        for kind in sorted(kinds, key=lambda kind: not _has_just(struct_of(kind), data)):
            try:
                return self._build(kind, data, declared, {})
            except (ValueError, TypeError):
                continue
        raise Misfit(f"expected {declared}, not {data!r:.40}")

    def _build(self, kind: Any, data: Any, declared: Declared, tags: dict[str, Any]) -> Any:
        json_type = type(data)
        if kind is list and json_type is list:
            return self._items(data, declared)
        if kind is Machine:
            return self.machine(data["machine"], data["config"])
        if issubclass(kind, Enum):
            return kind[data] if "$by_name" in tags else kind(data)
        if (struct := struct_of(kind)) is not None:
            return struct.build(self._fields(kind, data, declared))
        if issubclass(kind, MAPPINGS):
            entries = self._entries(data, declared)
            if issubclass(kind, defaultdict):
                factory = tags.get("$factory")
                return kind(factory and self._names.find(factory, ANY), entries)
            return entries if kind is dict else kind(entries)
        if issubclass(kind, SEQUENCES) and json_type is list:
            items = self._items(data, declared)
            if issubclass(kind, deque):
                return kind(items, tags.get("$maxlen"))
            return kind(*items) if hasattr(kind, "_fields") else kind(items)
        if (scalar := scalar_of(kind)) is not None and json_type is scalar.stored_as:
            return scalar.read(kind, data)
        raise Misfit(f"expected {name_of(kind)}, not {data!r:.40}")

    def _fields(self, kind: type, data: Any, declared: Declared) -> dict[str, Any]:
        if type(data) is not dict:
            raise Misfit(f"expected {name_of(kind)}, not {data!r:.40}")
        fields, loaded = declared.fields(kind), {}
        for name, item in data.items():
            if name in fields:
                try:
                    loaded[name] = self.load(item, fields[name])
                except Misfit as misfit:
                    raise misfit.within(f".{name}") from misfit.__cause__
            elif name != TYPE:
                raise Misfit(f"{name_of(kind)} has no field {name!r:.40}")
        return loaded

    def _items(self, data: list[Any], declared: Declared) -> list[Any]:
        items: list[Any] = []
        positions, other = declared.positions, declared.item
        try:
            for at, item in enumerate(data):
                items.append(self.load(item, positions[at] if at < len(positions) else other))
        except Misfit as misfit:
            raise misfit.within(f"[{len(items)}]") from misfit.__cause__
        return items

    def _entries(self, data: Any, declared: Declared) -> dict[Any, Any]:
        entries = {}
        of_key, keyed, other = declared.key, declared.keyed, declared.value
        for stored, item in data.items() if type(data) is dict else data:
            try:
                key = self.load(stored, of_key)
                entries[key] = self.load(item, keyed.get(key, other))
            except Misfit as misfit:
                raise misfit.within(f"[{stored!r:.40}]") from misfit.__cause__
        return entries


def _has_just(struct: Struct | None, data: Any) -> bool:
    return struct is not None and set(struct.names) - struct.derived == set(data)
