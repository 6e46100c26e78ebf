"""Runs one command to its end, and leaves nothing of it behind."""

import asyncio
import marshal
import os
import signal
import socket
import sys
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from enum import StrEnum
from pathlib import Path
from typing import Any, Literal, NamedTuple

from loopchart.actors.process import tree as process_tree
from loopchart.actors.process.masks import storable
from loopchart.actors.process.output import MAX_OUTPUT_CHARS, CappedText, JsonLines, MaskedStream
from loopchart.actors.process.supervised import order, supervisor_argv
from loopchart.actors.process.supervisor import TRAILING_OUTPUT_SECONDS, write_kept
from loopchart.actors.process.tree import ProcessTree, TreeIdentity, see_through
from loopchart.actors.secrets import Secrets
from loopchart.engine.active_call import CURRENT_CALL
from loopchart.engine.suspension import SUSPENSIONS

Stream = Literal["stdout", "stderr"]
OnOutput = Callable[[Stream, str], object]
OnRecord = Callable[[dict[str, Any]], object]
OnTree = Callable[[TreeIdentity], object]

_STDOUT, _STDERR = 1, 2
# A command that must not be repeated gets this long to finish once its driver has died.
_PATIENCE_SECONDS = 2.0
# A shell reports a child's death by signal N as exit code 128 + N.
_SHELL_SIGNALS = {128 + signal.Signals[f"SIG{name}"] for name in ("ABRT", "KILL", "SEGV", "TERM")}


class Ending(StrEnum):
    """How a command ended."""

    EXITED = "exited"
    NOT_STARTED = "not_started"
    SIGNALLED = "signalled"
    OUT_OF_MEMORY = "out_of_memory"
    """Killed by a SIGKILL that was not ours, which is how the system ends a memory hog."""
    TIMEOUT = "timeout"
    IDLE = "idle"
    STOPPED = "stopped"


class StopCommand(Exception):
    """Raised by an output callback to end the command early, as `Ending.STOPPED`."""


class CommandResult(NamedTuple):
    """A command's end, and its masked, capped output. `output` has both streams as they came."""

    ending: Ending
    exit_code: int | None
    description: str
    stdout: str = ""
    stderr: str = ""
    output: str = ""
    seconds: float = 0.0

    @property
    def ok(self) -> bool:
        return self.ending is Ending.EXITED and self.exit_code == 0


class RunningCommand:
    """A handle on a command for whoever talks with it."""

    def __init__(self, transport: asyncio.SubprocessTransport, stop: Callable[[], None]) -> None:
        self._pipe, self._stop = _stdin_of(transport), stop
        self._timer: asyncio.TimerHandle | None = None

    def write(self, text: str) -> None:
        """The transport buffers, so a command that never reads blocks nothing."""
        if not self._pipe.is_closing():
            self._pipe.write(storable(text).encode())

    def close_input(self) -> None:
        self._pipe.close()

    def stop_after(self, seconds: float | None) -> None:
        """End it as `Ending.STOPPED` if it is still running by then. None takes that back."""
        if self._timer:
            self._timer.cancel()
        if seconds is not None:
            self._timer = asyncio.get_running_loop().call_later(seconds, self._stop)


