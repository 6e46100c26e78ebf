"""A workspace as it was when the run began, in the form that a log keeps."""

import base64
import json
import zlib
from typing import TYPE_CHECKING, Self

import msgspec

from loopchart.engine.errors import ConfigError

if TYPE_CHECKING:
    from loopchart.actors.workspace.pytest_reach import Search

_FORMAT = "1:"
_MAX_BYTES = 2**29


class Baseline(msgspec.Struct):
    """The rules of a run and its files at the start: all that a later process needs."""

    check_files: list[str]
    tools: list[str]
    import_roots: list[str]
    protect: list[str]
    allow: list[str]
    skipped: list[str]
    ignore_rules: dict[str, list[str]] | None = None
    pinned: list[str] = []
    """Files that are watched although a scan passes them by."""
    files: dict[str, str] = {}
    protected: dict[str, str] = {}
    test_folders: list[str] = []
    """Those with Python in them, which an `__init__.py` there would run ahead of."""
    searches: "list[Search]" = []
    unscanned: dict[str, str] = {}
    """What those searches find and a scan does not. A build may delete these files."""
    plugin_folders: list[str] = []
    """Where no pytest plugin may be declared. There are none in a project that has a plugin."""

    def pack(self) -> str:
        text = json.dumps(msgspec.structs.asdict(self), separators=(",", ":"))
        return _FORMAT + base64.b64encode(zlib.compress(text.encode())).decode()

    @classmethod
    def unpack(cls, stored: str) -> Self:
        try:
            packed = base64.b64decode(stored.removeprefix(_FORMAT), validate=True)
            return cls(**json.loads(zlib.decompressobj().decompress(packed, _MAX_BYTES)))
        except (ValueError, TypeError, AttributeError, zlib.error):
            raise ConfigError("the workspace baseline is damaged or of a newer format") from None
