"""How the commands that show or replace files word them, and ask first."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress

import click

from loopchart.actors.workspace.changes import Change
from loopchart.cli.terminal import Fact, at_a_terminal, facts, spelt_out, styled, tell
from loopchart.engine.errors import ConfigError, LoopchartError
from loopchart.engine.wording import counted
from loopchart.runs.stored_run import StoredRun
from loopchart.runs.workspace import FileSummary, RunWorkspace

FILES_LISTED = 12

dont_ask_option = click.option(
    "--yes", "-y", is_flag=True, help="Do not ask first, and accept a log from elsewhere."
)


def path_line(path: str) -> str:
    return spelt_out(path).replace("\n", "\\n")


def line_counts(changes: Iterable[Change]) -> str:
    added, removed = map(sum, zip((0, 0), *((each[2], each[3]) for each in changes), strict=True))
    return " ".join([*[f"+{added:,}"] * bool(added), *[f"-{removed:,}"] * bool(removed)])


def first_of(lines: Sequence[str], most: int = FILES_LISTED, total: int | None = None) -> str:
    more = (len(lines) if total is None else total) - len(lines[:most])
    return "\n".join([*lines[:most], *[f"and {more:,} more"] * bool(more)])


def change_lines(changes: Sequence[Change], total: int | None = None) -> str:
    lines = [
        f"{path_line(change.path)} ({change.kind}) {line_counts([change])}".rstrip()
        for change in changes[:FILES_LISTED]
    ]
    return first_of(lines, total=len(changes) if total is None else total) or "no files"


def reason_fact(label: str, reasons: Mapping[str, str]) -> Fact:
    return label, first_of([f"{path_line(path)}: {why}" for path, why in reasons.items()])


def worktree_facts(run: StoredRun) -> list[Fact]:
    if run.worktree is None or not run.awaits_merge:
        return []
    return [("worktree", run.folder), ("branch", run.worktree.tree.branch)]


def known_files(stored: StoredRun, run: RunWorkspace | None = None) -> FileSummary | None:
    with suppress(LoopchartError, OSError):  # a summary must not fail for want of them
        run = run or RunWorkspace(stored)
        if run.turns or not run.began_earlier:
            return run.summary()
    return None


def file_facts(run: StoredRun, files: FileSummary | None) -> Iterator[Fact]:
    if files is not None:
        yield "changed", change_lines(files.changes)
        yield reason_fact("not saved", files.left_out)
        yield reason_fact("discarded", dict.fromkeys(files.discarded, "your uncommitted work"))
        if files.changes and run.worktree is None and run.snapshots.path.exists():
            what = "brings back your files as they were, with any uncommitted edits"
            yield "to undo", f"loopchart rewind {run.name} --turn 0\n{what}"
    yield from worktree_facts(run)


def confirm(action: str, preview: Callable[[], Sequence[Change]], yes: bool) -> None:
    """Ask first, if a person is here. Raises `ConfigError` if they say no."""
    if at_a_terminal() and not yes and (changes := preview()):
        tell(styled(f"{action} changes {counted(len(changes), 'file')}", bold=True))
        tell(facts([("changes", change_lines(changes))]))
        if not click.confirm("Go ahead? It can be undone.", default=True, err=True):
            raise ConfigError("nothing was changed")
