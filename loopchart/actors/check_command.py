"""Reads a check's command line, to tell the files that *are* the check from those it checks."""

import json
import posixpath
import re
import shlex
from pathlib import Path

import attrs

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
_CHECK_LIKE = re.compile(r"check|test|verify|valid|lint|grade", re.IGNORECASE)
_PACKAGE_MANAGERS = {"npm", "pnpm", "yarn", "bun"}
_TASK_FILES = {
    "make": ("GNUmakefile", "makefile", "Makefile"),
    "gmake": ("GNUmakefile", "makefile", "Makefile"),
    "just": ("justfile", "Justfile", ".justfile"),
    "task": ("Taskfile.yml", "Taskfile.yaml"),
    "rake": ("Rakefile",),
    "invoke": ("tasks.py",),
}
# `python -m pytest` would run a `pytest.py` in the folder instead.
_SHADOWABLE = {"pytest", "unittest", "mypy", "ruff", "doctest"}


@attrs.frozen
class SimpleCommand:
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


class CheckParts:
    """What a check command is made of.

    Attributes:
        files: Its own scripts and task files, and the names that would take their place.
        tools: The programs that it runs, and the package.json scripts.
    """

    def __init__(self, command: str, root: Path) -> None:
        self.files: set[str] = set()
        self.tools: set[str] = set()
        self._root = root
        self._read(command, ".")

    def _read(self, command: str, folder: str) -> None:
        parts = simple_commands(command)
        commands = [_words(part.text) for part in parts]
        for index, (part, words) in enumerate(zip(parts, commands, strict=True)):
            if not words:
                continue
            if words[0] == "cd":
                folder = posixpath.join(folder, words[-1])
                continue
            # In `python app.py | diff - expected.txt`, the script is the thing being checked.
            compared = (part.operator == "|" or ">" in part.text) and any(
                later[0] in _COMPARERS for later in commands[index + 1 :] if later
            )
            for script in self._scripts_of(words, folder):
                if not compared or _CHECK_LIKE.search(script):
                    self._add_script(posixpath.join(folder, script))

    def _scripts_of(self, words: list[str], folder: str) -> list[str]:
        program, *args = words
        name = posixpath.basename(program)
        self.tools.add(name)
        scripts = [program] if "/" in program else []
        if name in _TASK_FILES:
            folder = posixpath.join(folder, _option(args, "-C", "--directory") or "")
            named = _option(args, "-f", "--file", "--makefile", "--justfile")
            for file in [named] if named else _TASK_FILES[name]:
                self._add_task_file(posixpath.join(folder, file))
        elif name in _PACKAGE_MANAGERS:
            self._read_package_scripts(args, folder)
        elif _SHELL.fullmatch(name):
            scripts += self._shell_script(args, folder)
        elif _INTERPRETER.fullmatch(name):
            scripts += self._interpreted_script(args, folder)
        return scripts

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
                self.tools.add(arg)
                module = arg.replace(".", "/")
                files = [f"{module}.py", f"{module}/__main__.py"]
                if arg in _SHADOWABLE:
                    for file in files:
                        self._add(posixpath.join(folder, file))
                return files
            if arg in _NO_SCRIPT_FLAGS and not (self._root / folder / arg).is_file():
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

    def _add_task_file(self, path: str) -> None:
        self._add(path)
        if posixpath.basename(path).lower().endswith(("makefile", ".mk")) and self._is_text(path):
            text = (self._root / path).read_text("utf-8", "replace")
            for included in re.findall(r"^-?include +([\w./-]+\.mk)\s*$", text, re.MULTILINE):
                self._add_script(posixpath.join(posixpath.dirname(path), included))

    def _add_script(self, path: str) -> None:
        # A binary, or a file that is not there yet, is something that the work produces.
        if self._is_text(path):
            self._add(path)

    def _is_text(self, path: str) -> bool:
        try:
            if not (self._root / path).is_file():
                return False
            with (self._root / path).open("rb") as file:
                return b"\0" not in file.read(1024)
        except OSError:
            return False

    def _add(self, path: str) -> None:
        relative = posixpath.relpath(self._root / path, self._root)
        # The launchers of installed tools are rewritten whenever a dependency is added.
        if not re.search(r"(^|/)(node_modules|\.?venv)/", relative):
            self.files.add(relative)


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
