"""A shell command as the judge of "done", over a workspace whose tests the agent may not touch."""

from collections.abc import Sequence
from typing import NamedTuple

from loopchart.actors.agent import AgentFailed
from loopchart.actors.process.command import Ending
from loopchart.actors.work_folder import WorkFolder
from loopchart.actors.workspace.changes import Inspection
from loopchart.actors.workspace.watched import WatchedWorkspace

DEFAULT_CHECK_SECONDS = 1800.0


class CheckResult(NamedTuple):
    """`report` says how the command ended, and holds its masked output."""

    passed: bool
    report: str
    changed_protected_files: tuple[str, ...]


class Check:
    """A shell command that judges the work. Exit 0 passes.

    Args:
        timeout: In seconds. A check that takes longer has not passed.
        protect: Globs of more files that the agent may not change or create.
        allow: Globs of files that it may, whatever else says so.
    """

    def __init__(
        self,
        command: str,
        folder: WorkFolder,
        *,
        timeout: float | None = DEFAULT_CHECK_SECONDS,
        protect: Sequence[str] = (),
        allow: Sequence[str] = (),
    ) -> None:
        self.command = command
        self.timeout = timeout
        self.workspace = WatchedWorkspace(folder, command, protect, allow)

    async def run(self, inspected: Inspection | None = None) -> CheckResult:
        """Raises `AgentFailed` if the command cannot be started.

        Args:
            inspected: The workspace, if it has been inspected since the agent's last turn.
        """
        # First, because a tampered test could put itself right as it runs.
        inspected = inspected or await self.workspace.inspect()
        result = await self.workspace.folder.run(self.command, timeout=self.timeout)
        report = f"The check {result.description}.\n{result.output}".rstrip()
        if result.ending is Ending.NOT_STARTED:
            raise AgentFailed(report)
        return CheckResult(result.ok, report, tuple(map(str, inspected.violations)))
