"""The owner's end of a run's socket."""

import asyncio
import socket
from collections import deque
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager, closing, suppress
from pathlib import Path

import msgspec

from loopchart.engine import Note, Step
from loopchart.engine.errors import EventRefused, LoopchartError
from loopchart.engine.listener import Listener
from loopchart.engine.streaming import Chunk
from loopchart.runs.channel import (
    MAX_COMMAND_BYTES,
    CommandReply,
    CommandRequest,
    FollowRequest,
    RunNews,
    listen,
)

_BACKLOG_BYTES = 256 << 10
_UNREAD_BYTES = 4 << 20
_MOST_FOLLOWERS, _MOST_UNHEARD = 100, 32  # each costs the run a file descriptor
_decode_request = msgspec.json.Decoder(CommandRequest | FollowRequest).decode
_encode = msgspec.json.Encoder(enc_hook=str).encode

TakeCommand = Callable[[CommandRequest, socket.socket], int]


class RunServer(Listener):
    """Hands commands to `take`, and tells followers of each record and chunk.

    A follower never holds the run up: one that falls far behind misses chunks, and one too
    many is hung up on, and reads the log by itself.
    """

    def __init__(self, path: Path, take: TakeCommand, records: int) -> None:
        self._path = path
        self._take = take
        self._records = records
        self._loop: asyncio.AbstractEventLoop | None = None
        self._unheard: dict[socket.socket, None] = {}  # in the order of connecting
        self._tasks: set[asyncio.Task[None]] = set()
        self._followers: dict[asyncio.StreamWriter, asyncio.StreamReader] = {}
        self._backlog: deque[bytes] = deque()  # the latest chunks, for a follower who comes late
        self._backlog_bytes = 0

    @asynccontextmanager
    async def serving(self) -> AsyncIterator[None]:
        """On the run's own event loop. No command is taken once the block has been left."""
        if self._loop is not None:
            yield
            return
        # Not asyncio's server, which leaves a client open and unanswered if it closes just then.
        with listen(self._path) as listener:
            self._loop = loop = asyncio.get_running_loop()
            loop.add_reader(listener, self._accept, listener)
            try:
                yield
            finally:
                self._loop = None
                loop.remove_reader(listener)
                self._path.unlink(missing_ok=True)
                while self._unheard:
                    self._hang_up_on_oldest()
                for writer, reader in self._followers.items():
                    writer.close()
                    reader.feed_eof()  # even if it never reads what is left
                if self._tasks:
                    await asyncio.wait(self._tasks)

    def stepped(self, step: Step) -> None:
        self._tell_of_record(step.number)

    def noted(self, note: Note) -> None:
        self._tell_of_record(note.number)

    def streamed(self, chunk: Chunk) -> None:
        news = RunNews(self._records, chunk.call, chunk.node, chunk.kind, chunk.data)
        try:
            line = _line(news)
        except (TypeError, ValueError, OverflowError, RecursionError):
            line = _line(msgspec.structs.replace(news, data=ascii(chunk.data)))
        self._soon(self._pass_on_chunk, line)

    def _tell_of_record(self, number: int) -> None:
        self._records = number
        if self._followers:
            self._soon(self._pass_on, _line(RunNews(number)))

    def _soon(self, action: Callable[[bytes], None], line: bytes) -> None:
        """An actor's thread tells the listeners itself if the event loop is blocked."""
        if (loop := self._loop) is not None:
            try:
                is_here = asyncio.get_running_loop() is loop
            except RuntimeError:
                is_here = False
            action(line) if is_here else loop.call_soon_threadsafe(action, line)

    def _pass_on_chunk(self, line: bytes) -> None:
        self._backlog.append(line)
        self._backlog_bytes += len(line)
        while self._backlog_bytes > _BACKLOG_BYTES:
            self._backlog_bytes -= len(self._backlog.popleft())
        self._pass_on(line)

    def _pass_on(self, line: bytes) -> None:
        for each in self._followers:
            if not each.is_closing() and each.transport.get_write_buffer_size() < _UNREAD_BYTES:
                each.write(line)

    def _accept(self, listener: socket.socket) -> None:
        def ended(task: asyncio.Task[None]) -> None:
            self._tasks.discard(task)
            self._unheard.pop(connection, None)
            if task.cancelled():
                connection.close()

        with suppress(OSError):
            connection, _ = listener.accept()
            self._unheard[connection] = None
            self._tasks.add(task := asyncio.create_task(self._attend(connection)))
            task.add_done_callback(ended)
        if len(self._unheard) > _MOST_UNHEARD:
            self._hang_up_on_oldest()

    def _hang_up_on_oldest(self) -> None:
        """A sender that is cut off tries again."""
        del self._unheard[oldest := next(iter(self._unheard))]
        with suppress(OSError):
            oldest.shutdown(socket.SHUT_RDWR)

    async def _attend(self, connection: socket.socket) -> None:
        reader, writer = await asyncio.open_unix_connection(
            sock=connection, limit=MAX_COMMAND_BYTES
        )
        with closing(writer), suppress(OSError):
            try:
                request = _decode_request(await reader.readline())
            except (ValueError, RecursionError) as error:
                writer.write(_line(CommandReply(error=f"the message cannot be read: {error}")))
                return
            if connection not in self._unheard or _has_hung_up(connection):
                return
            del self._unheard[connection]
            if isinstance(request, CommandRequest):
                writer.write(_line(self._reply(request, connection)))
            elif len(self._followers) < _MOST_FOLLOWERS:
                writer.write(b"".join([*self._backlog, _line(RunNews(self._records))]))
                self._followers[writer] = reader
                try:
                    await reader.read(1)
                finally:
                    del self._followers[writer]

    def _reply(self, request: CommandRequest, connection: socket.socket) -> CommandReply:
        try:
            return CommandReply(self._take(request, connection))
        except EventRefused as why:
            return CommandReply(0, str(why), True, why.state, why.event, why.allowed)
        except LoopchartError as error:
            return CommandReply(error=str(error))


def _line(message: object) -> bytes:
    return _encode(message) + b"\n"


def _has_hung_up(connection: socket.socket) -> bool:
    """A sender that gave up, as on a suspended owner, has been told that nothing was applied."""
    try:
        return not connection.recv(1, socket.MSG_PEEK | socket.MSG_DONTWAIT)
    except BlockingIOError:
        return False
