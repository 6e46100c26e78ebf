"""Who may command a run: nothing that a run started, unless it started this run too."""

import os
import socket
import struct
import sys
from typing import Any

from loopchart.actors.process.origins import runs_behind
from loopchart.audit.format import Header
from loopchart.engine.active_call import CURRENT_CALL
from loopchart.engine.errors import EventRefused

_STARTED_BY = "started by runs"
_SOL_LOCAL, _LOCAL_PEERPID = 0, 2


def origin_meta() -> dict[str, Any]:
    """For a new run's header. An agent may command the runs that it starts, as its tests do."""
    behind = runs_behind(os.getpid())
    return {_STARTED_BY: sorted(behind)} if behind else {}


def require_person(header: Header, to: str = "command a run", pid: int | None = None) -> None:
    """Raises `EventRefused` unless that process, by default this one, may command the run."""
    if (behind := runs_behind(pid or os.getpid())) is None:
        raise EventRefused("the process that sent this has gone")
    call = CURRENT_CALL.get(None) if pid is None else None
    allowed = header.meta.get(_STARTED_BY)
    if behind.difference(allowed if isinstance(allowed, list) else ()) or (
        call is not None and call.call.run_id == header.run
    ):
        raise EventRefused(f"only a person may {to}, and this process was started by a run")


def require_person_at(header: Header, connection: socket.socket) -> None:
    """The owner asks the kernel who is there, and takes no sender's word for it."""
    if sys.platform == "linux":
        peer = connection.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, struct.calcsize("3i"))
        pid = struct.unpack("3i", peer)[0]
    else:
        pid = connection.getsockopt(_SOL_LOCAL, _LOCAL_PEERPID)
    if pid:  # or else it is outside our namespace, where nothing that we started can be
        require_person(header, pid=pid)
