"""Makes Python import from a worktree what it would have imported from the main tree.

An editable install names the main tree, so tests run in the worktree would pass or fail on the
wrong code. This file is copied as `sitecustomize.py` onto the PYTHONPATH of a worktree's commands.
It runs in the project's Python, of any version from 3.7, and so imports nothing of ours.
"""

from __future__ import annotations

import os
import sys
from collections.abc import Sequence
from importlib.machinery import ModuleSpec, PathFinder
from importlib.util import module_from_spec, spec_from_file_location
from types import ModuleType

MAIN_TREE, WORKTREE = "LOOPCHART_MAIN_TREE", "LOOPCHART_WORKTREE"


def _in_worktree(path: str) -> str:
    main, worktree = (os.path.join(os.environ[name], "") for name in (MAIN_TREE, WORKTREE))
    real = os.path.join(os.path.realpath(path), "")
    # An environment that lies in the main tree is not the project's code.
    prefixes = (os.path.join(os.path.realpath(each), "") for each in (sys.prefix, sys.base_prefix))
    spared = (worktree, _HERE, *(each for each in prefixes if not main.startswith(each)))
    if "/site-packages/" in real or real.startswith(spared) or not real.startswith(main):
        return path
    return os.path.normpath(worktree + real[len(main) :])


class _Redirect:
    """For installs that work through a finder of their own, and not through `sys.path`."""

    def find_spec(
        self, name: str, path: Sequence[str] | None = None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        later = sys.meta_path[sys.meta_path.index(self) + 1 :]
        finders = (each for each in later if hasattr(each, "find_spec"))
        spec = next(filter(None, (each.find_spec(name, path, target) for each in finders)), None)
        if spec is None or spec.origin is None or not spec.has_location:
            return spec
        moved = _in_worktree(spec.origin)
        if moved == spec.origin:
            return spec
        if not os.path.exists(moved):
            raise ModuleNotFoundError(f"{name} is only in the main tree: no {moved}", name=name)
        return spec_from_file_location(name, moved)


_HERE = os.path.join(os.path.dirname(os.path.realpath(__file__)), "")

if __name__ == "sitecustomize":
    if MAIN_TREE in os.environ and WORKTREE in os.environ:
        sys.path[:] = map(_in_worktree, sys.path)
        sys.meta_path.insert(0, _Redirect())
    _after = [os.path.join(os.path.realpath(each), "") for each in sys.path].index(_HERE) + 1
    _own = PathFinder.find_spec(__name__, sys.path[_after:])  # the one that this file hides
    if _own is not None and _own.loader is not None:
        _own.loader.exec_module(module_from_spec(_own))