async def run_command(
    command: str | Sequence[str],
    *,
    folder: str | os.PathLike[str] = ".",
    stdin: str | None = "",
    env: Mapping[str, str] | None = None,
    timeout: float | None = None,
    idle_timeout: float | None = None,
    max_output: int = MAX_OUTPUT_CHARS,
    on_output: OnOutput | None = None,
    on_record: OnRecord | None = None,
    on_tree: OnTree | None = None,
    keep: Path | None = None,
    on_running: Callable[[RunningCommand], object] | None = None,
) -> CommandResult:
    """Run a shell command, or a program with its arguments, in a process session of its own.

    However the call ends, cancellation and an error in a callback included, every process that
    the command started is gone first. If this process is killed, a supervisor stops them.

    Args:
        stdin: Written to standard input, which is then closed. None leaves it open.
        env: Added to this process's environment.
        timeout: Seconds that the command may take.
        idle_timeout: Seconds that it may go without any output.
        max_output: Characters kept of each stream.
        on_output: Gets the stream's name and masked text, as it arrives.
        on_record: Gets each line of standard output that is a JSON object, parsed and masked.
        on_tree: Gets the identity for `stop_leftovers`, before the start and again with the pid.
        keep: A file that gets the result, even if this process dies. If it has one, nothing is run.
        on_running: Gets a handle on the command, before it can print anything.
    """
    argv = ["/bin/sh", "-c", command] if isinstance(command, str) else command
    environment = {**os.environ, **(env or {})}
    secrets = Secrets(environment, folder)
    if isinstance(command, str):
        secrets.note_command(command)
    loop = asyncio.get_running_loop()
    watcher = _Watcher(secrets, max_output, on_output, on_record)
    if keep is not None and (kept := _kept_result(keep, watcher)) is not None:
        return kept
    call = CURRENT_CALL.get(None)
    tree = ProcessTree(None if call is None else call.call.run_id)
    environment |= tree.environment
    if on_tree:
        on_tree(tree.identity)

    transport = None
    began = loop.time()
    control, theirs = socket.socketpair()
    control.setblocking(False)
    starting = loop.create_task(
        loop.subprocess_exec(
            lambda: watcher,
            *supervisor_argv(theirs),
            cwd=folder and str(folder),  # an error would show a Path's repr
            env=environment,
            pass_fds=[theirs.fileno()],
            start_new_session=True,
        )
    )
    try:
        try:
            with theirs:
                # asyncio can hang for good if it is cancelled while it connects the pipes.
                transport, _ = await see_through(starting)
        except (OSError, ValueError) as error:
            return _not_started(secrets, error)
        tree.started(transport.get_pid())
        if on_tree:
            on_tree(tree.identity)
        running = RunningCommand(transport, watcher.stop)
        if on_running:
            on_running(running)
        keeping = (str(keep.absolute()), secrets.masks.table) if keep else None
        patience = _PATIENCE_SECONDS if keep else 0.0
        with suppress(OSError):  # the supervisor has died, as the watcher will see
            await loop.sock_sendall(control, order(argv, environment, tree, patience, keeping))
        if stdin is not None:
            running.write(stdin)
            running.close_input()
        with SUSPENSIONS:
            cut_short = await watcher.wait(timeout, idle_timeout)
        with suppress(OSError):
            if not watcher.error and control.recv(1, socket.MSG_PEEK):
                cut_short = None  # it ended in time, and only what it left is slow to stop
    finally:
        with control:
            if not starting.cancelled() and starting.exception() is None:
                stopping = _stop(starting.result()[0], control, watcher, tree)
                answer = await see_through(loop.create_task(stopping))

    if watcher.error and not isinstance(watcher.error, StopCommand):
        raise watcher.error
    if answer.startswith("!"):
        return _not_started(secrets, answer[1:])
    exit_code = int(answer) if answer else transport.get_returncode()
    result = watcher.result(exit_code, cut_short, loop.time() - began)
    if keep is not None and keep.exists():  # the supervisor knows only the exit code and output
        write_kept(str(keep), (str(result.ending), *result[1:]))
    return result


async def _stop(
    transport: asyncio.SubprocessTransport,
    control: socket.socket,
    watcher: "_Watcher",
    tree: ProcessTree,
) -> str:
    """Have the supervisor stop what is left, and return its answer."""
    answer = b""
    try:
        with suppress(OSError):
            control.send(b".")
            control.shutdown(socket.SHUT_WR)
        await asyncio.wait([watcher.exited], timeout=2 * process_tree.GRACE_SECONDS + 1)
        if transport.get_returncode() != 0 or sys.platform != "linux":
            await tree.stop()
        await asyncio.wait([watcher.closed], timeout=TRAILING_OUTPUT_SECONDS)
        with suppress(OSError):
            answer = control.recv(1 << 16)
    finally:
        _close(transport)
    return answer.decode(errors="replace").strip()


def _not_started(secrets: Secrets, why: object) -> CommandResult:
    return CommandResult(Ending.NOT_STARTED, None, secrets.mask(f"could not be started: {why}"))


def _kept_result(keep: Path, watcher: "_Watcher") -> CommandResult | None:
    try:
        kept = marshal.loads(keep.read_bytes())
    except (OSError, EOFError, ValueError):
        return None
    if isinstance(kept[0], str):
        return CommandResult(Ending(kept[0]), *kept[1:])
    exit_code, *outputs = kept
    for stream, data in zip((_STDOUT, _STDERR), outputs, strict=True):
        watcher.pipe_data_received(stream, data)
        watcher.pipe_connection_lost(stream, None)
    return watcher.result(exit_code, None, 0.0)


