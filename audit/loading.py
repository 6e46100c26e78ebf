"""Turns JSON data back into the value that it stands for. Nothing is coerced."""

from collections import defaultdict, deque
from collections.abc import Callable
from enum import Enum
from functools import cached_property
from pathlib import Path
from typing import Any

from loopchart.audit.annotations import (
    ANY,
    ATOMS,
    MAPPINGS,
    SEQUENCES,
    Declared,
    declared_as,
    declared_fields,
    name_of,
)
from loopchart.audit.class_names import ClassNames
from loopchart.audit.errors import LogError, Misfit
from loopchart.audit.scalars import scalar_of
from loopchart.audit.structs import struct_of
from loopchart.audit.tags import ITEMS, TYPE, VALUE
from loopchart.engine import Machine

Migrate = Callable[[type[Machine[Any]], Any], Any]
"""Brings the stored configuration of a machine of this class up to date."""


class Loader:
    """Raises `Misfit`, or `LogError` for a class that it was not given."""

    def __init__(self, names: ClassNames, migrate: Migrate | None = None) -> None:
        self._names = names
        self._migrate = migrate

    def load(self, data: Any, declared: Declared) -> Any:
        json_type = type(data)
        if json_type in declared.atoms:
            return data
        try:
            if json_type is dict and TYPE in data:
                return self._tagged(data, declared)
            if declared.is_open and json_type is dict:
                return {key: self.load(item, declared) for key, item in data.items()}
            if kind := json_type if declared.is_open else declared.kind:
                return self._build(kind, data, declared, {})
            if declared.is_intricate:
                return self._structure(data, declared.hint)
            raise Misfit(f"expected {declared}, not {data!r:.40}")
        except (Misfit, LogError, RecursionError):
            raise
        except Exception as error:  # from a validator, or from data that no writer wrote
            why = f"{error} is missing" if type(error) is KeyError else str(error)
            raise Misfit(why) from error

    @cached_property
    def _structure(self) -> Callable[[Any, Any], Any]:
        """For data with no tag where we would write one: from format 1, a migration or a person."""
        from cattrs import Converter  # slow to import, and seldom needed

        def load(data: Any, hint: Any) -> Any:
            return self.load(data, declared_as(hint))

        converter = Converter(forbid_extra_keys=True, detailed_validation=False)
        converter.register_structure_hook_func(lambda t: not declared_as(t).is_intricate, load)
        for coerced in (str, bytes, int, float, Enum, Path):
            converter.register_structure_hook(coerced, load)
        return converter.structure

    def _tagged(self, data: dict[str, Any], declared: Declared) -> Any:
        if data[TYPE] == "json" and type(data[VALUE]) in ATOMS:
            return data[VALUE]
        kind = self._names.find(data[TYPE], declared)
        stored = data.get(VALUE, data.get(ITEMS, data))
        if "$escaped" in data:
            stored = stored.encode().decode("unicode_escape")
        elif issubclass(kind, float) and type(stored) is str:
            stored = float(stored)
        return self._build(kind, stored, declared, data)

    def _build(self, kind: Any, data: Any, declared: Declared, tags: dict[str, Any]) -> Any:
        json_type = type(data)
        if kind is Machine:
            kind = self._names.machine(data["machine"])
            data = data["config"] if self._migrate is None else self._migrate(kind, data["config"])
            json_type = type(data)
        if issubclass(kind, Enum):
            return kind[data] if "$by_name" in tags else kind(data)
        if (struct := struct_of(kind)) is not None:
            if json_type is dict:
                return struct.build(self._fields(kind, data))
        elif issubclass(kind, MAPPINGS) and (json_type is dict or ITEMS in tags):
            entries = self._entries(data, declared)
            if issubclass(kind, defaultdict):
                factory = tags.get("$factory")
                return kind(factory and self._names.find(factory, ANY), entries)
            return entries if kind is dict else kind(entries)
        elif issubclass(kind, SEQUENCES) and json_type is list:
            items = self._items(data, declared.item)
            if issubclass(kind, deque):
                return kind(items, tags.get("$maxlen"))
            return kind(*items) if hasattr(kind, "_fields") else kind(items)
        elif (scalar := scalar_of(kind)) is not None and json_type is scalar.stored_as:
            return scalar.read(kind, data)
        raise Misfit(f"expected {name_of(kind)}, not {data!r:.40}")

    def _fields(self, kind: type, data: dict[str, Any]) -> dict[str, Any]:
        fields, loaded = declared_fields(kind), {}
        for name, item in data.items():
            if (field := fields.get(name)) is not None:
                try:
                    loaded[name] = item if type(item) in field.atoms else self.load(item, field)
                except Misfit as misfit:
                    raise misfit.within(f".{name}") from misfit.__cause__
            elif name != TYPE:
                raise Misfit(f"{name_of(kind)} has no field {name!r:.40}")
        return loaded

    def _items(self, data: list[Any], declared: Declared) -> list[Any]:
        items: list[Any] = []
        try:
            for item in data:
                items.append(self.load(item, declared))
        except Misfit as misfit:
            raise misfit.within(f"[{len(items)}]") from misfit.__cause__
        return items

    def _entries(self, data: Any, declared: Declared) -> dict[Any, Any]:
        entries, of_key, of_item = {}, declared.key, declared.item
        for key, item in data.items() if type(data) is dict else data:
            try:
                entries[self.load(key, of_key)] = self.load(item, of_item)
            except Misfit as misfit:
                raise misfit.within(f"[{key!r:.40}]") from misfit.__cause__
        return entries
