"""Treats attrs classes, dataclasses and pydantic models alike. Pydantic is never imported."""

import dataclasses
from typing import Any

import attrs


def is_model(kind: type) -> bool:
    return hasattr(kind, "__pydantic_complete__") and hasattr(kind, "model_fields")


def field_names(kind: Any) -> list[str]:
    if dataclasses.is_dataclass(kind):
        return [each.name for each in dataclasses.fields(kind)]
    return list(kind.model_fields if is_model(kind) else attrs.fields_dict(kind))


def with_fields(value: Any, changes: dict[str, Any]) -> Any:
    """A copy with some fields changed, which has been through its class's checks."""
    if dataclasses.is_dataclass(type(value)):
        return dataclasses.replace(value, **changes)
    if is_model(type(value)):
        return value.model_validate({**dict(value), **changes}, by_name=True)
    return attrs.evolve(value, **changes)
