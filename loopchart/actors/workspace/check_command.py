"""Reads a check's command line, to tell the files that *are* the check from those it checks."""

import json
import os
import posixpath
import re
import shlex
from collections import defaultdict
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from loopchart.actors.workspace.protection import MANIFESTS, RUNNER_MODULES
from loopchart.engine.errors import ConfigError

_TOKEN = re.compile(
    r"""(?P<operator>&&|\|\||[;|&\n()])|(?:\d*[<>]&|&>|\\.|'[^']*'|"(?:\\.|[^"\\])*"|[^;|&\n()])""",
    re.DOTALL,
)
_PREFIX = re.compile(r"\w+=.*|[!{]|if|then|else|do|while|until")
_WRAPPERS = {
    *("env", "exec", "command", "time", "timeout", "nice", "nohup", "sudo", "xvfb-run"),
    *("uv", "uvx", "poetry", "pipenv", "pdm", "hatch", "pixi", "conda", "npx", "bundle"),
}
_WRAPPER_WORD = re.compile(r"-.*|run|exec|\d[\d.]*[smhd]?|\w+=.*")
_WRAPPER_VALUE_FLAGS = {"--with", "--python", "--extra", "--group", "--name", "-n", "-p", "-u"}
_SHELL = re.compile(r"(ba|da|z|k)?sh|source|\.")
_INTERPRETER = re.compile(
    r"(python|pypy)[\d.]*|coverage|node|deno|tsx|ts-node|ruby|perl|php|lua|Rscript|julia|pwsh"
)
# With these, an interpreter runs no script: it takes code inline, or only checks a file's syntax.
_NO_SCRIPT_FLAGS = {"-c", "-e", "-l", "--check", "--eval", "check", "lint", "fmt"}
_VALUE_FLAGS = {"-W", "-X", "-I", "-r", "-o", "--require", "--import"}
_COMPARERS = {"diff", "cmp", "grep", "jq", "test", "["}
_PASSERS_ON = {"tail", "head", "tee", "cat"}
_CHECK_LIKE = re.compile(r"check|test|verify|valid|lint|grade", re.IGNORECASE)
_CHECK_SCRIPT_NAME = re.compile(r"(check|verify|grade|run[-_]?(test|check))s?\.\w+|tests?\.sh")
_RUNS_TESTS = re.compile(
    r"\b(pytest|unittest|tox|jest|vitest|mocha|rspec|(go|cargo|npm|make) test)\b"
)
_EXPECTED_OUTPUT = re.compile(r"expect|golden|want", re.IGNORECASE)
_CONFIGURATION_FLAGS = ("-c", "--config", "--config-file", "--rcfile")
_CONFIGURABLE = {"pytest", "jest", "vitest", "mocha", "mypy", "ruff", "eslint", "pylint", "tox"}
_PACKAGE_MANAGERS = {"npm", "pnpm", "yarn", "bun"}
_TASK_FILES = {
    "make": ("GNUmakefile", "makefile", "Makefile"),
    "gmake": ("GNUmakefile", "makefile", "Makefile"),
    "just": ("justfile", "Justfile", ".justfile"),
    "task": ("Taskfile.yml", "Taskfile.yaml"),
    "rake": ("Rakefile",),
    "invoke": ("tasks.py",),
}
_MAKE_RULE = re.compile(r"^([^\s:=#][^:=#\n]*):(?!=)(.*)\n((?:\t.*\n|#.*\n|\n)*)", re.MULTILINE)
_PYTHON_VARIABLE = re.compile(r'"?\$[({]?PY(?:THON)?3?\b[)}]?"?')
_READ_CHARACTERS = 2**18
_DEEPEST_SCRIPT = 8


class SimpleCommand(NamedTuple):
    """One part of a shell command, and the operator that follows it."""

    text: str
    operator: str


def simple_commands(command: str) -> list[SimpleCommand]:
    """Split a shell command at the operators that stand outside quotes."""
    parts, start = [], 0
    for token in _TOKEN.finditer(command):
        if token["operator"]:
            parts.append(SimpleCommand(command[start : token.start()].strip(), token[0]))
            start = token.end()
    parts.append(SimpleCommand(command[start:].strip(), ""))
    return [part for part in parts if part.text]


def require_own_exit_code(command: str) -> None:
    """Refuse a check such as `pytest | tail`, which passes whatever the tests do."""
    parts = simple_commands(command)
    if len(parts) < 2 or parts[-2].operator != "|" or parts[-1].operator == ")":
        return
    last = _words(parts[-1].text)[:1]
    if _PASSERS_ON.intersection(last) and "pipefail" not in command and "`" not in parts[-1].text:
        raise ConfigError(
            f"a check that ends in `| {last[0]}` always exits 0, so it would pass anything; "
            "leave that out, since long output is shortened anyway"
        )


