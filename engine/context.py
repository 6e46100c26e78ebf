"""What a run remembers."""

from collections.abc import Iterator
from copy import deepcopy
from dataclasses import Field, is_dataclass
from typing import Any, Generic, TypeVar

from attrs import asdict, define, field, frozen

from loopchart.engine.errors import ChartError
from loopchart.engine.usage import Spend
from loopchart.engine.value_fields import field_names, is_model

Config = TypeVar("Config")


@define(slots=False)  # a pydantic model cannot derive from a class with slots
class Context(Generic[Config]):
    """What a run remembers. Subclass it to add fields, which actions update in place.

    The subclass is an attrs class, a dataclass or a pydantic model, and its fields have defaults.
    The step keeps these up to date before any guard runs.

    Attributes:
        now_ms: The event's time, in milliseconds since the epoch.
        elapsed_ms: Running time so far. Pauses and the gaps between resumes are left out.
        spent: The usage of every call so far, late and nested ones included.
    """

    config: Config
    now_ms: int = field(default=0, kw_only=True)
    elapsed_ms: int = field(default=0, kw_only=True)
    spent: Spend = field(default=Spend(), kw_only=True)


@frozen(slots=False)  # so that a web framework can turn it into JSON
class RunResult:
    """What a machine returns if it defines no `result`: its state, and its context's own fields."""

    status: str
    values: dict[str, Any]


def new_context(kind: Any, config: object) -> Context[Any]:
    """Only attrs passes the fields of `Context` on to a subclass's constructor."""
    context: Context[Any]
    try:
        if is_model(kind):
            context = kind.model_construct(**asdict(Context(config), recurse=False))
        elif is_dataclass(kind):
            context = object.__new__(kind)  # type: ignore[arg-type]
            Context.__init__(context, config)
            type(context).__init__(context)  # type: ignore[call-arg]
        else:
            context = kind(config)
        context.now_ms = 0
    except (TypeError, AttributeError) as error:
        why = "a context cannot be frozen, and each of its fields needs a default"
        raise ChartError(f"cannot make a {kind.__name__} ({error}); {why}") from error
    if context.config is not config or type(context.spent) is not Spend:
        raise ChartError(f"every context has `config` and `spent`; rename that of {kind.__name__}")
    return context


def shared_values(kind: type) -> Iterator[str]:
    """A fault for each list or field that was left on the class, where all runs would share it."""
    for base in kind.__mro__:
        for name, value in vars(base).items():
            is_field = isinstance(value, Field | type(field()))
            is_empty = isinstance(value, list | dict | set) and not value
            if not name.startswith(("_", "model_")) and (is_field or is_empty):
                yield (
                    f"all runs would share {base.__name__}.{name}. Make the class a dataclass, "
                    "and that an annotated field with a `default_factory`"
                )


def own_values(context: Context[Any]) -> dict[str, Any]:
    """A copy, which later steps leave as it is."""
    names = dict.fromkeys([*field_names(type(context)), *vars(context)])
    common = field_names(Context)
    return {name: deepcopy(getattr(context, name)) for name in names if name not in common}
