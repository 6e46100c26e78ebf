"""Tells a check that cannot work from one that fails because the work is not done."""

import re

from loopchart.actors.process.command import CommandResult

_TOOLS = "pytest|unittest|tox|nox|coverage|mypy|pyright|ruff|flake8|pylint|black|nose2"
_NOT_FOUND = re.compile(
    r"^(?:\S*sh|\S+\.sh|g?make(?:\[\d+\])?|\S*env|timeout|\./\S+): (?:(?:line )?\d+: )?(?:exec: )?"
    r"(?:failed to run command )?['‘]?([^\s:'’]+)['’]?: "
    r"(?:(?:command )?not found|No such file or directory|Permission denied)$",
    re.MULTILINE,
)
_REFUSALS = re.compile(
    "|".join(
        (
            rf"^\S*(?:python|pypy)[\d.]*: No module named (?:{_TOOLS})$",
            r"^\S+: error: (?:unrecognized arguments|argument ).*(?=\n +inifile: )",
            r"^ERROR: (?:Wrong expression passed to|Unknown config option|Missing required plug).*",
            r"^.*-m unittest.*: error: .*",
            r"^\S*node: bad option: .*",
            r"^flag provided but not defined: .*(?=\n[uU]sage(?:: go | of \S+\.test:))",
            r"^go \S+: unknown command",
            r"^error: unexpected argument .*(?=(?:\n.*){1,6}\nUsage: (?:cargo|ruff|uv) )",
            r"^error: (?:no such command: |Unrecognized option: |Failed to spawn: ).*",
            r"^g?make: (?:unrecognized|invalid) option.*",
            r"^/bin/sh: (?:-c: )?(?:line )?\d+: [Ss]yntax error.*",
        )
    ),
    re.MULTILINE,
)


def why_unusable(result: CommandResult) -> str | None:
    """What a person must mend before an agent could make this check pass. No test has run."""
    if result.ok:
        return None
    if result.exit_code is None:
        return result.description
    if refusal := _REFUSALS.search(result.output):
        return refusal[0]
    if result.exit_code in (126, 127) or re.search(r"\] Error 12[67]$", result.output, re.M):
        for missing in _NOT_FOUND.finditer(result.output):
            if missing[0].endswith("denied") or not _is_the_agents_to_write(missing[1]):
                return missing[0]
    return None


def _is_the_agents_to_write(program: str) -> bool:
    """Such as `./hello` or `test_new.sh`, and unlike `pytest` or `.venv/bin/pytest`."""
    if program.startswith("/") or re.search(r"(venv|node_modules|vendor)/\.?bin/", program):
        return False
    return "/" in program or program.endswith(".sh")
