"""Has Graphviz lay a picture out: the copy in pygraphviz if that is installed, or else `dot`."""

import os
import re
from contextlib import suppress
from functools import cache
from hashlib import sha256
from importlib import import_module
from importlib.util import find_spec
from tempfile import TemporaryFile
from threading import Lock

import graphviz

from loopchart.diagrams.dot import to_dot
from loopchart.diagrams.picture import Picture
from loopchart.diagrams.ranking import Ranking
from loopchart.engine.errors import LoopchartError

MAX_BOXES = 1_000
MAX_ARROWS = 2_500
MAX_LENGTH = 15_000
"""Graphviz's time grows faster than the arrows' total length, counted in the ranks they cross."""

_LENGTH_TO_HURRY = 600
_HURRY = "nslimit=2 mclimit=0.2 splines=line"
_PNG_DPI = 144
_FIRST_USE = Lock()
_CELL_ID = re.compile(r'<g id="a_\w+">')  # numbered on from the last picture in this process


class CannotRender(LoopchartError):
    """Graphviz is missing or failed, or the picture is too large to lay out."""


def to_svg(picture: Picture) -> str:
    """An `<svg>` element. It ends with its DOT's digest, which tells when a copy is stale."""
    svg = _CELL_ID.sub("<g>", _lay_out(picture, "svg").decode())
    digest = sha256(to_dot(picture).encode()).hexdigest()
    return f"{svg[svg.index('<svg') :]}<!-- drawn from DOT with SHA-256 {digest} -->\n"


def to_png(picture: Picture) -> bytes:
    return _lay_out(picture, "png", f"dpi={_PNG_DPI}")


def _lay_out(picture: Picture, image_format: str, settings: str = "") -> bytes:
    boxes, arrows = len(picture.boxes), len(picture.arrows)
    too_many = boxes > MAX_BOXES or arrows > MAX_ARROWS
    if too_many or (length := Ranking(picture).total_length()) > MAX_LENGTH:
        raise CannotRender(
            f"{boxes:,} nodes with {arrows:,} edges are too many to lay out (the limits are "
            f"{MAX_BOXES:,} and {MAX_ARROWS:,}, or fewer if many edges are long); "
            "it can still be written as DOT or Mermaid"
        )
    if length > _LENGTH_TO_HURRY:
        settings += f" {_HURRY}"
    source = to_dot(picture).replace("{", f"{{ {settings}", 1)
    image: bytes
    try:
        if find_spec("pygraphviz"):
            with _FIRST_USE:
                _load_fonts()
            image = _draw_in_process(source, image_format)
        else:
            image = graphviz.pipe("dot", image_format, source.encode(), quiet=True)
    except graphviz.ExecutableNotFound:
        raise CannotRender(
            'drawing needs Graphviz: put `dot` on PATH, or `pip install ".[render]"` in a clone'
        ) from None
    except (graphviz.CalledProcessError, ValueError) as error:
        raise CannotRender(f"Graphviz failed: {error}") from None
    return image


def _draw_in_process(source: str, image_format: str) -> bytes:
    from pygraphviz import AGraph

    image: bytes = AGraph(string=source).draw(format=image_format, prog="dot")
    return image


@cache
def _load_fonts() -> None:
    """pygraphviz's own fontconfig is older than most systems' settings, and warns as it reads them.

    It writes straight to standard error, so that is held back for a moment, and all else passed on.
    """
    import_module("pygraphviz")
    with suppress(OSError), TemporaryFile() as held, open(os.dup(2), "wb") as stderr:
        os.dup2(held.fileno(), 2)
        try:
            _draw_in_process("digraph { text }", "svg")
        finally:
            os.dup2(stderr.fileno(), 2)
            held.seek(0)
            stderr.writelines(line for line in held if not line.startswith(b"Fontconfig warning"))
