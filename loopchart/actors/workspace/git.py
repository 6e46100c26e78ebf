"""Runs git, on the user's repository or on a store of our own."""

import asyncio
import os
import shutil
import stat
import subprocess
import threading
from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from contextvars import ContextVar
from pathlib import Path
from tempfile import TemporaryFile
from typing import IO, ParamSpec, TypeVar

import psutil
from attrs import field, frozen

from loopchart.engine.errors import LoopchartError

_P = ParamSpec("_P")
_T = TypeVar("_T")

_POLL_SECONDS = 0.1
# Any other variable of git's may point at another repository or index, as it does in a hook.
_USERS_VARIABLES = ("GIT_AUTHOR_", "GIT_COMMITTER_", "GIT_CONFIG_", "GIT_CEILING_", "GIT_EXEC_PATH")
_cancelled: ContextVar[threading.Event | None] = ContextVar("cancelled", default=None)


class WorkspaceError(LoopchartError):
    """The files could not be read, stored or put back. Nothing has been lost."""


class GitFailed(WorkspaceError):
    """A git command exited with an error."""


async def in_thread(work: Callable[_P, _T], *args: _P.args, **kwargs: _P.kwargs) -> _T:
    """Like `asyncio.to_thread`, but cancelling it also stops the git that `work` waits for."""
    cancelled = threading.Event()

    def cancellable() -> _T:
        _cancelled.set(cancelled)
        return work(*args, **kwargs)

    try:
        return await asyncio.to_thread(cancellable)
    finally:
        cancelled.set()


def require_git() -> None:
    if shutil.which("git") is None:
        raise WorkspaceError("git is not installed, and snapshots of the files need it")


def stop_if_cancelled() -> None:
    if (cancelled := _cancelled.get()) is not None and cancelled.is_set():
        raise WorkspaceError("the work on the files was cancelled")


def joined(paths: Iterable[str]) -> bytes:
    return os.fsencode("".join([f"{path}\0" for path in paths]))


def split(output: bytes) -> list[str]:
    return os.fsdecode(output).split("\0")[:-1]


@frozen
class Git:
    """Git in one folder. With no `environment` it finds the user's repository and settings."""

    folder: Path
    environment: Mapping[str, str] = field(factory=dict)

    def using(self, **variables: str | Path) -> "Git":
        more = {name: str(value) for name, value in variables.items()}
        return Git(self.folder, {**self.environment, **more})

    def line(self, *args: str | Path, stdin: bytes = b"") -> str:
        return os.fsdecode(self.run(*args, stdin=stdin)).removesuffix("\n")

    def ask(self, *args: str | Path) -> str | None:
        """Like `line`, for a question to which git says no by failing."""
        try:
            return self.line(*args)
        except GitFailed:
            return None

    def run(
        self,
        *args: str | Path,
        stdin: bytes = b"",
        into: IO[bytes] | None = None,
        ok: tuple[int, ...] = (0,),
    ) -> bytes:
        """The command's output, unless that goes `into` a file. `ok` are the good exit codes."""
        with self._start(args, stdin, into) as process:
            try:
                worked = None
                while True:
                    stop_if_cancelled()
                    with suppress(subprocess.TimeoutExpired):
                        output, errors = process.communicate(timeout=_POLL_SECONDS)
                        break
                    worked, earlier = _processor_time(process.pid), worked
                    if worked is not None and worked == earlier and args[0] in _READ_ATTRIBUTES:
                        self._release_pipes(stdin)
            except BaseException:
                process.terminate()
                raise
        if process.returncode not in ok:
            reason = errors.decode(errors="replace").strip() or f"exit code {process.returncode}"
            raise GitFailed(f"git {args[0]} failed in {self.folder}: {reason}")
        return output or b""

    def _start(
        self, args: Iterable[str | Path], stdin: bytes, into: IO[bytes] | None
    ) -> subprocess.Popen[bytes]:
        inherited = {
            name: value
            for name, value in os.environ.items()
            if not name.startswith("GIT_") or name.startswith(_USERS_VARIABLES)
        }
        quiet = {"GIT_OPTIONAL_LOCKS": "0", "GIT_TERMINAL_PROMPT": "0", "GIT_NO_LAZY_FETCH": "1"}
        # From a file, since `communicate` cannot go on writing after a timeout.
        with TemporaryFile() as source:
            source.write(stdin)
            source.seek(0)
            try:
                return subprocess.Popen(
                    ["git", "-c", "core.fsmonitor=false", *args],
                    cwd=self.folder,
                    env={**inherited, **quiet, **self.environment},
                    stdin=source,
                    stdout=into or subprocess.PIPE,
                    stderr=subprocess.PIPE,
                    start_new_session=True,  # Ctrl-C is for the run to handle
                )
            except OSError as error:
                require_git()
                raise WorkspaceError(f"cannot work in {self.folder}: {error.strerror}") from None

    def _release_pipes(self, stdin: bytes) -> None:
        """Git opens any .gitattributes, and waits for ever on a pipe unless a writer comes by."""
        paths = [*split(self.run("ls-files", "-z")), *split(stdin)]
        for folder in {"", *folders_of(paths)}:
            with suppress(OSError):
                location = os.path.join(self.folder, folder, ".gitattributes")
                if stat.S_ISFIFO(os.lstat(location).st_mode):
                    os.close(os.open(location, os.O_WRONLY | os.O_NONBLOCK))


_READ_ATTRIBUTES = {"check-attr", "diff-files", "update-index", "write-tree"}


def _processor_time(pid: int) -> float | None:
    """None if the process is busy, or waits for the disk."""
    with suppress(psutil.Error):
        if (process := psutil.Process(pid)).status() == psutil.STATUS_SLEEPING:
            return float(sum(process.cpu_times()[:2]))
    return None


def folders_of(paths: Iterable[str]) -> set[str]:
    """Every folder that leads to one of these paths."""
    found: set[str] = set()
    for folder in {path.rpartition("/")[0] for path in paths}:
        while folder and folder not in found:
            found.add(folder)
            folder = folder.rpartition("/")[0]
    return found
