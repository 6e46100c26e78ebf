"""Lists a workspace's files with a digest of each, reading only those that may have changed.

The scan is the same with and without git. It follows the .gitignore files as they were when the
run began, so that an agent cannot hide a file by ignoring it.
"""

import hashlib
import os
import stat
import subprocess
import time
from collections.abc import Callable, Iterable
from contextlib import suppress
from pathlib import Path

from loopchart.actors.workspace.globs import Globs

CACHES = Globs(
    """
    .git .hg/ .svn/ .jj/ .loopchart/ .idea/ .DS_Store *.swp *~ nohup.out .cache/
    __pycache__/ *.py[co] .*_cache/ .hypothesis/ .tox/ .nox/ .venv/ *.egg-info/ .eggs/ htmlcov/
    .coverage .coverage.* coverage.xml junit.xml .testmondata* .ipynb_checkpoints/
    node_modules/ .next/ .nuxt/ .turbo/ .parcel-cache/ .svelte-kit/ .nyc_output/ .eslintcache
    *.tsbuildinfo .gradle/ *.class *.o .terraform/ .dart_tool/ .stack-work/ .zig-cache/
    .phpunit.cache/ .phpunit.result.cache .aider*/ .aider.*.history* .aider.input.history
    """.split()  # noqa: SIM905
)
# These are build output at the top of a project. Deeper down they may well be source.
_BUILD_FOLDERS = {"build", "_build", ".build", "dist", "target", "obj", "coverage"}
_PROJECT_FILES = {
    *("pyproject.toml", "setup.py", "package.json", "Cargo.toml", "pom.xml", "build.gradle"),
    *("build.gradle.kts", "CMakeLists.txt", "Makefile", "mix.exs", "Package.swift"),
}
_GENERATED_FOLDER_MARKS = {"pyvenv.cfg", "CACHEDIR.TAG", "CMakeCache.txt", "conda-meta"}

WHOLE_FILE_BYTES = 64 * 2**20
"""A larger file is known by its size and its two ends, unless it must be read whole."""
_BLOCK_BYTES = 2**20
# A second write within one tick of the file system's clock leaves the timestamps as they were.
_FINE_TICK_NS, _COARSE_TICK_NS = 50_000_000, 2_000_000_000

Listing = dict[str, bool | None]
"""By name, whether each entry of a folder is a folder. None is a link."""
_Rules = tuple[tuple[str, Globs], ...]


