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
from loopchart.diagrams.workflow import SKIPPED, read_workflow, workflow_picture
from loopchart.engine import SLEEP, Rest, StateKind
from loopchart.engine.outline import Outline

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
    run = {
        "id": header.run,
        "machine": header.machine,
        "parent": header.parent and {"run": header.parent.run, "step": header.parent.step},
        "outcome": readable_rest(outcome),
        "last_hash": timeline.reader.last_hash,
        "torn": bool(timeline.reader.torn),
        "pending": sorted(timeline.pending),
        "charts": [_chart(timeline, index, pictures) for index in range(len(header.charts))],
        "workflow": _workflow(timeline, pictures),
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


def _chart(timeline: Timeline, index: int, pictures: _PictureTemplates) -> dict[str, Any]:
    outline, counts = timeline.trace.charts[index], timeline.trace.counts[index]
    # In a graph, a path shares its pane with the workflow, which leaves it a wide, low strip.
    path = evolve(path_picture(outline, counts), sideways=len(timeline.trace.charts) > 1)
    return {
        "name": outline.name,
        "initial": outline.initial,
        "states": list(outline.states.items()),
        "transitions": outline.transitions,
        "counts": [counts[at] for at in range(len(outline.transitions))],
        "path": pictures.add(path),
        "whole": pictures.add(chart_picture(outline, counts=counts)),
    }


def _workflow(timeline: Timeline, pictures: _PictureTemplates) -> dict[str, Any] | None:
    header = timeline.reader.header
    if (workflow := read_workflow(header.charts, header.config)) is None:
        return None
    nodes, index = workflow
    chart = header.charts[index]
    # The script writes each node's status in, so every box is made wide enough for any of them.
    widest = max(chart.states, key=len)
    picture = workflow_picture(nodes, {node.id: widest for node in nodes}, {})
    return {
        "chart": index,
        "nodes": [node.id for node in nodes],
        "idle": [*_idle_states(chart), SKIPPED],
        "picture": pictures.add(picture),
    }


def _idle_states(chart: Outline) -> list[str]:
    """The active states in which no actor is at work."""
    working = {each.target for each in chart.transitions if set(each.calls) - {SLEEP}}
    active = (name for name, kind in chart.states.items() if kind is StateKind.ACTIVE)
    return [name for name in active if name not in working]


def _asset(name: str) -> str:
    return files(__package__).joinpath(name).read_text(encoding="utf-8")


def _allowed(source: str) -> str:
    return f"'sha256-{b64encode(sha256(source.encode()).digest()).decode()}'"
