"""The import rules of docs/architecture.md, and the public API."""

import ast
import subprocess
import sys
from pathlib import Path

import pytest

import loopchart

ROOT = Path(__file__).parent.parent
MAY_IMPORT = {
    "engine": {"engine"},
    "audit": {"audit", "engine"},
    "machines": {"machines", "engine"},
    "diagrams": {"diagrams", "audit", "engine"},
}
IMPURE = {"asyncio", "io", "logging", "pathlib", "random", "subprocess", "sys", "time", "uuid"}


def imports(folder):
    for path in sorted((ROOT / folder).rglob("*.py")):
        for node in ast.walk(ast.parse(path.read_text())):
            if isinstance(node, ast.Import):
                yield from ((path.name, alias.name) for alias in node.names)
            elif isinstance(node, ast.ImportFrom):
                assert node.level == 0, f"{path} has a relative import"
                yield from ((path.name, f"{node.module}.{alias.name}") for alias in node.names)


@pytest.mark.parametrize("layer", MAY_IMPORT)
def test_a_layer_imports_only_those_below_it(layer):
    ours = [(file, name) for file, name in imports(layer) if name.split(".")[0] == "loopchart"]
    assert ours
    allowed = tuple(f"loopchart.{below}." for below in MAY_IMPORT[layer])
    assert [(file, name) for file, name in ours if not name.startswith(allowed)] == []


def test_machines_import_no_clock_chance_or_io():
    assert [each for each in imports("machines") if each[1].split(".")[0] in IMPURE] == []


def test_a_star_import_gives_the_api_and_no_module():
    assert {"run", "GoalLoop", "Stepper"} <= set(loopchart.__all__)
    assert not {"engine", "history", "typing"} & set(loopchart.__all__)


def test_a_run_with_no_log_needs_nothing_that_only_posix_has():
    program = """
import sys
import asyncio  # which chooses its own modules by platform
sys.modules.update(fcntl=None, resource=None, termios=None)
from loopchart import *
print(run(AutoLoop("go"), dispatcher=lambda *_: 1, verifier=lambda r, _: Completed(r)).status)
"""
    assert subprocess.check_output([sys.executable, "-c", program], text=True) == "completed\n"
