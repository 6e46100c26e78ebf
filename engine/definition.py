"""A machine class, read and checked once."""

from collections.abc import Iterator, Mapping
from functools import cached_property
from typing import Any

from attrs import frozen
from msgspec.structs import replace
from statemachine import StateChart

from loopchart.engine.chart_reader import read_chart
from loopchart.engine.context import Context, shared_values
from loopchart.engine.effects import SLEEP, SLEEPER, Actor
from loopchart.engine.errors import ChartError
from loopchart.engine.inference import infer_actors, infer_context, infer_events
from loopchart.engine.outline import Outline, TransitionOutline
from loopchart.engine.outline_reader import read_outline
from loopchart.engine.table import Shared, Table

Chart = type[StateChart[Any]]


@frozen(eq=False, repr=False)
class Definition(Shared):
    """All that a machine class says, and all that follows from its chart and annotations.

    Attributes:
        charts: The root's under the machine's name, and then those of its parts.
        said_returns: The events that it names as some actor's. One that is only inferred to be
            an actor's may be a command.
    """

    table: Table
    part_tables: dict[str, Table]
    charts: dict[str, Chart]
    context: type[Context[Any]]
    event_types: dict[str, type]
    event_names: dict[type, str]
    actors: dict[str, Actor]
    said_returns: frozenset[type]

    @cached_property
    def outlines(self) -> tuple[Outline, ...]:
        """Read on first use, since a program imports more machines than it logs or draws."""
        return tuple(_outline(chart, name) for name, chart in self.charts.items())


def read_definition(
    name: str,
    chart: Chart,
    part_charts: Mapping[str, Chart],
    context: type[Context[Any]] | None,
    events: Mapping[str, type],
    actors: Mapping[str, Actor],
) -> Definition:
    """Raises `ChartError`, with the fix, for the first fault."""
    table = read_chart(chart)
    part_tables = {part: read_chart(each) for part, each in part_charts.items()}
    tables = [table, *part_tables.values()]
    if "start" not in table.initial.transitions:
        raise ChartError(
            f"the initial state {table.initial.name!r} needs a `start` transition, "
            "or an `enter=` action that makes the first call"
        )
    event_types = infer_events(tables, events, chart.__module__)
    for fault in _faults(event_types, actors):
        raise ChartError(fault)
    context = context or infer_context(table, Context)
    for fault in shared_values(context):
        raise ChartError(fault)
    return Definition(
        table,
        part_tables,
        {name: chart, **part_charts},
        context,
        event_types,
        {payload: event for event, payload in event_types.items()},
        {SLEEP: SLEEPER, **infer_actors(tables, actors, event_types)},
        frozenset(kind for each in (SLEEPER, *actors.values()) for kind in each.returns),
    )


def _outline(chart: Chart, name: str) -> Outline:
    """With the state before `start`, if the table had to add one."""
    outline, idle = read_outline(chart, name), read_chart(chart).initial
    if idle.name in outline.states:
        return outline
    start = TransitionOutline(idle.name, "start", None, (), (), outline.initial)
    return replace(
        outline,
        initial=idle.name,
        states={idle.name: idle.kind, **outline.states},
        transitions=(start, *outline.transitions),
    )


def _faults(event_types: Mapping[str, type], actors: Mapping[str, Actor]) -> Iterator[str]:
    names: dict[type, str] = {}
    for name, payload in event_types.items():
        if not isinstance(payload, type):
            yield f"the payload of event {name!r} must be a class, not {payload!r:.80}"
        if (other := names.setdefault(payload, name)) != name:
            yield f"events {other!r} and {name!r} share {payload.__name__}; give each its own class"
    for name, actor in actors.items():
        if not isinstance(actor, Actor):
            yield f"`actors` holds Actor(...) for each name; pass the function {name!r} to `run`"
        if isinstance(actor.returns, type):
            yield f"actor {name!r} needs a tuple: returns=({actor.returns.__name__},)"
        for payload in actor.returns:
            if payload not in names:
                yield f"actor {name!r} returns {payload.__name__}, which is not in `events`"
