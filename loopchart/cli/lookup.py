"""Turns the RUN and MACHINE that people type into a log and a machine."""

import os
import sys
from pathlib import Path
from pkgutil import resolve_name
from typing import Any

import click

from loopchart.catalog import BUILT_IN
from loopchart.cli import store
from loopchart.engine import Machine
from loopchart.engine.errors import ConfigError, LoopchartError, describe_error, suggest


def find_log(run: str) -> Path:
    """A log's path, `last`, or a run's id or the start of one."""
    if os.path.exists(run) and (run != "last" or os.path.isfile(run)):
        return Path(run)
    if run == "last":
        found = store.entries(Path.cwd())[:1]
    else:
        found = (run and (store.entries(Path.cwd(), run) or store.entries(None, run))) or []
    if len(found) > 1:
        raise ConfigError(f"{run!r} could be any of: {', '.join(each.run for each in found)}")
    if not found:
        missing = "this folder has no runs" if run == "last" else f"no run or log is named {run!r}"
        raise ConfigError(f"{missing}; `loopchart runs` lists the runs")
    return Path(found[0].log)


def find_machine(name: str) -> Machine[Any]:
    """A built-in machine, a workflow file, or `module:Name` for a class or an instance."""
    if name.endswith(".toml"):
        from loopchart.workflow import load_workflow

        return load_workflow(name).graph
    found = _import_machine(BUILT_IN.get(name, name))
    return found.example() if isinstance(found, type) else found


def _import_machine(name: str) -> Machine[Any] | type[Machine[Any]]:
    module, _, attribute = name.partition(":")
    if not attribute:
        raise ConfigError(
            f"no machine is named {name!r}{suggest(name, BUILT_IN)}; give one of "
            f"{', '.join(BUILT_IN)}, a workflow file, or module:Class"
        )
    if name not in BUILT_IN.values():
        sys.path.insert(0, os.getcwd())
    try:
        found = resolve_name(f"{module.removesuffix('.py').replace('/', '.')}:{attribute}")
    except LoopchartError:
        raise
    except Exception as error:
        raise ConfigError(f"cannot load {name}: {describe_error(error)}") from None
    if isinstance(found, Machine) or (isinstance(found, type) and issubclass(found, Machine)):
        return found
    raise ConfigError(f"{name} is not a Machine; name the class that has `chart = ...`")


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
