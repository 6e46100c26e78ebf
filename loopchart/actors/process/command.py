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
from typing import Any, Literal, NamedTuple, cast

from loopchart.actors.process import tree as process_tree
from loopchart.actors.process.masks import storable
from loopchart.actors.process.output import MAX_OUTPUT_CHARS, CappedText, JsonLines, MaskedStream
from loopchart.actors.process.supervised import order, supervisor_argv
from loopchart.actors.process.supervisor import TRAILING_OUTPUT_SECONDS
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
    on_running: "Callable[[RunningCommand], object] | None" = None,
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
    running = RunningCommand(secrets, max_output, on_output, on_record)
    if keep is not None and (kept := _kept_result(keep, running)) is not None:
        return kept
    call = CURRENT_CALL.get(None)
    tree = ProcessTree()
    environment |= tree.environment(None if call is None else call.call.run_id)
    if on_tree:
        on_tree(tree.identity)

    began = loop.time()
    control, theirs = socket.socketpair()
    control.setblocking(False)
    starting = loop.create_task(
        loop.subprocess_exec(
            lambda: running,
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
        if on_running:
            on_running(running)
        keeping = (str(keep.absolute()), secrets.masks.table) if keep else None
        patience = _PATIENCE_SECONDS if keep else 0.0
        with suppress(OSError):  # the supervisor has died, as `wait` will see
            await loop.sock_sendall(control, order(argv, environment, tree, patience, keeping))
        if stdin is not None:
            running.write(stdin)
            running.close_input()
        with SUSPENSIONS:
            cut_short = await running.wait(timeout, idle_timeout)
        with suppress(OSError):
            if not running.error and control.recv(1, socket.MSG_PEEK):
                cut_short = None  # it ended in time, and only what it left is slow to stop
    finally:
        with control:
            if not starting.cancelled() and starting.exception() is None:
                answer = await see_through(loop.create_task(running.finish(control, tree)))

    if running.error and not isinstance(running.error, StopCommand):
        raise running.error
    if answer.startswith("!"):
        return _not_started(secrets, answer[1:])
    exit_code = int(answer) if answer else transport.get_returncode()
    return running.result(exit_code, cut_short, loop.time() - began)


def _not_started(secrets: Secrets, why: object) -> CommandResult:
    return CommandResult(Ending.NOT_STARTED, None, secrets.mask(f"could not be started: {why}"))


def _kept_result(keep: Path, running: "RunningCommand") -> CommandResult | None:
    try:
        exit_code, *outputs = marshal.loads(keep.read_bytes())
    except (OSError, EOFError, ValueError):
        return None
    for stream, data in zip((_STDOUT, _STDERR), outputs, strict=True):
        running.pipe_data_received(stream, data)
        running.pipe_connection_lost(stream, None)
    return running.result(exit_code, None, 0.0)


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


class RunningCommand(asyncio.SubprocessProtocol):
    """A command's pipes. It ends when its supervisor does, which is after the command itself.

    Whoever talks with the command uses `write`, `close_input` and `stop_after`.
    """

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
        self._exited: asyncio.Future[None] = self._loop.create_future()
        self._closed: asyncio.Future[None] = self._loop.create_future()
        self._kept = {fd: CappedText(limit) for fd in self._streams}
        self._both = CappedText(limit)
        self._timer: asyncio.TimerHandle | None = None
        self.error: Exception | None = None

    def write(self, text: str) -> None:
        """The transport buffers, so a command that never reads blocks nothing."""
        if not self._stdin.is_closing():
            self._stdin.write(storable(text).encode())

    def close_input(self) -> None:
        self._stdin.close()

    def stop_after(self, seconds: float | None) -> None:
        """End it as `Ending.STOPPED` if it is still running by then. None takes that back."""
        if self._timer:
            self._timer.cancel()
        if seconds is not None:
            self._timer = self._loop.call_later(seconds, self._stop)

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

    async def finish(self, control: socket.socket, tree: ProcessTree) -> str:
        """Have the supervisor stop what is left, and return its answer."""
        answer = b""
        try:
            with suppress(OSError):
                control.send(b".")
                control.shutdown(socket.SHUT_WR)
            await asyncio.wait([self._exited], timeout=2 * process_tree.GRACE_SECONDS + 1)
            if self._transport.get_returncode() != 0 or sys.platform != "linux":
                await tree.stop()
            await asyncio.wait([self._closed], timeout=TRAILING_OUTPUT_SECONDS)
            with suppress(OSError):
                answer = control.recv(1 << 16)
        finally:
            if self._stdin.get_write_buffer_size():
                self._stdin.abort()
            self._transport.close()
        return answer.decode(errors="replace").strip()

    def result(
        self, exit_code: int | None, cut_short: tuple[Ending, str] | None, seconds: float
    ) -> CommandResult:
        ending, description = cut_short or _ending_of(exit_code or 0)
        stdout, stderr = (str(self._kept[fd]) for fd in (_STDOUT, _STDERR))
        return CommandResult(
            ending, exit_code, description, stdout, stderr, str(self._both), seconds
        )

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self._transport = cast(asyncio.SubprocessTransport, transport)
        self._stdin = cast(asyncio.WriteTransport, self._transport.get_pipe_transport(0))

    def pipe_data_received(self, fd: int, data: bytes) -> None:
        self._last_output = SUSPENSIONS.awake_ms() / 1000
        text = self._streams[fd].feed(data)
        self._kept[fd].add(text)
        self._both.add(text)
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
        self._exited.set_result(None)
        self._end_wait()

    def connection_lost(self, exc: Exception | None) -> None:
        self._closed.set_result(None)

    def _stop(self) -> None:
        if not self._over.done():
            self.error = StopCommand()
            self._end_wait()

    def _end_wait(self) -> None:
        if not self._over.done():
            self._over.set_result(None)
