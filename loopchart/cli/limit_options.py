"""The limit flags. The run commands, `resume` and `prove` all take the same ones."""

from collections.abc import Callable
from typing import Any, NamedTuple

import attrs
import click

from loopchart.cli.options import COUNT, DOLLARS, DURATION_MS, F, together
from loopchart.engine import Machine
from loopchart.engine.amounts import format_duration
from loopchart.engine.errors import ConfigError
from loopchart.engine.execution import Execution
from loopchart.machines.turns.budget import DEFAULT_TIME_MS, TIME


class _Flag(NamedTuple):
    type: Any
    fields: tuple[str, ...]  # what machines call this limit
    help: str


_FLAGS = {
    "max_iterations": _Flag(COUNT, ("max_iterations",), "The most turns of the agent."),
    "max_attempts": _Flag(
        COUNT, ("validator_retry_max",), "The most rejections and faults, counted together."
    ),
    "max_tokens": _Flag(COUNT, ("budget_tokens", "max_tokens"), "Tokens in all, such as 200k."),
    "max_cost": _Flag(DOLLARS, ("budget_cost_usd", "max_cost_usd"), "Dollars in all."),
    "timeout": _Flag(
        DURATION_MS, ("total_timeout_ms", "max_time_ms"), "Running time in all, such as 6h."
    ),
    "max_parallel": _Flag(COUNT, ("max_parallel",), "The most nodes of a graph that run at once."),
}


def _field(machine: type[Machine[Any]], flag: str) -> "attrs.Attribute[Any] | None":
    fields = attrs.fields_dict(machine) if attrs.has(machine) else {}
    return next((fields[name] for name in _FLAGS[flag].fields if name in fields), None)


def limit_options(machine: type[Machine[Any]] | None = None, **defaults: int) -> Callable[[F], F]:
    """The flags for this machine's limits, or all of them. `defaults` are a command's own."""
    options = []
    for name, flag in _FLAGS.items():
        field = None if machine is None else _field(machine, name)
        if machine is None or field is not None:
            default = defaults.get(name) or getattr(field, "default", None)
            if field is not None and field.name == TIME:
                default = format_duration(DEFAULT_TIME_MS)
            shown = f"  [default: {default}]" if isinstance(default, int | str) else ""
            options.append(click.option(_spelling(name), type=flag.type, help=flag.help + shown))
    return together(*options)


def doubled_limit(run: Execution[Any], field: str) -> str:
    """The flag that gives twice the limit, or twice the spend if a call overshot it."""
    name = _flag_of(field)
    spent = run.root.context.spent
    used = {"max_tokens": spent.tokens, "max_cost": spent.cost_usd, "timeout": run.elapsed_ms}
    value = 2 * max(getattr(run.machine, field), used.get(name, 0))
    return _as_typed(name, value)


def require_raised(machine: Machine[Any], limits: dict[str, Any]) -> None:
    """The engine would refuse these too, but in the library's names and units."""
    for field, new in limits.items():
        name, old = _flag_of(field), getattr(machine, field)
        if old is None:
            raise ConfigError(f"this run has no {_spelling(name)} to raise")
        if new <= old:
            raise ConfigError(f"this run has {_as_typed(name, old)}, which can only be raised")


def _flag_of(field: str) -> str:
    return next(name for name, flag in _FLAGS.items() if field in flag.fields)


def _as_typed(name: str, value: float) -> str:
    typed = format_duration(value) if name == "timeout" else f"{round(value, 6):f}".rstrip("0")
    return f"{_spelling(name)} {typed.removesuffix('.')}"


def _spelling(name: str) -> str:
    return "--" + name.replace("_", "-")


def limits_given(machine: type[Machine[Any]], options: dict[str, Any]) -> dict[str, Any]:
    """The limits among a command's options, under the machine's own names for them."""
    limits = {}
    for name in _FLAGS:
        if options.get(name) is not None:
            if (field := _field(machine, name)) is None:
                raise ConfigError(f"{_spelling(name)} is no limit of {machine.name}")
            limits[field.name] = options[name]
    return limits
