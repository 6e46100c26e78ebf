"""The rows of a summary that say what a verdict rests on."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from typing import Any

from loopchart.actors.judge.case import Case
from loopchart.actors.process.output import cap
from loopchart.actors.secrets import Secrets
from loopchart.actors.workspace.git import WorkspaceError
from loopchart.cli.terminal import Fact
from loopchart.engine.execution import Execution
from loopchart.machines.judge.values import Evidence
from loopchart.machines.judge.wording import strength
from loopchart.runs.verifying import JudgedWork

_LINES, _DIFF_CHARS = 100, 8000


def evidence_facts(evidence: Evidence, holds: bool, node: str | None = None) -> Iterator[Fact]:
    def rows(label: str, lines: Sequence[str]) -> list[Fact]:
        more = [f"and {len(lines) - _LINES:,} more"] * (len(lines) > _LINES)
        text = "\n".join(f"{node}: {each}" if node else each for each in [*lines[:_LINES], *more])
        return [(label, text)] if lines else []

    yield from rows("evidence", list(strength(evidence)) if holds else [])
    removed = [f"{name} (removed, renamed or skipped)" for name in evidence.removed_tests]
    yield from rows("test edits", [*removed, *evidence.test_edits])


def diff_facts(work: JudgedWork, run: Execution[Any]) -> Iterator[Fact]:
    """The edits that wait for a person."""
    with suppress(OSError, WorkspaceError):  # its snapshots may have been freed
        if case := Case.stored(work.folder, work.node, run.memos.get):
            diff = case.work.diff(case.progress.snapshot, case.progress.test_edits)
            yield "to review", cap(Secrets().mask(diff), _DIFF_CHARS).rstrip()
