"""Which files an agent may not change, because the check would then prove nothing."""

import ast
import re
import sys
from collections.abc import Collection, Iterable
from enum import Enum, auto
from pathlib import Path

from loopchart.actors.workspace.globs import Globs

_TESTS = Globs(
    """
    test/ tests/ Test/ Tests/ __tests__/ spec/ e2e/ cypress/ testdata/ __snapshots__/ __mocks__/
    *.Tests/ *.Test/ androidTest/ integrationTest/ test_*.* test-*.* *_test.* *_tests.* *-test.*
    *_unittest.* *.test.* *.spec.* *.cy.* *_spec.* test.* tests.* *.bats *.feature *.snap *.t
    *Test.java *Tests.java *IT.java *Test.kt *Test.php *Test.cs *Tests.cs *Tests.swift *Spec.scala
    /testing/ !*requirements*.txt !*requirements*.in
    """.split()  # noqa: SIM905
)
_TEST_CONFIGURATION = """
    conftest.py pytest.ini .pytest.ini pytest.toml .pytest.toml tox.ini tox.toml noxfile.py
    .coveragerc sitecustomize.py usercustomize.py jest.config.* jest.setup.* vitest.config.*
    vitest.workspace.* vitest.setup.* .mocharc* ava.config.* karma.conf.* playwright.config.*
    cypress.config.* .nycrc* .c8rc* phpunit.xml phpunit.xml.dist .rspec nextest.toml *.runsettings
    junit-platform.properties
""".split()  # noqa: SIM905
# These are configuration of the check only when the check runs the tool.
_TOOL_CONFIGURATION = {
    "mypy": ["mypy.ini", ".mypy.ini"],
    "ruff": ["ruff.toml", ".ruff.toml"],
    "flake8": [".flake8"],
    "pylint": ["pylintrc", ".pylintrc"],
    "pyright": ["pyrightconfig.json"],
    "eslint": ["eslint.config.*", ".eslintrc*", ".eslintignore"],
    "tsc": ["tsconfig*.json"],
    "rubocop": [".rubocop.yml"],
    "golangci-lint": [".golangci.*"],
    "pre-commit": [".pre-commit-config.yaml"],
}
_TEST_TOOLS = {"pytest", "coverage", "tox", "jest", "vitest", "mocha", "ava", "nyc", "c8"}
_TASK_RUNNERS = {"poe", "task"}
MANIFESTS = {"pyproject.toml", "setup.cfg", "package.json", "composer.json", "Cargo.toml"}
PYTEST_SETTINGS = ("conftest.py", "pytest.ini", "pytest.toml", "tox.ini", "pyproject.toml")
"""It looks for these in the folders above the workspace too."""

RUNNER_MODULES = {"pytest", "unittest", "doctest", "mypy", "ruff", "coverage", "tox", "flake8"}
JUDGES_MODULES = {*sys.stdlib_module_names, *RUNNER_MODULES, "_pytest", "pluggy", "iniconfig"}
"""A file of such a name, where Python looks first, would be run in place of the check's own."""
_MODULE = re.compile(r"((?:[^/]+/)*?)([^/.]+)(?:/__init__|/__main__)?\.(?:pyc?|(?:[\w-]+\.)?so)")


class Guard(Enum):
    """How far a file is protected."""

    NONE = auto()
    EXISTING = auto()
    """It may be created, but one that was there at the start stays as it was."""
    STRICT = auto()
    """It may be neither changed nor created."""
    SECTIONS = auto()
    """As STRICT, for only the parts of it that configure the check."""


