"""The parent of one command, as a process of its own. It sees to it that nothing outlives a run.

On Linux it is a child subreaper, so whatever the command starts stays its descendant, however it
detaches. It stops them all when the driver says so or dies. It starts for every command, so it
loads nothing of our package, and nothing that is slow to load.

The driver sends the order, with its length first, and later any byte to have everything stopped.
The answer is one line: the command's exit code, or `!` and why it could not be started.
"""

from __future__ import annotations

import _signal as signal  # type: ignore[import-not-found]  # `signal` takes 6 ms to import
import marshal
import os
import select
import sys
import time

RLIMIT_LOCKS = 10
TERMINATE = (signal.SIGSTOP, signal.SIGTERM, signal.SIGCONT)
KILL = (signal.SIGSTOP, signal.SIGKILL)
"""Each signal goes to all the processes, parents first, before the next does. A script that saw
its child or its pipe end, and had not been signalled yet, would go on to its next command."""
TRAILING_OUTPUT_SECONDS = 0.25
"""How long output may trail the command's exit: a `tee` needs a moment, a daemon never finishes."""
_PR_SET_CHILD_SUBREAPER = 36
_LOOK_SECONDS, _POLL_SECONDS = 0.25, 0.01
_KILL_SECONDS_WITH_NO_DRIVER = 2.0
_KEPT_BYTES = 1 << 18

Keep = tuple[str, dict[str, str]]
"""A file for the exit code and the output, and the masks of the secrets to keep out of it."""


class Supervisor:
    """Attributes are as the driver ordered them.

    Attributes:
        patience: The seconds for which the command may go on once the driver has gone.
        grace: The seconds from TERM to KILL.
        keep: For the result, if the command comes to its own end.
    """

    def __init__(self, control: int, patience: float, grace: float, keep: Keep | None) -> None:
        self.patience, self.grace, self.keep = patience, grace, keep
        self._control, self._driver = control, os.getppid()
        self._command = 0
        self._exit_code: int | None = None
        self._has_finished = False
        self._stop_at = float("inf")
        self._relayed: dict[int, int] = {}
        self._output = {1: bytearray(), 2: bytearray()}
        self._signals, wake = os.pipe()
        os.set_blocking(wake, False)
        signal.set_wakeup_fd(wake, warn_on_full_buffer=False)
        signal.signal(signal.SIGCHLD, lambda *_: None)
        for number in (signal.SIGTERM, signal.SIGINT):
            signal.signal(number, lambda *_: self._stop_within(0))
        self._watched = select.poll()
        for descriptor in (control, self._signals):
            self._watched.register(descriptor, select.POLLIN)

    def run(self, argv: list[str], env: dict[str, str]) -> None:
        try:
            self._start(argv, env)
        except (OSError, ValueError) as error:
            self._answer("!" + " ".join(str(error).splitlines()))
            return
        while self._reap() and (left := self._stop_at - time.monotonic()) > 0:
            self._wait(min(left, _LOOK_SECONDS))
        self._stop_all()
        while self._relayed and self._wait(0):
            pass
        if self.keep is not None and self._has_finished:
            path, masks = self.keep
            outputs = (_masked(output, masks) for output in self._output.values())
            _write_kept(path, (self._exit_code, *outputs))

    def _start(self, argv: list[str], env: dict[str, str]) -> None:
        pipes = {stream: os.pipe() for stream in self._output if self.keep is not None}
        self._command = os.posix_spawnp(
            argv[0],
            argv,
            env,
            file_actions=[(os.POSIX_SPAWN_DUP2, end, stream) for stream, (_, end) in pipes.items()],
            setpgroup=0,
            setsigdef=(signal.SIGPIPE, signal.SIGXFSZ),
        )
        nothing = os.open(os.devnull, os.O_RDWR)
        for stream in {0, 1, 2} - set(pipes):
            os.dup2(nothing, stream)
        for stream, (source, end) in pipes.items():
            os.close(end)
            self._relayed[source] = stream
            self._watched.register(source, select.POLLIN)

    def _reap(self) -> bool:
        """Whether any child is left."""
        try:
            while (ended := os.waitpid(-1, os.WNOHANG))[0]:
                if ended[0] == self._command:
                    self._exit_code = os.waitstatus_to_exitcode(ended[1])
                    self._has_finished = self._exit_code >= 0 and time.monotonic() < self._stop_at
                    self._answer(str(self._exit_code))
                    self._stop_within(TRAILING_OUTPUT_SECONDS)
        except ChildProcessError:
            return False
        return True

    def _wait(self, seconds: float) -> bool:
        """Returns whether there was output to pass on."""
        ready = [descriptor for descriptor, _ in self._watched.poll(seconds * 1000)]
        had_output = not self._relayed.keys().isdisjoint(ready)
        for descriptor in ready:
            try:
                data = os.read(descriptor, 1 << 16)
            except OSError:
                data = b""
            if not data:
                self._watched.unregister(descriptor)
            if descriptor in self._relayed:
                self._relay(descriptor, data)
            elif descriptor == self._control:
                self._reap()  # a command that has finished by now was not stopped
                self._stop_within(0) if data else self._lose_driver()
        if os.getppid() != self._driver:  # a child that it forked may hold the socket open
            self._lose_driver()
        return had_output and time.monotonic() < self._stop_at + 2 * self.grace + 1

    def _relay(self, source: int, data: bytes) -> None:
        stream = self._relayed[source] if data else self._relayed.pop(source)
        self._output[stream] += data
        del self._output[stream][_KEPT_BYTES:-_KEPT_BYTES]
        _write(stream, data)

    def _lose_driver(self) -> None:
        self.grace = min(self.grace, _KILL_SECONDS_WITH_NO_DRIVER)
        self._stop_within(self.patience)

    def _stop_within(self, seconds: float) -> None:
        self._stop_at = min(self._stop_at, time.monotonic() + seconds)

    def _stop_all(self) -> None:
        self._stop_within(0)
        asked, began = set(), time.monotonic()
        if sys.platform != "linux":  # its orphans are not our children there
            asked.add(-self._command)
            _send([-self._command], TERMINATE)
        # A process stuck in the kernel, or one of another user, must not hang the driver.
        while self._reap() and (waited := time.monotonic() - began) < 2 * self.grace:
            pids = _descendants() if sys.platform == "linux" else [-self._command]
            if waited >= self.grace:
                _send(pids, KILL)
            else:
                _send([pid for pid in pids if pid not in asked], TERMINATE)
                asked.update(pids)
            self._wait(_POLL_SECONDS)

    def _answer(self, line: str) -> None:
        _write(self._control, f"{line}\n".encode(errors="backslashreplace"))


