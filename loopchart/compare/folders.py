"""Copies and removes folders without ever following a link out of them."""

import os
import shutil
import stat
from collections.abc import Callable, Iterator
from contextlib import suppress
from pathlib import Path

from loopchart.compare.tracing import trace
from loopchart.engine.errors import ConfigError


def walk(root: Path, wanted: Callable[[str], bool] = lambda _path: True) -> Iterator[str]:
    """Relative paths, each folder before its contents and with a slash at its end."""
    folders = [""]
    while folders:
        folder = folders.pop()
        with os.scandir(root / folder) as entries:
            paths = [folder + e.name + "/" * e.is_dir(follow_symlinks=False) for e in entries]
        for path in filter(wanted, paths):
            yield path
            if path.endswith("/"):
                folders.append(path)


def link_target(root: Path, path: str) -> str | None:
    """Where a link leads, relative to the real path `root`. None if that is outside it."""
    target = Path(os.path.realpath(root / path))
    return target.relative_to(root).as_posix() if target.is_relative_to(root) else None


def require_self_contained(root: Path) -> None:
    """Through a link that leaves the folder, cells would share files or reach the oracle's."""
    for path in walk(root):
        if (root / path).is_symlink() and link_target(root, path) is None:
            raise ConfigError(
                f"the link {root / path} leads out of its folder, so no copy would be a fresh "
                "one; replace it with a copy of its target, or remove it"
            )


def lay_over(source: Path, target: Path, wanted: Callable[[str], bool] = lambda _: True) -> None:
    """Copy the wanted paths into `target`. What stands in their way is replaced, not written to.

    Links come to point within the copy. Those that lead outside are left out, as are pipes,
    sockets and a `.git` file, through which the copy would share the original's repository.
    """
    trace("copy", source, target)
    target.mkdir(parents=True, exist_ok=True)
    for path in walk(source, wanted):
        original, copy = source / path, target / path
        mode = original.lstat().st_mode
        if stat.S_ISDIR(mode) and copy.is_dir() and not copy.is_symlink():
            continue
        remove(copy)
        if stat.S_ISDIR(mode):
            copy.mkdir()
        elif stat.S_ISREG(mode) and original.name != ".git":
            shutil.copy2(original, copy)
        elif stat.S_ISLNK(mode) and (inside := link_target(source, path)) is not None:
            copy.symlink_to(os.path.relpath(target / inside, copy.parent))


def open_up(root: Path) -> None:
    """Give back the owner's access to a folder of ours, which an agent or a tool may have taken."""
    root.chmod(stat.S_IRWXU)
    for path in walk(root):
        mode = (root / path).lstat().st_mode
        needed = stat.S_IRWXU if stat.S_ISDIR(mode) else stat.S_IRUSR
        if mode & needed != needed and not stat.S_ISLNK(mode):
            (root / path).chmod(mode | needed)


def remove(path: Path) -> None:
    if path.is_symlink() or not path.is_dir():
        with suppress(FileNotFoundError):
            path.unlink()
    else:
        open_up(path)
        shutil.rmtree(path)
