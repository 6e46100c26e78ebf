"""The import rules of docs/architecture.md, and the public API."""

import ast
import subprocess
import sys
from collections import defaultdict
from functools import cache
from graphlib import CycleError, TopologicalSorter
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


@cache
def modules():
    """Every node of every source file, under the name by which the file is imported."""
    found = {}
    for folder in ("loopchart", *MAY_IMPORT):
        for path in sorted((ROOT / folder).rglob("*.py")):
            parts = path.relative_to(ROOT).with_suffix("").parts
            name = ".".join(parts if folder == "loopchart" else ("loopchart", *parts))
            found[name.removesuffix(".__init__")] = list(ast.walk(ast.parse(path.read_text())))
    return found


def imported_by(nodes):
    """Wherever the import stands. A module that a string names for `resolve_name` counts too."""
    for node in nodes:
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            assert node.level == 0, f"a relative import of {node.module}"
            names = (f"{node.module}.{alias.name}" for alias in node.names)
            yield from (name if name in modules() else node.module for name in names)
        elif isinstance(node, ast.Constant) and isinstance(node.value, str):
            module = node.value.partition(":")[0]
            if ":" in node.value and module.startswith("loopchart.") and module in modules():
                yield module


def imports(package):
    return [
        (module, name)
        for module, nodes in modules().items()
        if f"{module}.".startswith(f"{package}.")
        for name in imported_by(nodes)
    ]


def circles(graph):
    """Breaks each circle that it finds, to find the next."""
    while True:
        try:
            TopologicalSorter(graph).prepare()
            return
        except CycleError as error:
            circle = error.args[1][::-1]
            yield " -> ".join(circle)
            graph[circle[0]].remove(circle[1])


@pytest.mark.parametrize("layer", MAY_IMPORT)
def test_a_layer_imports_only_those_below_it(layer):
    ours = [each for each in imports(f"loopchart.{layer}") if each[1] in modules()]
    assert ours
    allowed = tuple(f"loopchart.{below}." for below in MAY_IMPORT[layer])
    assert [(module, name) for module, name in ours if not f"{name}.".startswith(allowed)] == []


def test_no_files_import_each_other_in_a_circle():
    graph = {module: set(imported_by(nodes)) - {module} for module, nodes in modules().items()}
    assert list(circles(graph)) == []


@pytest.mark.parametrize(
    "statement",
    [
        "def f():\n import loopchart.cli.main",
        "if TYPE_CHECKING:\n from loopchart.cli import main",
        "resolve_name('loopchart.cli.main:cli')",
    ],
)
def test_a_long_circle_with_a_hidden_import_is_found(statement):
    hidden = set(imported_by(ast.walk(ast.parse(statement))))
    assert len(list(circles({"a": hidden, "loopchart.cli.main": {"b"}, "b": {"a"}}))) == 1


def test_no_two_classes_have_one_name():
    homes = defaultdict(list)
    for module, nodes in modules().items():
        for node in nodes:
            if isinstance(node, ast.ClassDef):
                homes[node.name].append(module)
    assert {name: found for name, found in homes.items() if len(found) > 1} == {}


def test_only_the_command_line_uses_its_libraries_and_its_modules():
    outside = set(imports("loopchart")) - set(imports("loopchart.cli"))
    reserved = ("click.", "rich.", "loopchart.cli.")
    assert {(module, name) for module, name in outside if f"{name}.".startswith(reserved)} == {
        ("loopchart.__main__", "loopchart.cli.main")
    }


def test_machines_import_no_clock_chance_or_io():
    assert [each for each in imports("loopchart.machines") if each[1].split(".")[0] in IMPURE] == []


def test_a_star_import_gives_the_api_and_no_module():
    assert {"run", "GoalLoop", "Stepper"} <= set(loopchart.__all__)
    assert not {"engine", "history", "typing"} & set(loopchart.__all__)


def test_a_run_with_no_log_needs_nothing_that_only_posix_has():
    program = """
import sys
import asyncio, psutil  # which choose their own modules by platform
sys.modules.update(fcntl=None, resource=None, termios=None)
from loopchart import *
print(run(AutoLoop("go"), dispatcher=lambda *_: 1, verifier=lambda r, _: Completed(r)).status)
"""
    assert subprocess.check_output([sys.executable, "-c", program], text=True) == "completed\n"
