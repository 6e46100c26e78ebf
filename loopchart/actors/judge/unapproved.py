"""The originals of tests that an agent has changed, kept from one run to the next.

Without them, a second run would take the first one's edits for the user's own tests. An original
is dropped when its check passes with it, when a person approves the edit, or when the file is no
longer as the agent left it.
"""

import json
import threading
from collections.abc import Iterable
from hashlib import sha256
from pathlib import Path
from typing import Any, NamedTuple

from loopchart.actors.judge.swap import copy_file, digest_of
from loopchart.audit.disk import write_atomically

_UPDATING = threading.RLock()
"""The nodes of a workflow update one record, each from a thread of its own."""


class Blobs(NamedTuple):
    """Files kept in one folder, each under a name that its content gives it."""

    folder: Path

    def put(self, source: Path, path: str) -> str | None:
        """None stands for a file that does not exist."""
        if (digest := digest_of(source, path)) is None:
            return None
        name = sha256(digest.encode(errors="surrogateescape")).hexdigest()[:32]
        if digest_of(self.folder, name) is None:
            self.folder.mkdir(0o700, parents=True, exist_ok=True)
            copy_file(source / path, self.folder / name)
        return name


class Unapproved:
    """The record of one repository or folder, kept in `home`. Paths are from its `root`."""

    def __init__(self, home: Path, root: Path) -> None:
        self._file, self._root = home / "unapproved.json", root
        self.blobs = Blobs(home / "files")

    def _read(self) -> dict[str, Any]:
        try:
            return dict(json.loads(self._file.read_bytes()))
        except FileNotFoundError:
            return {"edits": {}, "turns": {}}

    def _write(self, record: dict[str, Any]) -> None:
        if record != self._read():
            self._file.parent.mkdir(0o700, parents=True, exist_ok=True)
            write_atomically(self._file, json.dumps(record).encode())
            needed = {each["original"] for each in record["edits"].values()}
            for blob in self.blobs.folder.glob("*"):
                if blob.name not in needed:
                    blob.unlink()

    def edits(self) -> dict[str, tuple[str | None, str | None]]:
        """By path, the original's blob and the digest of what the agent left."""
        return {path: (e["original"], e["left"]) for path, e in self._read()["edits"].items()}

    def open_turns(self) -> dict[str, Any]:
        """By check, what `open_turn` was given for each turn whose edits were never noted."""
        return dict(self._read()["turns"])

    def open_turn(self, check: str, way_to_find_edits: object) -> None:
        with _UPDATING:
            record = self._read()
            record["turns"][check] = way_to_find_edits
            self._write(record)

    def close_turn(self, check: str) -> None:
        with _UPDATING:
            record = self._read()
            record["turns"].pop(check, None)
            self._write(record)

    def note(self, check: str, originals: Path | None = None, paths: Iterable[str] = ()) -> None:
        """These are now all the edits that `check` has not passed. Others' older originals stay."""
        with _UPDATING:
            record = self._read()
            record["turns"].pop(check, None)
            edits = {path: each for path, each in record["edits"].items() if each["check"] != check}
            for path in paths:
                assert originals is not None
                entry = edits.get(path) or {
                    "check": check,
                    "original": self.blobs.put(originals, path),
                }
                edits[path] = entry | {"left": digest_of(self._root, path)}
            self._write(record | {"edits": edits})

    def drop(self, paths: Iterable[str]) -> None:
        with _UPDATING:
            record, dropped = self._read(), set(paths)
            edits = {path: each for path, each in record["edits"].items() if path not in dropped}
            self._write(record | {"edits": edits})
