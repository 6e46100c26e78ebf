"""Ways to read back what Graphviz made of a diagram."""

import os
import re
import shutil
import sys
from xml.etree import ElementTree

import pytest

SVG = "{http://www.w3.org/2000/svg}"
AWKWARD_NAMES = [
    *["node", "edge", "graph", "end", "_start", "_1", "a:b", "<x>", "</td>", "]", "]]", "]]>"],
    *['say "hi"', "it's", "back\\", "\\N \\G\\n", "&amp; &#60;", "日本語", "עברית", "a|b;#c"],
    *["%%{init}%%", "**b** _i_ `c`", "$$x$$", "fa:fa-user", "--> x", "<script>1</script>"],
]


def require_program(*names):
    """The path of the first program that is installed. Only outside CI is none a skip."""
    for name in names:
        if path := shutil.which(name):
            return path
    missing = f"these tests need `{names[0]}` on PATH; install it with the system's package manager"
    if os.environ.get("CI"):
        pytest.fail(missing, pytrace=False)
    pytest.skip(missing)


def hide_pygraphviz(monkeypatch):
    monkeypatch.setitem(sys.modules, "pygraphviz", None)


def hide_graphviz(monkeypatch):
    hide_pygraphviz(monkeypatch)
    monkeypatch.setenv("PATH", "")


def texts(element):
    return [" ".join("".join(text.itertext()).split()) for text in element.iter(f"{SVG}text")]


def drawn(diagram, kind):
    """The SVG's nodes or edges, by Graphviz's title for each: `a`, or `a->b`."""
    groups = ElementTree.fromstring(diagram.svg()).iter(f"{SVG}g")
    found = {}
    for group in [each for each in groups if kind in each.get("class", "")]:
        # A way back that is drawn in reverse has the title of the way there.
        if (first := found.setdefault(group.findtext(f"{SVG}title"), group)) is not group:
            first.extend(group)
    return found


def boxes(diagram, by=lambda box: texts(box)[0]):
    """The SVG's states, compound ones included, by their first line of text."""
    groups = ElementTree.fromstring(diagram.svg()).iter(f"{SVG}g")
    return {by(group): group for group in groups if " box-" in group.get("class", "")}


def arrows(diagram):
    groups = ElementTree.fromstring(diagram.svg()).iter(f"{SVG}g")
    return [group for group in groups if group.get("class", "").startswith("edge")]


def lies_within(inner, outer):
    (left, top, right, bottom), around = _bounds(inner), _bounds(outer)
    return around[0] < left and around[1] < top and right < around[2] and bottom < around[3]


def _bounds(box):
    shape = next(each for each in box if each.tag != f"{SVG}title")
    corners = shape.get("d") or shape.get("points") or f"{shape.get('cx')},{shape.get('cy')}"
    numbers = [float(each) for each in re.findall(r"-?[\d.]+", corners)]
    return min(numbers[::2]), min(numbers[1::2]), max(numbers[::2]), max(numbers[1::2])


def said(element):
    return " ".join(filter(None, texts(element)))


def is_dashed(edge):
    return any("stroke-dasharray" in path.attrib for path in edge.findall(f"{SVG}path"))


def is_marked(node):
    return any(shape.get("stroke-width") == "3" for shape in node)
