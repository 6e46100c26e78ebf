"""Tries a check once in the run's worktree, before anything is spent on a list of tickets."""

from pathlib import Path

from loopchart.actors.judge.check import CheckSettings, run_check
from loopchart.actors.judge.runner import Observation, observe
from loopchart.actors.judge.startup import why_unusable
from loopchart.actors.process.output import cap
from loopchart.actors.work_folder import WorkFolder
from loopchart.actors.workspace.git import Git, in_thread, split
from loopchart.engine.wording import listed
from loopchart.machines.judge.results import TestOutcome

_CACHES = ("__pycache__", ".pytest_cache", ".mypy_cache", ".ruff_cache")
_OUTPUT_CHARS = 2000


async def why_unfit(check: CheckSettings, folder: WorkFolder) -> str | None:
    """What would keep every ticket from passing. It leaves the files as they were."""
    assert folder.worktree is not None
    await folder.start_snapshot()
    try:
        seen = await run_check(check.command, folder, timeout=check.timeout, every_test=True)
    finally:
        await in_thread(folder.snapshots.restore, folder.worktree.base)
    if seen.command.ok:
        return None
    if not seen.results.tests and (why := why_unusable(seen.command)):
        return f"the check cannot run in a worktree: {why}"
    tree = folder.worktree.tree
    if lacking := await in_thread(_ignored_and_lacking, tree.main, tree.path):
        async with folder.supervision() as (_, on_tree):
            at_home = await observe(
                check.command,
                tree.main / folder.path.relative_to(tree.path),
                timeout=check.timeout,
                every_test=True,
                on_tree=on_tree,
            )
        if at_home.command.ok or _passing(at_home) - _passing(seen):
            return (
                "the check does worse in a worktree than in your own folder. A worktree lacks "
                f"what git ignores: {listed(lacking)}. Start again with a --setup that makes it, "
                f"or name it in .worktreeinclude\n{cap(seen.command.output, _OUTPUT_CHARS)}"
            ).rstrip()
    folder.notice("the check fails before any work, so each ticket must make all of it pass")
    return None


def _ignored_and_lacking(main: Path, worktree: Path) -> list[str]:
    options = "-z", "--others", "--ignored", "--exclude-standard", "--directory"
    ignored = split(Git(main).run("ls-files", *options))
    return [p for p in ignored if Path(p).name not in _CACHES and not (worktree / p).exists()]


def _passing(seen: Observation) -> set[str]:
    return set(seen.results.named(TestOutcome.PASSED))
