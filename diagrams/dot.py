"""A picture as Graphviz's DOT. The same picture always gives the same bytes."""

import html
import re
from collections.abc import Iterable, Iterator, Mapping
from textwrap import wrap

from graphviz import Digraph

from loopchart.diagrams import palette
from loopchart.diagrams.picture import Arrow, Box, BoxRow, Line, Picture, Shape, TextRole, drawable
from loopchart.diagrams.ranking import Ranking
from loopchart.engine import Legend, StateKind

_FONT = "Helvetica,Arial,sans-serif"
_PLAIN_NAME = re.compile(r"[A-Za-z][A-Za-z0-9_]{0,80}")
_LEGEND_CELL_WIDTH = 60

_LOOK_OF_KIND: dict[StateKind, dict[str, str]] = {
    StateKind.ACTIVE: {},
    StateKind.SUCCESS: {"peripheries": "2"},
    StateKind.FAILURE: {"shape": "octagon", "style": "filled", "margin": "0.02,0"},
    StateKind.ENDED: {"style": "filled"},
    StateKind.PAUSE: {"shape": "hexagon", "style": "filled", "margin": "0.02,0"},
}
_LOOK_OF_SHAPE = {
    Shape.SOURCES: {"style": "rounded,dotted"},
    Shape.HISTORY: {"shape": "circle", "style": "filled", "margin": "0"},
}
_FAINT = {"color": palette.FAINT, "fillcolor": palette.BLANK.fill, "fontcolor": palette.MUTED}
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
    ranking = Ranking(picture) if len(picture.children) > 1 else None
    if ranking:
        graph.attr(compound="true", newrank="true")
    _add_boxes(graph, picture, None)
    for parent, box in enumerate(picture.boxes):
        for initial in box.initial:
            _add_edge(graph, picture, _start_key(parent), initial)
    for arrow in picture.arrows:
        _add_arrow(graph, picture, arrow, ranking)
    source: str = graph.source
    return source


def _add_boxes(graph: Digraph, picture: Picture, parent: int | None) -> None:
    if parent is not None and picture.boxes[parent].initial:
        graph.node(_start_key(parent), "", **_point(0.14))
    elif parent is None and picture.initial is not None:
        graph.node(_start_key(None), "", **_point(0.14))
        _add_edge(graph, picture, _start_key(None), picture.initial)
    for index in picture.children[parent]:
        box, mark = picture.boxes[index], {"class": f"box-{index}"}
        if index in picture.children:
            with graph.subgraph(name=_cluster_key(index)) as cluster:
                label = _box_label(box, ' align="left"')
                cluster.attr(label=label, **mark, **_cluster_look(box, picture))
                _add_boxes(cluster, picture, index)
        elif box.shape is Shape.JUNCTION:
            graph.node(_key(picture, index), "", **_point(0.06))
        else:
            graph.node(_key(picture, index), _box_label(box), **mark, **_box_look(box, picture))


def _add_arrow(graph: Digraph, picture: Picture, arrow: Arrow, ranking: Ranking | None) -> None:
    look = _arrow_look(arrow, picture)
    if arrow.transitions:
        look["class"] = " ".join(f"transition-{index}" for index in arrow.transitions)
    upper, lower = arrow.source, arrow.target
    if ranking and ranking.points_up(arrow):
        upper, lower, look["dir"] = lower, upper, "back"
    if picture.boxes[arrow.target].shape is Shape.JUNCTION:
        look["dir"] = "none"
    if upper in picture.children:
        look["ltail"] = _cluster_key(upper)
    tail = _key(picture, ranking.lowest(upper) if ranking else upper)
    _add_edge(graph, picture, tail, lower, _arrow_label(arrow), look)


def _add_edge(
    graph: Digraph,
    picture: Picture,
    tail: str,
    target: int,
    label: str | None = None,
    look: Mapping[str, str] = {},
) -> None:
    """An edge joins two nodes. At a cluster, it aims at the nearest one inside and is cut short."""
    cut = {"lhead": _cluster_key(target)} if target in picture.children else {}
    if cut and not any(arrow.lines for arrow in picture.arrows):
        cut["minlen"] = "2"  # labels would have left room for the arrow above the cluster
    head, *other_regions = _top_keys(picture, target)
    graph.edge(tail, head, label, **look, **cut)
    for top in other_regions:  # `rank=same` would level them too, but can break the layout
        graph.edge(tail, top, style="invis", minlen=cut.get("minlen"))


def _top_keys(picture: Picture, index: int) -> list[str]:
    if index not in picture.children:
        return [_key(picture, index)]
    if picture.boxes[index].initial:
        return [_start_key(index)]
    inner = picture.children[index]
    regions = [each for each in inner if picture.is_region(picture.boxes[each])]
    return [key for each in regions or inner[:1] for key in _top_keys(picture, each)]


def _key(picture: Picture, index: int) -> str:
    """Ours start with an underscore, so no name can collide with them."""
    name = picture.boxes[index].name
    return name if _PLAIN_NAME.fullmatch(name) else f"_{index}"


def _start_key(parent: int | None) -> str:
    return "_start" if parent is None else f"_start{parent}"


def _cluster_key(index: int) -> str:
    return f"cluster_{index}"


def _point(size: float) -> dict[str, str]:
    return {"shape": "point", "width": str(size), "height": str(size), "color": palette.INK}


def _box_look(box: Box, picture: Picture) -> dict[str, str]:
    line, fill = palette.BLANK if box.shape is Shape.SOURCES else palette.BY_KIND[box.kind]
    look = {"color": line, "fillcolor": fill, **_LOOK_OF_KIND[box.kind]}
    if box.rows and "shape" in look:  # a polygon round a table would be mostly margin
        look |= {"shape": "box", "margin": "0.14,0.06"}
    look |= _LOOK_OF_SHAPE.get(box.shape, {})
    if picture.is_region(box):
        look["style"] = "rounded,filled,dashed"
    if box.faint:
        look |= _FAINT
    if box.current:
        look["penwidth"] = "3"
        if box.kind is StateKind.ACTIVE:
            look |= {"color": palette.CURRENT.line, "fillcolor": palette.CURRENT.fill}
    return look


def _cluster_look(box: Box, picture: Picture) -> dict[str, str]:
    """A cluster inherits from the one round it, so each sets all that any does."""
    return {
        "style": f"rounded,filled{',dashed' if picture.is_region(box) else ''}",
        "color": palette.CURRENT.line if box.current else palette.COMPOUND.line,
        "fillcolor": palette.COMPOUND.fill,
        "fontcolor": palette.INK,
        "labelloc": "t",
        "labeljust": "l",
        "margin": "12",
    } | (_FAINT if box.faint and not box.current else {})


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


def _box_label(box: Box, align: str = "") -> str:
    title = (f'<td colspan="3"{align}>{_line(line)}</td>' for line in box.lines)
    return f"<{_table([*title, *(each for row in box.rows for each in _row(row))], padding=1)}>"


def _row(row: BoxRow) -> Iterator[str]:
    # A cell takes no class. Its title reaches the SVG, but an old Graphviz wants an href as well.
    mark = "" if row.transition is None else f' href="" title="transition {row.transition}"'
    cell = f'<td align="left"{mark}>'
    if not row.outcome:
        yield from (f'<td align="left" colspan="3">{_line(line)}</td>' for line in row.cause)
        return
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
        key = "  ·  ".join(picture.key)
        rows.append(f"<td>{_line(((TextRole.ASIDE, key),))}</td>")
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
