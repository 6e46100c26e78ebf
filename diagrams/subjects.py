"""Chooses the picture of a machine, a bare chart, a run or a log."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from attrs import evolve

from loopchart.audit.reader import LogReader
from loopchart.diagrams.chart import chart_picture
from loopchart.diagrams.picture import Picture
from loopchart.diagrams.trace import Trace
from loopchart.diagrams.workflow import read_workflow, workflow_picture
from loopchart.engine import Machine
from loopchart.engine.errors import ConfigError, suggest
from loopchart.engine.execution import Execution
from loopchart.engine.outline import Outline
from loopchart.engine.outline_reader import BareChart, read_bare_outline


def machine_picture(
    machine: Machine[Any], chart: str | None, states: Mapping[str | None, str]
) -> Picture:
    """`states` has the state of each part of a run, with the root's under None."""
    charts = machine.outlines()
    if chart is None and (workflow := _workflow(charts, machine, states)):
        return workflow
    if (outline := _named(chart, charts)) is not charts[0]:
        return chart_picture(outline)
    return chart_picture(outline, current=[states[None]] if states else [], legend=machine.legend())


def bare_picture(bare: BareChart, chart: str | None) -> Picture:
    outline, titles, current = read_bare_outline(bare)
    return chart_picture(_named(chart, [outline]), current=current, titles=titles, bare=True)


def run_picture(run: Execution[Any], chart: str | None) -> Picture:
    states = {name: part.state.name for name, part in run.parts.items()}
    return machine_picture(run.machine, chart, states)


def log_picture(log: Path, chart: str | None) -> Picture:
    """A chart that changed during the run is drawn as it was when the run last moved in it."""
    with LogReader(log) as reader:
        trace = Trace(reader.header)
        for record in reader:
            trace.follow(record)
    charts = [each.outline for each in trace.charts]
    if chart is None and (workflow := _workflow(charts, trace.config, trace.states)):
        return workflow
    outline = _named(chart, charts)
    versions = trace.versions(outline.name)
    drawn = next((each for each in reversed(versions) if each.counts), versions[0])
    current = [trace.states[None]] if outline is charts[0] else []
    picture = chart_picture(drawn.outline, current=current, counts=drawn.counts)
    if drawn.since:
        note = f"counted from step {drawn.since:,}, when the run went over to this chart"
        return evolve(picture, key=(*picture.key, note))
    return picture


def _workflow(
    charts: Sequence[Outline], config: Any, states: Mapping[str | None, str]
) -> Picture | None:
    if (workflow := read_workflow(charts, config)) is None:
        return None
    nodes = workflow.nodes
    statuses = {node.id: workflow.initial for node in nodes if states}
    statuses |= {name: state for name, state in states.items() if name is not None}
    return workflow_picture(nodes, statuses, workflow.kinds)


def _named(chart: str | None, charts: Sequence[Outline]) -> Outline:
    names = list(dict.fromkeys(each.name for each in charts))
    if chart is not None and chart not in names:
        raise ConfigError(
            f"{names[0]} has no chart {chart!r}{suggest(chart, names)}; it has: {', '.join(names)}"
        )
    return next(each for each in charts if chart in (None, each.name))
