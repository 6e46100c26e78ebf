"""The rows of a summary that say what a verdict rests on."""

from collections.abc import Iterable, Iterator
from contextlib import suppress
from typing import Any

from loopchart.actors.judge.case import Case
from loopchart.actors.process.output import cap
from loopchart.actors.secrets import Secrets
from loopchart.actors.workspace.git import WorkspaceError
from loopchart.cli.files import first_of
from loopchart.cli.terminal import Fact
from loopchart.engine.execution import Execution
from loopchart.runs.evidence import Grounds
from loopchart.runs.verifying import JudgedWork

_LINES, _DIFF_CHARS = 100, 8000


def evidence_facts(found: Iterable[Grounds]) -> Iterator[Fact]:
    for node, shown, test_edits in found:
        for label, lines in (("evidence", shown), ("test edits", test_edits)):
            if lines:
                yield (
                    label,
                    first_of([f"{node}: {each}" if node else each for each in lines], _LINES),
                )


def diff_facts(work: JudgedWork, run: Execution[Any]) -> Iterator[Fact]:
    """The edits that wait for a person."""
    with suppress(OSError, WorkspaceError):  # its snapshots may have been freed
        if case := Case.stored(work.folder, work.node, run.memos.get):
            diff = case.work.diff(case.progress.snapshot, case.progress.test_edits)
            yield "to review", cap(Secrets().mask(diff), _DIFF_CHARS).rstrip()
