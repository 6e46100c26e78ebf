"""Puts other versions of some files in their place for one run of a check, and then back.

The check runs in the project's own folder, since an editable install, a build cache or an absolute
path would tie a copy to it anyway. Before any file is touched, it is saved in a journal. A second
process, which runs this file as a script, waits for the journal's lock: if we are killed, it puts
the files back at once. If it is killed too, the next run or resume in the folder does.
As a script it can import only the standard library.
"""

import json
import os
import shutil
import subprocess
import sys
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from hashlib import file_digest
from pathlib import Path

SAVED_SUFFIX = ".loopchart-saved"
_LARGEST_BYTES = 2**26
"""A larger file, which no snapshot holds either, is never read and never swapped."""


def digest_of(root: Path, path: str) -> str | None:
    """Of a file's content and whether it can be run, or of a link. None if there is neither."""
    file = root / path
    if _blocking_parent(root, path) is not None:
        return None
    if file.is_symlink():
        return f"link to {os.readlink(file)}"
    if not file.is_file():
        return None
    if _is_large(file):
        return f"{file.stat().st_size} bytes at {file.stat().st_mtime_ns}"
    with file.open("rb") as stream:
        return file_digest(stream, "sha256").hexdigest()[:32] + "x" * (file.stat().st_mode >> 6 & 1)


def is_small_file(file: Path) -> bool:
    return file.is_file() and not _is_large(file)


def _is_large(file: Path) -> bool:
    return file.is_file() and file.lstat().st_size > _LARGEST_BYTES


def copy_file(source: Path, target: Path) -> None:
    """Whole or not at all. It gets the present time, so that a build tool sees the change."""
    target.parent.mkdir(parents=True, exist_ok=True)
    draft = target.with_name(".loopchart-draft")
    draft.unlink(missing_ok=True)
    shutil.copy(source, draft, follow_symlinks=False)
    if not draft.is_symlink():
        _sync(draft)
    if target.is_dir() and not target.is_symlink():
        for folder, _, _ in os.walk(target, topdown=False):
            os.rmdir(folder)
    draft.replace(target)


def _write_json(file: Path, value: object) -> None:
    draft = file.with_suffix(".draft")
    draft.write_text(json.dumps(value))
    _sync(draft)
    draft.replace(file)
    _sync(file.parent)


def _sync(path: Path) -> None:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


def _blocking_parent(root: Path, path: str) -> str | None:
    """A file or link that stands where one of the path's folders would."""
    for parent in reversed(Path(path).parents[:-1]):
        if (root / parent).is_symlink() or (root / parent).is_file():
            return str(parent)
    return None


@contextmanager
def _locked(journal: Path) -> Iterator[None]:
    import fcntl

    journal.mkdir(0o700, parents=True, exist_ok=True)
    with open(journal / "lock", "wb") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        yield


@contextmanager
def swapped(
    root: Path,
    journal: Path,
    source: Path,
    paths: Iterable[str],
    on_edited: Callable[[Path], object] = lambda copies: None,
) -> Iterator[None]:
    """Meanwhile each path is as it is in the folder `source`, or absent if it is absent there.

    A person may edit one of them meanwhile. Then `on_edited` gets a folder that keeps the edit.
    """
    chosen = {path for path in paths if not _is_large(root / path)}
    chosen.update(filter(None, [_blocking_parent(root, path) for path in chosen]))
    if not chosen:
        yield
        return
    with _locked(journal):
        _put_back(journal, keep_later_edits=True)
        files = {path: (digest_of(root, path), digest_of(source, path)) for path in sorted(chosen)}
        for path, (own, _) in files.items():
            if own is not None:
                copy_file(root / path, journal / "saved" / path)
        folders = {str(each) for path in files for each in Path(path).parents}
        made = sorted((each for each in folders if not (root / each).is_dir()), reverse=True)
        _write_json(journal / "plan.json", {"root": str(root), "files": files, "made": made})
        watcher = subprocess.Popen(
            [sys.executable, "-I", "-S", __file__, journal],
            stdin=subprocess.DEVNULL,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            start_new_session=True,
        )
        try:
            _lay(source, root, {path: other for path, (_, other) in files.items()})
            yield
        finally:
            copies = journal / f"edited-{time.time_ns()}"
            try:
                for path, digests in files.items():
                    if digest_of(root, path) not in (*digests, None):
                        copy_file(root / path, copies / path)
                _put_back(journal, keep_later_edits=False)
            finally:
                watcher.kill()
                watcher.wait()
            if copies.exists():
                on_edited(copies)


def recover(journal: Path) -> None:
    """Finish a swap that was killed. It waits for one that is alive."""
    if (journal / "plan.json").exists():
        with _locked(journal):
            _put_back(journal, keep_later_edits=True)


def _lay(source: Path, root: Path, wanted: dict[str, str | None]) -> None:
    for path, digest in wanted.items():
        if digest is None and digest_of(root, path) is not None:
            (root / path).unlink()
    for path, digest in wanted.items():
        if digest is not None and digest_of(root, path) != digest:
            copy_file(source / path, root / path)


def _put_back(journal: Path, keep_later_edits: bool) -> None:
    saved = journal / "saved"
    with suppress(FileNotFoundError):
        plan = json.loads((journal / "plan.json").read_bytes())
        root, wanted = Path(plan["root"]), {}
        for path, (own, other) in plan["files"].items():
            if not keep_later_edits or digest_of(root, path) in (own, other):
                wanted[path] = own
            elif own is not None:
                copy_file(saved / path, root / f"{path}{SAVED_SUFFIX}")
        _lay(saved, root, wanted)
        for folder in plan["made"]:
            with suppress(OSError):
                (root / folder).rmdir()
        (journal / "plan.json").unlink()
    if not (journal / "plan.json").exists():
        shutil.rmtree(saved, ignore_errors=True)


if __name__ == "__main__":
    recover(Path(sys.argv[1]))
