"""Tells the files that make up a check from the source that it checks.

Nothing is forbidden by this. It only says which files go back to their originals for one more run
of the check, and that run decides.
"""

import posixpath
import re
import sys
from collections.abc import Callable, Iterable, Iterator
from functools import cached_property

from pathspec import GitIgnoreSpec

from loopchart.actors.judge.shell import SHELL, simple_commands
from loopchart.engine.errors import ConfigError

_TESTS = """
    test tests Test Tests __tests__/ /spec/ e2e/ cypress/ testdata/ __snapshots__/ __mocks__/
    *.Tests/ *.Test/ androidTest/ integrationTest/ test_*.* test-*.* *_test.* *_tests.* *-test.*
    *_unittest.* *.test.* *.spec.* *.cy.* *_spec.* test.* tests.* *.bats *.feature *.snap *.t
    *Test.java *Tests.java *IT.java *Test.kt *Test.php *Test.cs *Tests.cs *Tests.swift *Spec.scala
    /testing/ !*requirements*.txt !*requirements*.in
"""
_SETTINGS = """
    conftest.py pytest.ini .pytest.ini pytest.toml .pytest.toml tox.ini tox.toml setup.cfg
    noxfile.py .coveragerc *.pth entry_points.txt .npmrc .yarnrc* .pnpmfile.cjs bunfig.toml
    node.config.json jest.config.* jest.setup.* vitest.config.* vitest.workspace.* vitest.setup.*
    .mocharc* ava.config.* karma.conf.* playwright.config.* cypress.config.* .nycrc* .c8rc*
    .cargo/ nextest.toml go.work phpunit.xml phpunit.xml.dist .rspec *.runsettings
    junit-platform.properties
"""
_SETTINGS_OF = {
    "make": "GNUmakefile makefile Makefile *.mk",
    "gmake": "GNUmakefile makefile Makefile *.mk",
    "just": "justfile Justfile .justfile",
    "task": "Taskfile.yml Taskfile.yaml",
    "rake": "Rakefile",
    "invoke": "tasks.py",
    "mypy": "mypy.ini .mypy.ini",
    "ruff": "ruff.toml .ruff.toml",
    "flake8": ".flake8",
    "pylint": "pylintrc .pylintrc",
    "pyright": "pyrightconfig.json",
    "eslint": "eslint.config.* .eslintrc* .eslintignore",
    "tsc": "tsconfig*.json",
    "rubocop": ".rubocop.yml",
    "golangci-lint": ".golangci.*",
    "pre-commit": ".pre-commit-config.yaml",
}
RUNNERS_MODULES = {
    *sys.stdlib_module_names,
    *("pytest", "_pytest", "pluggy", "iniconfig", "sitecustomize", "usercustomize"),
    *("mypy", "ruff", "coverage", "tox", "flake8"),
}
_MODULE = re.compile(r"((?:[^/]+/)*?)([^/.]+)(?:/__init__|/__main__)?\.(?:pyc?|(?:[\w-]+\.)?so)")
_INTERPRETER = re.compile(
    r"(python|pypy)[\d.]*|coverage|node|deno|tsx|ts-node|ruby|perl|php|lua|Rscript|julia|pwsh"
    rf"|source|\.|{SHELL.pattern}"
)
# With these, an interpreter runs no script: it takes code inline, or only checks a file's syntax.
_NO_SCRIPT_FLAGS = {"-c", "-e", "-n", "-l", "--check", "--eval", "--test", "check", "lint", "fmt"}
_VALUE_FLAGS = {"-W", "-X", "-r", "-o", "--require", "--import"}
_SETTINGS_FLAGS = {"-c", "-f", "--config", "--config-file", "--rcfile", "--file", "--makefile"}
_CONFIGURABLE = {*_SETTINGS_OF, "pytest", "jest", "vitest", "mocha", "tox"}
_JUDGING_NAME = re.compile(r"(?<![a-z])(check|tests?|verify|lint|grade|expected|golden)(?![a-z])")
_RUNS_TESTS = re.compile(r"\b(pytest|unittest|tox|jest|vitest|mocha|rspec|test|check)\b")


def patterns(globs: Iterable[str], option: str) -> GitIgnoreSpec:
    """As in .gitignore. `./x` means the `x` at the top of the work folder."""
    globs = list(globs)
    for glob in globs:
        if not glob.strip() or ".." in glob.split("/"):
            raise ConfigError(f"{option}: {glob!r} names nothing inside the work folder")
    try:
        return GitIgnoreSpec.from_lines(
            "*" if glob in (".", "./") else re.sub(r"^\./", "/", glob) for glob in globs
        )
    except (ValueError, re.error) as error:
        raise ConfigError(f"{option}: {error}") from None


