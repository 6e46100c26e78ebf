"""Turns the RUN and MACHINE that people type into a log and a machine."""

import os
import sys
from collections.abc import Callable
from importlib import import_module
from pathlib import Path
from traceback import extract_tb
from types import ModuleType
from typing import Any, TypeGuard, TypeVar

import click

from loopchart import workflow
from loopchart.catalog import BUILT_IN, machine_finder
from loopchart.engine import Machine
from loopchart.engine.errors import ConfigError, LoopchartError, describe_error, suggest

T = TypeVar("T")


def is_workflow_file(name: str) -> bool:
    return name.lower().endswith(".toml")


def find_machine(name: str) -> Machine[Any]:
    """A built-in machine, a workflow file, or `module:Name` for a class or an instance."""
    if is_workflow_file(name):
        return workflow.load_workflow(name).graph
    found = _import_machine(name)
    return found.example() if isinstance(found, type) else found


def _import_machine(name: str) -> Machine[Any] | type[Machine[Any]]:
    if name in BUILT_IN:
        return machine_finder(None)(name)
    source, _, attribute = name.partition(":")
    if not attribute and not source.endswith(".py"):
        raise ConfigError(
            f"no machine is named {name!r}{suggest(name, BUILT_IN)}; give one of "
            f"{', '.join(BUILT_IN)}, a workflow file, or module:Class"
        )
    return import_named(name, is_machine, "a Machine", "class with `chart = ...`")


def import_named(name: str, fits: Callable[[object], TypeGuard[T]], wanted: str, example: str) -> T:
    """What `module:Name` names. If that does not fit, the error lists what would."""
    source, _, attribute = name.partition(":")
    module = _import_module(source)
    found: object = module
    for key in attribute.split("."):
        found = getattr(found, key, None)
    if fits(found):
        return found
    own = [f"{source}:{key}" for key, value in vars(module).items() if fits(value)]
    choices = f"name one of {', '.join(own)}" if own else f"it has no {example}"
    raise ConfigError(f"{name} is not {wanted}; {choices}")


def is_machine(value: object) -> TypeGuard[Machine[Any] | type[Machine[Any]]]:
    kind = value if isinstance(value, type) else type(value)
    return issubclass(kind, Machine) and kind is not Machine


def _import_module(source: str) -> ModuleType:
    """A dotted name, or a file's path."""
    folders = [os.getcwd()]
    dotted = source.removesuffix(".py").replace("/", ".")
    if source.endswith(".py"):
        folders.append(os.path.dirname(os.path.abspath(source)))
        if not all(part.isidentifier() for part in dotted.split(".")):
            folders.reverse()
            dotted = Path(source).stem
    sys.path[:0] = folders
    try:
        return import_module(dotted)
    except LoopchartError:
        raise
    except Exception as error:
        bodies = [each for each in extract_tb(error.__traceback__) if each.name == "<module>"]
        place = f" ({bodies[0].filename}, line {bodies[0].lineno})" if bodies else ""
        raise ConfigError(f"cannot load {source}{place}: {describe_error(error)}") from None


def _machine_classes(
    _ctx: click.Context, _option: click.Parameter, names: tuple[str, ...]
) -> list[type[Machine[Any]]]:
    found = [_import_machine(name) for name in names]
    return [each if isinstance(each, type) else type(each) for each in found]


own_machines = click.option(
    "--machine",
    "machines",
    metavar="MODULE:CLASS",
    multiple=True,
    callback=_machine_classes,
    help="The class of a machine of your own that the log was written by.",
)


def _is_class(value: object) -> TypeGuard[type]:
    return isinstance(value, type)


own_types = click.option(
    "--type",
    "types",
    metavar="MODULE:CLASS",
    multiple=True,
    callback=lambda _ctx, _option, names: [
        import_named(name, _is_class, "a class", "class") for name in names
    ],
    help="A class of your own that the log's values are of.",
)
