"""The verdict as one HTML page, with no script and nothing to fetch."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping
from html import escape
from itertools import zip_longest
from pathlib import Path, PurePosixPath
from urllib.parse import quote

from loopchart.compare import wording
from loopchart.compare.budget import Arm
from loopchart.compare.intervals import Interval
from loopchart.compare.rows import CellResult, Results, total_spend
from loopchart.compare.verdict import Comparison
from loopchart.diagrams.report.document import asset, document
from loopchart.diagrams.report.fields import readable
from loopchart.drawing import write_report
from loopchart.engine.errors import LoopchartError

_Lane = tuple[str, Interval | None, str]
"""A label, its interval and its tone."""
_TONES = {"passed": "success", "broke down": "pause"}


def verdict_page(
    verdict: Comparison, title: str, setup: Iterable[tuple[str, object]], results: Results
) -> str:
    """Also writes each cell's report beside its log, unless it is there already."""
    conclusions = "".join(
        f'<li class="{"told" if each.better else ""}">{escape(wording.conclusion(each))}</li>'
        for each in verdict.differences
    )
    cells: dict[tuple[str, str], list[CellResult]] = defaultdict(list)
    for row in sorted(
        results.rows.values(), key=lambda row: (row.task_id, [*Arm].index(row.arm), row.repeat)
    ):
        cells[row.task_id, row.arm.name].append(row)
    anchors = {key: f"cell-{number}" for number, key in enumerate(cells, 1)}
    failures = wording.failure_table(verdict)
    setup_table = wording.TextTable((), [(name, str(fact)) for name, fact in setup])
    sections = [
        f'<p class="notice">{wording.STAND_IN}</p>' * verdict.stand_in,
        f'<div class="plots">{_plots(verdict)}</div>',
        _table("Arms", "graded by the hidden oracle", wording.arm_table(verdict)),
        _table("Paired differences", "task by task", wording.difference_table(verdict)),
        _table("Infrastructure failures", "left out of every figure", failures, "prose"),
        _table(
            "Tasks", "successes among graded cells", wording.task_table(verdict), "prose", anchors
        ),
        *(_cells(key, anchors[key], rows, results.folder) for key, rows in cells.items()),
        _table("Setup", "", setup_table, "prose"),
        f'<footer class="hint">{escape(" ".join(wording.notes(verdict)))}</footer>',
    ]
    body = (
        f'<header class="masthead"><h1>{escape(title)}</h1>'
        f'<ul class="conclusions">{conclusions}</ul>'
        f'<p class="total-spend">Spent in all: {escape(total_spend(results))}</p></header>\n'
        f'<main class="document">{"".join(sections)}</main>'
    )
    return document(title, body, styles=[asset("page.css", "loopchart.compare")])


def _cells(key: tuple[str, str], anchor: str, rows: list[CellResult], folder: Path) -> str:
    """The repeats of one task in one arm. It shows when its count has been chosen."""
    repeats = []
    for row in rows:
        outcome, report = row.outcome, _report_of(folder, row.log)
        output = row.infrastructure_error or row.oracle_report or ""
        repeats.append(
            f'<section><div class="bar"><span class="chip {_TONES.get(outcome, "failure")}">'
            f"{outcome}</span><h3>Repeat {row.repeat}</h3>"
            f'<span class="hint">{escape(row.spend)} · ended {escape(row.status)}</span>'
            + (f'<a href="{escape(quote(report))}">Open its run</a>' if report else "<span></span>")
            + f'</div><pre tabindex="0">{escape(readable(output))}</pre></section>'
        )
    card = _card(
        escape(" · ".join(key)),
        "the oracle's output",
        f'<div class="body">{"".join(repeats)}</div>',
    )
    return f'<div class="cells" id="{anchor}">{card}</div>'


def _report_of(folder: Path, log: str) -> str | None:
    report = PurePosixPath("logs", f"{PurePosixPath(log).stem}.html")
    try:
        if not (folder / report).exists():
            write_report(folder / log, folder / report)
    except LoopchartError:  # the cell broke down before it had a log
        return None
    return str(report)


def _card(title: str, hint: str, body: str) -> str:
    bar = f'<div class="bar"><h2>{title}</h2><span class="hint">{hint}</span></div>'
    return f'<section class="card">{bar}{body}</section>\n'


def _table(
    title: str,
    hint: str,
    table: wording.TextTable,
    kind: str = "figures-table",
    anchors: Mapping[tuple[str, str], str] | None = None,
) -> str:
    """`anchors` has a link's target for a row's first cell and a column."""

    def cell(row: tuple[str, ...], column: str, text: str) -> str:
        anchor = (anchors or {}).get((row[0], column))
        content = f'<a href="#{anchor}">{escape(text)}</a>' if anchor else escape(text)
        return f'<td data-column="{escape(column)}">{content}</td>'

    def line(row: tuple[str, ...]) -> str:
        pairs = zip_longest(table.columns, row, fillvalue="")
        return f"<tr>{''.join(cell(row, *each) for each in pairs)}</tr>"

    head = "".join(f"<th>{escape(column)}</th>" for column in table.columns)
    lines = "".join(map(line, table.rows))
    body = f'<table class="{kind}"><thead><tr>{head}</tr></thead><tbody>{lines}</tbody></table>'
    return _card(title, hint, body) if table.rows else ""


def _plots(verdict: Comparison) -> str:
    level = f"{verdict.confidence:.0%}"
    rates: list[_Lane] = [(each.arm.name, each.success, "working") for each in verdict.arms]
    plots = _card("Success rate", f"{level} intervals", _plot(rates, 0, "{:.0%}".format))
    gains: list[_Lane] = [
        (
            wording.pair(each),
            each.success,
            {each.arm: "success", each.baseline: "failure", None: "idle"}[each.better],
        )
        for each in verdict.differences
    ]
    if gains:
        plot = _plot(gains, -1, lambda gain: f"{round(gain * 100):+}".replace("+0", "0"))
        plots += _card("Difference, in points", f"{level} for all intervals together", plot)
    return plots


def _plot(lanes: list[_Lane], least: float, label: Callable[[float], str]) -> str:
    """Intervals on an axis from `least` to 1. Positions are percentages, so it fits any width."""

    def x(value: float) -> str:
        return f"{(value - least) / (1 - least):.2%}"

    def lane(name: str, height: int, drawing: str, tone: str = "idle") -> str:
        svg = f'<svg width="100%" height="{height}">{drawing}</svg>'
        return f'<div class="lane" data-tone="{tone}"><span>{name}</span>{svg}</div>'

    def mark(interval: Interval | None) -> str:
        if interval is None:
            return '<text x="50%" y="30" class="value">no results</text>'
        estimate, low, high = map(x, interval)
        return (
            f'<line class="range" x1="{low}" x2="{high}" y1="29" y2="29"/>'
            f'<circle cx="{estimate}" cy="29" r="6"/>'
            f'<text class="value" x="{estimate}" y="17">{label(interval.estimate)}</text>'
        )

    ticks = [least + (1 - least) * quarter / 4 for quarter in range(5)]
    grid = "".join(
        f'<line class="{"zero" if least < tick == 0 else ""}" x1="{x(tick)}" x2="{x(tick)}" '
        'y2="100%"/>'
        for tick in ticks
    )
    axis = "".join(f'<text x="{x(tick)}" y="15">{label(tick)}</text>' for tick in ticks)
    drawn = "".join(lane(name, 46, grid + mark(found), tone) for name, found, tone in lanes)
    return f'<div class="plot">{drawn}{lane("", 20, axis)}</div>'
