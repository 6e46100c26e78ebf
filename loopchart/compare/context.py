"""What every arm runs with: the budget, the clock for modelled review, and separate folders."""

import os
from pathlib import Path

from attrs import frozen

from loopchart.compare.budget import BenchBudget
from loopchart.engine.errors import ConfigError
from loopchart.engine.virtual_clock import VirtualClock


class BenchClock(VirtualClock):
    """The clock of modelled review. Only the comparison advances it, and no machine runs on it."""

    def now(self) -> int:
        return self.now_ms()

    def advance_clock(self, ms: float) -> None:
        self.advance(ms)


def make_bench_clock(start_epoch_ms: int = 0) -> BenchClock:
    return BenchClock(start_epoch_ms)


@frozen
class RunnerCtx:
    """What every arm of a batch shares. `run_id` lasts across resumes; `git_sha` is its commit."""

    budget: BenchBudget
    clock: BenchClock
    run_id: str
    git_sha: str


def assert_distinct_envs(worker_env: object, grader_env: object) -> None:
    """Refuse one object twice, one folder by two paths, and one folder inside the other.

    An environment is a path, an object with a `folder`, or any other object.
    """
    if worker_env is grader_env:
        raise ConfigError("the worker and the grader must have distinct environments, not the same")
    worker, grader = (getattr(env, "folder", env) for env in (worker_env, grader_env))
    if not isinstance(worker, str | os.PathLike) or not isinstance(grader, str | os.PathLike):
        return
    if lies_in(worker, grader) or lies_in(grader, worker):
        raise ConfigError(
            f"the worker and the grader must have distinct folders, but {worker} and {grader} "
            "are the same, or one holds the other"
        )


def lies_in(path: str | os.PathLike[str], folder: str | os.PathLike[str]) -> bool:
    """Whether the path is the folder or inside it, by whatever link, mount or spelling."""
    path, folder = Path(os.path.realpath(path)), Path(os.path.realpath(folder))
    if path.is_relative_to(folder):
        return True
    existing = filter(os.path.exists, (path, *path.parents))
    return folder.exists() and any(map(folder.samefile, existing))
