"""A picture as a Mermaid flowchart, which unlike its state diagram can dash an arrow."""

import re
from collections.abc import Iterator

from loopchart.diagrams import palette
from loopchart.diagrams.picture import Box, Line, Picture, TextRole, drawable
from loopchart.engine import Legend, StateKind

# Any other ASCII may be syntax to Mermaid, or to the Markdown and HTML that it reads in labels.
_MEANINGFUL = re.compile(r"[^A-Za-z0-9 ,_\x80-\U0010ffff]|(?<![A-Za-z0-9])_|_(?![A-Za-z0-9])")

_SHAPES = {
    StateKind.ACTIVE: '("{}")',
    StateKind.SUCCESS: '(["{}"])',
    StateKind.FAILURE: '[["{}"]]',
    StateKind.ENDED: '["{}"]',
    StateKind.PAUSE: '{{{{"{}"}}}}',
    None: '["{}"]',
}
# Labels get no richer markup than this, tables least of all: Mermaid would show it as text.
_MARKUP = {TextRole.EVENT: "<b>{}</b>", TextRole.ASIDE: "<i>{}</i>"}
_SETTINGS = "---\nconfig:\n  flowchart:\n    wrappingWidth: 640\n---\n"


def to_mermaid(picture: Picture) -> str:
    direction = "LR" if picture.sideways else "TB"
    body = "".join(f"    {line}\n" for line in _body(picture))
    wide = picture.legend is not None or any(box.rows for box in picture.boxes)
    return f"{_SETTINGS if wide else ''}flowchart {direction}\n{body}"


def _body(picture: Picture) -> Iterator[str]:
    for index, box in enumerate(picture.boxes):
        shape = _SHAPES[StateKind.ACTIVE if box.rows else box.kind]
        yield f"n{index}{shape.format(_box_label(box))}:::{box.kind or 'pool'}"
    if picture.initial is not None:
        yield f'entry((" ")) --> n{picture.initial}'
        yield f"style entry fill:{palette.INK},stroke:{palette.INK}"
    for arrow in picture.arrows:
        shaft = "-.->" if arrow.back else "==>" if arrow.taken else "-->"
        label = f'|"{_label(arrow.lines)}"|' if arrow.lines else ""
        yield f"n{arrow.source} {shaft}{label} n{arrow.target}"
    if picture.legend is not None:
        yield f'legend["{_legend_label(picture.legend)}"]:::pool'
    for kind, (line, fill) in palette.BY_KIND.items():
        yield f"classDef {kind or 'pool'} fill:{fill},stroke:{line},color:{palette.INK}"
    for index, box in enumerate(picture.boxes):
        if box.current:
            yield f"style n{index} stroke:{palette.CURRENT.line},stroke-width:4px"


def _box_label(box: Box) -> str:
    rows = (
        f"{_label(row.cause)}: {_label((row.outcome,))}" if row.outcome else _label(row.cause)
        for row in box.rows
    )
    return "<br>".join([_label(box.lines), *rows])


def _legend_label(legend: Legend) -> str:
    head, *rows = (" │ ".join(map(_text, cells)) for cells in (legend.columns, *legend.rows))
    return "<br>".join([_text(legend.title), f"<b>{head}</b>", *rows])


def _label(lines: tuple[Line, ...]) -> str:
    return "<br>".join(
        " ".join(_MARKUP.get(role, "{}").format(_text(text)) for role, text in line)
        for line in lines
    )


def _text(text: str) -> str:
    return _MEANINGFUL.sub(lambda found: f"#{ord(found[0])};", drawable(text)) or " "
