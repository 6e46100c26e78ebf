"""The limit flags. The run commands, `resume` and `prove` all take the same ones."""

from collections.abc import Callable
from typing import Any, NamedTuple

import attrs
import click

from loopchart.cli.options import COUNT, DOLLARS, DURATION_MS, F, together
from loopchart.engine import Machine
from loopchart.engine.amounts import format_duration
from loopchart.engine.errors import ConfigError
from loopchart.machines.turns.budget import DEFAULT_TIME_MS
from loopchart.runs.limits import LIMIT_FIELDS, flag_of


class _Flag(NamedTuple):
    type: Any
    help: str
    aliases: tuple[str, ...] = ()


class _AliasedOption(click.Option):
    """Its help shows only its first name."""

    def get_help_record(self, ctx: click.Context) -> tuple[str, str] | None:
        record = super().get_help_record(ctx)
        return record and (f"{self.opts[0]} {self.make_metavar(ctx)}", record[1])


_FLAGS = {
    "max_iterations": _Flag(COUNT, "The most turns of the agent."),
    "max_attempts": _Flag(COUNT, "The most rejections and faults, counted together."),
    "max_tokens": _Flag(COUNT, "Tokens in all, such as 200k."),
    "max_cost": _Flag(DOLLARS, "Dollars in all."),
    "max_time": _Flag(DURATION_MS, "Running time in all, such as 6h.", ("--timeout",)),
    "max_parallel": _Flag(COUNT, "The most nodes or tickets that run at once."),
}


def _field(machine: type[Machine[Any]], flag: str) -> "attrs.Attribute[Any] | None":
    fields = attrs.fields_dict(machine) if attrs.has(machine) else {}
    return next((fields[name] for name in LIMIT_FIELDS[flag] if name in fields), None)


def limit_options(machine: type[Machine[Any]] | None = None, **defaults: int) -> Callable[[F], F]:
    """The flags for this machine's limits, or all of them. `defaults` are a command's own."""
    options = []
    for name, flag in _FLAGS.items():
        field = None if machine is None else _field(machine, name)
        if machine is None or field is not None:
            default = defaults.get(name) or getattr(field, "default", None)
            if field is not None and name == "max_time":
                default = format_duration(DEFAULT_TIME_MS)
            shown = f"  [default: {default}]" if isinstance(default, int | str) else ""
            names = (flag_of(name), *flag.aliases)
            options.append(
                click.option(*names, cls=_AliasedOption, type=flag.type, help=flag.help + shown)
            )
    return together(*options)


def limits_given(machine: type[Machine[Any]], options: dict[str, Any]) -> dict[str, Any]:
    """The limits among a command's options, under the machine's own names for them."""
    limits = {}
    for name in _FLAGS:
        if options.get(name) is not None:
            if (field := _field(machine, name)) is None:
                raise ConfigError(f"{flag_of(name)} is no limit of {machine.name}")
            limits[field.name] = options[name]
    return limits
