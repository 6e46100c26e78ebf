"""Lays out the folder in which the oracle grades.

Three layers go in, each over the last: the agents' work without what could sway the judge, the
task's own copies of what was left out, and the oracle's files.
"""

import os
from pathlib import Path, PurePosixPath

from loopchart.actors.judge.check_files import RUNNERS_MODULES, CheckFiles, patterns
from loopchart.actors.judge.mixed_files import is_mixed, with_original_tests
from loopchart.compare.experiment import Task
from loopchart.compare.folders import lay_over, link_target, open_up, walk
from loopchart.compare.tracing import trace

# Python loads compiled files in place of their sources, and plugins from package metadata.
_LOADED_UNASKED = patterns(["__pycache__", "*.pyc", "/*.dist-info", "/*.egg-info"], "grading")
_MODULE_SUFFIXES = ("", ".py", ".so")


def lay_out_grading(task: Task, work: Path, grader: Path) -> None:
    """`grader` is a new folder, in a parent that is its own."""
    judge = _Judge(task, work)
    if work.is_dir() and work.resolve() == work:  # or the agents have destroyed their folder
        open_up(work)
        lay_over(work, grader, judge.admits)
    lay_over(task.folder, grader, judge.restores)
    for path, content in judge.merged.items():
        (grader / path).write_bytes(content)
    if task.oracle_folder is not None:
        lay_over(task.oracle_folder, grader)
    # pytest looks upwards for settings and conftest.py, as far as folders that anyone can write to.
    (grader.parent / "pytest.ini").touch()


class _Judge:
    """The rule that tells the work from what grades it."""

    def __init__(self, task: Task, work: Path) -> None:
        self._original, self._work = task.folder, work
        self.merged: dict[str, bytes] = {}
        """The admitted files that hold tests beside their source, with the task's own tests."""
        hidden = task.oracle_folder
        self._hidden = {path.rstrip("/") for path in walk(hidden)} if hidden else set()
        self._hidden_modules = {_module(path) for path in self._hidden if path.endswith(".py")}
        self._hidden_folders = {os.path.dirname(path) for path in self._hidden} | {""}
        self._sources = [each for each in (hidden, task.folder) if each]
        self._files = CheckFiles([task.oracle, task.check], self._read, allow=task.allow)

    def _read(self, path: str) -> bytes | None:
        files = (folder / path for folder in self._sources)
        return next((file.read_bytes() for file in files if os.path.isfile(file)), None)

    def admits(self, path: str) -> bool:
        """Whether this path of the work is graded."""
        refused = self._is_guarded(path) or self._shadows(path) or self._links_to_oracle(path)
        if refused:
            trace("left out", path)
        elif not (self._work / path).is_symlink() and (merged := self._merged(path)) is not None:
            self.merged[path] = merged
        return not refused

    def restores(self, path: str) -> bool:
        """Whether this path of the task goes back in. A folder does if something in it does."""
        if not path.endswith("/"):
            return self._is_guarded(path)
        return any(self._is_guarded(path + inner) for inner in walk(self._original / path))

    def _is_guarded(self, path: str) -> bool:
        if _LOADED_UNASKED.match_file(path):
            return True
        if path.endswith("/"):
            return False
        if is_mixed(path) and not path.endswith((".py", ".rs")):  # a manifest goes back whole
            return (self._work / path).is_symlink() or self._merged(path) is not None
        return self._files.holds(path)

    def _merged(self, path: str) -> bytes | None:
        original, present = self._original / path, self._work / path
        if not (is_mixed(path) and present.is_file()) or self._files.is_allowed(path):
            return None
        then = original.read_bytes() if original.is_file() else b""
        return with_original_tests(path, then, present.read_bytes())

    def _shadows(self, path: str) -> bool:
        """Whether it is a new module that would be imported in place of one of the judge's."""
        module = _module(path)
        if module is None or os.path.lexists(self._original / path):
            return False
        if path.endswith("/") and not any((self._work / path).glob("__init__.*")):
            return False
        folder, name = os.path.split(module)
        beside_the_judge = folder in self._hidden_folders
        return module in self._hidden_modules or (beside_the_judge and name in RUNNERS_MODULES)

    def _links_to_oracle(self, path: str) -> bool:
        """A new link could lead to the expected answers once they are laid over the work."""
        if not (self._work / path).is_symlink():
            return False
        target = link_target(self._work, path)
        if (self._original / path).is_symlink() and target == link_target(self._original, path):
            return False
        return target in (None, ".") or target in self._hidden or not (self._work / path).exists()


def _module(path: str) -> str | None:
    """The path that Python would import it by, such as `tests/helper` for `tests/helper.py`."""
    pure = PurePosixPath(path)
    return str(pure.parent / pure.name.split(".")[0]) if pure.suffix in _MODULE_SUFFIXES else None
