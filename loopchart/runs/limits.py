"""The limits that a person can raise, by their flags and by the machines' own names for them."""

from typing import Any

from loopchart.engine import Machine
from loopchart.engine.amounts import format_duration
from loopchart.engine.errors import EventRefused
from loopchart.engine.execution import Execution

LIMIT_FIELDS = {
    "max_iterations": ("max_iterations",),
    "max_attempts": ("validator_retry_max",),
    "max_tokens": ("budget_tokens", "max_tokens"),
    "max_cost": ("budget_cost_usd", "max_cost_usd"),
    "max_time": ("total_timeout_ms", "max_time_ms"),
    "max_parallel": ("max_parallel",),
}
_NAMES = {field: name for name, fields in LIMIT_FIELDS.items() for field in fields}


def limit_name(field: str) -> str:
    return _NAMES[field]


def flag_of(name: str) -> str:
    return "--" + name.replace("_", "-")


def typed_amount(field: str, value: float) -> str:
    if limit_name(field) == "max_time":
        return format_duration(value)
    return f"{round(value, 6):f}".rstrip("0").removesuffix(".")


def typed_limit(field: str, value: float) -> str:
    """Such as `--max-cost 2.5`."""
    return f"{flag_of(limit_name(field))} {typed_amount(field, value)}"


def used_of(run: Execution[Any], field: str) -> float:
    spent = run.root.context.spent
    used = {"max_tokens": spent.tokens, "max_cost": spent.cost_usd, "max_time": run.elapsed_ms}
    return used.get(limit_name(field), 0)


def doubled(run: Execution[Any], field: str) -> float:
    """Twice the limit, or twice the spend if a call overshot it."""
    return 2 * max(limits_in_force(run.machine)[field], used_of(run, field))


def require_raised(run: Execution[Any], limits: dict[str, Any]) -> None:
    """The engine would refuse these too, but in the library's names and units."""
    in_force = limits_in_force(run.machine)
    for field in limits.keys() & _NAMES.keys():
        if field not in in_force:
            raise EventRefused(f"this run has no {flag_of(limit_name(field))} to raise")
        if isinstance(limits[field], int | float) and limits[field] <= in_force[field]:
            old = typed_limit(field, in_force[field])
            raise EventRefused(f"this run has {old}, which can only be raised")


def limits_in_force(machine: Machine[Any]) -> dict[str, float]:
    limits = {field: getattr(machine, field, None) for field in _NAMES}
    return {field: value for field, value in limits.items() if value is not None}
