"""Which commands an agent may run unattended: one policy, for every program that asks.

An agent that may edit the source and run the check can already run the project's code. So it may
run the check's runner with any arguments, and the project's test runner, linter and formatter.
"""

import posixpath
import re
import shlex
from collections.abc import Iterator
from itertools import takewhile
from pathlib import Path
from typing import NamedTuple

from loopchart.actors.judge.shell import SHELL, ShellCommand, simple_commands


class _Toolchain(NamedTuple):
    """A kind of project, known by one of its `files` or by a check that starts one of its tools.

    Attributes:
        checkers: Commands that leave the source alone, so a judge may run them too.
        others: Commands that may edit it.
        launchers: What may stand before any of those.
    """

    files: str
    checkers: str
    others: str
    launchers: tuple[str, ...] = ()


_TOOLCHAINS = (
    _Toolchain(
        "pyproject.toml setup.cfg requirements*.txt tox.ini pytest.ini *.py test*/*.py",
        "pytest, unittest, tox, nox, mypy, pyright, flake8, pylint, ruff check",
        "ruff, black, isort, python, python3",
        ("python -m", "python3 -m", "uv run", "poetry run", ".venv/bin/", ".venv/bin/python -m"),
    ),
    _Toolchain(
        "package.json",
        "npm test, npm run test, npm run lint, pnpm test, pnpm lint, yarn test, yarn lint, "
        "bun test, node --test, npx jest, npx vitest, npx mocha, npx tsc, npx eslint",
        "node, npm run, pnpm run, yarn run, bun run, npx prettier, npx biome",
    ),
    _Toolchain(
        "Cargo.toml",
        "cargo test, cargo nextest, cargo check, cargo build, cargo clippy",
        "cargo run, cargo fmt, rustfmt",
    ),
    _Toolchain("go.mod", "go test, go vet, go build, golangci-lint run", "go run, go fmt, gofmt"),
    _Toolchain(
        "Gemfile",
        "rspec, rake test, rails test",
        "ruby, rubocop",
        ("bundle exec", "bin/"),
    ),
    _Toolchain("pom.xml", "mvn test, mvn verify, mvn compile, ./mvnw test, ./mvnw verify", ""),
    _Toolchain("build.gradle*", "gradle test, gradle check, ./gradlew test, ./gradlew check", ""),
    _Toolchain("*.sln *.csproj", "dotnet test, dotnet build", "dotnet run, dotnet format"),
    _Toolchain("Makefile", "make test, make check, make lint", "make format, make fmt"),
)
_RUNNERS = re.compile(
    r"python[\d.]*|pytest|tox|nox|node|jest|vitest|mocha|ruby|rspec|php|phpunit|perl|prove|bats"
    r"|ctest|make|just|mypy|ruff|eslint|tsc"
)
_LOOKING = re.compile(
    r"(cd|pwd|ls|cat|head|tail|wc|grep|echo|true|diff|which|git (status|diff|log|show))( .*)?", re.S
)
_HARMLESS_REDIRECT = re.compile(r" ?(?:\d?>&\d|[\d&]?> ?/dev/null)(?![^\s;&|])")
_QUOTED = re.compile(r"""'[^']*'|"[^"$`\\]*"|\\.""")
_NEEDS_A_SCRIPT = re.compile(
    r"[()<>$`{}*\n]|(?<!&)&(?!&)|(?:^|[;&|])\s*(?:source|\.|for|while|until|if|case|export|set|!) "
)


def command_prefixes(check: str | None, folder: Path, *, read_only: bool = False) -> list[str]:
    """The beginnings of the commands that are permitted, each with any further arguments."""
    parts = list(simple_commands(check or ""))
    prefixes = [prefix for part in parts for prefix in _of_check(part, read_only)]
    programs = {posixpath.basename(part.words[0]) for part in parts}
    for toolchain in _TOOLCHAINS:
        tools = toolchain.checkers.split(", ")
        every = [*tools, *filter(None, toolchain.others.split(", "))]
        is_started = any(tool.split()[0] in programs for tool in every)
        if is_started or any(any(folder.glob(name)) for name in toolchain.files.split()):
            starts = ["", *(s if s.endswith("/") else f"{s} " for s in toolchain.launchers)]
            prefixes += [
                start + tool for start in starts for tool in (tools if read_only else every)
            ]
    return list(dict.fromkeys(prefixes))


def needs_a_script(check: str) -> bool:
    """Whether it has shell syntax that no permission can name, so it must be run from a file."""
    return _NEEDS_A_SCRIPT.search(check.strip()) is not None


def is_nameable(command: str) -> bool:
    """Whether it is only programs with arguments, so that their names say what it does."""
    bare = _HARMLESS_REDIRECT.sub("", _QUOTED.sub("_", command))
    return not re.search(r"""[<>$`(){}'"]|(?<!&)&(?!&)""", bare)


def unpermitted(command: str, prefixes: list[str]) -> list[str]:
    """The parts of a command that no prefix covers, and that do more than look."""
    parts = (_HARMLESS_REDIRECT.sub("", part.text) for part in simple_commands(command))
    return [
        part
        for part in parts
        if not any(f"{part} ".startswith(f"{prefix} ") for prefix in prefixes)
        and not (_LOOKING.fullmatch(part) and "--output" not in part)
    ]


def prefix_of(command: str) -> str:
    """What to advise a person to permit: the program, and its subcommand if it has one."""
    words = command.split()
    settings = len(list(takewhile(lambda word: "=" in word, words)))
    has_subcommand = words[settings + 1 :] and re.fullmatch("[a-z][a-z-]+", words[settings + 1])
    return " ".join(words[: settings + 1 + bool(has_subcommand)])


def _of_check(part: ShellCommand, read_only: bool) -> Iterator[str]:
    if needs_a_script(part.text):
        program_only = _RUNNERS.fullmatch(posixpath.basename(part.words[0])) and not read_only
        yield from [part.words[0]] if program_only else []
        return
    yield part.text
    program, *args = part.words
    name = posixpath.basename(program)
    if name == "":
        return
    if _RUNNERS.fullmatch(name) and not read_only:
        kept = []
    elif args[:1] == ["-m"]:
        kept = args[:2]
    elif SHELL.fullmatch(name) or "/" not in program:
        # `rm -rf build` or `git diff` in a check is no reason to permit all of rm or git.
        kept = list(takewhile(lambda word: not word.startswith("-"), args[:1])) or args
    else:
        kept = []
    runner = shlex.join([program, *kept])
    yield runner
    if wrapper := re.match(rf"(.*? ){re.escape(runner)}(?: |$)", part.text):  # such as `uv run`
        yield wrapper[1] + runner
