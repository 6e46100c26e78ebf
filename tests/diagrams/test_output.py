"""Formats, files, the command and notebooks."""

import os
import subprocess
import sys

import pytest
from IPython.core.formatters import DisplayFormatter
from support.graphviz_tools import hide_graphviz, hide_pygraphviz, require_program
from support.reported_runs import run_goal_to_its_cap

from loopchart import AutoLoop, ConfigError, GoalLoop, Graph, LoopchartError, Stepper, replay
from loopchart.drawing import draw


def loopchart(*arguments, cwd=None, **environment):
    return subprocess.run(
        [sys.executable, "-m", "loopchart", "diagram", *map(str, arguments)],
        capture_output=True,
        encoding="utf-8",
        cwd=cwd,
        env={**os.environ, **environment},
    )


@pytest.mark.parametrize(
    ("name", "opening"),
    [
        ("a.dot", b"digraph"),
        ("a.mmd", b"---\nconfig:\n  flowchart"),
        ("a.SVG", b"<svg"),
        ("a.png", b"\x89PNG"),
    ],
)
def test_the_suffix_chooses_the_format(tmp_path, name, opening):
    draw(AutoLoop).save(tmp_path / name)
    assert (tmp_path / name).read_bytes().startswith(opening)


def test_dot_on_the_path_serves_without_pygraphviz(monkeypatch):
    require_program("dot")
    hide_pygraphviz(monkeypatch)
    assert draw(AutoLoop).png().startswith(b"\x89PNG")


def test_with_no_graphviz_the_error_says_how_to_get_it_and_no_file_is_lost(tmp_path, monkeypatch):
    hide_graphviz(monkeypatch)
    (earlier := tmp_path / "auto.svg").write_text("<svg/>")
    with pytest.raises(LoopchartError, match=r'pip install ".\[render\]"'):
        draw(AutoLoop).save(earlier)
    assert earlier.read_text() == "<svg/>"


def test_bad_paths_are_refused(log):
    run_goal_to_its_cap(log)
    before = log.read_bytes()
    with pytest.raises(ConfigError, match="looks like a log"):
        draw(log).save(log, "dot")
    with pytest.raises(ConfigError, match="cannot tell a format"):
        draw(log).save(log.with_suffix(".pdf"))
    with pytest.raises(ConfigError, match="cannot write"):
        draw(log).save(log.parent / "no" / "a.dot")
    assert log.read_bytes() == before


def test_the_command_prints_the_same_bytes_in_any_process():
    printed = loopchart("goal", PYTHONHASHSEED="7", LC_ALL="C")
    assert (printed.returncode, printed.stdout) == (0, draw(GoalLoop).dot())
    printed = loopchart("node", "--format", "mermaid")
    assert printed.stdout == draw(Graph, chart="node").mermaid()


def test_the_command_draws_a_run_and_a_machine_of_your_own(log, tmp_path):
    run_goal_to_its_cap(log)
    assert loopchart(log, "-o", tmp_path / "run.mmd").returncode == 0
    assert (tmp_path / "run.mmd").read_text(encoding="utf-8") == draw(log).mermaid()
    (tmp_path / "mine.py").write_text(
        "from loopchart import Graph, Node\nflow = Graph([Node('a'), Node('b', needs=['a'])])"
    )
    assert "a -> b" in loopchart("mine:flow", cwd=tmp_path).stdout


def test_the_command_suggests_a_chart_for_a_misspelt_one():
    refused = loopchart("gaol")
    assert refused.returncode != 0
    assert "did you mean 'goal'" in refused.stderr
    assert "Traceback" not in refused.stderr


def test_a_notebook_shows_a_stepper_and_a_replay_as_their_diagrams(log):
    run_goal_to_its_cap(log)
    for view in (Stepper(AutoLoop("go")), replay(log, until=2)):
        shown, _ = DisplayFormatter().format(view)
        assert shown == {"text/plain": repr(view), "image/svg+xml": draw(view).svg()}


def test_a_notebook_with_no_graphviz_gets_mermaid_and_the_install_command(monkeypatch):
    hide_graphviz(monkeypatch)
    shown, _ = DisplayFormatter().format(Stepper(AutoLoop("go")))
    assert shown["text/markdown"].startswith("```mermaid\n---\nconfig:\n  flowchart")
    assert ".[render]" in shown["text/markdown"]


def test_a_notebook_shows_a_machine_as_its_diagram_and_its_class_as_text():
    loop = AutoLoop("go", 3)
    assert DisplayFormatter().format(loop)[0]["image/svg+xml"] == draw(loop).svg()
    assert list(DisplayFormatter().format(AutoLoop)[0]) == ["text/plain"]


def test_rendering_prints_nothing_about_font_settings_that_it_does_not_know(tmp_path):
    settings = tmp_path / "fonts.conf"
    settings.write_text(f"<fontconfig><cachedir>{tmp_path}</cachedir><newer/></fontconfig>")
    drawn = loopchart("auto", "--format", "svg", FONTCONFIG_FILE=str(settings))
    assert (drawn.stdout[:4], drawn.stderr) == ("<svg", "")
