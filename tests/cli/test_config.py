"""loopchart.toml gives defaults, and only those that a person has seen."""

import os
import pty
import shlex

import pytest
from click.testing import CliRunner
from support.cli import LOOPCHART

from loopchart.cli.main import cli
from loopchart.engine.errors import ConfigError

SETTINGS = (
    'agent = "claude"\nmodel = "small"\ncheck = "pytest -q"\nmax_cost = 20\nmax_time = "6h"\n'
)


@pytest.fixture
def config(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    path = tmp_path / "loopchart.toml"
    path.write_text(SETTINGS)
    invoke("trust")
    return path


def invoke(*args):
    result = CliRunner().invoke(cli, args, catch_exceptions=False)
    assert result.exit_code == 0, result.output
    return result.stdout


def plan(*flags):
    return invoke("goal", "go", "--dry-run", *flags)


def test_the_file_stands_for_its_flags_in_every_folder_below(config, monkeypatch):
    flags = ["--agent=claude", "--model=small", "--check=pytest -q", "--max-cost=20"]
    (config.parent / "src").mkdir()
    monkeypatch.chdir("src")
    assert plan() == plan("--no-config", *flags, "--max-time=6h")
    assert plan("--max-time=1h") == plan("--no-config", *flags, "--timeout=1h") != plan()


def test_another_agent_does_not_get_the_files_model(config):
    assert "small" in plan("--agent=claude")
    assert "small" not in plan("--agent=codex", "--prices=1,2")


def test_setup_is_only_for_a_worktree(config):
    config.write_text(SETTINGS + 'worktree = true\nsetup = "make"\nprotect = ["a"]\n')
    invoke("trust")
    assert ("set-up" in plan(), "set-up" in plan("--no-worktree")) == (True, False)


def test_how_the_file_is_saved_changes_nothing(config):
    before = plan()
    config.write_bytes(("\ufeff# réglages\n\n" + SETTINGS).replace("\n", "\r\n").encode())
    assert plan() == before


@pytest.mark.parametrize(
    ("change", "shown"),
    [
        (lambda path: path.write_text(SETTINGS + 'allow = ["*"]'), '+ allow = ["*"]'),
        (lambda path: path.write_text(SETTINGS.replace("20", "900")), "- max_cost = 20"),
        (lambda path: path.write_text('notify = "a\\u001b[8mb"'), '+ notify = "a\\u001b[8mb"'),
        (lambda path: path.unlink(), "has been deleted"),
    ],
)
def test_no_change_counts_until_it_is_seen(config, change, shown):
    change(config)
    with pytest.raises(ConfigError, match="loopchart trust"):
        plan("--agent=claude", "--check=pytest")
    assert shown in invoke("trust")
    plan("--agent=claude", "--check=pytest")


def test_help_needs_no_trust(config):
    config.write_text("max_cost = 900")
    assert "Everyday options" in invoke("goal", "--help")


@pytest.mark.parametrize(
    ("text", "why"),
    [
        ("max_costs = 1", "did you mean 'max_cost'"),
        ('max_time = "soon"', "max_time: 'soon' is not a duration"),
        ('hidden_check = "x"', "the agent can read this file"),
        ('check = " "', "check is empty"),
    ],
)
def test_a_mistake_is_named_with_its_file(config, text, why):
    config.write_text(text)
    with pytest.raises(ConfigError, match=rf"loopchart\.toml: .*{why}"):
        plan()


def test_init_writes_no_check_that_a_run_would_refuse(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(ConfigError, match="would pass anything"):
        invoke("init", "--agent=claude", "--check=pytest || true")
    invoke("init", "--agent=claude", "--check=pytest", "--max-iterations=4")
    assert "4 iterations" in plan()


@pytest.mark.tutorial
def test_an_agent_cannot_trust_its_own_edit(sh):
    agent = f"echo 'max_iterations = 99' >> loopchart.toml; {shlex.join(LOOPCHART)} trust; touch a"
    sh("init", "--agent", agent, "--check", "test -f a")
    assert "only a person may trust" in sh("auto", "go").text
    assert "+ max_iterations = 99" in sh("auto", "go", code=2).err


@pytest.mark.parametrize(("answer", "code"), [(b"y\n", 0), (b"\n", 2)])
def test_a_terminal_is_asked(sh, answer, code):
    sh.write("loopchart.toml", SETTINGS)
    ours, theirs = pty.openpty()
    os.write(ours, answer)
    process = sh.start("goal", "go", "--dry-run", stdin=theirs, stderr=theirs)
    process.communicate(timeout=60)
    assert process.returncode == code
    assert b'+ check = "pytest -q"' in os.read(ours, 4096)
    os.close(ours)
    os.close(theirs)
