"""Chooses the picture of a machine, a run or a log."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from loopchart.audit.reader import LogReader
from loopchart.diagrams.chart import chart_picture
from loopchart.diagrams.picture import Picture
from loopchart.diagrams.trace import Trace
from loopchart.diagrams.workflow import read_workflow, workflow_picture
from loopchart.engine import Machine
from loopchart.engine.errors import ConfigError, suggest
from loopchart.engine.execution import Execution
from loopchart.engine.outline import Outline


def machine_picture(
    machine: Machine[Any], chart: str | None, states: Mapping[str | None, str]
) -> Picture:
    """`states` has the state of each part of a run, with the root's under None."""
    charts = machine.outlines()
    if chart is None and (workflow := _workflow(charts, machine, states)):
        return workflow
    index = _index_of(chart, charts)
    if index == 0:
        return chart_picture(charts[0], current=states.get(None), legend=machine.legend())
    return chart_picture(charts[index])


def run_picture(run: Execution[Any], chart: str | None) -> Picture:
    states = {name: part.state.name for name, part in run.parts.items()}
    return machine_picture(run.machine, chart, states)


def log_picture(log: Path, chart: str | None) -> Picture:
    with LogReader(log) as reader:
        header, trace = reader.header, Trace(reader.header)
        for record in reader:
            trace.follow(record)
    if chart is None and (workflow := _workflow(header.charts, header.config, trace.states)):
        return workflow
    index = _index_of(chart, header.charts)
    current = trace.states[None] if index == 0 else None
    return chart_picture(header.charts[index], current=current, counts=trace.counts[index])


def _workflow(
    charts: Sequence[Outline], config: Any, states: Mapping[str | None, str]
) -> Picture | None:
    if (workflow := read_workflow(charts, config)) is None:
        return None
    nodes, lifecycle = workflow.nodes, charts[workflow.chart]
    statuses = {node.id: states.get(node.id, lifecycle.initial) for node in nodes if states}
    return workflow_picture(nodes, statuses, lifecycle.states)


def _index_of(chart: str | None, charts: Sequence[Outline]) -> int:
    names = [each.name for each in charts]
    if chart is not None and chart not in names:
        raise ConfigError(
            f"{names[0]} has no chart {chart!r}{suggest(chart, names)}; it has: {', '.join(names)}"
        )
    return 0 if chart is None else names.index(chart)
