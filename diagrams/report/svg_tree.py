"""A picture as plain data, from which the page builds its elements without parsing any markup."""

from functools import lru_cache
from typing import Any
from xml.etree import ElementTree

from loopchart.diagrams import palette
from loopchart.diagrams.picture import Picture
from loopchart.diagrams.render import CannotRender, to_svg
from loopchart.engine import StateKind

_CELL_NAME = "{http://www.w3.org/1999/xlink}title"
_TONES = {
    "plain": palette.BY_KIND[StateKind.ACTIVE],
    "good": palette.BY_KIND[StateKind.SUCCESS],
    "bad": palette.BY_KIND[StateKind.FAILURE],
    "wait": palette.BY_KIND[StateKind.PAUSE],
    "accent": palette.CURRENT,
}
_THEMED = {
    **{colours.line: name for name, colours in _TONES.items()},
    **{colours.fill: f"{name}-fill" for name, colours in _TONES.items()},
    palette.BY_KIND[StateKind.ENDED].fill: "rule",
    palette.COMPOUND.line: "muted",
    palette.MUTED: "muted",
    palette.FAINT: "faint",
    palette.GUARD: "guard",
    palette.CALL: "call",
    **dict.fromkeys((palette.INK, "black"), "ink"),
    **dict.fromkeys((palette.BLANK.fill, palette.COMPOUND.fill, "white"), "paper"),
}
"""The variable of theme.css that stands for each of the palette's colours."""


@lru_cache(maxsize=32)  # a live page asks again at every step, and most pictures are as before
def svg_tree(picture: Picture) -> dict[str, Any]:
    """What the script needs in order to show the picture, or to say why it cannot."""
    try:
        svg = ElementTree.fromstring(to_svg(picture))
    except CannotRender as error:
        return {"missing": f"No picture: {error}."}
    return {"tree": _tree(svg), "boxes": [box.name for box in picture.boxes]}


def _tree(element: ElementTree.Element) -> list[Any]:
    tag = element.tag.rpartition("}")[2]
    # Graphviz's ids would repeat between pictures, and its titles would show as tooltips.
    attributes = {
        name: f"var(--{_THEMED[value]})" if value in _THEMED else value
        for name, value in element.attrib.items()
        if name != "id" and not name.startswith("{")
    }
    if cell := element.get(_CELL_NAME):
        attributes["class"] = cell.replace(" ", "-")
    if tag == "text":
        return [tag, attributes, element.text or ""]
    return [tag, attributes, *(_tree(each) for each in element if not each.tag.endswith("}title"))]
