"""A picture as Graphviz's DOT. The same picture always gives the same bytes."""

import html
import re
from collections.abc import Iterable, Iterator
from textwrap import wrap

from graphviz import Digraph

from loopchart.diagrams import palette
from loopchart.diagrams.picture import Arrow, Box, BoxRow, Line, Picture, TextRole, drawable
from loopchart.engine import Legend, StateKind

_FONT = "Helvetica,Arial,sans-serif"
_PLAIN_NAME = re.compile(r"[A-Za-z][A-Za-z0-9_]{0,80}")
_LEGEND_CELL_WIDTH = 60

_SHAPES: dict[StateKind | None, dict[str, str]] = {
    StateKind.ACTIVE: {},
    StateKind.SUCCESS: {"peripheries": "2"},
    StateKind.FAILURE: {"shape": "octagon", "style": "filled", "margin": "0.02,0"},
    StateKind.ENDED: {"style": "filled"},
    StateKind.PAUSE: {"shape": "hexagon", "style": "filled", "margin": "0.02,0"},
    None: {"style": "rounded,dotted"},
}
_MARKUP = {
    TextRole.NAME: '<font point-size="14">{}</font>',
    TextRole.PLAIN: "{}",
    TextRole.EVENT: "<b>{}</b>",
    TextRole.GUARD: f'<font color="{palette.GUARD}">{{}}</font>',
    TextRole.CALL: f'<font color="{palette.CALL}">{{}}</font>',
    TextRole.COUNT: f'<font color="{palette.CURRENT.line}"><b>{{}}</b></font>',
    TextRole.ASIDE: f'<font color="{palette.MUTED}" point-size="10">{{}}</font>',
}


def to_dot(picture: Picture) -> str:
    """A page finds a box by its class `box-N`, and an arrow by `transition-N`."""
    graph = Digraph(
        picture.title if _PLAIN_NAME.fullmatch(picture.title) else None,
        graph_attr={
            "rankdir": "LR" if picture.sideways else "TB",
            "fontname": _FONT,
            "fontcolor": palette.INK,
            "fontsize": "11",
            "nodesep": "0.2" if picture.sideways else "0.35",
            "ranksep": "0.35" if all(arrow.lines for arrow in picture.arrows) else "0.5",
            "pad": "0.15",
        },
        node_attr={
            "shape": "box",
            "style": "rounded,filled",
            "fontname": _FONT,
            "fontcolor": palette.INK,
            "fontsize": "11",
            "margin": "0.14,0.06",
            "height": "0.45",
        },
        edge_attr={
            "color": palette.MUTED,
            "fontname": _FONT,
            "fontcolor": palette.INK,
            "fontsize": "11",
            "arrowsize": "0.75",
        },
    )
    if footer := _footer(picture):
        graph.attr(label=footer)
    # Ours start with an underscore, so no name can collide with them.
    keys = [
        box.name if _PLAIN_NAME.fullmatch(box.name) else f"_{index}"
        for index, box in enumerate(picture.boxes)
    ]
    if picture.initial is not None:
        graph.node("_start", "", shape="point", width="0.14", height="0.14", color=palette.INK)
        graph.edge("_start", keys[picture.initial])
    for index, box in enumerate(picture.boxes):
        graph.node(keys[index], _box_label(box), **{"class": f"box-{index}"}, **_box_look(box))
    for arrow in picture.arrows:
        look = _arrow_look(arrow, picture)
        if arrow.transitions:
            look["class"] = " ".join(f"transition-{index}" for index in arrow.transitions)
        graph.edge(keys[arrow.source], keys[arrow.target], _arrow_label(arrow), **look)
    source: str = graph.source
    return source


def _box_look(box: Box) -> dict[str, str]:
    colours = palette.BY_KIND[box.kind]
    look = {"color": colours.line, "fillcolor": colours.fill, **_SHAPES[box.kind]}
    if box.rows and "shape" in look:  # a polygon round a table would be mostly margin
        look |= {"shape": "box", "margin": "0.14,0.06"}
    if box.faint:
        look |= {"color": palette.FAINT, "fillcolor": "#ffffff", "fontcolor": palette.MUTED}
    if box.current:
        look["penwidth"] = "3"
        if box.kind is StateKind.ACTIVE:
            look |= {"color": palette.CURRENT.line, "fillcolor": palette.CURRENT.fill}
    return look


def _arrow_look(arrow: Arrow, picture: Picture) -> dict[str, str]:
    look = {}
    if picture.initial is not None and not arrow.lines:
        # With no label to part them, bare arrows are told apart by where they lead.
        look = {"color": palette.BY_KIND[picture.boxes[arrow.target].kind].line}
    if arrow.back:
        look["style"] = "dashed"
    if arrow.taken:
        look |= {"color": palette.INK, "penwidth": "1.8"}
    elif arrow.taken is not None:
        look |= {"color": palette.FAINT, "fontcolor": palette.MUTED}
    return look


def _box_label(box: Box) -> str:
    title = (f'<td colspan="3">{_line(line)}</td>' for line in box.lines)
    return f"<{_table([*title, *(each for row in box.rows for each in _row(row))], padding=1)}>"


def _row(row: BoxRow) -> Iterator[str]:
    # A cell takes no class. Its title reaches the SVG, but an old Graphviz wants an href as well.
    mark = "" if row.transition is None else f' href="" title="transition {row.transition}"'
    cell = f'<td align="left"{mark}>'
    for number, line in enumerate(row.cause, 1):
        outcome = row.outcome if number == len(row.cause) else ()
        yield f'{cell}{_line(line)}</td><td width="10"></td>{cell}{_line(outcome)}</td>'


def _arrow_label(arrow: Arrow) -> str | None:
    if not arrow.lines:
        return None
    # The empty cells keep the text off the arrows on either side.
    rows = (f'<td></td><td align="left">{_line(line)}</td><td></td>' for line in arrow.lines)
    return f"<{_table(rows, padding=0, spacing=2)}>"


def _footer(picture: Picture) -> str | None:
    rows = []
    if picture.key:
        rows.append(f"<td>{_line(((TextRole.ASIDE, picture.key),))}</td>")
    if picture.legend is not None:
        rows.append(f"<td><b>{_text(picture.legend.title)}</b></td>")
        rows.append(f"<td>{_legend_table(picture.legend)}</td>")
    return f"<{_table(rows, padding=6)}>" if rows else None


def _legend_table(legend: Legend) -> str:
    def row(cells: Iterable[str], fill: str) -> str:
        return "".join(
            f'<td align="left" balign="left" border="1" color="{palette.FAINT}" bgcolor="{fill}">'
            f"{'<br/>'.join(map(_text, wrap(cell, _LEGEND_CELL_WIDTH)))}</td>"
            for cell in cells
        )

    head = row(legend.columns, palette.BY_KIND[StateKind.ACTIVE].fill)
    return _table([head, *(row(cells, "#ffffff") for cells in legend.rows)], padding=4)


def _table(rows: Iterable[str], padding: int, spacing: int = 0) -> str:
    body = "".join(f"<tr>{cells or '<td></td>'}</tr>" for cells in rows)
    return f'<table border="0" cellspacing="{spacing}" cellpadding="{padding}">{body}</table>'


def _line(line: Line) -> str:
    return "  ".join(_MARKUP[role].format(_text(text)) for role, text in line)


def _text(text: str) -> str:
    """Graphviz expands `\\N` even in markup, and chokes on no text or, if old, on only `]`."""
    escaped = html.escape(drawable(text)).replace("\\", "\\\\")
    return escaped if escaped.strip("]") else escaped.replace("]", "&#93;") or " "
