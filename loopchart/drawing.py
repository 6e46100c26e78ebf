"""Draws machines and runs, and writes a run's report."""

import os
import stat
from codecs import BOM_UTF8
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from attrs import field, frozen

from loopchart.audit.reader import LogReader
from loopchart.diagrams.chart import chart_picture
from loopchart.diagrams.dot import to_dot
from loopchart.diagrams.mermaid import to_mermaid
from loopchart.diagrams.picture import Picture
from loopchart.diagrams.render import CannotRender, to_png, to_svg
from loopchart.diagrams.trail import Trail
from loopchart.diagrams.workflow import read_workflow, workflow_picture
from loopchart.engine import Machine
from loopchart.engine.errors import ConfigError, suggest
from loopchart.engine.table import Outline
from loopchart.run_view import RunView
from loopchart.sessions import StrPath, require_machine

Drawable = Machine[Any] | type[Machine[Any]] | RunView[Any] | StrPath

FORMATS = ("dot", "mermaid", "svg", "png")
_FORMAT_OF_SUFFIX = {".gv": "dot", ".mmd": "mermaid"} | {f".{name}": name for name in FORMATS}


@frozen
class Diagram:
    """DOT and Mermaid need nothing installed. SVG and PNG need Graphviz."""

    _picture: Picture = field(repr=lambda picture: repr(picture.title))

    def dot(self) -> str:
        return to_dot(self._picture)

    def mermaid(self) -> str:
        return to_mermaid(self._picture)

    def svg(self) -> str:
        return to_svg(self._picture)

    def png(self) -> bytes:
        return to_png(self._picture)

    def to_bytes(self, format: str) -> bytes:
        if format not in FORMATS:
            raise ConfigError(f"the formats are {', '.join(FORMATS)}, not {format!r}")
        content: str | bytes = getattr(self, format)()
        return content.encode() if isinstance(content, str) else content

    def save(self, path: StrPath, format: str | None = None) -> None:
        """Write it in the format that the path's suffix names, unless `format` is given."""
        format = format or _FORMAT_OF_SUFFIX.get(Path(path).suffix.lower())
        if format is None:
            suffixes = ", ".join(sorted(_FORMAT_OF_SUFFIX))
            raise ConfigError(f"cannot tell a format from {path}: end it in one of {suffixes}")
        _write(Path(path), self.to_bytes(format), private=False)

    def _repr_mimebundle_(self, **_wanted: object) -> dict[str, str]:
        try:
            return {"image/svg+xml": self.svg()}
        except CannotRender as error:
            return {"text/markdown": f"```mermaid\n{self.mermaid()}```\n\nNo SVG: {error}."}


def draw(subject: Drawable, *, chart: str | None = None) -> Diagram:
    """The diagram of a machine or its class, of a stepper or replay, or of the log at a path.

    A `Graph` and its runs are drawn as their nodes and edges. A run has its current state
    marked; a log also shows the path taken, and needs none of its machine's code.

    Args:
        chart: Draw this one of the subject's charts instead, such as a graph's `node`.
    """
    if isinstance(subject, str | os.PathLike):
        return Diagram(_log_picture(subject, chart))
    if isinstance(subject, RunView):
        states = dict[str | None, str]([(None, subject.state), *subject.part_states.items()])
        return Diagram(_machine_picture(subject.machine, chart, states))
    if isinstance(subject, type) and issubclass(subject, Machine):
        return Diagram(_machine_picture(subject.example(), chart or subject.name, {}))
    require_machine(subject)
    return Diagram(_machine_picture(subject, chart, {}))


def write_report(log: StrPath, path: StrPath) -> None:
    """Write a run's report: one offline page, as private as the log whose text it holds."""
    from loopchart.audit.standing import Standing
    from loopchart.diagrams.report.page import report_page
    from loopchart.diagrams.report.story import Story

    with LogReader(log) as reader:
        story, standing = Story(reader), Standing(reader.header, reader.path)
        for record in reader:
            story.read(record)
            standing.read(record)
    _write(Path(path), report_page(story, standing.rest()).encode(), private=True)


def notebook_bundle(subject: Drawable) -> dict[str, str]:
    return draw(subject)._repr_mimebundle_()


def _machine_picture(
    machine: Machine[Any], chart: str | None, states: Mapping[str | None, str]
) -> Picture:
    charts = machine.outlines()
    if chart is None and (workflow := _workflow(charts, machine, states)):
        return workflow
    place = _place_of(chart, charts)
    if place == 0:
        return chart_picture(charts[0], current=states.get(None), legend=machine.legend())
    return chart_picture(charts[place])


def _log_picture(log: StrPath, chart: str | None) -> Picture:
    with LogReader(log) as reader:
        header, trail = reader.header, Trail(reader.header)
        for record in reader:
            trail.follow(record)
    if chart is None and (workflow := _workflow(header.charts, header.config, trail.states)):
        return workflow
    place = _place_of(chart, header.charts)
    current = trail.states[None] if place == 0 else None
    return chart_picture(header.charts[place], current=current, counts=trail.counts[place])


def _workflow(
    charts: Sequence[Outline], config: Any, states: Mapping[str | None, str]
) -> Picture | None:
    if (workflow := read_workflow(charts, config)) is None:
        return None
    nodes, lifecycle = workflow.nodes, charts[workflow.chart]
    statuses = {node.id: states.get(node.id, lifecycle.initial) for node in nodes if states}
    return workflow_picture(nodes, statuses, lifecycle.states)


def _place_of(chart: str | None, charts: Sequence[Outline]) -> int:
    names = [each.name for each in charts]
    if chart is not None and chart not in names:
        raise ConfigError(
            f"{names[0]} has no chart {chart!r}{suggest(chart, names)}; it has: {', '.join(names)}"
        )
    return 0 if chart is None else names.index(chart)


def _write(path: Path, content: bytes, private: bool) -> None:
    try:
        if path.is_file():
            with path.open("rb") as existing:
                # Nothing that we draw starts as JSON does, and even a damaged log still will.
                if existing.read(4096).removeprefix(BOM_UTF8).lstrip().startswith(b"{"):
                    raise ConfigError(f"{path} looks like a log, so it is left alone")
        flags = os.O_WRONLY | os.O_CREAT | os.O_TRUNC
        with open(os.open(path, flags, 0o600 if private else 0o666), "wb") as file:
            if private and stat.S_ISREG(os.fstat(file.fileno()).st_mode):
                os.fchmod(file.fileno(), 0o600)
            file.write(content)
    except OSError as error:
        raise ConfigError(f"cannot write {path}: {error.strerror}") from None
