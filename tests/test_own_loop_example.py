"""A loop that says everything outright, with nothing inferred, runs."""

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
