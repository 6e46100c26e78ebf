"""The example of a user's own loop runs, and is the code that its docs page shows."""

import ast
import runpy
from pathlib import Path

from loopchart.drawing import draw

ROOT = Path(__file__).parent.parent
EXAMPLE = ROOT / "examples/own_loop.py"


def test_it_runs_replays_and_is_drawn_from_its_log(log, monkeypatch, capsys):
    monkeypatch.setattr("sys.argv", [str(EXAMPLE), str(log)])
    runpy.run_path(str(EXAMPLE), run_name="__main__")
    assert (
        capsys.readouterr().out == "Article(status='approved', rounds=2, text='Release notes.')\n"
    )
    assert "no_objections" in draw(log).dot()


def test_the_docs_show_its_classes_as_they_are():
    source, page = EXAMPLE.read_text(), (ROOT / "docs/own-loop.md").read_text()
    classes = [node for node in ast.parse(source).body if isinstance(node, ast.ClassDef)]
    assert classes
    for node in classes:
        assert ast.get_source_segment(source, node) in page
