"""What pytest loads unasked. It goes where a scan does not: into build output, caches and links.

Only a check that runs pytest imports this module.
"""

import configparser
import glob
import os
import re
import shlex
import tomllib
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from fnmatch import translate
from itertools import pairwise
from pathlib import Path
from typing import Any, TypedDict

from loopchart.actors.workspace.file_scan import Listing

Lister = Callable[[str], Listing]

# In the order in which pytest tries them, with the sections that it reads.
_SETTINGS = {
    "pytest.toml": "pytest",
    ".pytest.toml": "pytest",
    "pytest.ini": "pytest",
    ".pytest.ini": "pytest",
    "pyproject.toml": "tool.pytest",
    "tox.ini": "pytest",
    "setup.cfg": "tool:pytest",
}
_NOT_ENTERED = "*.egg .* _darcs build CVS dist node_modules venv {arch}"
_SHORT_FLAGS_WITH_VALUES = {"-c", "-k", "-m", "-n", "-o", "-p", "-W"}
_PACKAGING_FILES = ("pyproject.toml", "setup.cfg", "setup.py")


class Search(TypedDict):
    """Where one pytest command looks for tests. Paths are from the top of the workspace."""

    folder: str
    paths: list[str]
    ignored: list[str]
    not_entered: list[str]
    test_files: list[str]


def search_of(root: Path, folder: str, args: list[str]) -> Search:
    """For pytest, started in `folder`. A word that may be an option's value is taken for one."""
    paths = [
        arg.partition("::")[0]
        for previous, arg in zip(["", *args], args, strict=False)
        if not arg.startswith("-")
        and previous not in _SHORT_FLAGS_WITH_VALUES
        and (not previous.startswith("--") or "=" in previous)
    ]
    paths = [path for path in paths if glob.glob(path, root_dir=root / folder)]
    # Settings that the command names are not read, which leaves pytest's defaults.
    names_settings = any(arg.partition("=")[0] in ("-c", "--config-file") for arg in args)
    nearest = root / folder / (paths[0] if paths else "")
    home, settings = (None, {}) if names_settings else _settings(nearest)

    def words(name: str, default: str = "") -> list[str]:
        value = settings.get(name, default)
        with suppress(ValueError, TypeError):
            return shlex.split(value) if isinstance(value, str) else list(map(str, value))
        return []

    def from_the_top(paths: Iterable[str]) -> list[str]:
        return [os.path.relpath(root / folder / path, root) for path in paths]

    if not paths and home == root / folder:
        paths = words("testpaths")
    options = [part for arg in words("addopts") + args for part in arg.split("=", 1)]
    return Search(
        folder=folder,
        paths=from_the_top(paths),
        ignored=from_the_top(value for option, value in pairwise(options) if option == "--ignore"),
        not_entered=["__pycache__", *words("norecursedirs", _NOT_ENTERED)],
        test_files=[*words("python_files", "test_*.py *_test.py"), "test*.txt"],
    )


def files_loaded(root: Path, search: Search, listing: Lister) -> Iterator[str]:
    """Every conftest.py and test file that the search finds now."""
    is_wanted = _matcher(["conftest.py", *search["test_files"]])
    is_shunned = _matcher(f"*/{pattern}" for pattern in search["not_entered"] if "/" in pattern)
    has_shunned_name = _matcher(search["not_entered"])
    starts = [
        os.path.normpath(path)
        for pattern in search["paths"]
        for path in glob.glob(pattern, root_dir=root, recursive=True)
    ] or [search["folder"]]
    for start in starts:
        # These it loads before it searches, whatever kind of folder they are in.
        early = glob.glob(f"{glob.escape(start)}/test*/conftest.py", root_dir=root)
        early += [f"{above}/conftest.py" for above in Path(start).parents]
        yield from map(os.path.normpath, early)
    folders, seen = ["" if start == "." else f"{start}/" for start in starts], set()
    while folders:
        folder = folders.pop()
        try:
            status = os.stat(f"{root}/{folder}")
        except OSError:
            continue
        if (identity := (status.st_dev, status.st_ino)) in seen:
            continue
        seen.add(identity)
        for name, is_folder in listing(folder).items():
            if is_folder or (is_folder is None and os.path.isdir(f"{root}/{folder}{name}")):
                path = folder + name
                if has_shunned_name(name) or is_shunned(f"/{path}") or path in search["ignored"]:
                    continue
                if not _is_environment(f"{root}/{path}", listing(f"{path}/")):
                    folders.append(f"{path}/")
            elif is_wanted(name):
                yield folder + name


def plugin_declarations(root: Path, folders: Iterable[str], listing: Lister) -> list[str]:
    """The files in these folders that register a pytest plugin, or would once installed."""
    found: list[str] = []
    for folder in folders:
        names = listing(folder)
        found += (folder + name for name in _PACKAGING_FILES if name in names)
        found += (
            f"{folder}{name}/entry_points.txt"
            for name in names
            if "-" in name and name.lower().endswith((".egg-info", ".dist-info"))
        )
    return [path for path in found if "pytest11" in _text(root / path)]


def _matcher(patterns: Iterable[str]) -> Callable[[str], object]:
    return re.compile("|".join(map(translate, patterns)) or "(?!)").match


def _is_environment(folder: str, names: Listing) -> bool:
    if "pyvenv.cfg" in names:  # before 8.3, pytest knew one only by its script
        return any(os.path.isfile(f"{folder}/{home}/activate") for home in ("bin", "Scripts"))
    return "conda-meta" in names and os.path.isfile(f"{folder}/conda-meta/history")


def _settings(start: Path) -> tuple[Path | None, dict[str, Any]]:
    """The nearest folder that has pytest's settings, and those."""
    for folder in (start, *start.parents):
        for name, section in _SETTINGS.items():
            with suppress(LookupError, ValueError, TypeError, AttributeError, configparser.Error):
                return folder, _section(folder / name, section)
            if "pytest" in name and os.path.isfile(folder / name):  # counts even when empty
                return folder, {}
    return None, {}


def _section(file: Path, section: str) -> dict[str, Any]:
    if file.suffix != ".toml":
        parser = configparser.ConfigParser(interpolation=None, strict=False)
        parser.read_string(_text(file))
        return dict(parser[section])
    table = tomllib.loads(_text(file))
    for key in section.split("."):
        table = table[key]
    return dict(table.get("ini_options", table))


def _text(file: Path) -> str:
    with suppress(OSError):
        if file.is_file():
            return file.read_text("utf-8-sig", "replace")
    return ""
