"""The socket on which a live run's owner takes commands and serves followers.

A client sends one line of JSON. A command gets one line back, and a follower gets lines until the
owner lets go of the run. Only the user who owns the store can reach the socket.
"""

import os
import socket
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, Literal

from msgspec import Struct

from loopchart.engine.records import Sender

MAX_COMMAND_BYTES = 2_000_000


class CommandRequest(Struct, tag=True):
    """`event` names the command's class, and `data` its fields as a log would have them."""

    event: str
    data: Any
    sender: Sender
    seen: int | None = None


class FollowRequest(Struct, tag=True):
    pass


class CommandReply(Struct):
    """The step that the command became or, with `error`, why it became none."""

    step: int = 0
    error: str | None = None
    is_refusal: bool = False
    state: str = ""
    event: str = ""
    allowed: tuple[str, ...] = ()


class RunNews(Struct, omit_defaults=True):
    """The log is whole up to `record`. With a `call`, this is a chunk that came after that."""

    record: int
    call: int | None = None
    node: str | None = None
    kind: Literal["output", "progress"] = "output"
    data: Any = None


def listen(path: Path) -> socket.socket:
    """For the holder of the run's lock, so a socket that is there already is a dead owner's."""
    path.parent.mkdir(0o700, parents=True, exist_ok=True)
    path.unlink(missing_ok=True)
    with _new_socket(path) as (listener, address):
        listener.bind(address)
        listener.listen()
    return listener


def connect(path: Path) -> socket.socket | None:
    """None if no owner is listening."""
    try:
        with _new_socket(path) as (connection, address):
            connection.connect(address)
    except (FileNotFoundError, ConnectionError, BlockingIOError):
        return None
    return connection


@contextmanager
def _new_socket(path: Path) -> Iterator[tuple[socket.socket, str]]:
    """An address has about 100 bytes, so where it can, it names the folder by a descriptor."""
    folder = os.open(path.parent, os.O_RDONLY)
    new = socket.socket(socket.AF_UNIX)
    new.setblocking(False)
    try:
        yield new, f"/proc/self/fd/{folder}/{path.name}" if sys.platform == "linux" else str(path)
    except BaseException:
        new.close()
        raise
    finally:
        os.close(folder)
