"""Quicker ways to make frozen attrs values, for those that a loop makes at every step.

Left to attrs, making them takes longer than the step itself.
"""

from collections.abc import Callable
from functools import wraps
from typing import Any, ParamSpec, TypeVar

from attrs import fields, make_class

from loopchart.engine import checks

P = ParamSpec("P")
T = TypeVar("T")

_SURE_TO_PASS: dict[object, type] = {checks.text: str, checks.flag: bool}


def unchecked(frozen_class: Callable[P, T]) -> Callable[P, T]:
    """A constructor for the loop's own use. It takes every field, and checks and converts none.

    It fills in an instance of a mutable subclass, and then makes that one of the frozen class.
    """
    kind: Any = frozen_class

    def freeze(instance: object) -> None:
        instance.__class__ = kind

    names = [each.name for each in fields(kind)]
    hook = {"__attrs_post_init__": freeze}
    mutable: Any = make_class("Mutable", names, class_body=hook, eq=False, repr=False)
    body = {
        "__slots__": (),
        "__init__": mutable.__init__,
        "__setattr__": object.__setattr__,
        "__delattr__": object.__delattr__,
    }
    return type(f"New{kind.__name__}", (kind,), body | hook)


def sparse(cls: type[T]) -> type[T]:
    """For a wide class, without slots, of which most callers set only a few fields.

    Its defaults stand on the class, so only what is passed by keyword is checked and stored.
    """
    attributes = {each.name: each for each in fields(cls)}  # type: ignore[arg-type]
    for each in attributes.values():
        setattr(cls, each.name, each.default)
    sure_types = {name: _SURE_TO_PASS.get(each.validator) for name, each in attributes.items()}
    set_every_field, put = cls.__init__, object.__setattr__

    @wraps(set_every_field)
    def set_given_fields(self: T, *args: Any, **given: Any) -> None:
        if args:
            return set_every_field(self, *args, **given)
        for name, value in given.items():
            if type(value) is not sure_types.get(name):
                if (attribute := attributes.get(name)) is None:
                    return set_every_field(self, **given)  # for Python's own error
                if attribute.converter is not None:
                    value = attribute.converter(value)
                if attribute.validator is not None:
                    attribute.validator(self, attribute, value)
            put(self, name, value)
        return None

    cls.__init__ = set_given_fields  # type: ignore[assignment]
    return cls
