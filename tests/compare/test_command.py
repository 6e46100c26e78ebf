"""`loopchart compare`, and the files that it refuses."""

import json
import shutil
from pathlib import Path

import pytest
from click.testing import CliRunner
from support.experiments import run_experiment, write_experiment

from loopchart import ConfigError
from loopchart.cli.compare import compare
from loopchart.compare.experiment import read_experiment

EXAMPLE = Path(__file__).parents[2] / "examples/compare"


def test_the_example_runs_and_its_logs_open(sh):
    shutil.copytree(
        EXAMPLE, sh.folder, dirs_exist_ok=True, ignore=lambda *_: ["experiment.results"]
    )
    text = sh.read("experiment.toml").replace("repeats = 3", "repeats = 1")
    text = text.partition("[tasks.median]")[0]  # one task, for speed
    path = sh.write("experiment.toml", text)
    out = sh("compare", path).out
    assert all(words in out for words in ("stand-in agents", "cannot tell TEAM and SOLO apart"))
    assert "infrastructure" not in out
    assert "stand-in agents" in sh.read("experiment.results/report.html")
    assert "3 same" in sh("replay", "experiment.results/logs").text
    assert "plan" in sh("show", "experiment.results/logs/is_leap-1-team.jsonl").out

    (line,) = [line for line in text.splitlines() if line.startswith("stand_in_agent")]
    real = read_experiment(sh.write("real.toml", text.replace(line, 'agent = "claude"')))
    assert (real.agent.name, real.agent.model) == ("claude", None)


def test_a_breakdown_has_its_own_exit_code_and_names_stay_text(sh):
    path = write_experiment(sh.folder, "no-such-agent", top='arms = ["solo"]')
    path.write_text(path.read_text().replace("tasks.one", 'tasks."../\\u001b[2J[red]é"'))
    outcome = CliRunner().invoke(compare, [str(path), "--json"], standalone_mode=False, color=True)
    verdict = json.loads(outcome.stdout)
    assert (outcome.return_value, verdict["arms"][0]["success"]) == (12, None)
    (failure,) = verdict["infrastructure_failures"]
    assert Path(failure["log"]).parent == Path("logs")
    assert "../[red]é" in outcome.stderr


def test_without_the_extra_nothing_is_spent(sh, tmp_path):
    (tmp_path / "sitecustomize.py").write_text("import sys; sys.modules['scipy'] = None")
    sh.env["PYTHONPATH"] = str(tmp_path)
    assert 'pip install ".[compare]"' in sh("compare", write_experiment(sh.folder), code=2).err
    assert not (sh.folder / "experiment.results").exists()


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"top": "max_tokens = 5"}, "unknown key 'max_tokens'"),
        ({"task": {"max_cost_usd": 5}}, "tasks.one: unknown key 'max_cost_usd'"),
        ({"top": 'arms = ["teams"]'}, "did you mean"),
        ({"top": "repeats = 100000"}, "more than 100,000 cells"),
        ({"top": 'stand_in_agent = "x"'}, "either agent or stand_in_agent"),
        ({"budget": {"max_turns": 2}}, "max_turns must be at least 3"),
        ({"more": '[team.a]\nprompt = "a"\nneeds = ["b"]'}, "'b'"),
        ({"task": {"oracle_folder": " "}}, "tasks.one: oracle_folder is empty"),
        ({"top": 'model = ""'}, "model is empty"),
        ({"task": {"folder": "gone"}}, "tasks.one: folder must be a folder"),
        ({"task": {"folder": "."}}, "the experiment file"),
        ({"task": {"oracle_folder": "hidden/../task"}}, "distinct folders"),
        ({"task": {"check": "cmp answer {here}/hidden/expected"}}, "check names oracle_folder"),
    ],
)
def test_a_faulty_file_is_refused_before_any_spend(tmp_path, settings, message):
    with pytest.raises(ConfigError, match=rf"experiment\.toml: .*{message}"):
        run_experiment(write_experiment(tmp_path, **settings))
    assert not (tmp_path / "experiment.results").exists()


def test_no_link_or_variable_may_lead_to_the_oracle(tmp_path, monkeypatch):
    path = write_experiment(tmp_path)
    with monkeypatch.context() as patch:
        patch.setenv("PYTHONPATH", f"/lib:{tmp_path}/hidden")
        with pytest.raises(ConfigError, match="PYTHONPATH names oracle_folder"):
            read_experiment(path)
    (tmp_path / "task/peek").symlink_to("../hidden")
    with pytest.raises(ConfigError, match="leads out of its folder"):
        read_experiment(path)
