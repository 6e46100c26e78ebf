"""A batch's temporary folders, noted first so that the next batch can clear them after a kill.

`live/` in the results holds a note for each. A folder is cleared only if it holds the mark that
its note names, so nothing is deleted that a batch did not make.
"""

import json
import os
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import NamedTuple

from loopchart.audit.disk import write_atomically
from loopchart.audit.lock import is_held, lock_for_writing
from loopchart.compare.folders import remove


class TempFolders(NamedTuple):
    """The agents' folders go under `work` and the oracles' under `grading`, which lie apart."""

    work: Path
    grading: Path


@contextmanager
def open_temp_folders(notes: Path) -> Iterator[TempFolders]:
    notes.mkdir(0o700, exist_ok=True)
    with ExitStack() as held:
        held.callback(clear_leftovers, notes)
        work, grading = (held.enter_context(_marked_folder(notes)) for _ in range(2))
        # So that the private folders of agents' turns are cleared after a kill as well.
        held.callback(setattr, tempfile, "tempdir", tempfile.tempdir)
        tempfile.tempdir = str(work)
        yield TempFolders(work, grading)


def abandoned_marks(notes: Path) -> list[Path]:
    """Those of the folders that a batch has left behind."""
    marks = []
    for note in notes.glob("*.folder"):
        with suppress(ValueError):  # a power cut has emptied it
            marks.append(Path(json.loads(note.read_bytes()), note.stem))
    # If a mark is held, these notes are a copy, and the batch that wrote them is still at work.
    return [] if any(mark.is_file() and is_held(mark) for mark in marks) else marks


def clear_leftovers(notes: Path) -> None:
    for mark in abandoned_marks(notes):
        if mark.parent.name == f"loopchart-compare-{mark.name}" and not mark.parent.is_symlink():
            _remove_marked(mark.parent, mark)
    for note in notes.glob("*"):
        if note.suffix in (".folder", ".draft", ".tree"):  # 0.1 also noted processes here
            note.unlink()
    with suppress(OSError):
        notes.rmdir()


@contextmanager
def _marked_folder(notes: Path) -> Iterator[Path]:
    token = os.urandom(8).hex()
    folder = Path(tempfile.gettempdir()).resolve() / f"loopchart-compare-{token}"
    write_atomically(notes / f"{token}.folder", json.dumps(str(folder)).encode())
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
