"""A batch's temporary folders and processes, noted first so that the next batch can clear them.

`live/` in the results holds a note for each. A folder is cleared only if it holds the mark that
its note names, so nothing is deleted that a batch did not make.
"""

import asyncio
import json
import os
import tempfile
from collections.abc import AsyncIterator, Callable, Iterator
from contextlib import ExitStack, asynccontextmanager, contextmanager, suppress
from pathlib import Path
from typing import Any

from attrs import frozen

from loopchart.actors.process.command import OnTree
from loopchart.actors.process.tree import TreeIdentity, stop_leftovers
from loopchart.audit.disk import write_atomically
from loopchart.audit.lock import is_held, lock_for_writing
from loopchart.compare.folders import remove


@frozen
class TempFolders:
    """The agents' folders go under `work` and the oracles' under `grading`, which lie apart."""

    work: Path
    grading: Path
    _notes: Path

    @contextmanager
    def noting_trees(self) -> Iterator[OnTree]:
        """The `on_tree` for commands that are over when the block is."""
        noted = set()

        def note(tree: TreeIdentity) -> None:
            noted.add(path := self._notes / f"{tree['tag']}.tree")
            _write_note(path, tree)

        try:
            yield note
        finally:
            for path in noted:
                path.unlink(missing_ok=True)


@asynccontextmanager
async def open_temp_folders(notes: Path) -> AsyncIterator[TempFolders]:
    notes.mkdir(0o700, exist_ok=True)
    try:
        with ExitStack() as held:
            work, grading = (held.enter_context(_marked_folder(notes)) for _ in range(2))
            # So that the private folders of agents' turns are cleared after a kill as well.
            held.callback(setattr, tempfile, "tempdir", tempfile.tempdir)
            tempfile.tempdir = str(work)
            yield TempFolders(work, grading, notes)
    finally:
        await clear_leftovers(notes)


async def clear_leftovers(notes: Path, salvage: Callable[[], None] = lambda: None) -> int:
    """Stop the noted processes, remove the noted folders, and return how many processes it was.

    Args:
        salvage: Is called between the two, if there are any folders.
    """
    folders = {note: Path(_read_note(note) or "") for note in notes.glob("*.folder")}
    marks = {folder: folder / note.stem for note, folder in folders.items()}
    stopped = 0
    # If a mark is held, these notes are a copy, and the batch that wrote them is still at work.
    if not any(mark.is_file() and is_held(mark) for mark in marks.values()):
        trees = filter(None, map(_read_note, notes.glob("*.tree")))
        stopped = sum(await asyncio.gather(*map(stop_leftovers, trees)))
        if marks:
            salvage()
        for folder, mark in marks.items():
            if folder.name == f"loopchart-compare-{mark.name}" and not folder.is_symlink():
                _remove_marked(folder, mark)
    for pattern in ("*.tree", "*.folder", "*.draft"):
        for note in notes.glob(pattern):
            note.unlink()
    with suppress(OSError):
        notes.rmdir()
    return stopped


@contextmanager
def _marked_folder(notes: Path) -> Iterator[Path]:
    token = os.urandom(8).hex()
    folder = Path(tempfile.gettempdir()).resolve() / f"loopchart-compare-{token}"
    _write_note(notes / f"{token}.folder", str(folder))
    folder.mkdir(0o700)
    with (folder / token).open("xb") as mark:
        lock_for_writing(mark.fileno(), folder / token)
        yield folder


def _remove_marked(folder: Path, mark: Path) -> None:
    """The mark goes last, so that a kill halfway leaves a folder that is still known as ours."""
    if mark.is_file():
        for path in {*folder.iterdir()} - {mark}:
            remove(path)
        mark.unlink()
    with suppress(OSError):
        folder.rmdir()


def _write_note(path: Path, value: object) -> None:
    write_atomically(path, json.dumps(value).encode())


def _read_note(path: Path) -> Any:
    """None for one that a power cut has emptied."""
    with suppress(ValueError):
        return json.loads(path.read_bytes())
    return None
