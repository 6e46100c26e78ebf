"""What the file system says of each path, at one moment."""

import os
import stat
from collections.abc import Iterable
from pathlib import Path

_FILE_KINDS = stat.S_IFREG, stat.S_IFLNK


class Statuses:
    """Looks at each path once, and never through a link."""

    def __init__(self, root: Path) -> None:
        self._root = os.path.join(root, "")
        self._known: dict[str, os.stat_result | None] = {}
        self._folders = {"": True}

    def of(self, path: str) -> os.stat_result | None:
        if path in self._known:
            return self._known[path]
        folder = path.rpartition("/")[0]
        if folder not in self._folders:
            around = self.of(folder)
            self._folders[folder] = around is not None and stat.S_ISDIR(around.st_mode)
        try:
            status = os.lstat(self._root + path) if self._folders[folder] else None
        except OSError:
            status = None
        self._known[path] = status
        return status

    def of_files(self, paths: Iterable[str]) -> dict[str, os.stat_result]:
        """For those that are plain files or links."""
        known = self._known.get
        return {
            path: status
            for path in paths
            if (status := known(path) or self.of(path))
            and stat.S_IFMT(status.st_mode) in _FILE_KINDS
        }
