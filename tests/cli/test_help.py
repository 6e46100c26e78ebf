import os
import subprocess
import sys
from pathlib import Path

import pytest
from click.testing import CliRunner

from loopchart.cli.commands import COMMANDS
from loopchart.cli.main import cli


@pytest.mark.parametrize(
    ("args", "unwanted"),
    [
        (["--help"], ("loopchart.runs", "rich")),
        (["goal", "--help"], ("loopchart.machines.graph", "loopchart.machines.auto", "rich")),
    ],
)
def test_help_imports_no_more_than_it_needs(args, unwanted):
    script = (
        f"import sys; from loopchart.cli.main import cli; cli({args}, standalone_mode=False);"
        "print(*sys.modules)"
    )
    printed = subprocess.check_output([sys.executable, "-c", script], text=True).split()
    assert set(COMMANDS) <= set(printed) or args != ["--help"]
    assert [name for name in printed if name.startswith(unwanted)] == []


@pytest.mark.parametrize("name", COMMANDS)
def test_help_describes_every_option(name):
    shown = CliRunner().invoke(cli, [name, "--help"], catch_exceptions=False).output
    for param in cli.get_command(None, name).params:
        if param.param_type_name == "option" and not param.hidden:
            assert param.help
            assert param.opts[0] in shown


def test_the_manual_names_every_command():
    page = (Path(__file__).parents[2] / "docs/command-line.md").read_text()
    assert [name for name in COMMANDS if f"`{name}" not in page] == []


def test_bash_completes_commands_flags_and_runs(sh):
    script = """
        eval "$(loopchart completion bash)"
        offer() {
            COMPREPLY=() COMP_WORDS=(loopchart "$@") COMP_CWORD=$#
            _loopchart_completion loopchart
            echo "${COMPREPLY[*]}"
        }
        offer rew; offer goal --max-c; offer show l
    """
    env = os.environ | {"PATH": f"{Path(sys.executable).parent}:{os.environ['PATH']}"}
    offered = subprocess.check_output(["bash", "-c", script], cwd=sh.folder, env=env, text=True)
    assert offered.split() == ["rewind", "--max-cost", "last"]
