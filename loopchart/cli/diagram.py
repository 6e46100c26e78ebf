"""`loopchart diagram`"""

import os
import sys
from contextlib import redirect_stdout
from pathlib import Path
from typing import TypeGuard

import click

from loopchart.catalog import BUILT_IN
from loopchart.cli.lookup import find_machine, import_named, is_machine, is_workflow_file
from loopchart.diagrams.diagram import FORMATS, Diagram
from loopchart.diagrams.workflow import NODE_CHART
from loopchart.drawing import Drawable, draw
from loopchart.engine import Machine
from loopchart.engine.errors import ConfigError, suggest
from loopchart.engine.outline_reader import is_bare_chart
from loopchart.runs.store import RunStore

# The built-in machine that has each built-in chart.
_MACHINE_OF = {name: name for name in BUILT_IN} | {NODE_CHART: "graph"}


@click.command()
@click.argument("subject")
@click.option(
    "--output",
    "-o",
    metavar="FILE",
    help="Write to a .svg, .png, .dot or .mmd file.  [default: standard output]",
)
@click.option(
    "--format",
    "format_name",
    type=click.Choice(FORMATS),
    help="[default: by the file's suffix, or dot]",
)
@click.option(
    "--chart", metavar="NAME", help="Draw one of a workflow's charts: graph, node, or a loop's."
)
def diagram(subject: str, output: str | None, format_name: str | None, chart: str | None) -> None:
    """Draw a machine, a chart, a workflow or a run.

    SUBJECT is auto, goal, validator, graph, node, a workflow file, module:Class, or a RUN.
    The class is a Machine, or any python-statemachine chart.
    """
    drawn = _draw(subject, chart)
    if output not in (None, "-"):
        drawn.save(Path(output), format_name)
    elif format_name == "png" and sys.stdout.isatty():
        raise ConfigError("a PNG is not for a terminal; give -o FILE")
    else:
        click.echo(drawn.to_bytes(format_name or "dot"), nl=False)


def _draw(subject: str, chart: str | None) -> Diagram:
    if subject in _MACHINE_OF:
        return draw(find_machine(_MACHINE_OF[subject]), chart=chart or subject)
    if is_workflow_file(subject):
        return draw(find_machine(subject), chart=chart)
    if subject.endswith(".py") or (":" in subject and not os.path.exists(subject)):
        with redirect_stdout(sys.stderr):  # what a module prints is no part of its diagram
            found = import_named(subject, _has_chart, "a Machine or a StateChart", "such class")
        if isinstance(found, type) and issubclass(found, Machine):
            return draw(found.example(), chart=chart)
        return draw(found, chart=chart)
    try:
        log = RunStore().find_log(subject)
    except ConfigError as error:
        machines = f"{', '.join(_MACHINE_OF)}{suggest(subject, _MACHINE_OF)}"
        raise ConfigError(f"{error}. The built-in charts are {machines}") from None
    return draw(log, chart=chart)


def _has_chart(value: object) -> TypeGuard[Drawable]:
    """The library's own base classes have no states."""
    return is_machine(value) or (is_bare_chart(value) and bool(value.states))
