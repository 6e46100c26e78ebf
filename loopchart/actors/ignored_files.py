"""Watches the files that git ignores, which no snapshot holds: in a judge's turn, or a worktree.

Tests write ignored files too. So only what could be mended by hand is watched: text, such as
settings or generated source, and not in the places where tools write.
"""

import filecmp
import json
import os
import shutil
import stat
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

from attrs import frozen

from loopchart.actors.judge.check_files import patterns
from loopchart.actors.workspace.ignore_rules import CACHES, GENERATED_FOLDER_MARKS
from loopchart.actors.workspace.repositories import is_another_checkout
from loopchart.actors.workspace.snapshots import Snapshots
from loopchart.audit.disk import write_atomically
from loopchart.engine.errors import ConfigError

MAX_FILE_BYTES = 2**20
MAX_COPIES, MAX_COPIED_BYTES = 10_000, 256 * 2**20
GENERATED = "linguist-generated"
"""The attribute by which a project's `.gitattributes` names more files that tools write."""

_WRITTEN_BY_TOOLS = """
    .git build/ _build/ .build/ dist/ out/ target/ obj/ bin/ cmake-build-*/ .next/ .nuxt/
    .svelte-kit/ .turbo/ .dart_tool/ .direnv/ .opencode/ .idea/ .vscode/ cache/ .cache/ .*cache
    *.cache tmp/ temp/ log/ logs/ coverage/ htmlcov/ .nyc_output/ reports/ test-results/
    TestResults/ *-report/ *-reports/ *.log *.out *.tmp *.pid *.lock *-lock.* *.d *.tsbuildinfo
    *~ coverage.* lcov.info junit*.xml *.db *.db-* *.sqlite *.sqlite-* *.sqlite3 *.sqlite3-*
""".split()  # noqa: SIM905


@frozen
class IgnoredFiles:
    """The ignored files whose paths start with `within`. `home` keeps their copies meanwhile."""

    snapshots: Snapshots
    within: str
    home: Path

    def save(self, start: str) -> list[str]:
        """Returns those that were written since the snapshot `start`, and can be put back."""
        self._forget()
        generated = self._generated(start)
        found, room = self._statuses(generated), MAX_COPIED_BYTES
        copied: list[str] = []
        # Settings lie near the top, and a large set of data far down.
        for path in sorted(found, key=lambda path: (path.count("/"), found[path].st_size)):
            if len(copied) == MAX_COPIES or found[path].st_size > room:
                break
            if _is_text(file := self.snapshots.root / path):
                _copy(file, self._copy_of(path))
                copied.append(path)
                room -= found[path].st_size
        times = {path: status.st_ctime_ns for path, status in found.items()}
        self.home.mkdir(parents=True, exist_ok=True)
        write_atomically(self._record, json.dumps([generated, times, copied]).encode())
        since = self.snapshots.taken_ns(start)
        return [path for path in copied if times[path] > since]

    def rescue(self, start: str) -> dict[str, str]:
        """Copies those that were written since the snapshot `start`. Returns where each now is."""
        since, root, copies = self.snapshots.taken_ns(start), self.snapshots.root, {}
        for path, status in sorted(self._statuses(self._generated(start)).items()):
            if status.st_ctime_ns > since and _is_text(root / path):
                _copy(root / path, self.home / path)
                copies[path] = str(self.home / path)
        return copies

    def hide(self, paths: Iterable[str]) -> None:
        """Until `put_back`. They must be among those that `save` returned."""
        for path in paths:
            (self.snapshots.root / path).unlink(missing_ok=True)

    def put_back(self, hidden: list[str], displaced: Path) -> list[str]:
        """Returns those that had changed. That may be a person's work, so `displaced` gets it."""
        if not self._record.exists():
            return []
        generated, times, copied = json.loads(self._record.read_bytes())
        root, found, copied = self.snapshots.root, self._statuses(generated), set(copied)
        touched = {path for path, status in found.items() if status.st_ctime_ns != times.get(path)}
        changed = []
        for path in sorted(touched | (copied - found.keys())):
            file, copy = root / path, self._copy_of(path)
            if path in copied:
                if path in found and filecmp.cmp(file, copy, shallow=False):
                    continue
            elif not _is_text(file):
                continue
            if os.path.lexists(file) and (path in copied or path not in times):
                (displaced / path).parent.mkdir(parents=True, exist_ok=True)
                shutil.move(file, displaced / path)
            if path in copied:
                _copy(copy, file)
            if path in found or path not in hidden:
                changed.append(path)
        self._forget()
        return changed

    def _generated(self, start: str) -> list[str]:
        attributes = (self.snapshots.read(start, ".gitattributes") or b"").decode(errors="replace")
        lines = (line.split() for line in attributes.splitlines())
        return [words[0] for words in lines if {GENERATED, f"{GENERATED}=true"} & {*words[1:]}]

    def _forget(self) -> None:
        self._record.unlink(missing_ok=True)
        shutil.rmtree(self.home, ignore_errors=True)

    @property
    def _record(self) -> Path:
        return self.home / "record.json"

    def _copy_of(self, path: str) -> Path:
        return self.home / "copies" / path

    def _statuses(self, generated: list[str]) -> dict[str, os.stat_result]:
        unwatched = patterns([*CACHES, *_WRITTEN_BY_TOOLS], GENERATED)
        for glob in generated:
            with suppress(ConfigError):  # git passes over it too
                unwatched += patterns([glob], GENERATED)
        own_output = {(each.st_dev, each.st_ino) for each in map(_status, (1, 2)) if each}
        skipped, found = set(self.snapshots.skipped()), {}
        paths = [path.rstrip("/") for path in self.snapshots.ignored()]
        for path in paths:
            if path in skipped or (status := _status(f"{self.snapshots.root}/{path}")) is None:
                continue
            if stat.S_ISDIR(status.st_mode) and not unwatched.match_file(f"{path}/"):
                paths += (f"{path}/{name}" for name in self._names_in(path))
            elif stat.S_ISREG(status.st_mode) and path.startswith(self.within):
                is_own = (status.st_dev, status.st_ino) in own_output
                if not is_own and not unwatched.match_file(path):
                    found[path] = status
        return found

    def _names_in(self, folder: str) -> list[str]:
        """None in a cache, or in another checkout, where a person may be at work."""
        try:
            names = os.listdir(self.snapshots.root / folder)
        except OSError:
            return []
        is_checkout = ".git" in names and is_another_checkout(self.snapshots.root, folder)
        return [] if is_checkout or GENERATED_FOLDER_MARKS.intersection(names) else names


def _status(file: str | int) -> os.stat_result | None:
    with suppress(OSError):
        return os.fstat(file) if isinstance(file, int) else os.lstat(file)
    return None


def _is_text(file: Path) -> bool:
    """As git tells. An empty file is one too."""
    with suppress(OSError), open(file, "rb") as opened:
        return file.stat().st_size <= MAX_FILE_BYTES and b"\0" not in opened.read(8000)
    return False


def _copy(source: Path, target: Path) -> None:
    """With its time, by which a build tool tells whether it is stale."""
    target.parent.mkdir(parents=True, exist_ok=True)
    shutil.copy2(source, target)