def _stdin_of(transport: asyncio.SubprocessTransport) -> asyncio.WriteTransport:
    pipe = transport.get_pipe_transport(0)
    assert isinstance(pipe, asyncio.WriteTransport)
    return pipe


def _close(transport: asyncio.SubprocessTransport) -> None:
    pipe = _stdin_of(transport)
    if pipe.get_write_buffer_size():
        pipe.abort()
    transport.close()


def _ending_of(code: int) -> tuple[Ending, str]:
    if code in (126, 127):
        cause = "not found" if code == 127 else "not executable"
        return Ending.NOT_STARTED, f"could not be started: {cause} (exit code {code})"
    if code >= 0 and code not in _SHELL_SIGNALS:
        return Ending.EXITED, f"exited with code {code}"
    number = -code if code < 0 else code - 128
    if number == signal.SIGKILL:
        return Ending.OUT_OF_MEMORY, "was killed (SIGKILL), most likely for lack of memory"
    return Ending.SIGNALLED, f"was ended by signal {number} ({signal.strsignal(number)})"


class _Watcher(asyncio.SubprocessProtocol):
    """Drains both outputs, and notices the supervisor's exit, which follows the command's."""

    def __init__(
        self, secrets: Secrets, limit: int, on_output: OnOutput | None, on_record: OnRecord | None
    ) -> None:
        self._loop = asyncio.get_running_loop()
        self._on_output = on_output
        self._on_record = on_record
        self._streams = {fd: MaskedStream(secrets) for fd in (_STDOUT, _STDERR)}
        self._records = JsonLines(secrets)
        self._last_output = SUSPENSIONS.awake_ms() / 1000
        self._over: asyncio.Future[None] = self._loop.create_future()
        self.exited: asyncio.Future[None] = self._loop.create_future()
        self.closed: asyncio.Future[None] = self._loop.create_future()
        self.kept = {fd: CappedText(limit) for fd in self._streams}
        self.both = CappedText(limit)
        self.error: Exception | None = None

    async def wait(self, total: float | None, idle: float | None) -> tuple[Ending, str] | None:
        """Wait for the command to exit, or return why it has to be stopped."""
        began = self._last_output = SUSPENSIONS.awake_ms() / 1000
        while not self._over.done():
            now = SUSPENSIONS.awake_ms() / 1000
            waits = []
            for limit, since, ending, words in (
                (total, began, Ending.TIMEOUT, "timed out after"),
                (idle, self._last_output, Ending.IDLE, "printed nothing for"),
            ):
                if limit is not None:
                    if now >= since + limit:
                        return ending, f"{words} {limit:g} s"
                    waits.append(since + limit - now)
            await asyncio.wait([self._over], timeout=min(waits, default=None))
        if self.error:
            return Ending.STOPPED, "was stopped"
        return None

    def result(
        self, exit_code: int | None, cut_short: tuple[Ending, str] | None, seconds: float
    ) -> CommandResult:
        ending, description = cut_short or _ending_of(exit_code or 0)
        stdout, stderr = (str(self.kept[fd]) for fd in (_STDOUT, _STDERR))
        return CommandResult(
            ending, exit_code, description, stdout, stderr, str(self.both), seconds
        )

    def pipe_data_received(self, fd: int, data: bytes) -> None:
        self._last_output = SUSPENSIONS.awake_ms() / 1000
        text = self._streams[fd].feed(data)
        self.kept[fd].add(text)
        self.both.add(text)
        if self.error:
            return
        try:
            if self._on_output and text:
                self._on_output("stdout" if fd == _STDOUT else "stderr", text)
            if self._on_record and fd == _STDOUT:
                for record in self._records.feed(data):
                    self._on_record(record)
        except Exception as error:
            self.error = error
            self._end_wait()

    def pipe_connection_lost(self, fd: int, exc: Exception | None) -> None:
        if fd in self._streams:
            self.pipe_data_received(fd, b"")

    def process_exited(self) -> None:
        self.exited.set_result(None)
        self._end_wait()

    def connection_lost(self, exc: Exception | None) -> None:
        self.closed.set_result(None)

    def stop(self) -> None:
        if not self._over.done():
            self.error = StopCommand()
            self._end_wait()

    def _end_wait(self) -> None:
        if not self._over.done():
            self._over.set_result(None)
