"""Skips the parts of Python's start and exit that a built-in loop has no use for.

Scripts start these commands many times over. They load no Python of the user's, open no network
connection and leave nothing to an exit handler, so nothing can miss what is skipped.
"""

import os
import sys
from contextlib import suppress
from importlib import import_module
from typing import NoReturn

COMMANDS = ("auto", "goal", "validate", "graph")


def import_asyncio_without_tls() -> None:
    """asyncio takes a failed import of `ssl` in its stride. A later one succeeds."""
    if "ssl" not in sys.modules:
        sys.modules["ssl"] = None  # type: ignore[assignment]
        try:
            import_module("asyncio")
        finally:
            del sys.modules["ssl"]


def exit_without_unloading(code: int) -> NoReturn:
    for stream in (sys.stdout, sys.stderr):
        with suppress(OSError):
            stream.flush()
    os._exit(code)