def digest(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()[:32]


class FileScanner:
    """Scans one folder again and again. Paths are relative to it, with forward slashes.

    Args:
        skipped: Files and folders that are never listed.
        ignore_rules: The lines of each folder's .gitignore, or None to read them in the first scan.
        always: Picks the files that are listed even if they are ignored.
        whole: Picks the files that are read whole, however large.
    """

    def __init__(
        self,
        root: Path,
        skipped: Iterable[str],
        ignore_rules: dict[str, list[str]] | None,
        *,
        always: Callable[[str], bool],
        whole: Callable[[str], bool],
    ) -> None:
        self.ignore_rules = ignore_rules or {}
        self._reading_rules = ignore_rules is None
        self._root = os.path.join(root, "")
        self._skipped = set(skipped)
        self._always = always
        self._whole = whole
        self._listings: dict[str, Listing] = {}
        self._ignored: dict[str, bool] = {}
        self._digests: dict[str, tuple[tuple[int, ...], str]] = {}

    def scan(self) -> dict[str, str]:
        """The digest of every file that is not ignored."""
        self._listings.clear()
        found = self.digests_of(self._walk())
        self._reading_rules = False
        return found

    def listing(self, folder: str) -> Listing:
        """As the last scan saw it, if that went there. Its path ends in `/`, or is empty."""
        if folder not in self._listings:
            self._listings[folder] = {}
            with suppress(OSError), os.scandir(self._root + folder) as entries:
                self._listings[folder] = {
                    entry.name: None if entry.is_symlink() else entry.is_dir() for entry in entries
                }
        return self._listings[folder]

    def digests_of(self, paths: Iterable[str]) -> dict[str, str]:
        """The digests of those of these files that exist."""
        found = {}
        now = time.time_ns()
        for path in paths:
            location = self._root + path
            try:
                status = os.stat(location)
            except OSError:
                status = None
            if status is None or not stat.S_ISREG(status.st_mode):
                with suppress(OSError):
                    found[path] = digest(b"link to " + os.fsencode(os.readlink(location)))
                continue
            # Unlike the modification time, the change time cannot be set back.
            changed = status.st_ctime_ns
            signature = changed, status.st_mtime_ns, status.st_size, status.st_ino
            known = self._digests.get(path)
            if known is None or known[0] != signature:
                known = signature, self._digest_file(path, status.st_size)
                if now - changed > (_FINE_TICK_NS if changed % 10**9 else _COARSE_TICK_NS):
                    self._digests[path] = known
            found[path] = known[1]
        return found

    def is_skipped(self, path: str) -> bool:
        return any(f"{path}/".startswith(f"{skipped}/") for skipped in self._skipped)

    def _digest_file(self, path: str, size: int) -> str:
        try:
            with open(self._root + path, "rb", buffering=0) as file:
                if size <= WHOLE_FILE_BYTES:
                    return digest(file.readall())
                if self._whole(path):
                    return digest(hashlib.file_digest(file, "sha256").digest())
                head = file.read(_BLOCK_BYTES)
                file.seek(size - _BLOCK_BYTES)
                return digest(b"%d %b%b" % (size, head, file.read(_BLOCK_BYTES)))
        except OSError:
            return digest(b"unreadable")

    def _walk(self) -> list[str]:
        files = []
        folders: list[tuple[str, _Rules]] = [("", ())]
        while folders:
            folder, rules = folders.pop()
            entries = self.listing(folder)
            if folder and not _GENERATED_FOLDER_MARKS.isdisjoint(entries):
                continue
            if self._reading_rules and ".gitignore" in entries:
                self.ignore_rules[folder] = _read_patterns(f"{self._root}{folder}.gitignore")
            if folder in self.ignore_rules:
                rules = ((folder, Globs(self.ignore_rules[folder])), *rules)
            is_project = not folder or not _PROJECT_FILES.isdisjoint(entries)
            for name, is_folder in entries.items():
                path = f"{folder}{name}/" if is_folder else folder + name
                ignored = self._ignored.get(path)
                if ignored is None:
                    ignored = self._ignored[path] = self._is_ignored(path, rules)
                if ignored:
                    continue
                if not is_folder:
                    files.append(path)
                elif not (is_project and name in _BUILD_FOLDERS) or self._is_package(path):
                    folders.append((path, rules))
        return files

    def _is_package(self, folder: str) -> bool:
        return os.path.exists(f"{self._root}{folder}__init__.py")

    def _is_ignored(self, path: str, rules: _Rules) -> bool:
        if path.rstrip("/") in self._skipped:
            return True
        ignored = CACHES.decide(path)
        for folder, globs in rules:
            if ignored is None:
                ignored = globs.decide(path[len(folder) :])
        return bool(ignored) and (path.endswith("/") or not self._always(path))


def tracked_by_git(root: Path) -> list[str]:
    """The files that git tracks here; none without git or without a repository."""
    folders = (root, *root.parents)
    if "GIT_DIR" not in os.environ and not any(os.path.exists(up / ".git") for up in folders):
        return []
    command = ["git", "-c", "core.fsmonitor=false", "ls-files", "-z"]
    try:
        listing = subprocess.run(command, cwd=root, capture_output=True, check=True).stdout
    except (OSError, subprocess.CalledProcessError):
        return []
    return os.fsdecode(listing).split("\0")[:-1]


def _read_patterns(location: str) -> list[str]:
    try:
        lines = Path(location).read_text("utf-8-sig", "surrogateescape").splitlines()
    except OSError:
        return []
    return [line.rstrip() for line in lines if line.strip() and not line.startswith("#")]
