"""Gets a command to a run: to its owner if it has one, and else by becoming its owner."""

import getpass
import os
import socket
import time
from collections.abc import Callable
from contextlib import suppress
from typing import TypeVar

import msgspec
from attrs import frozen

from loopchart.actors.secrets import Secrets
from loopchart.audit.codec import Codec
from loopchart.audit.errors import LogLocked
from loopchart.audit.spare import is_live
from loopchart.engine.errors import ConfigError, EventRefused, LoopchartError
from loopchart.engine.records import Sender
from loopchart.runs.channel import MAX_COMMAND_BYTES, CommandReply, CommandRequest, connect
from loopchart.runs.permission import require_person
from loopchart.runs.stored_run import StoredRun

T = TypeVar("T")

ANSWER_SECONDS = 30
"""How long an owner gets to answer, and one that is starting or stopping gets to do that."""
_RETRY_SECONDS = 0.02
_UNREACHABLE_SECONDS = 10


@frozen
class Submission:
    """An event from a person.

    Attributes:
        seen: The last record that the sender had seen. A step since then makes the command stale.
    """

    event: object
    sender: Sender
    seen: int | None = None


def new_sender(by: str | None = None, comment: str | None = None, key: str | None = None) -> Sender:
    for name, value in (("by", by), ("comment", comment), ("key", key)):
        if value is not None and not (isinstance(value, str) and value.strip()):
            raise ConfigError(f"{name} must be some text, not {value!r:.80}")
    hide = Secrets().hide
    return Sender(hide(by or _user()), key or os.urandom(8).hex(), comment and hide(comment))


def send_or_take_up(stored: StoredRun, command: Submission, take_up: Callable[[], T]) -> int | T:
    """The step that the run's owner made of the command or, with no owner, `take_up`'s result.

    An owner may die at any moment, so a command can be sent twice. Its key has it applied once.
    """
    require_person(stored.header)
    request = _as_request(command)
    gives_up_at = time.monotonic() + _UNREACHABLE_SECONDS
    while True:
        if (connection := connect(stored.store.socket_of(stored.log))) is not None:
            with connection:
                if (step := _ask_owner(connection, request)) is not None:
                    return step
        is_late = time.monotonic() > gives_up_at
        if is_late or not is_live(stored.log):
            try:
                return take_up()
            except LogLocked as error:
                if is_late:
                    raise LogLocked(f"its process takes no commands, and {error}") from None
        time.sleep(_RETRY_SECONDS)


def _as_request(command: Submission) -> bytes:
    kind = type(command.event)
    data = Codec().dump(command.event, kind)
    request = msgspec.json.encode(CommandRequest(kind.__name__, data, command.sender, command.seen))
    if len(request) >= MAX_COMMAND_BYTES:
        raise EventRefused(f"a command may take at most {MAX_COMMAND_BYTES:,} bytes")
    return request + b"\n"


def _ask_owner(connection: socket.socket, request: bytes) -> int | None:
    """None if the owner let go of the run without an answer."""
    connection.settimeout(ANSWER_SECONDS)
    try:
        connection.sendall(request)
        with connection.makefile("rb") as replies:
            line = replies.readline()
    except TimeoutError:
        raise LogLocked(
            f"the process that holds the run has not answered for {ANSWER_SECONDS} s, so the "
            "command is withdrawn. Is it suspended, as by Ctrl-Z?"
        ) from None
    except ConnectionError:
        return None
    if not line.endswith(b"\n"):
        return None
    reply = msgspec.json.decode(line, type=CommandReply)
    if reply.is_refusal:
        refusal = EventRefused(reply.error)
        refusal.state, refusal.event, refusal.allowed = reply.state, reply.event, reply.allowed
        raise refusal
    if reply.error is not None:
        raise LoopchartError(reply.error)
    return reply.step


def _user() -> str:
    with suppress(KeyError, OSError):  # a container's user may have no name
        return getpass.getuser()
    return f"user {os.getuid()}"
