"""The rule for `Extend`: a limit can be raised, and nothing else can change."""

from typing import Any

from loopchart.engine.errors import EventRefused, suggest
from loopchart.engine.value_fields import with_fields


def with_raised_limits(machine: Any, limits: dict[str, Any]) -> Any:
    if not isinstance(limits, dict):
        raise EventRefused(f"Extend takes a dict of the new limits by name, not {limits!r:.80}")
    for name in limits:
        if name not in machine.limits:
            raise EventRefused(
                f"{machine.name} has no limit {name!r}{suggest(name, machine.limits)}; "
                f"it has: {', '.join(machine.limits) or 'none'}"
            )
    try:
        raised = with_fields(machine, limits)
    except (TypeError, ValueError) as error:
        raise EventRefused(str(error)) from None
    for name, new in limits.items():
        old = getattr(machine, name)
        if old is None:
            raise EventRefused(f"this run has no {name} to raise")
        if new is not None and not _is_above(new, old):
            raise EventRefused(f"{name} is {old} and can only be raised, not set to {new!r}")
    return raised


def _is_above(new: Any, old: Any) -> bool:
    try:
        return bool(new > old)
    except TypeError:
        return False
