"""Puts the page together: the pictures, the run's data, and the script and style that show them."""

import html
from base64 import b64encode
from hashlib import sha256
from importlib.resources import files
from string import Template
from typing import Any

from attrs import evolve

from loopchart.audit.format import encode
from loopchart.diagrams.chart import chart_picture, path_picture
from loopchart.diagrams.picture import Picture, drawable
from loopchart.diagrams.render import CannotRender, to_svg
from loopchart.diagrams.report.timeline import Timeline, readable_rest
from loopchart.diagrams.trace import TracedChart
from loopchart.diagrams.workflow import SKIPPED, WorkflowOutline, read_workflow, workflow_picture
from loopchart.engine import SLEEP, Rest, StateKind
from loopchart.engine.outline import Outline, TransitionOutline

# One module in the page, so each may use what the ones before it define.
_SCRIPTS = ("dom", "run", "summary", "timeline", "detail", "picture", "diagram", "plots", "main")
_STYLES = ("page", "diagram", "steps")


class _PictureTemplates:
    """The page's pictures, as templates."""

    def __init__(self) -> None:
        self.templates: list[str] = []

    def add(self, picture: Picture) -> dict[str, Any]:
        """What the script needs in order to show the picture, or to say why it cannot."""
        try:
            svg = to_svg(picture)
        except CannotRender as error:
            return {"missing": f"No picture: {error}."}
        name = f"picture-{len(self.templates)}"
        self.templates.append(f'<template id="{name}">{svg}</template>')
        return {"template": name, "boxes": [box.name for box in picture.boxes]}


def report_page(timeline: Timeline, outcome: Rest) -> str:
    header, pictures = timeline.reader.header, _PictureTemplates()
    charts = timeline.trace.charts
    workflow = read_workflow([chart.outline for chart in charts], header.config)
    # In a graph, a path shares its pane with the workflow, which leaves it a wide, low strip.
    sideways = len(header.charts) > 1
    run = {
        "id": header.run,
        "machine": header.machine,
        "parent": header.parent and {"run": header.parent.run, "step": header.parent.step},
        "outcome": readable_rest(outcome),
        "last_hash": timeline.reader.last_hash,
        "torn": bool(timeline.reader.torn),
        "pending": sorted(timeline.pending),
        "charts": [_chart(chart, sideways, pictures) for chart in charts],
        "workflow": workflow and _workflow(workflow, pictures),
        "steps": timeline.steps,
        "texts": timeline.texts.all(),
    }
    script = "\n".join(_asset(f"{name}.js") for name in _SCRIPTS)
    style = "\n".join(_asset(f"{name}.css") for name in _STYLES)
    return Template(_asset("page.html")).substitute(
        policy=(
            f"default-src 'none'; script-src {_allowed(script)}; style-src {_allowed(style)}; "
            "base-uri 'none'; form-action 'none'; require-trusted-types-for 'script'"
        ),
        title=html.escape(drawable(f"{outcome.status} · {header.machine} run {header.run}")),
        style=style,
        script=script,
        pictures="\n".join(pictures.templates),
        run=encode(run).decode().replace("<", "\\u003c"),  # so that no text can end its element
    )


def _chart(chart: TracedChart, sideways: bool, pictures: _PictureTemplates) -> dict[str, Any]:
    outline, counts = chart.outline, chart.counts
    return {
        "name": outline.name,
        "since": chart.since,
        "initial": outline.entered(outline.initial),
        "states": list(outline.states.items()),
        "parents": [(name, state.parent) for name, state in outline.details.items()],
        "transitions": [
            {
                "source": each.source,
                "event": each.event,
                "guard": each.guard,
                "target": each.target,
                "calls": _calls(outline, each),
            }
            for each in outline.transitions
        ],
        "counts": [counts[at] for at in range(len(outline.transitions))],
        "path": pictures.add(evolve(path_picture(outline, counts), sideways=sideways)),
        "whole": pictures.add(chart_picture(outline, counts=counts)),
    }


def _workflow(workflow: WorkflowOutline, pictures: _PictureTemplates) -> dict[str, Any]:
    nodes, kinds = workflow.nodes, workflow.kinds
    # The script writes each node's status in, so every box is made wide enough for any of them.
    widest = max(kinds, key=len)
    picture = workflow_picture(nodes, {node.id: widest for node in nodes}, {})
    working = {
        chart.entered(each.target)
        for chart in workflow.lifecycles
        for each in chart.transitions
        if set(_calls(chart, each)) - {SLEEP}
    }
    active = [name for name, kind in kinds.items() if kind is StateKind.ACTIVE]
    return {
        "nodes": [node.id for node in nodes],
        "initial": workflow.initial,
        "states": list(kinds.items()),
        "idle": [*(name for name in active if name not in working), SKIPPED],
        "picture": pictures.add(picture),
    }


def _calls(chart: Outline, transition: TransitionOutline) -> list[str]:
    """The actors that it calls, itself or by leaving and entering states."""
    source, target = transition.source, transition.target
    if transition.internal and target == source:
        return list(transition.calls)
    before, after = list(chart.lineage(source)), list(chart.lineage(chart.entered(target)))
    kept = set(before) & set(after) - (set() if transition.internal else {source, target})
    return [
        *(actor for name in before if name not in kept for actor in chart.state(name).exit_calls),
        *transition.calls,
        *(
            actor
            for name in reversed(after)
            if name not in kept
            for actor in chart.state(name).enter_calls
        ),
    ]


def _asset(name: str) -> str:
    return files(__package__).joinpath(name).read_text(encoding="utf-8")


def _allowed(source: str) -> str:
    return f"'sha256-{b64encode(sha256(source.encode()).digest()).decode()}'"
