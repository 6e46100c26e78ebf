"""Quicker ways to make frozen attrs values, for those that a loop makes at every step.

Left to attrs, making them takes longer than the step itself.
"""

from collections.abc import Callable
from functools import wraps
from typing import Any, ParamSpec, TypeVar

from attrs import fields, make_class

P = ParamSpec("P")
T = TypeVar("T")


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
    set_every_field = cls.__init__

    @wraps(set_every_field)
    def set_given_fields(self: T, *args: Any, **given: Any) -> None:
        if args or not given.keys() <= attributes.keys():
            set_every_field(self, *args, **given)
            return
        for name, value in given.items():
            attribute = attributes[name]
            if attribute.converter is not None:
                value = attribute.converter(value)
            if attribute.validator is not None:
                attribute.validator(self, attribute, value)
            object.__setattr__(self, name, value)

    cls.__init__ = set_given_fields  # type: ignore[assignment]
    return cls
