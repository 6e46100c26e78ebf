"""Ways to read back what Graphviz made of a diagram."""

import os
import shutil
import sys
from xml.etree import ElementTree

import pytest

SVG = "{http://www.w3.org/2000/svg}"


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
    return {
        group.findtext(f"{SVG}title"): group for group in groups if kind in group.get("class", "")
    }


def said(element):
    return " ".join(filter(None, texts(element)))


def is_dashed(edge):
    return "stroke-dasharray" in edge.find(f"{SVG}path").attrib


def is_marked(node):
    return any(shape.get("stroke-width") == "3" for shape in node)
