"""Turns a value into JSON data, with a tag wherever its annotation does not tell its class."""

from collections import defaultdict, deque
from collections.abc import Collection, Mapping
from enum import Enum
from math import isfinite
from typing import Any

from loopchart.audit.annotations import ANY, ATOMS, MAPPINGS, SEQUENCES, Declared, declared_fields
from loopchart.audit.class_names import ClassNames
from loopchart.audit.errors import Misfit
from loopchart.audit.format import LONG_VALUE, MAX_NESTING, encode
from loopchart.audit.nesting import TOO_DEEP
from loopchart.audit.scalars import scalar_of
from loopchart.audit.structs import Struct, struct_of
from loopchart.audit.tags import EXTRA, ITEMS, TYPE, UNSET, VALUE
from loopchart.engine import Machine
from loopchart.engine.errors import UnloggableValue

_DEEPEST = MAX_NESTING + 10  # a value lies some levels down in its event or configuration


class Dumper:
    """`dump_whole` raises `UnloggableValue`, and the other methods `Misfit`.

    `depth` counts the levels of JSON above the value.

    Attributes:
        long_texts: The hash of each long text that it has written.
    """

    def __init__(self, names: ClassNames, with_private: bool = True) -> None:
        self._with_private = with_private
        self._names = names
        self.long_texts: set[int] = set()

    def dump_whole(self, value: Any, declared: Declared) -> Any:
        try:
            return self.dump(value, declared)
        except Exception as error:
            raise refusal(value, error) from None

    def dump(self, value: Any, declared: Declared, depth: int = 0) -> Any:
        kind: Any = type(value)
        if kind is str:
            if not (value.isascii() or _is_unicode(value)):
                return {TYPE: "str", VALUE: value.encode("unicode_escape").decode(), "$escaped": 1}
            if len(value) >= LONG_VALUE:
                self.long_texts.add(hash(value))
        elif kind is float and not isfinite(value):
            return {TYPE: "float", VALUE: repr(value)}
        if kind in ATOMS:
            return value if kind in declared.atoms else {TYPE: "json", VALUE: value}
        if depth > _DEEPEST:
            raise Misfit(f"it is nested more than {MAX_NESTING} levels deep, or holds itself")
        data: Any
        beside: dict[str, Any] = {}
        if isinstance(value, Enum):
            if type(data := self.dump(value.value, ANY, depth + 1)) not in ATOMS:
                data, beside = value.name, {"$by_name": True}
        elif (struct := struct_of(kind)) is not None:
            data = self._fields(value, struct, depth + 1)
            if isinstance(value, Machine) and kind is not declared.kind:
                self._names.add_machine(kind)
                kind, data = Machine, {"machine": value.name, "config": data}
            if kind is declared.kind and EXTRA not in data and UNSET not in data:
                return data
            return {TYPE: self._names.name(kind, declared), **data}
        elif isinstance(value, MAPPINGS):
            data = self._mapping(value, declared, depth + (1 if kind is dict else 2))
            if isinstance(value, defaultdict):
                beside = self._factory(value)
            if type(data) is list:
                return {TYPE: self._names.name(kind, declared), ITEMS: data, **beside}
            if TYPE in data:
                return {TYPE: self._names.name(kind, declared), VALUE: data, **beside}
        elif isinstance(value, SEQUENCES):
            data = self._sequence(value, declared.item, depth + (1 if kind is list else 2))
            if isinstance(value, deque) and value.maxlen is not None:
                beside = {"$maxlen": value.maxlen}
        elif (scalar := scalar_of(kind)) is not None:
            if type(data := self.dump(scalar.write(value), ANY)) is dict:
                return {**data, TYPE: self._names.name(kind, declared)}
        elif isinstance(value, Machine):
            raise Misfit(f"{value.name} must be an attrs class, a dataclass or a pydantic model")
        elif isinstance(value, type):
            raise Misfit(f"it is the class {value.__name__} itself; did you mean to call it?")
        else:
            raise Misfit(f"a log has no way to store a value of the class {kind.__name__}")
        is_told = kind is (type(data) if declared.is_open else declared.kind)
        if is_told and not beside and type(data) not in declared.atoms:
            return data
        return {TYPE: self._names.name(kind, declared), VALUE: data, **beside}

    def _fields(self, value: Any, struct: Struct, depth: int) -> dict[str, Any]:
        fields, data = declared_fields(struct.kind), {}
        held = struct.take_apart(value)
        for name in () if self._with_private else struct.private:
            held.pop(name, None)
        for name, item in held.items():
            field = fields[name]
            try:
                data[name] = item if type(item) in field.verbatim else self.dump(item, field, depth)
            except Misfit as misfit:
                if name not in struct.derived:  # which __init__ may well work out again
                    raise misfit.within(f".{name}") from None
        return data

    def _sequence(self, items: Collection[Any], declared: Declared, depth: int) -> list[Any]:
        data: list[Any] = []
        try:
            for item in items:
                data.append(self.dump(item, declared, depth))
        except Misfit as misfit:
            raise misfit.within(f"[{len(data)}]") from None
        if isinstance(items, (set, frozenset)):
            data.sort(key=_in_order)
        return data

    def _mapping(self, items: Mapping[Any, Any], declared: Declared, depth: int) -> Any:
        """An object if every key is a plain text, or else a list of pairs."""
        key, of_item = None, declared.item
        try:
            if set(map(type, items)) <= {str} and _is_unicode("".join(items)):
                data = {}
                for key, item in items.items():
                    data[key] = self.dump(item, of_item, depth)
                return data
            pairs, depth = [], depth + 2
            for key, item in items.items():
                pairs.append([self.dump(key, declared.key, depth), self.dump(item, of_item, depth)])
            return pairs
        except Misfit as misfit:
            raise misfit.within(f"[{key!r:.40}]") from None

    def _factory(self, value: defaultdict[Any, Any]) -> dict[str, Any]:
        factory = value.default_factory
        if factory is not None and not isinstance(factory, type):
            raise Misfit("a defaultdict's factory must be a class, such as list")
        return {"$factory": factory and self._names.name(factory, ANY)}


def refusal(value: Any, error: Exception) -> UnloggableValue:
    path = f"{type(value).__name__}{getattr(error, 'path', '')}"[:200]
    why = TOO_DEEP if isinstance(error, RecursionError) else error
    return UnloggableValue(f"{path} cannot be logged: {why}", path, value)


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