class CheckParts:
    """What a check command is made of.

    Attributes:
        files: Its own scripts, task files and settings, and the names that would take their
            place. A folder's ends in `/`.
        tools: The programs that it runs, and the package.json scripts.
        import_roots: The folders in which its Python looks for modules first.
        pytest_runs: The folder and the arguments of each pytest command.
    """

    def __init__(self, command: str, root: Path) -> None:
        self.files: set[str] = set()
        self.tools: set[str] = set()
        self.import_roots: set[str] = set()
        self.pytest_runs: list[tuple[str, list[str]]] = []
        self._root = root
        self._followed: set[tuple[str, str]] = set()
        self._depth = 0
        self._read(command, ".")

    def _read(self, command: str, folder: str) -> None:
        parts = simple_commands(command)
        commands = [_words(part.text) for part in parts]
        for index, (part, words) in enumerate(zip(parts, commands, strict=True)):
            if not words:
                continue
            if words[0] == "cd":
                if "$" not in part.text:
                    folder = posixpath.join(folder, words[-1])
                continue
            # In `python app.py | diff - expected.txt`, the script is the thing being checked.
            compared = (part.operator == "|" or ">" in part.text) and any(
                later[0] in _COMPARERS for later in commands[index + 1 :] if later
            )
            for script in self._scripts_of(words, folder):
                path = posixpath.join(folder, script)
                if _CHECK_LIKE.search(script) or (not compared and self._is_part_of_check(path)):
                    self._add_script(path, folder)

    def _is_part_of_check(self, script: str) -> bool:
        """What a script or a recipe runs in turn may well be the work, unless it runs tests."""
        return not self._depth or bool(_RUNS_TESTS.search(self._shell_text(script)))

    def _follow(self, commands: str, folder: str) -> None:
        """Read the commands of one of the check's scripts or recipes."""
        if self._depth < _DEEPEST_SCRIPT and (commands, folder) not in self._followed:
            self._followed.add((commands, folder))
            self._depth += 1
            commands = re.sub(r"(?m)^[ \t]*#.*|\\\n", "", commands)
            self._read(_PYTHON_VARIABLE.sub("python", commands), folder)
            self._depth -= 1

    def _scripts_of(self, words: list[str], folder: str) -> list[str]:
        program, *args = words
        name = posixpath.basename(program)
        self._add_tool(name, args, folder)
        scripts = [program] if "/" in program else []
        if name in _TASK_FILES:
            folder = posixpath.join(folder, _option(args, "-C", "--directory") or "")
            named = _option(args, "-f", "--file", "--makefile", "--justfile")
            for file in [named] if named else _TASK_FILES[name]:
                self._add(posixpath.join(folder, file))
                if name.endswith("make"):
                    self._read_makefile(file, args, folder)
        elif name in _PACKAGE_MANAGERS:
            self._read_package_scripts(args, folder)
        elif _SHELL.fullmatch(name):
            scripts += self._shell_script(args, folder)
        elif _INTERPRETER.fullmatch(name):
            scripts += self._interpreted_script(args, folder)
        return scripts

    def _add_tool(self, name: str, args: list[str], folder: str) -> None:
        """Note the program, and those of its arguments that say what passes."""
        self.tools.add(name)
        named: list[str | None] = []
        if name in _CONFIGURABLE:
            named.append(_option(args, *_CONFIGURATION_FLAGS))
        if name == "pytest":
            self.pytest_runs.append((self._relative(folder), args))
        if name == "pytest" and not any("doctest" in arg for arg in args):
            for previous, arg in zip(["", *args], args, strict=False):
                if (file := arg.partition("::")[0]).endswith(".py") and "cov" not in previous + arg:
                    named.append(file)
        if name in ("diff", "cmp"):
            named += [arg for arg in args if _EXPECTED_OUTPUT.search(arg)]
        for file in filter(None, named):
            # Of a manifest, only the sections that bear on the check are protected.
            is_manifest = posixpath.basename(file) in MANIFESTS
            if not is_manifest and self._text(path := posixpath.join(folder, file)) is not None:
                self._add(path)

    def _shell_script(self, args: list[str], folder: str) -> list[str]:
        flags = ""
        for previous, arg in zip(["", *args], args, strict=False):
            if arg.startswith("-"):
                flags += "" if arg.startswith("--") else arg
            elif not re.fullmatch(r"-\w*o", previous):
                if "c" in flags:
                    self._read(arg, folder)
                return [] if {"c", "n"} & set(flags) else [arg]
        return []

    def _interpreted_script(self, args: list[str], folder: str) -> list[str]:
        for previous, arg in zip(["", *args], args, strict=False):
            if previous == "-m":
                self._add_tool(arg, args[args.index("-m") + 2 :], folder)
                module = arg.replace(".", "/")
                if arg in RUNNER_MODULES:
                    self.import_roots.add(self._relative(folder))
                return [f"{module}.py", f"{module}/__main__.py"]
            if arg in _NO_SCRIPT_FLAGS and not os.path.isfile(self._root / folder / arg):
                break
            is_value = previous in _VALUE_FLAGS and not arg.endswith(".py")
            if not arg.startswith("-") and arg not in ("run", "<") and not is_value:
                return [arg]
        return []

    def _read_package_scripts(self, args: list[str], folder: str) -> None:
        try:
            scripts = json.loads((self._root / folder / "package.json").read_bytes())["scripts"]
            wanted = {name: scripts[name] for name in args if name in scripts}
        except (OSError, ValueError, LookupError, TypeError):
            return
        for name, command in wanted.items():
            if (tool := f"script:{name}") not in self.tools:
                self.tools.add(tool)
                self._read(str(command), folder)

    def _read_makefile(self, file: str, args: list[str], folder: str) -> None:
        text = self._text(posixpath.join(folder, file)) or ""
        for included in re.findall(r"^-?include +([\w./-]+\.mk)\s*$", text, re.MULTILINE):
            if (more := self._text(path := posixpath.join(folder, included))) is not None:
                self._add(path)
                text += f"\n{more}"
        for target, always_runs, recipe in _make_rules(text, args):
            self._follow(re.sub(r"(?m)^\t[@+-]*", "", recipe).replace("$(MAKE)", "make"), folder)
            # make would take a file or folder of this name for the finished target, and exit 0.
            path = posixpath.join(folder, target)
            is_free = not os.path.exists(self._root / path) and not re.search(
                r"\$@| -o|touch ", recipe
            )
            if not always_runs and is_free and _CHECK_LIKE.search(target):
                self.files |= {self._relative(path), self._relative(path) + "/"}

    def _add_script(self, path: str, folder: str) -> None:
        if self._text(path) is not None:
            self._add(path)
            self._follow(self._shell_text(path), folder)
            if path.endswith(".py"):
                self.import_roots.add(self._relative(posixpath.dirname(path)))
        # Any other binary or missing file is something that the work produces.
        elif not self._depth and _CHECK_SCRIPT_NAME.fullmatch(posixpath.basename(path)):
            self._add(path)

    def _shell_text(self, path: str) -> str:
        text = self._text(path) or ""
        return text if path.endswith(".sh") or re.match(r"#!.*sh\b", text) else ""

    def _text(self, path: str) -> str | None:
        """Its start, or None if it is no text file."""
        with suppress(OSError, ValueError):
            if (self._root / path).is_file():
                with (self._root / path).open(encoding="utf-8-sig", errors="replace") as file:
                    text = file.read(_READ_CHARACTERS)
                return None if "\0" in text[:1024] else text
        return None

    def _relative(self, path: str) -> str:
        return posixpath.relpath(self._root / path, self._root)

    def _add(self, path: str) -> None:
        relative = self._relative(path)
        # The launchers of installed tools are rewritten whenever a dependency is added.
        if not re.search(r"(^|/)(node_modules|\.?venv)/", relative):
            self.files.add(relative)


