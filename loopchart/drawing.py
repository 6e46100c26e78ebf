"""Draws machines and runs, and writes a run's report."""

import os
from pathlib import Path
from typing import Any

from loopchart.diagrams.diagram import Diagram, write_file
from loopchart.diagrams.subjects import bare_picture, log_picture, machine_picture, run_picture
from loopchart.engine import Machine
from loopchart.engine.errors import ConfigError
from loopchart.engine.outline_reader import BareChart, is_bare_chart
from loopchart.run_view import RunView
from loopchart.sessions import StrPath, require_machine

Drawable = Machine[Any] | type[Machine[Any]] | RunView[Any] | BareChart | StrPath


def draw(subject: Drawable, *, chart: str | None = None) -> Diagram:
    """The diagram of a machine or its class, of a stepper or replay, or of the log at a path.

    Any python-statemachine class or instance is drawn too, whether or not it could run here.

    A `Graph` and its runs are drawn as their nodes and edges. A run has its current state
    marked; a log also shows the path taken, and needs none of its machine's code.

    Args:
        chart: Draw this one of the subject's charts instead, such as a graph's `node`.
    """
    if isinstance(subject, str | os.PathLike):
        return Diagram(log_picture(Path(subject), chart))
    if isinstance(subject, RunView):
        return Diagram(run_picture(subject._execution, chart))
    if isinstance(subject, type) and issubclass(subject, Machine):
        return Diagram(machine_picture(subject.example(), chart or subject.name, {}))
    if isinstance(subject, Machine):
        require_machine(subject)
        return Diagram(machine_picture(subject, chart, {}))
    if is_bare_chart(subject):
        return Diagram(bare_picture(subject, chart))
    raise ConfigError(
        f"expected a machine, a run, a log's path or a StateChart, not {subject!r:.80}"
    )


def write_report(log: StrPath, path: StrPath) -> None:
    """Write a run's report: one offline page, as private as the log whose text it holds."""
    # Slow to import, and drawing needs none of them.
    from loopchart.reporting.report import RunReport
    from loopchart.runs.store import RunStore
    from loopchart.runs.stored_run import StoredRun

    with RunReport(StoredRun.read(RunStore(), Path(log))) as report:
        write_file(Path(path), report.page().encode(), private=True)
