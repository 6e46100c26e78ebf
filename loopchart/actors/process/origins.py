"""Tells which runs a process was started by, so that an agent cannot act as a person."""

from contextlib import suppress

import psutil

from loopchart.actors.process.tree import VARIABLE_PREFIX, is_marked

_UNKNOWN_RUN = "?"


def runs_behind(pid: int) -> set[str] | None:
    """The runs whose commands this process descends from. None if it has gone.

    Its own environment may have been cleared, but its supervisor is among its ancestors, and
    that one's names the run.
    """
    found = set()
    try:
        process = psutil.Process(pid)
        lineage = [process, *process.parents()]
        if process.status() == psutil.STATUS_ZOMBIE:
            return None
    except psutil.Error:
        return None
    for each in lineage:
        with suppress(psutil.Error, OSError):
            found |= {
                run for name, run in each.environ().items() if name.startswith(VARIABLE_PREFIX)
            }
    return found or ({_UNKNOWN_RUN} if is_marked(pid) else set())
