"""The limits that a person can raise, by their flags and by the machines' own names for them."""

from typing import Any

from loopchart.engine.amounts import format_duration
from loopchart.engine.execution import Execution

LIMIT_FIELDS = {
    "max_iterations": ("max_iterations",),
    "max_attempts": ("validator_retry_max",),
    "max_tokens": ("budget_tokens", "max_tokens"),
    "max_cost": ("budget_cost_usd", "max_cost_usd"),
    "max_time": ("total_timeout_ms", "max_time_ms"),
    "max_parallel": ("max_parallel",),
}


def limit_name(field: str) -> str:
    return next(name for name, fields in LIMIT_FIELDS.items() if field in fields)


def flag_of(name: str) -> str:
    return "--" + name.replace("_", "-")


def typed_amount(field: str, value: float) -> str:
    if limit_name(field) == "max_time":
        return format_duration(value)
    return f"{round(value, 6):f}".rstrip("0").removesuffix(".")


def typed_limit(field: str, value: float) -> str:
    """Such as `--max-cost 2.5`."""
    return f"{flag_of(limit_name(field))} {typed_amount(field, value)}"


def doubled(run: Execution[Any], field: str) -> float:
    """Twice the limit, or twice the spend if a call overshot it."""
    spent = run.root.context.spent
    used = {"max_tokens": spent.tokens, "max_cost": spent.cost_usd, "max_time": run.elapsed_ms}
    value: float = 2 * max(getattr(run.machine, field), used.get(limit_name(field), 0))
    return value


def limits_in_force(run: Execution[Any]) -> dict[str, float]:
    fields = (field for fields in LIMIT_FIELDS.values() for field in fields)
    limits = {field: getattr(run.machine, field, None) for field in fields}
    return {field: value for field, value in limits.items() if value is not None}
