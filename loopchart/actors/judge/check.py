"""Runs a check on some arrangement of the work's files, and puts the files back."""

from collections.abc import Callable
from contextlib import AbstractContextManager, ExitStack
from hashlib import sha256
from math import inf
from os import fsencode
from pathlib import Path

from attrs import field, frozen

from loopchart.actors.judge.check_files import patterns
from loopchart.actors.judge.runner import Observation, observe
from loopchart.actors.judge.shell import require_check_can_fail
from loopchart.actors.judge.swap import swapped
from loopchart.actors.judge.work import Staged
from loopchart.actors.work_folder import WorkFolder
from loopchart.actors.workspace.git import in_thread
from loopchart.machines.judge.values import JudgeConfig

DEFAULT_CHECK_SECONDS = 1800.0

Arrangement = Callable[[], AbstractContextManager[Staged]]


@frozen
class CheckSettings:
    """A shell command that judges the work.

    Attributes:
        timeout: In seconds, for each run. A check that takes longer has not passed.
        protect: Globs of more files that count as tests, so that their originals judge too.
        allow: Globs of files that count as source, whatever else says so.
        hidden: A second command, of which the agent is told only that it failed.
    """

    command: str
    timeout: float = DEFAULT_CHECK_SECONDS
    protect: tuple[str, ...] = ()
    allow: tuple[str, ...] = ()
    hidden: str | None = field(default=None, kw_only=True)

    @property
    def commands(self) -> list[str]:
        return [self.command] if self.hidden is None else [self.command, self.hidden]

    @property
    def judge(self) -> JudgeConfig:
        return JudgeConfig(hidden_check=self.hidden is not None)

    def validated(self) -> "CheckSettings":
        """For a new run. A stored run keeps the check that it was started with."""
        for command, name in zip(self.commands, ("check", "hidden check"), strict=False):
            require_check_can_fail(command, name)
        patterns(self.protect, "protect")
        patterns(self.allow, "allow")
        return self


def records_of(state_folder: Path, root: Path) -> Path:
    """Where the judge keeps what outlives a run in this repository or folder."""
    return state_folder / "originals" / sha256(fsencode(root.resolve())).hexdigest()[:16]


def journal_in(records: Path) -> Path:
    return records / "swap"


async def run_check(
    command: str,
    folder: WorkFolder,
    arrangement: Arrangement | None = None,
    *,
    timeout: float | None,
    stdin: str = "",
    every_test: bool = False,
    is_hidden: bool = False,
) -> Observation:
    """For the current call. The files of the arrangement stand in for the run's length."""
    root = folder.snapshots.root

    def on_edited(copies: Path) -> None:
        folder.notice(f"files changed while their originals stood in; those edits are in {copies}")

    async with folder.supervision() as (on_output, on_tree):
        with ExitStack() as arranged:
            if arrangement is not None:
                staged = await in_thread(lambda: arranged.enter_context(arrangement()))
                # Not in a thread, which a cancellation would leave to finish behind our back.
                journal = journal_in(records_of(folder.state_folder, root))
                arranged.enter_context(swapped(root, journal, *staged, on_edited))
            return await observe(
                command,
                folder.path,
                timeout=None if timeout == inf else timeout,
                stdin=stdin,
                env=folder.environment,
                every_test=every_test,
                leave_no_names=is_hidden,
                on_output=None if is_hidden else on_output,
                on_tree=on_tree,
            )