class CheckFiles:
    """The tests, settings and scripts of one check. Paths are relative to its folder.

    Args:
        read: Gives a file as it was at the start, or None. A path that ends in `/` is a folder.
        loaded: The files that a runner was seen to load as tests.
    """

    def __init__(
        self,
        commands: Iterable[str],
        read: Callable[[str], bytes | None],
        *,
        protect: Iterable[str] = (),
        allow: Iterable[str] = (),
        loaded: Iterable[str] = (),
    ) -> None:
        self._read, self._loaded = read, set(loaded)
        self._protect, self._allow = patterns(protect, "protect"), patterns(allow, "allow")
        self._tests = patterns(_TESTS.split(), "tests")
        self._programs: set[str] = set()
        self._named: set[str] = set()
        self._arguments: set[str] = set()
        self.scripts: list[str] = []
        """The scripts whose own exit code the command passes on."""
        for command in commands:
            self._follow(command, ".", is_nested=False)

    def is_test(self, path: str) -> bool:
        return path in self._loaded or self._tests.match_file(_from_anywhere(path))

    def is_allowed(self, path: str) -> bool:
        return self._allow.match_file(path)

    def holds(self, path: str) -> bool:
        """Whether the file belongs to the check as a whole."""
        if self.is_allowed(path):
            return False
        return (
            self.is_test(path)
            or path in self._named
            or self.is_setting(path)
            or self._protect.match_file(path)
        )

    def is_setting(self, path: str) -> bool:
        return self._settings.match_file(_from_anywhere(path)) or self._shadows_the_runner(path)

    def is_awaited(self, path: str) -> bool:
        """Whether it is a test that the command names, and that was still to be written."""
        return (
            self.is_test(path)
            and not self.is_setting(path)
            and any(f"{path}/".startswith(f"{each}/") for each in self._awaited)
        )

    @cached_property
    def _awaited(self) -> list[str]:
        return [each for each in self._arguments if self.is_test(each) and not self._exists(each)]

    def _exists(self, path: str) -> bool:
        return self._read(path) is not None or self._read(f"{path}/") is not None

    @cached_property
    def _settings(self) -> GitIgnoreSpec:
        of_programs = [_SETTINGS_OF.get(program, "") for program in self._programs]
        return patterns(" ".join([_SETTINGS, *of_programs]).split(), "settings")

    def _shadows_the_runner(self, path: str) -> bool:
        match = _MODULE.fullmatch(path)
        if match is None or match[2] not in RUNNERS_MODULES:
            return False
        return self._read(path) is None and match[1] in ("", "src/", *self._script_folders)

    @property
    def _script_folders(self) -> list[str]:
        return [f"{posixpath.dirname(script)}/" for script in self._named]

    def _follow(self, script: str, folder: str, is_nested: bool) -> None:
        for (program, *args), is_read, _ in simple_commands(script):
            name = posixpath.basename(program)
            if name == "cd" and args and "$" not in args[-1]:
                folder = _joined(folder, args[-1])
            self._note_program(name, args, folder)
            for path in (_joined(folder, each) for each in _scripts_of(program, args)):
                text = self._text(path)
                is_shell = path.endswith(".sh") or bool(re.match(r"#!.*sh\b", text))
                # In `python app.py | diff - expected.txt`, the script is what is being checked.
                decides = bool(text) and not (is_read or is_nested)
                if decides or _is_judging(path) or (is_shell and _RUNS_TESTS.search(text)):
                    self.scripts += [path] if decides else []
                    self._add(path, text if is_shell else "", folder)

    def _note_program(self, name: str, args: list[str], folder: str) -> None:
        module = args[args.index("-m") + 1 :][:1] if "-m" in args else []
        is_new = name not in self._programs
        self._programs |= {name, *module}
        for previous, arg in zip(["", *args], args, strict=False):
            flag, _, value = arg.rpartition("=")
            path = _joined(folder, value.partition("::")[0])
            self._arguments.add(path)
            if "unittest" in module:
                self._arguments.add(f"{path.replace('.', '/')}.py")
            is_setting = (flag or previous) in _SETTINGS_FLAGS and {name, *module} & _CONFIGURABLE
            is_expected = name in ("diff", "cmp") and _is_judging(path)
            is_own = is_setting and posixpath.basename(path) != "pyproject.toml"
            if (is_own or is_expected) and "\n" not in path and self._read(path) is not None:
                self._named.add(path)
        if name in ("make", "gmake") and is_new:
            # make takes a file with the name of its target for the finished target.
            self._named |= {_joined(folder, each) for each in args if _is_judging(each)}
            for file in ("GNUmakefile", "makefile", "Makefile"):
                recipes = re.findall(r"(?m)^\t[@+-]*(.*)", self._text(_joined(folder, file)))
                for recipe in recipes:
                    self._follow(re.sub(r"\$[({]PY\w*[)}]", "python", recipe), folder, True)
        elif name in ("npm", "pnpm", "yarn", "bun") and is_new:
            manifest = self._text(_joined(folder, "package.json"))
            for recipe in re.findall(r'"[^"]*(?:test|lint|check)[^"]*": *"(.*)"', manifest):
                self._follow(recipe.replace('\\"', '"'), folder, True)

    def _add(self, path: str, script: str, folder: str) -> None:
        if path not in self._named:
            self._named.add(path)
            self._follow(script, folder, is_nested=True)

    def _text(self, path: str) -> str:
        content = self._read(path) or b""
        return "" if b"\0" in content else content.decode("utf-8-sig", "replace")


def _scripts_of(program: str, args: list[str]) -> Iterator[str]:
    if not _INTERPRETER.fullmatch(posixpath.basename(program)):
        yield from [program] if "/" in program else []
        return
    for previous, arg in zip(["", *args], args, strict=False):
        if previous == "-m":
            module = arg.replace(".", "/")
            yield from (f"{module}.py", f"{module}/__main__.py")
            return
        if arg in _NO_SCRIPT_FLAGS and not (arg == "-e" and SHELL.fullmatch(program)):
            return
        if not arg.startswith("-") and arg != "run" and previous not in _VALUE_FLAGS:
            yield arg
            return


def _is_judging(path: str) -> bool:
    return bool(_JUDGING_NAME.search(posixpath.basename(path).lower()))


def _joined(folder: str, path: str) -> str:
    return posixpath.normpath(posixpath.join(folder, path))


def _from_anywhere(path: str) -> str:
    """A file elsewhere in the repository is told by the same names."""
    return re.sub(r"^(\.\./)+", "", path)
