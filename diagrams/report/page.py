"""Puts a run's page together: its data, its pictures, and the script and style that show them."""

from collections.abc import Sequence
from typing import Any

from attrs import evolve

from loopchart.diagrams.chart import chart_picture, path_picture
from loopchart.diagrams.report.document import asset, document
from loopchart.diagrams.report.svg_tree import svg_tree
from loopchart.diagrams.report.timeline import Timeline, readable_rest
from loopchart.diagrams.trace import TracedChart
from loopchart.diagrams.workflow import SKIPPED, WorkflowOutline, workflow_picture
from loopchart.engine import SLEEP, Rest, StateKind
from loopchart.engine.outline import Outline, TransitionOutline

_SCRIPTS = (
    *("dom", "rows", "run", "names", "item_list", "tables", "diff", "turns", "summary"),
    *("detail", "picture", "diagram", "plots", "timeline", "main"),
)
_STYLES = ("summary", "diagram", "steps", "turns")


def run_page(run: dict[str, Any], scripts: Sequence[str] = (), styles: Sequence[str] = ()) -> str:
    """`run` is `run_data` with the turns and the overview. A live page adds its own assets."""
    *ours, main = (asset(f"{name}.js") for name in _SCRIPTS)
    return document(
        f"{run['outcome'].word} · {run['machine']} run {run['id']}",
        asset("run.html"),
        styles=[*(asset(f"{name}.css") for name in _STYLES), *styles],
        scripts=[*ours, *scripts, main],
        data=run,
        connects=bool(scripts),
    )


def run_data(
    timeline: Timeline, outcome: Rest, first_step: int = 0, first_text: int = 0
) -> dict[str, Any]:
    """A live page has the steps and the texts before these indexes already."""
    header, workflow = timeline.reader.header, timeline.workflow
    return {
        "id": header.run,
        "machine": header.machine,
        "parent": header.parent and {"run": header.parent.run, "step": header.parent.step},
        "outcome": readable_rest(outcome),
        "last_hash": timeline.reader.last_hash,
        "torn": bool(timeline.reader.torn),
        "pending": sorted(timeline.pending),
        "charts": [_chart(chart) for chart in timeline.trace.charts],
        "workflow": workflow and _workflow(workflow),
        "first_step": first_step,
        "steps": timeline.steps[first_step:],
        "first_text": first_text,
        "texts": timeline.texts.all()[first_text:],
    }


def run_pictures(timeline: Timeline) -> dict[str, Any]:
    # In a graph, a path shares its pane with the workflow, which leaves it a wide, low strip.
    sideways = len(timeline.reader.header.charts) > 1
    pictures: dict[str, Any] = {
        "charts": [
            {
                "path": svg_tree(
                    evolve(path_picture(each.outline, each.counts), sideways=sideways)
                ),
                "whole": svg_tree(chart_picture(each.outline, counts=each.counts)),
            }
            for each in timeline.trace.charts
        ]
    }
    if workflow := timeline.workflow:
        # The script writes each node's status in, so every box is made wide enough for any of them.
        statuses = {node.id: max(workflow.kinds, key=len) for node in workflow.nodes}
        pictures["workflow"] = svg_tree(workflow_picture(workflow.nodes, statuses, {}))
    return pictures


def _chart(chart: TracedChart) -> dict[str, Any]:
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
    }


def _workflow(workflow: WorkflowOutline) -> dict[str, Any]:
    kinds = workflow.kinds
    working = {
        chart.entered(each.target)
        for chart in workflow.lifecycles
        for each in chart.transitions
        if set(_calls(chart, each)) - {SLEEP}
    }
    active = [name for name, kind in kinds.items() if kind is StateKind.ACTIVE]
    return {
        "initial": workflow.initial,
        "states": list(kinds.items()),
        "idle": [*(name for name in active if name not in working), SKIPPED],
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
