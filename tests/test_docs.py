"""The docs' examples run, and their links lead somewhere."""

import ast
import asyncio
import inspect
import re
import runpy
import sys
import types
from pathlib import Path

import pytest

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
EXAMPLE = re.compile(r"^```python\n(.*?)^```$", re.MULTILINE | re.DOTALL)


@pytest.mark.parametrize(
    "page", [page for page in PAGES if EXAMPLE.search(page.read_text())], ids=lambda page: page.name
)
def test_examples_run(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    module = types.ModuleType("docs_example")
    monkeypatch.setitem(sys.modules, module.__name__, module)
    text = page.read_text()
    for example in EXAMPLE.finditer(text):
        source = "\n" * text.count("\n", 0, example.start(1)) + example[1]
        code = compile(source, str(page), "exec", flags=ast.PyCF_ALLOW_TOP_LEVEL_AWAIT)
        if inspect.iscoroutine(awaited := eval(code, vars(module))):
            asyncio.run(awaited)
    for name, test in list(vars(module).items()):
        if name.startswith("test_"):
            test()


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_to_files(page):
    prose = re.sub(r"```.*?```|`[^`]*`", "", page.read_text(), flags=re.DOTALL)
    links = re.findall(r"\]\((?!https?:|#)([^)#]+)", prose)
    assert [link for link in links if not (page.parent / link).exists()] == []


def test_the_index_lists_every_page():
    listed = re.findall(
        r"^- \[.+?\]\(([\w.-]+)\)", (ROOT / "docs/index.md").read_text(), re.MULTILINE
    )
    assert sorted([*listed, "index.md"]) == sorted(page.name for page in PAGES[1:])


def test_the_api_reference_is_current():
    page = runpy.run_path(ROOT / "docs/_site/api_reference.py")["page"]()
    is_current = page == (ROOT / "docs/api.md").read_text()  # or pytest would diff all of it
    assert is_current, "run `make docs`"