class Protection:
    """The rules of one run. `files` and `tools` are those of its check."""

    def __init__(
        self, files: Iterable[str], tools: Collection[str], protect: list[str], allow: list[str]
    ) -> None:
        self._files = set(files)
        self._folders = tuple(path for path in self._files if path.endswith("/"))
        self._runs_unittest = "unittest" in tools
        self._tools = _TEST_TOOLS | {
            tool
            for tool in tools
            if tool in _TOOL_CONFIGURATION or tool in _TASK_RUNNERS or tool.startswith("script:")
        }
        of_tools = [glob for tool in self._tools for glob in _TOOL_CONFIGURATION.get(tool, ())]
        self._configuration = Globs(_TEST_CONFIGURATION + of_tools)
        self._protect = Globs(protect)
        self._allow = Globs(allow)
        self._test_folders = {"": False}

    def guard(self, path: str) -> Guard:
        folder, slash, name = path.rpartition("/")
        if self._allow.covers(path):
            return Guard.NONE
        if path in self._files or path.startswith(self._folders):
            return Guard.STRICT
        if self._configuration.decide(path) or self._protect.covers(path):
            return Guard.STRICT
        if self._runs_unittest and name.startswith("test") and name.endswith(".py"):
            return Guard.EXISTING
        is_test = _TESTS.decide(path)
        if is_test or (is_test is None and self.holds_tests(folder + slash)):
            return Guard.EXISTING
        return Guard.SECTIONS if name in MANIFESTS else Guard.NONE

    def is_strict(self, path: str) -> bool:
        return self.guard(path) in (Guard.STRICT, Guard.SECTIONS)

    def allows(self, path: str) -> bool:
        return self._allow.covers(path)

    def has_sections(self, path: str) -> bool:
        return path.rpartition("/")[2] in MANIFESTS and self.guard(path) is Guard.SECTIONS

    def sections_digest(self, file: Path) -> str | None:
        """A digest of the settings that bear on the check, or None if the file has none."""
        from loopchart.actors.workspace.manifests import sections_digest

        return sections_digest(file, self._tools)

    def holds_tests(self, folder: str) -> bool:
        if folder not in self._test_folders:
            self._test_folders[folder] = _TESTS.covers(folder)
        return self._test_folders[folder]


class Shadows:
    """Tells a new Python module that would be imported in place of another.

    Args:
        files: Those at the start of the run.
        import_roots: Where the check's Python looks first.
    """

    def __init__(self, files: Collection[str], import_roots: Iterable[str]) -> None:
        self._existing = existing = {module for path in files if (module := module_of(path))}
        own = {name for folder, name in existing if folder in ("", "src/")}
        # pytest puts a test's folder first, unless that is a package.
        test_folders = {
            folder
            for folder, name in existing
            if name.startswith("test_") and folder and f"{folder}__init__.py" not in files
        }
        self._taken = dict.fromkeys(test_folders, JUDGES_MODULES | own)
        for root in import_roots:
            self._taken.setdefault("" if root == "." else f"{root}/", JUDGES_MODULES)

    def __contains__(self, path: str) -> bool:
        module = module_of(path)
        if module is None or module in self._existing:
            return False
        return module[1] in self._taken.get(module[0], ())


def module_of(path: str) -> tuple[str, str] | None:
    """The folder from which Python imports this file, and the name that it imports it by."""
    match = _MODULE.fullmatch(path)
    return None if match is None else (match[1], match[2])


def python_folders(files: Iterable[str]) -> set[str]:
    """The folders with Python in or below them. Each ends in `/`, but the top is empty."""
    direct = {path[: path.rfind("/") + 1] for path in files if path.endswith(".py")}
    inside = [folder for folder in direct if not folder.startswith("../")]
    return {"", *(each[: slash.end()] for each in inside for slash in re.finditer("/", each))}


def has_code(module: Path) -> bool:
    """Whether it holds more than comments, a docstring and imports from `__future__`."""
    try:
        statements = ast.parse(module.read_bytes() if module.is_file() else b"").body
    except (OSError, SyntaxError, ValueError, RecursionError, MemoryError):
        return True
    return not all(
        (isinstance(each, ast.Expr) and isinstance(each.value, ast.Constant))
        or (isinstance(each, ast.ImportFrom) and each.module == "__future__" and not each.level)
        for each in statements
    )
