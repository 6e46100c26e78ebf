"""Carries a run of the command line on in a process of its own, which outlives this one."""

import os
import subprocess
import sys
import threading
import time
from collections.abc import Sequence

from loopchart.engine.errors import RunInterrupted
from loopchart.runs.channel import connect
from loopchart.runs.stored_run import IS_LIVE, StoredRun

_POLL_SECONDS = 0.02
_COULD_NOT_BEGIN = 2


def resume_detached(stored: StoredRun, options: Sequence[str] = ()) -> None:
    """Returns once that process drives the run, or is done with it. Its output goes to a file."""
    store, output = stored.store, stored.store.output_of(stored.log)
    output.parent.mkdir(0o700, parents=True, exist_ok=True)
    output.touch(0o600)
    # -P, or a module in the run's folder could stand in for one of ours.
    resume = [sys.executable, "-P", "-m", "loopchart", "resume", "--recover", *options]
    with output.open("ab") as file:
        began_at = file.tell()
        process = subprocess.Popen(
            [*resume, "--", str(stored.log)],
            stdin=subprocess.DEVNULL,
            stdout=file,
            stderr=file,
            env=os.environ | {"LOOPCHART_STATE_DIR": str(store.root)},
            start_new_session=True,
        )
    while process.poll() is None:
        if (connection := connect(store.socket_of(stored.log))) is not None:
            connection.close()
            threading.Thread(target=process.wait, daemon=True).start()
            return
        time.sleep(_POLL_SECONDS)
    if process.returncode == _COULD_NOT_BEGIN:
        said = output.read_bytes()[began_at:].decode(errors="replace")
        why = said.rpartition("error: ")[2].strip()
        if IS_LIVE not in why:
            raise RunInterrupted(f"the run {stored.header.run} could not go on: {why}")
