"""The folder that an agent works in, compared with how it was when the run began."""

import glob
import os
from collections.abc import Iterable, Iterator, Mapping, Set
from pathlib import Path
from typing import Self

from loopchart.actors.secrets import Secrets
from loopchart.actors.workspace.baseline import Baseline
from loopchart.actors.workspace.changes import ChangeKind, Inspection, differences, listed
from loopchart.actors.workspace.check_command import CheckParts
from loopchart.actors.workspace.file_scan import CACHES, FileScanner, digest, tracked_by_git
from loopchart.actors.workspace.protection import (
    PYTEST_SETTINGS,
    Guard,
    Protection,
    Shadows,
    has_code,
    module_of,
    python_folders,
)
from loopchart.engine.errors import ConfigError

# Enough to list changes. Protected files, where a collision could be sought, keep a full digest.
_SHORT_DIGEST = 8
_TEST_FOLDERS = {"test", "tests", "spec", "__tests__"}
_TEST_CODE = (".py", ".js", ".ts", ".rb", ".go", ".sh")


class Workspace:
    """Make one with `begin` or `restore`. Its methods block: call them in a thread."""

    def __init__(self, root: Path, start: Baseline) -> None:
        self._root = root
        self._start = start
        self._protection = Protection(start.check_files, start.tools, start.protect, start.allow)
        self._scanner = FileScanner(
            root,
            start.skipped,
            start.ignore_rules,
            always=lambda path: self._protection.is_strict(path) or self._is_shadow(path),
            whole=lambda path: self._protection.guard(path) is not Guard.NONE,
        )
        self._shadows = Shadows(start.files, start.import_roots)

    @classmethod
    def begin(
        cls,
        folder: str | os.PathLike[str],
        *,
        check: str | None = None,
        protect: Iterable[str] = (),
        allow: Iterable[str] = (),
        ignore: Iterable[str | os.PathLike[str]] = (),
    ) -> Self:
        """Take the baseline of a folder, before the agent first runs.

        Args:
            check: The check's shell command; its own scripts are protected.
            protect: Globs of more files that may be neither changed nor created.
            allow: Globs of files that are not protected, whatever else says so.
            ignore: Files and folders to leave out altogether, absolute or relative to the folder.
        """
        root = _existing_folder(folder)
        parts = CheckParts(check or "", root)
        start = Baseline(
            check_files=sorted(parts.files),
            tools=sorted(parts.tools),
            import_roots=sorted(parts.import_roots),
            protect=_patterns("protect", protect, root),
            allow=_patterns("allow", allow, root),
            skipped=[os.path.relpath((root / path).resolve(), root) for path in ignore],
        )
        workspace = cls(root, start)
        workspace._record_start()
        if parts.pytest_runs:
            workspace._record_pytests_reach(parts.pytest_runs)
        return workspace

    @classmethod
    def restore(cls, folder: str | os.PathLike[str], baseline: str) -> Self:
        """Go on from a stored `baseline`, under the rules that it was taken with."""
        start = Baseline.unpack(baseline)
        return cls(_existing_folder(folder), start)

    @property
    def baseline(self) -> str:
        """The start of the run as one compact ASCII string, to be stored."""
        return self._start.pack()

    @property
    def protected_count(self) -> int:
        return len(self._start.protected)

    def inspect(self) -> Inspection:
        """Compare the folder with the baseline, by content."""
        start = self._start
        files = self._scanner.scan() | self._scanner.digests_of(start.pinned)
        loaded, plugins = self._loaded_by_pytest(), self._new_plugins()
        files |= self._new_out_of_sight(loaded, files) | self._scanner.digests_of(plugins)
        changes = differences(start.files, files)
        added = [path for path, kind in changes.items() if kind is ChangeKind.ADDED]
        changes |= dict.fromkeys(changes.keys() & start.unscanned.keys(), ChangeKind.MODIFIED)
        watched = {path: files[path] for path in start.protected.keys() & files.keys()}
        watched |= {
            path: files[path]
            for path in changes
            if path in files and (self._protection.is_strict(path) or self._is_shadow(path))
        }
        broken = differences(start.protected, self._protected_parts(watched))
        # A file that gains or loses a protected section is itself only modified.
        violations = {path: changes.get(path, kind) for path, kind in broken.items()}
        hooks = [*plugins, *filter(self._runs_ahead_of_tests, added)]
        violations |= {path: changes[path] for path in hooks if path in changes}
        listing = "".join([f"{path}\0{files[path]}" for path in sorted(files)])
        return Inspection(
            digest(os.fsencode(listing)),
            listed(changes),
            listed(violations),
            self._tests_among(set(added) - violations.keys(), loaded),
        )

    def _tests_among(self, paths: Iterable[str], loaded: Set[str]) -> tuple[str, ...]:
        guard = self._protection.guard
        tests = [path for path in paths if path in loaded or guard(path) is Guard.EXISTING]
        tests.sort(key=lambda path: (not path.endswith(_TEST_CODE), path))
        return tuple(map(Secrets().mask, tests))

    def _runs_ahead_of_tests(self, new_file: str) -> bool:
        folder, is_package, _ = new_file.rpartition("__init__.")
        return (
            bool(is_package and module_of(new_file))
            and folder in self._start.test_folders
            and not self._protection.allows(new_file)
            and has_code(self._root / new_file)
        )

    def _loaded_by_pytest(self) -> set[str]:
        if not self._start.searches:
            return set()
        from loopchart.actors.workspace.pytest_reach import files_loaded

        root, listing = self._root, self._scanner.listing
        return {path for each in self._start.searches for path in files_loaded(root, each, listing)}

    def _unscanned(self, loaded: Set[str], scanned: Mapping[str, str]) -> dict[str, str]:
        paths = loaded - scanned.keys()
        return self._scanner.digests_of(p for p in paths if not self._scanner.is_skipped(p))

    def _new_out_of_sight(self, loaded: Set[str], scanned: Mapping[str, str]) -> dict[str, str]:
        """A build's copy of a file that is in sight is nothing new."""
        found = self._unscanned(loaded, scanned)
        if not found:
            return {}
        names = set(map(os.path.basename, found))
        known = {*self._start.unscanned.values(), digest(b"")}
        known.update(each for path, each in scanned.items() if path.rpartition("/")[2] in names)
        return {path: each for path, each in found.items() if each not in known}

    def _new_plugins(self) -> list[str]:
        if not self._start.plugin_folders:
            return []
        from loopchart.actors.workspace.pytest_reach import plugin_declarations

        found = plugin_declarations(self._root, self._start.plugin_folders, self._scanner.listing)
        # To allow a manifest is to allow the metadata that is built from it.
        return [] if any(map(self._protection.allows, found)) else found

    def _is_shadow(self, path: str) -> bool:
        return path in self._shadows and not self._protection.allows(path)

    def _record_start(self) -> None:
        start = self._start
        files = self._scanner.scan()
        start.ignore_rules = self._scanner.ignore_rules
        named = [path for pattern in start.protect for path in self._files_named_by(pattern)]
        named += self._tests_passed_by(files)
        found_by_name = {*tracked_by_git(self._root), *named} - files.keys()
        missed = {path for path in found_by_name if not CACHES.covers(path)}
        missed |= {path for path in start.check_files if not path.endswith("/")} - files.keys()
        if "pytest" in start.tools:
            missed |= {up + name for up in _ways_up(self._root) for name in PYTEST_SETTINGS}
        start.pinned = sorted(path for path in missed if not self._scanner.is_skipped(path))
        files |= self._scanner.digests_of(start.pinned)
        files = dict(sorted(files.items()))
        start.files = {path: found[:_SHORT_DIGEST] for path, found in files.items()}
        guard = self._protection.guard
        guarded = {path: found for path, found in files.items() if guard(path) is not Guard.NONE}
        start.protected = self._protected_parts(guarded)
        start.test_folders = sorted(filter(self._protection.holds_tests, python_folders(guarded)))
        self._shadows = Shadows(start.files, start.import_roots)

    def _record_pytests_reach(self, runs: Iterable[tuple[str, list[str]]]) -> None:
        from loopchart.actors.workspace.pytest_reach import plugin_declarations, search_of

        start = self._start
        start.searches = [search_of(self._root, folder, args) for folder, args in runs]
        start.unscanned = self._unscanned(self._loaded_by_pytest(), start.files)
        # Python looks for metadata where it looks for modules, which is not inside a package.
        folders = python_folders(start.files)
        folders = {each for each in folders if not each or f"{each}__init__.py" not in start.files}
        if not plugin_declarations(self._root, folders, self._scanner.listing):
            start.plugin_folders = sorted(folders)

    def _tests_passed_by(self, scanned: Iterable[str]) -> list[str]:
        """The tests' code where a scan does not go: in an ignored folder, or behind a link."""
        unseen = _TEST_FOLDERS - {path.partition("/")[0] for path in scanned if "/" in path}
        return glob.glob("test_*.py", root_dir=self._root) + [
            os.path.relpath(f"{folder}/{name}", self._root)
            for top in unseen
            for folder, _, names in os.walk(self._root / top)
            for name in names
            if name.endswith(_TEST_CODE)
        ]

    def _files_named_by(self, pattern: str) -> list[str]:
        """The user's own patterns reach into ignored folders too."""
        if pattern.startswith(("!", "**")):
            return []
        top = pattern.strip("/")
        return [
            path
            for each in (top, f"{top}/**")
            for path in glob.glob(each, root_dir=self._root, recursive=True, include_hidden=True)
            if (self._root / path).is_file()
        ]

    def _protected_parts(self, files: Mapping[str, str]) -> dict[str, str]:
        """Where only sections of a file are protected, put their digest in place of the file's."""
        parts = {}
        for path, whole in files.items():
            if not self._protection.has_sections(path):
                parts[path] = whole
            elif sections := self._protection.sections_digest(self._root / path):
                parts[path] = sections
        return parts


def _existing_folder(folder: str | os.PathLike[str]) -> Path:
    if not os.path.isdir(Path(folder)):
        raise ConfigError(f"the workspace {os.fspath(folder)!r} is not a folder")
    return Path(folder).resolve()


def _ways_up(root: Path) -> Iterator[str]:
    """`../`, `../../` and so on, as far as the top of the repository."""
    for level, folder in enumerate((root, *root.parents[:-1]), 1):
        if os.path.exists(folder / ".git"):
            return
        yield "../" * level


def _patterns(option: str, patterns: Iterable[str], root: Path) -> list[str]:
    """Take `./x` and an absolute path as people mean them: from the top of the workspace."""
    if isinstance(patterns, str):
        raise ConfigError(f"{option} takes a list of globs, such as [{patterns!r}]")
    cleaned = []
    for pattern in patterns:
        if not pattern.strip() or ".." in pattern.split("/"):
            raise ConfigError(f"{option}: {pattern!r} names nothing inside the workspace")
        if pattern in (".", "./"):
            cleaned.append("*")
        elif pattern.startswith("./"):
            cleaned.append(pattern[1:])
        else:
            cleaned.append(pattern[len(str(root)) :] if pattern.startswith(f"{root}/") else pattern)
    return cleaned