def _write_kept(path: str, value: object) -> None:
    """Whole or not at all. A disk that refuses costs only the sparing of a repeat."""
    try:
        os.makedirs(os.path.dirname(path), 0o700, exist_ok=True)
        with open(
            os.open(f"{path}.draft", os.O_WRONLY | os.O_CREAT | os.O_TRUNC, 0o600), "wb"
        ) as file:
            marshal.dump(value, file)  # type: ignore[arg-type]
        os.replace(f"{path}.draft", path)
    except OSError:
        return


def _masked(output: bytearray, masks: dict[str, str]) -> bytes:
    if not output:
        return b""
    from masks import Masks  # type: ignore[import-not-found]  # it lies beside this file

    masked: bytes = Masks(masks).mask(output.decode(errors="replace")).encode()
    # Where the middle has been cut out, there may be half of a secret.
    kept = _KEPT_BYTES // 2
    return masked if len(output) < 2 * _KEPT_BYTES else masked[:kept] + masked[kept:][-kept:]


def _descendants() -> list[int]:
    children: dict[int, list[int]] = {}
    for name in filter(str.isdigit, os.listdir("/proc")):
        try:
            with open(f"/proc/{name}/stat", "rb", buffering=0) as file:
                parent = int(file.read(4096).rpartition(b")")[2].split(None, 2)[1])
        except (OSError, IndexError):
            continue
        children.setdefault(parent, []).append(int(name))
    found = children.pop(os.getpid(), [])
    for pid in found:
        found += children.pop(pid, [])
    return found


def _send(pids: list[int], signals: tuple[int, ...]) -> None:
    for number in signals:
        for pid in pids:
            try:
                os.kill(pid, number)
            except OSError:
                continue


def _write(descriptor: int, data: bytes) -> None:
    try:
        while data:
            data = data[os.write(descriptor, data) :]
    except OSError:  # the driver has gone
        return


def _read_exactly(descriptor: int, size: int) -> bytes:
    data = b""
    while len(data) < size:
        if not (more := os.read(descriptor, size - len(data))):
            os._exit(1)
        data += more
    return data


def _adopt_orphans(mark: int) -> None:
    import ctypes
    import resource

    ctypes.CDLL(None).prctl(_PR_SET_CHILD_SUBREAPER, *map(ctypes.c_ulong, (1, 0, 0, 0)))
    if (hard := resource.getrlimit(RLIMIT_LOCKS)[1]) == resource.RLIM_INFINITY:
        resource.setrlimit(RLIMIT_LOCKS, (mark, hard))


def main(control: int) -> None:
    os.set_inheritable(control, False)
    size = int.from_bytes(_read_exactly(control, 4))
    argv, env, mark, patience, grace, keep = marshal.loads(_read_exactly(control, size))
    if sys.platform == "linux":
        _adopt_orphans(mark)
    Supervisor(control, patience, grace, keep).run(argv, env)
    os._exit(0)
