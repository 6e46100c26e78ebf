"""Loaded by every Python that a check starts, to watch pytest and unittest if they are imported.

This folder goes on the check's PYTHONPATH. Its files run in the project's own interpreter, which
may be as old as 3.8 and has no loopchart, so they use the standard library alone.
"""

from __future__ import annotations

import os
import sys

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any


def _watch_pytest(config: Any) -> None:
    config.default_plugins = (*config.default_plugins, "_loopchart_pytest")


def _watch_unittest(runner: Any) -> None:
    __import__("_loopchart_unittest").watch(runner.TextTestRunner)


class _AfterImport:
    """A finder that only has a function called once a module has been imported."""

    def __init__(self) -> None:
        self._waiting = {"_pytest.config": _watch_pytest, "unittest.runner": _watch_unittest}

    def find_spec(self, name: str, path: Any = None, target: Any = None) -> Any:
        then = self._waiting.pop(name, None)
        if then is None:
            return None
        from importlib.util import find_spec

        spec: Any = find_spec(name)
        if spec is not None:
            execute = spec.loader.exec_module

            def exec_module(module: Any) -> None:
                del spec.loader.exec_module
                execute(module)
                then(module)

            spec.loader.exec_module = exec_module
        return spec


def _load_the_projects_own() -> None:
    from importlib.machinery import PathFinder

    here = os.path.dirname(__file__)
    sys.path[:] = [each for each in sys.path if each != here]  # it may look for the next in turn
    try:
        spec: Any = PathFinder.find_spec("sitecustomize")
        if spec is not None:
            from importlib.util import module_from_spec

            sys.modules["sitecustomize"] = module = module_from_spec(spec)
            spec.loader.exec_module(module)
    finally:
        sys.path.insert(0, here)


if __name__ == "sitecustomize":
    if "LOOPCHART_PROBE" in os.environ:
        sys.meta_path.insert(0, _AfterImport())
    _load_the_projects_own()
