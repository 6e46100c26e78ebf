"""A picture as a Mermaid flowchart, which unlike its state diagram can dash an arrow."""

import re
from collections.abc import Iterator

from loopchart.diagrams import palette
from loopchart.diagrams.picture import Box, Line, Picture, Shape, TextRole, drawable
from loopchart.engine import Legend, StateKind

# Any other ASCII may be syntax to Mermaid, or to the Markdown and HTML that it reads in labels.
# It takes any line that has `direction TB` in it for that statement, even inside quotes.
_MEANINGFUL = re.compile(
    r"[^A-Za-z0-9 ,_\x80-\U0010ffff]|(?<![A-Za-z0-9])_|_(?![A-Za-z0-9])|d(?=irection\b)"
)
# Mermaid 11 finds formulas, icons and `\n` after undoing escapes, so something unseen splits them.
_READ_THOUGH_ESCAPED = re.compile(r"(?<=\$)(?=\$)|(?<=:)(?=fa-)|(?<=\\)(?=n)")

_SHAPES = {
    StateKind.ACTIVE: '("{}")',
    StateKind.SUCCESS: '(["{}"])',
    StateKind.FAILURE: '[["{}"]]',
    StateKind.ENDED: '["{}"]',
    StateKind.PAUSE: '{{{{"{}"}}}}',
}
_CLASSES = {
    **{kind.value: colours for kind, colours in palette.BY_KIND.items()},
    "blank": palette.BLANK,
    "note": palette.Colours("none", "none"),
    "point": palette.Colours(palette.INK, palette.INK),
}
_HEADLESS = {"-->": "---", "==>": "===", "-.->": "-.-"}
# Labels get no richer markup than this, tables least of all: Mermaid would show it as text.
_MARKUP = {TextRole.EVENT: "<b>{}</b>", TextRole.ASIDE: "<i>{}</i>"}
_SETTINGS = "---\nconfig:\n  flowchart:\n    wrappingWidth: 640\n---\n"


def to_mermaid(picture: Picture) -> str:
    body = "".join(f"    {line}\n" for line in _body(picture))
    wide = picture.legend is not None or any(box.rows for box in picture.boxes)
    return f"{_SETTINGS if wide else ''}flowchart {_direction(picture)}\n{body}"


def _body(picture: Picture) -> Iterator[str]:
    yield from _boxes(picture, None)
    starts = [(f"entry{index}", box.initial) for index, box in enumerate(picture.boxes)]
    for start, targets in [
        ("entry", () if picture.initial is None else (picture.initial,)),
        *starts,
    ]:
        yield from (f"{start} --> n{target}" for target in targets)
    for arrow in picture.arrows:
        shaft = "-.->" if arrow.back else "==>" if arrow.taken else "-->"
        if picture.boxes[arrow.target].shape is Shape.JUNCTION:
            shaft = _HEADLESS[shaft]
        label = f'|"{_label(arrow.lines)}"|' if arrow.lines else ""
        yield f"n{arrow.source} {shaft}{label} n{arrow.target}"
    if picture.legend is not None:
        yield f'legend["{_legend_label(picture.legend)}"]:::blank'
    for name, (line, fill) in _CLASSES.items():
        yield f"classDef {name} fill:{fill},stroke:{line},color:{palette.INK}"
    for index in range(len(picture.boxes)):
        if style := _style(picture, index):
            yield f"style n{index} {','.join(f'{key}:{value}' for key, value in style.items())}"


def _style(picture: Picture, index: int) -> dict[str, str]:
    """Once a subgraph has a style, Mermaid forgets its class, so the style says it all."""
    box, holds_others = picture.boxes[index], index in picture.children
    style = {}
    if box.current:
        style = {"stroke": palette.CURRENT.line, "stroke-width": "2px" if holds_others else "4px"}
    if holds_others:
        line, fill = palette.COMPOUND
        style = {"fill": fill, "stroke": line, "color": palette.INK} | style
    if picture.is_region(box):
        style["stroke-dasharray"] = "6 4"
    return style


def _boxes(picture: Picture, parent: int | None) -> Iterator[str]:
    if parent is None and picture.initial is not None:
        yield 'entry((" ")):::point'
    for index in picture.children[parent]:
        box = picture.boxes[index]
        if index not in picture.children:
            yield f"n{index}{_node(box)}"
            continue
        yield f'subgraph n{index}["{_label(box.lines[:1])}"]'
        yield f"    direction {_direction(picture)}"
        if box.initial:
            yield f'    entry{index}((" ")):::point'
        yield from (f"    {line}" for line in _boxes(picture, index))
        # A title of several lines would be drawn over what lies below it.
        if rest := [*(_label((line,)) for line in box.lines[1:]), *_rows(box)]:
            yield f'    rows{index}["{"<br>".join(rest)}"]:::note'
        yield "end"


def _node(box: Box) -> str:
    label = "<br>".join([_label(box.lines), *_rows(box)])
    match box.shape:
        case Shape.JUNCTION:
            return '((" ")):::blank'
        case Shape.HISTORY:
            return f'(("{label}")):::active'
        case Shape.SOURCES:
            return f'["{label}"]:::blank'
    return f"{_SHAPES[StateKind.ACTIVE if box.rows else box.kind].format(label)}:::{box.kind}"


def _rows(box: Box) -> Iterator[str]:
    for row in box.rows:
        cause = _label(row.cause)
        yield f"{cause}: {_label((row.outcome,))}" if row.outcome else cause


def _direction(picture: Picture) -> str:
    return "LR" if picture.sideways else "TB"


def _legend_label(legend: Legend) -> str:
    head, *rows = (" │ ".join(map(_text, cells)) for cells in (legend.columns, *legend.rows))
    return "<br>".join([_text(legend.title), f"<b>{head}</b>", *rows])


def _label(lines: tuple[Line, ...]) -> str:
    return "<br>".join(
        " ".join(_MARKUP.get(role, "{}").format(_text(text)) for role, text in line)
        for line in lines
    )


def _text(text: str) -> str:
    text = _READ_THOUGH_ESCAPED.sub("\N{WORD JOINER}", drawable(text))
    return _MEANINGFUL.sub(lambda found: f"#{ord(found[0])};", text) or " "
