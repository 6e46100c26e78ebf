"""Takes apart and rebuilds the classes with named fields: attrs, dataclasses, pydantic models."""

import dataclasses
import inspect
import sys
from contextlib import suppress
from functools import cache, cached_property
from typing import Any

import attrs
import msgspec

from loopchart.audit.tags import EXTRA, UNSET
from loopchart.engine import Usage
from loopchart.engine.value_fields import is_model


class Struct:
    """An attrs class, a dataclass or msgspec's like. It is rebuilt by calling it, to validate it.

    Attributes:
        names: The fields that are stored.
        derived: Those of them that `__init__` does not take.
    """

    names: tuple[str, ...]
    derived: frozenset[str] = frozenset()

    def __init__(self, kind: Any) -> None:
        self.kind = kind
        # For each field: its argument's name, and whether a converter has the last word on it.
        if attrs.has(kind):
            fields = [
                (each.name, each.init and each.alias, each.converter is not None)
                for each in attrs.fields(kind)
                if each.init or each.eq
            ]
            self.is_frozen = kind.__setattr__ is Usage.__setattr__  # as all frozen ones have
        elif issubclass(kind, msgspec.Struct):
            fields = [(name, name, False) for name in kind.__struct_fields__]
            self.is_frozen = kind.__struct_config__.frozen
        else:
            fields = [
                (each.name, each.init and each.name, False)
                for each in dataclasses.fields(kind)
                if each.init or each.compare
            ]
            self.is_frozen = kind.__dataclass_params__.frozen
        self.names = tuple(name for name, _, _ in fields)
        self._arguments = {name: argument for name, argument, _ in fields if argument}
        self.derived = frozenset(self.names - self._arguments.keys())
        parameters = inspect.signature(kind).parameters
        self._has_own_init = parameters.keys() != set(self._arguments.values())
        self._required = {
            name
            for name, argument in self._arguments.items()
            if argument in parameters and parameters[argument].default is inspect.Parameter.empty
        }
        # What __init__ may have changed a second time is put back as it was stored.
        is_adjusted = hasattr(kind, "__post_init__") or hasattr(kind, "__attrs_post_init__")
        self._put_back = [
            name
            for name, argument, converts in fields
            if self._has_own_init or not argument or (is_adjusted and not converts)
        ]
        self._takes_fields = not self._put_back and self.names == tuple(self._arguments.values())

    @cached_property
    def private(self) -> list[str]:
        return [name for name in self.names if name.startswith("_")]

    def take_apart(self, value: Any) -> dict[str, Any]:
        if self.derived:
            return {name: getattr(value, name) for name in self.names if hasattr(value, name)}
        return {name: getattr(value, name) for name in self.names}

    def build(self, fields: dict[str, Any]) -> Any:
        if not self._required <= fields.keys():
            raise ValueError(f"{min(self._required - fields.keys())!r} is missing")
        if self._takes_fields:
            return self.kind(**fields)
        if self._has_own_init:
            value: Any = object.__new__(self.kind)
            fields = _plain_defaults(self.kind) | fields
        else:
            arguments = self._arguments
            value = self.kind(**{arguments[n]: v for n, v in fields.items() if n in arguments})
        for name in self._put_back:
            if name in fields:
                object.__setattr__(value, name, fields[name])
        return value


@cache
def _plain_defaults(kind: Any) -> dict[str, Any]:
    """For fields that a class has gained since a value was stored, where no __init__ gives them."""
    fields = attrs.fields(kind) if attrs.has(kind) else ()
    unset: Any = (type(attrs.NOTHING), attrs.Factory)
    return {each.name: each.default for each in fields if not isinstance(each.default, unset)}


class Model(Struct):
    """A pydantic model. It is rebuilt as pickle would, with no validation and so no schema.

    An SDK's responses are not validated when they are made, and often would not pass.
    """

    def __init__(self, kind: Any) -> None:
        self.kind = kind
        self._fields = kind.model_fields
        self._private_attributes = kind.__private_attributes__
        self.is_frozen = bool(kind.model_config.get("frozen")) and not self._private_attributes
        self._allows_extra = kind.model_config.get("extra") == "allow"
        self._none_by_default = {n for n, each in self._fields.items() if each.default is None}
        self.names = (*self._fields, *self._private_attributes, EXTRA, UNSET)

    def take_apart(self, value: Any) -> dict[str, Any]:
        given, held = value.__pydantic_fields_set__, value.__dict__
        fields = {name: held[name] for name in self._fields if name in held}
        unset = []  # which matters, since SDKs leave these out when they send a model back
        for name in [name for name in fields if name not in given]:
            if fields[name] is None and name in self._none_by_default:
                del fields[name]
            else:
                unset.append(name)
        if self._private_attributes:
            fields |= value.__pydantic_private__ or {}
        if value.__pydantic_extra__:
            fields[EXTRA] = value.__pydantic_extra__
        if unset:
            fields[UNSET] = unset
        return fields

    def build(self, fields: dict[str, Any]) -> Any:
        held: dict[str, Any] = {}
        for name, field in self._fields.items():
            if name in fields:
                held[name] = fields[name]
            elif name in self._none_by_default:
                held[name] = None
            elif field.is_required():
                raise ValueError(f"{name!r} is missing")
            else:
                held[name] = field.get_default(call_default_factory=True, validated_data=held)
        private = {name: fields[name] for name in self._private_attributes if name in fields}
        for name in self._private_attributes.keys() - private.keys():
            if (default := self._private_attributes[name].get_default()) is not _undefined():
                private[name] = default
        extra = fields.get(EXTRA, {} if self._allows_extra else None)
        given = fields.keys() & held.keys() - set(fields.get(UNSET, ())) | set(extra or ())
        value: Any = object.__new__(self.kind)
        value.__setstate__(
            {
                "__dict__": held,
                "__pydantic_fields_set__": given,
                "__pydantic_extra__": extra,
                "__pydantic_private__": private if self._private_attributes else None,
            }
        )
        return value


@cache
def struct_of(kind: type) -> Struct | None:
    if is_model(kind):
        return Model(kind)
    if attrs.has(kind) or dataclasses.is_dataclass(kind) or issubclass(kind, msgspec.Struct):
        with suppress(ValueError):  # it has no signature
            return Struct(kind)
    return None


def _undefined() -> object:
    return sys.modules["pydantic_core"].PydanticUndefined
