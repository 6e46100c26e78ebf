"""Output that never waits for its reader.

A paused terminal or an unread pipe would otherwise stop the event loop, and with it deadlines and
signals, while the agent works on.
"""

import io
import os
import select
import stat
import sys
import threading
from collections import deque
from contextlib import ExitStack, redirect_stderr, redirect_stdout, suppress
from typing import Any, Self, TextIO

from loopchart.engine.wording import counted

MAX_BUFFER_BYTES = 8 << 20
_PATIENCE_SECONDS, _HURRIED_SECONDS = 3.0, 0.5


def dropped_lines(count: int) -> str:
    return f"{counted(count, 'line')} dropped, because standard error was not being read"


class OutputBuffer:
    """Text that waits to be written. Past `limit` bytes, the oldest is dropped."""

    def __init__(self, limit: int) -> None:
        self._limit = limit
        self._chunks: deque[bytes] = deque()
        self._size = self._dropped = 0

    def __bool__(self) -> bool:
        return bool(self._chunks)

    @property
    def lines(self) -> int:
        """How many were added since the last `take`."""
        return self._dropped + sum(chunk.count(b"\n") for chunk in self._chunks)

    def add(self, chunk: bytes) -> None:
        while self._chunks and self._size + len(chunk) > self._limit:
            oldest = self._chunks.popleft()
            self._size -= len(oldest)
            self._dropped += oldest.count(b"\n")
        self._chunks.append(chunk)
        self._size += len(chunk)

    def take(self) -> bytes:
        """All of it, after a line that says what is missing."""
        gap = f"[{dropped_lines(self._dropped)}]\n" if self._dropped else ""
        taken = b"".join([gap.encode(), *self._chunks])
        self._chunks.clear()
        self._size = self._dropped = 0
        return taken


class _ThreadWriter(io.RawIOBase):
    """A file whose writes return at once, and reach its descriptor from a thread."""

    def __init__(self, descriptor: int) -> None:
        self._descriptor = descriptor
        self._buffer = OutputBuffer(MAX_BUFFER_BYTES)
        self._lines_in_hand = 0
        self._lock = threading.Lock()
        self.idle = threading.Event()
        self.idle.set()
        self._wanted = threading.Event()
        threading.Thread(target=self._write_until_closed, daemon=True).start()

    @property
    def unwritten_lines(self) -> int:
        with self._lock:
            return self._lines_in_hand + self._buffer.lines

    def write(self, data: Any) -> int:
        with self._lock:
            self._buffer.add(bytes(data))
            self.idle.clear()
        self._wanted.set()
        return len(data)

    def close(self) -> None:
        super().close()
        self._wanted.set()

    def writable(self) -> bool:
        return True

    def fileno(self) -> int:
        return self._descriptor

    def isatty(self) -> bool:
        return os.isatty(self._descriptor)

    def _write_until_closed(self) -> None:
        while not self.closed:
            self._wanted.wait()
            with self._lock:
                self._wanted.clear()
                self._lines_in_hand, left = self._buffer.lines, memoryview(self._buffer.take())
            with suppress(OSError):  # a reader that has gone must not stop a run
                while left:
                    select.select([], [self._descriptor], [])  # it may have been left non-blocking
                    with suppress(BlockingIOError):
                        left = left[os.write(self._descriptor, left) :]
            with self._lock:
                self._lines_in_hand = 0
                if not self._buffer:
                    self.idle.set()


class BackgroundOutput:
    """A context in which writing to `sys.stderr` never blocks, whoever writes.

    At its end it waits for a terminal, which a person will release, and for a pipe that standard
    output shares. Any other reader gets a few seconds.
    """

    def __enter__(self) -> Self:
        self._undo = ExitStack()
        self._writers: list[_ThreadWriter] = []
        self._patience: float | None = _PATIENCE_SECONDS
        if stream := self._unblocked(sys.stderr):
            with suppress(OSError):
                if stream.isatty() or os.path.sameopenfile(stream.fileno(), sys.stdout.fileno()):
                    self._patience = None
            self._undo.enter_context(redirect_stderr(stream))
        return self

    def __exit__(self, error: type[BaseException] | None, *_details: object) -> None:
        with self._undo:
            if error is not KeyboardInterrupt:
                self.catch_up()

    @property
    def is_behind(self) -> bool:
        return not all(writer.idle.is_set() for writer in self._writers)

    def catch_up(self) -> int:
        """Wait for the reader, outside the event loop. Returns how many lines may be unwritten."""
        if all([writer.idle.wait(self._patience) for writer in self._writers]):  # noqa: C419
            return 0
        self._patience = _HURRIED_SECONDS
        return sum(writer.unwritten_lines for writer in self._writers)

    def hurry(self) -> None:
        """After a signal, which must end the process: hardly wait, for standard output either."""
        self._patience = _HURRIED_SECONDS
        self.catch_up()
        if stream := self._unblocked(sys.stdout):
            self._undo.enter_context(redirect_stdout(stream))

    def _unblocked(self, stream: TextIO) -> TextIO | None:
        """None for a stream that cannot stall: a file, or text in memory."""
        try:
            if stat.S_ISREG(os.fstat(stream.fileno()).st_mode):
                return None
        except OSError:
            return None
        self._writers.append(writer := _ThreadWriter(stream.fileno()))
        text = io.TextIOWrapper(writer, stream.encoding, stream.errors, write_through=True)  # type: ignore[type-var]
        return self._undo.enter_context(text)
