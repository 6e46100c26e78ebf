"""How the commands that show or replace files word them, and ask first."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Self

import click
from attrs import field, frozen

from loopchart.actors.workspace.changes import Change
from loopchart.cli.terminal import Fact, at_a_terminal, counted, facts, spelt_out, styled, tell
from loopchart.engine.errors import ConfigError, LoopchartError
from loopchart.runs.stored_run import StoredRun
from loopchart.runs.workspace import RunWorkspace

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


def reason_facts(label: str, reasons: Mapping[str, str]) -> list[Fact]:
    return [(label, first_of([f"{path_line(path)}: {why}" for path, why in reasons.items()]))]


def worktree_facts(run: StoredRun) -> list[Fact]:
    if run.worktree is None or not run.awaits_merge:
        return []
    return [("worktree", run.folder), ("branch", run.worktree.tree.branch)]


@frozen
class FileSummary:
    """What a run has changed, for its closing lines. `changes` is None if that is unknown."""

    changes: list[Change] | None = None
    left_out: dict[str, str] = field(factory=dict)
    undo: str | None = None
    discarded: list[str] = field(factory=list)

    @classmethod
    def of(cls, run: StoredRun, workspace: RunWorkspace | None = None) -> Self:
        try:
            workspace = workspace or RunWorkspace(run)
            if workspace.began_earlier and not workspace.turns:
                return cls()
            changes = workspace.listed_changes()
            can_undo = changes and run.worktree is None and workspace.snapshots.path.exists()
            undo = f"loopchart rewind {run.name} --turn 0" if can_undo else None
            discarded = workspace.discarded() if can_undo else []
            return cls(changes, workspace.listed_left_out(), undo, discarded)
        except (LoopchartError, OSError):  # a summary must not fail for want of them
            return cls()

    def facts(self) -> list[Fact]:
        if self.changes is None:
            return []
        rows = [("changed", change_lines(self.changes)), *reason_facts("not saved", self.left_out)]
        rows += reason_facts("discarded", dict.fromkeys(self.discarded, "your uncommitted work"))
        undo = f"{self.undo}\nbrings back your files as they were, with any uncommitted edits"
        return [*rows, ("to undo", undo)] if self.undo else rows

    def as_json(self) -> dict[str, object]:
        if self.changes is None:
            return {}
        return {"changes": self.changes, "discarded": self.discarded}


def confirm(action: str, preview: Callable[[], Sequence[Change]], yes: bool) -> None:
    """Ask first, if a person is here. Raises `ConfigError` if they say no."""
    if at_a_terminal() and not yes and (changes := preview()):
        tell(styled(f"{action} changes {counted(len(changes), 'file')}", bold=True))
        tell(facts([("changes", change_lines(changes))]))
        if not click.confirm("Go ahead? It can be undone.", default=True, err=True):
            raise ConfigError("nothing was changed")
