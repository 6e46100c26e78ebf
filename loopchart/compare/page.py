"""The verdict as one HTML page, with no script and nothing to fetch."""

from collections.abc import Callable, Iterable
from html import escape
from importlib.resources import files

from loopchart.compare import wording
from loopchart.compare.intervals import Interval
from loopchart.compare.verdict import Comparison

_POLICY = "default-src 'none'; style-src 'unsafe-inline'; base-uri 'none'; form-action 'none'"
_STYLE_HOMES = ("loopchart.diagrams.report", "loopchart.compare")

_Lane = tuple[str, Interval | None, str]
"""A label, its interval and its tone."""


def verdict_page(verdict: Comparison, title: str, setup: Iterable[tuple[str, object]]) -> str:
    sheets = (each for home in _STYLE_HOMES for each in sorted(files(home).iterdir(), key=str))
    style = "".join(each.read_text("utf-8") for each in sheets if each.name.endswith(".css"))
    conclusions = "".join(
        f'<li class="{"told" if each.better else ""}">{escape(wording.conclusion(each))}</li>'
        for each in verdict.differences
    )
    failures = wording.failure_table(verdict)
    sections = [
        f'<p class="notice">{wording.STAND_IN}</p>' * verdict.stand_in,
        f'<div class="plots">{_plots(verdict)}</div>',
        _table("Arms", "graded by the hidden oracle", wording.arm_table(verdict)),
        _table("Paired differences", "task by task", wording.difference_table(verdict)),
        _table("Infrastructure failures", "left out of every figure", failures, "prose"),
        _table("Tasks", "successes among graded cells", wording.task_table(verdict), "prose"),
        _table(
            "Setup", "", wording.TextTable((), [(name, str(fact)) for name, fact in setup]), "prose"
        ),
        f'<footer class="hint">{escape(" ".join(wording.notes(verdict)))}</footer>',
    ]
    return f"""<!doctype html>
<html lang="en">
<head>
<meta charset="utf-8">
<meta http-equiv="Content-Security-Policy" content="{_POLICY}">
<meta name="viewport" content="width=device-width, initial-scale=1">
<title>{escape(title)}</title>
<style>{style}</style>
</head>
<body>
<header id="summary"><div class="verdict">
<h1>{escape(title)}</h1><ul class="conclusions">{conclusions}</ul>
</div></header>
<main>{"".join(sections)}</main>
</body>
</html>
"""


def _card(title: str, hint: str, body: str) -> str:
    bar = f'<div class="bar"><h2>{title}</h2><span class="hint">{hint}</span></div>'
    return f'<section class="card">{bar}{body}</section>\n'


def _table(title: str, hint: str, table: wording.TextTable, kind: str = "") -> str:
    def line(tag: str, cells: Iterable[str]) -> str:
        return "<tr>" + "".join(f"<{tag}>{escape(cell)}</{tag}>" for cell in cells) + "</tr>"

    lines = line("th", table.columns) + "".join(line("td", row) for row in table.rows)
    body = f'<div class="scroll"><table class="{kind}">{lines}</table></div>'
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
