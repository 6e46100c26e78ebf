"""What an annotation says of a value: the cases that it can be, and the fields of a class."""

import dataclasses
from collections.abc import Callable
from contextlib import suppress
from enum import Enum, Flag
from functools import cache
from math import inf
from types import NoneType, SimpleNamespace, UnionType
from typing import (
    Annotated,
    Any,
    Literal,
    NamedTuple,
    TypeVar,
    Union,
    get_args,
    get_origin,
    get_type_hints,
)

import attrs

from loopchart.engine.value_fields import field_names, is_model


class Exactly(NamedTuple):
    """A case that is one value. Any other case is an annotation, such as `str` or `list[int]`."""

    value: Any


Cases = tuple[Any, ...]
ANYTHING: Cases = (object,)
NONE = Exactly(None)
T = TypeVar("T")


def cached(of_class: Callable[[Any], T]) -> Callable[[Any], T]:
    """`cache`, under which mypy does not know that a class is hashable."""
    return cache(of_class)


def cases_of(annotation: Any) -> Cases:
    origin = get_origin(annotation)
    if origin is Annotated:
        return cases_of(get_args(annotation)[0])
    if origin is Union or origin is UnionType:
        return tuple(case for each in get_args(annotation) for case in cases_of(each))
    if origin is Literal:
        return tuple(map(Exactly, get_args(annotation)))
    if annotation is None or annotation is NoneType:
        return (NONE,)
    if annotation is bool:
        return Exactly(False), Exactly(True)
    if annotation is Any or not isinstance(origin or annotation, type):
        return ANYTHING
    if origin is None and issubclass(annotation, Enum) and not issubclass(annotation, Flag):
        return tuple(map(Exactly, annotation))
    return (annotation,)


def class_of(case: Any) -> Any:
    return type(case.value) if type(case) is Exactly else get_origin(case) or case


def element_cases(cases: Cases) -> Cases:
    """Those of what a loop over such a value gets."""
    args = get_args(cases[0]) if len(cases) == 1 and type(cases[0]) is not Exactly else ()
    return cases_of(args[0]) if len(args) == 1 or args[1:] == (...,) else ANYTHING


@cached
def fields_of(kind: Any) -> dict[str, Cases] | None:
    """None unless it is an attrs class, a dataclass, a pydantic model or a named tuple."""
    if is_model(kind):
        return {name: cases_of(each.annotation) for name, each in kind.model_fields.items()}
    if attrs.has(kind) or dataclasses.is_dataclass(kind):
        names = field_names(kind)
    elif issubclass(kind, tuple) and hasattr(kind, "_fields"):
        names = list(kind._fields)
    else:
        return None
    return {name: cases_of(_annotation(kind, name)) for name in names}


def _annotation(kind: type, name: str) -> Any:
    """One at a time, so that a name that cannot be found costs only its own field."""
    for base in kind.__mro__:
        if name in (own := getattr(base, "__annotations__", {})):
            with suppress(Exception):
                body = {"__annotations__": {name: own[name]}, "__module__": base.__module__}
                return get_type_hints(type("Field", (), body))[name]
            break
    return Any


@cache
def range_of(kind: Any, name: str) -> tuple[float, float]:
    """What attrs' validators or pydantic's constraints, such as `le`, allow in a field."""
    limits: list[Any] = []
    if attrs.has(kind) and name in attrs.fields_dict(kind):
        validator = attrs.fields_dict(kind)[name].validator
        signs = {">": "gt", ">=": "ge", "<": "lt", "<=": "le"}
        for each in getattr(validator, "_validators", [validator]):
            if (sign := getattr(each, "compare_op", None)) in signs:
                limits.append(SimpleNamespace(**{signs[sign]: each.bound}))
    elif is_model(kind):
        limits = kind.model_fields[name].metadata

    def bounds(*names: str) -> list[float]:
        found = (getattr(each, name, None) for each in limits for name in names)
        return [each for each in found if isinstance(each, int | float)]

    return max(bounds("gt", "ge"), default=-inf), min(bounds("lt", "le"), default=inf)


def is_converted(kind: Any, name: str) -> bool:
    """Whether the field may get another value than the one assigned to it."""
    if is_model(kind):
        return bool(kind.model_config.get("validate_assignment"))
    return any(
        each.name == name and each.converter for each in getattr(kind, "__attrs_attrs__", ())
    )


@cache
def is_mutable_record(kind: Any) -> bool:
    if fields_of(kind) is None or issubclass(kind, tuple):
        return False
    if is_model(kind):
        return not kind.model_config.get("frozen")
    if dataclasses.is_dataclass(kind):
        return not kind.__dataclass_params__.frozen  # type: ignore[union-attr]
    return "__attrs_attrs__" not in vars(kind) or not attrs.inspect(kind).is_frozen


def assembled(kind: Any, values: dict[str, Any]) -> Any:
    """An instance with these fields, which no validator has seen."""
    if issubclass(kind, tuple):
        return tuple.__new__(kind, values.values())
    if hasattr(kind, "model_construct"):
        return kind.model_construct(**values)
    record = object.__new__(kind)
    for name, value in values.items():
        object.__setattr__(record, name, value)
    return record
