"""The driver's side of a supervisor: how to start one, and what to tell it."""

import marshal
import os
import socket
import subprocess
import sys
import tempfile
from collections.abc import Callable, Mapping, Sequence

from loopchart.actors.process import tree as process_tree
from loopchart.actors.process.supervisor import Keep
from loopchart.actors.process.tree import ProcessTree

_PROGRAM = (
    "import sys; sys.path.append(sys.argv[1]); import supervisor as s; s.main(int(sys.argv[2]))"
)


def supervisor_argv(control: socket.socket) -> list[str]:
    """Isolated, so that nothing in the work folder or the environment runs within it."""
    folder = os.path.dirname(os.path.abspath(__file__))
    return [sys.executable, "-I", "-S", "-c", _PROGRAM, folder, str(control.fileno())]


def order(
    argv: Sequence[str],
    env: Mapping[str, str],
    tree: ProcessTree,
    patience: float = 0,
    keep: Keep | None = None,
) -> bytes:
    """The environment goes in it too, because Python changes its own as it starts."""
    grace = process_tree.GRACE_SECONDS
    words = [str(each) for each in argv]
    data = marshal.dumps((words, dict(env), tree.mark, patience, grace, keep))
    return len(data).to_bytes(4) + data


def run_unattended(command: str, stdin: bytes, seconds: float, run_id: str) -> Callable[[], str]:
    """Start a shell command that gets `seconds` to finish, whether or not this process lasts.

    Returns a function that waits for its exit code, or for `!` and why it has none.
    """
    tree = ProcessTree()
    env = {**os.environ, **tree.environment(run_id)}
    ours, theirs = socket.socketpair()
    with theirs, tempfile.TemporaryFile() as given:
        given.write(stdin)
        given.seek(0)
        process = subprocess.Popen(
            supervisor_argv(theirs),
            stdin=given,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            env=env,
            pass_fds=[theirs.fileno()],
            start_new_session=True,
        )
    ours.sendall(order(["/bin/sh", "-c", command], env, tree, seconds))
    ours.shutdown(socket.SHUT_WR)

    def wait() -> str:
        with ours, ours.makefile("rb") as answers:
            answer = answers.readline().decode().strip()
        process.wait()
        return answer

    return wait
