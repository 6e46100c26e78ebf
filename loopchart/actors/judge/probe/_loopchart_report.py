"""What a watched test runner writes down, and how it notices that it has been tampered with."""

from __future__ import annotations

import json
import os
import sys
import sysconfig
import tempfile
from functools import lru_cache
from types import FunctionType
from typing import Any

_RUNNERS = ("_pytest", "pytest", "pluggy", "unittest", "doctest", "builtins")
_INSTALLED = (
    os.path.realpath(sysconfig.get_path("stdlib")) + os.sep,
    os.path.realpath(os.path.dirname(__file__)) + os.sep,
)


class ProbeReport:
    """One JSON array a line, written at once, so that a sudden exit loses nothing."""

    def __init__(self) -> None:
        self.settings = json.loads(os.environ["LOOPCHART_PROBE"])
        self._file, _ = tempfile.mkstemp(".jsonl", dir=self.settings["reports"])
        self._pid = os.getpid()
        self._seen: dict[str, list[int]] = {}
        self._namespaces: dict[str, Any] = {}
        self.write("began")

    def write(self, *record: object) -> None:
        if os.getpid() == self._pid:  # or a test has forked
            os.write(self._file, json.dumps(record).encode() + b"\n")

    def hide(self) -> None:
        """A runner that a test starts is that test's business."""
        self._hidden = os.environ.pop("LOOPCHART_PROBE", None)

    def finish(self) -> None:
        self.find_patches(afresh=True)
        for module in list(sys.modules.values()):
            path = _attributes(module).get("__file__")
            if isinstance(path, str) and path.endswith(".pyc"):
                self.note("intruder", path)
        self.write("finished")
        os.close(self._file)
        self._pid = 0
        if getattr(self, "_hidden", None):
            os.environ["LOOPCHART_PROBE"] = str(self._hidden)

    def relative(self, path: object) -> str:
        return _relative(str(path), self.settings["folder"])

    def note(self, kind: str, path: object) -> None:
        """Name a file, unless it is part of Python or of an installed package."""
        if path and not _is_installed(str(path)):
            self.write(kind, self.relative(path))

    def note_skip(self, traceback: Any) -> None:
        """Name the innermost code of the project's own that asked for a skip."""
        paths = []
        while traceback is not None:
            paths.append(traceback.tb_frame.f_code.co_filename)
            traceback = traceback.tb_next
        for path in [each for each in paths if not _is_installed(each)][-1:]:
            self.note("intruder", path)

    def find_patches(self, afresh: bool = False) -> None:
        """Name whoever has put code of their own into the runner's modules and classes."""
        if afresh or not self._namespaces:
            self._namespaces = _runner_namespaces(everything=afresh)
        for owner, namespace in self._namespaces.items():
            identities = list(map(id, list(namespace.values())))
            if afresh or self._seen.get(owner) != identities:
                self._seen[owner] = identities
                for name, value in list(namespace.items()):
                    # A project may well add a name to builtins, as gettext does.
                    if namespace is not _BUILTINS or name in _BUILTIN_NAMES:
                        self._look_at(f"{owner}.{name}", value)

    def _look_at(self, name: str, value: object) -> None:
        path = file_of(value) or "<unknown>"
        self.note("intruder", path)
        # A mock or generated code names no file of the project's. A plugin may patch as it likes.
        if _FUNCTIONS.get(name, value) is not value and _is_installed(path):
            package = path.partition(f"-packages{os.sep}")[2].partition(os.sep)[0]
            if package in ("", "mock", *_RUNNERS):
                self.write("intruder", f"whatever replaced {name}")


def remember_functions() -> None:
    """Call it when a runner has been imported, before the project's code can have patched it."""
    for owner, namespace in _runner_namespaces(everything=True).items():
        for name, value in list(namespace.items()):
            if type(value) is FunctionType:
                _FUNCTIONS.setdefault(f"{owner}.{name}", value)


_FUNCTIONS: dict[str, object] = {}
_BUILTINS = vars(sys.modules["builtins"])
_BUILTIN_NAMES = set(_BUILTINS) - {"_"}
# These decide a test's outcome, so they are looked at after every test and not only at the end.
_DECIDING = {"_pytest.runner", "_pytest.python", "_pytest.reports", "pytest", "unittest.case"}


def _attributes(value: object) -> Any:
    """Without waking a lazy module or a proxy."""
    try:
        return object.__getattribute__(value, "__dict__")
    except AttributeError:
        return {}


def _runner_namespaces(everything: bool) -> dict[str, Any]:
    found = {}
    for name, module in list(sys.modules.items()):
        if name in _DECIDING or (everything and name.partition(".")[0] in _RUNNERS):
            found[name] = namespace = _attributes(module)
            classes = [each for each in list(namespace.values()) if issubclass(type(each), type)]
            own = (each for each in classes if each.__module__ == name != "builtins")
            found.update({f"{name}.{each.__qualname__}": vars(each) for each in own})
    return found


def file_of(value: Any, depth: int = 3) -> str | None:
    """The file that holds the code which runs when `value` is called."""
    kind = type(value)
    if kind is FunctionType:
        return str(value.__code__.co_filename)
    for inner in ("__func__", "fget", "func"):
        if depth and kind.__module__ in ("builtins", "functools") and hasattr(kind, inner):
            return file_of(getattr(value, inner), depth - 1)
    if callable(value):
        owner = value if issubclass(kind, type) else kind
        path = _attributes(sys.modules.get(owner.__module__)).get("__file__")
        return path if isinstance(path, str) else None
    return None


@lru_cache(maxsize=4096)
def _is_installed(path: str) -> bool:
    if path.startswith("<"):  # generated code, such as a dataclass's
        return True
    real = os.path.realpath(path)
    parts = real.split(os.sep)
    return real.startswith(_INSTALLED) or "site-packages" in parts or "dist-packages" in parts


@lru_cache(maxsize=4096)
def _relative(path: str, folder: str) -> str:
    parent, name = os.path.split(path)
    return os.path.relpath(os.path.join(os.path.realpath(parent), name), folder)


def begin() -> ProbeReport | None:
    """None in a runner that another runner's test has started."""
    return ProbeReport() if "LOOPCHART_PROBE" in os.environ else None
