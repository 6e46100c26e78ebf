"""Reads the classes that a guard's or an action's annotations name."""

import inspect
from collections.abc import Callable
from functools import cache
from types import SimpleNamespace, UnionType
from typing import Any, Union, get_args, get_origin, get_type_hints

from typing_extensions import is_typeddict

CONTEXT, PAYLOAD, RETURN = 0, 1, 2
"""The places of a rule's annotations."""


@cache
def parameter_names(rule: Callable[..., Any]) -> tuple[str, ...]:
    """Kept, since a chart uses one rule in many transitions."""
    return tuple(inspect.signature(rule).parameters)


def annotated_classes(rule: Callable[..., Any], place: int, deep: bool = False) -> set[type]:
    """Empty if the annotation is missing, allows anything, or names what is not yet defined.

    Args:
        deep: Whether to take the items of a container, such as `list[Call]`, in place of it.
    """
    name = (*parameter_names(rule), "return")[place]
    rule = inspect.unwrap(rule)
    # One at a time, so that a name which cannot be resolved spoils no other annotation.
    alone = SimpleNamespace(__annotations__={name: rule.__annotations__.get(name, Any)})
    try:
        return _classes(get_type_hints(alone, rule.__globals__)[name], deep)
    except (NameError, AttributeError, TypeError, SyntaxError):
        return set()


def _classes(annotation: Any, deep: bool) -> set[type]:
    origin = get_origin(annotation)
    if origin in (Union, UnionType) or (deep and origin in (list, tuple)):
        return {kind for each in get_args(annotation) for kind in _classes(each, deep)}
    kind = dict if is_typeddict(annotation) else origin or annotation
    return {kind} if isinstance(kind, type) and kind not in (Any, object, type(None)) else set()