def _make_rules(makefile: str, args: list[str]) -> Iterator[tuple[str, bool, str]]:
    """Each target that these arguments reach, whether it runs even if it exists, and its recipe."""
    needs: dict[str, list[str]] = defaultdict(list)
    recipes: dict[str, str] = defaultdict(str)
    for targets, needed, recipe in _MAKE_RULE.findall(makefile.replace("\\\n", " ") + "\n"):
        for target in targets.split():
            needs[target] += needed.partition("#")[0].split()
            recipes[target] += recipe
    phony = set(needs.get(".PHONY", ()))
    first = [target for target in recipes if not target.startswith(".")][:1]
    wanted = [arg for arg in args if arg in recipes] or first
    for target in wanted:
        if target in recipes:
            yield target, target in phony or bool(needs[target]), recipes.pop(target)
            wanted += needs[target]


def _words(text: str) -> list[str]:
    """The program and its arguments, without assignments and wrappers such as `uv run`."""
    try:
        words = shlex.split(text, comments=True)
    except ValueError:
        words = text.split()
    while words and (_PREFIX.fullmatch(words[0]) or posixpath.basename(words[0]) in _WRAPPERS):
        del words[0]
        while words and _WRAPPER_WORD.fullmatch(words[0]):
            del words[: 2 if words[0] in _WRAPPER_VALUE_FLAGS else 1]
    return words


def _option(args: list[str], *flags: str) -> str | None:
    for arg, following in zip(args, [*args[1:], None], strict=False):
        flag, _, value = arg.partition("=")
        if flag in flags:
            return value or following
    return None
