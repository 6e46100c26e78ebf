"""The owner's end of a run's socket."""

import asyncio
import socket
from collections import deque
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager, suppress
from pathlib import Path

import msgspec

from loopchart.audit.format import MAX_LINE_BYTES
from loopchart.engine import Note, Step
from loopchart.engine.errors import EventRefused, LoopchartError
from loopchart.engine.listener import Listener
from loopchart.engine.streaming import Chunk
from loopchart.runs.channel import CommandReply, CommandRequest, FollowRequest, RunNews, listen

_BACKLOG_BYTES = 256 << 10
_UNREAD_BYTES = 4 << 20
_decode_request = msgspec.json.Decoder(CommandRequest | FollowRequest).decode
_encode = msgspec.json.Encoder(enc_hook=str).encode

TakeCommand = Callable[[CommandRequest, socket.socket], int]


class RunServer(Listener):
    """Hands commands to `take`, and tells followers of each record and chunk.

    A follower never holds the run up: one that falls far behind misses chunks.
    """

    def __init__(self, path: Path, take: TakeCommand, records: int) -> None:
        self._path = path
        self._take = take
        self._records = records
        self._loop: asyncio.AbstractEventLoop | None = None
        self._clients: set[asyncio.StreamWriter] = set()
        self._followers: set[asyncio.StreamWriter] = set()
        self._backlog: deque[bytes] = deque()  # the latest chunks, for a follower who comes late
        self._backlog_bytes = 0

    @asynccontextmanager
    async def serving(self) -> AsyncIterator[None]:
        """On the run's own event loop. No command is taken once the block has been left."""
        if self._loop is not None:
            yield
            return
        listener = listen(self._path)
        server = await asyncio.start_unix_server(self._accept, sock=listener, limit=MAX_LINE_BYTES)
        self._loop = asyncio.get_running_loop()
        try:
            yield
        finally:
            self._loop = None
            server.close()
            self._path.unlink(missing_ok=True)
            for client in self._clients:
                client.close()

    def stepped(self, step: Step) -> None:
        self._tell_of_record(step.number)

    def noted(self, note: Note) -> None:
        self._tell_of_record(note.number)

    def streamed(self, chunk: Chunk) -> None:
        news = RunNews(self._records, chunk.call, chunk.node, chunk.kind, chunk.data)
        try:
            line = _encode(news) + b"\n"
        except (TypeError, ValueError, OverflowError, RecursionError):
            line = _encode(msgspec.structs.replace(news, data=ascii(chunk.data))) + b"\n"
        self._soon(self._pass_on_chunk, line)

    def _tell_of_record(self, number: int) -> None:
        self._records = number
        if self._followers:
            self._soon(self._pass_on, _encode(RunNews(number)) + b"\n")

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

    async def _accept(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        self._clients.add(writer)
        try:
            with suppress(OSError, ValueError, msgspec.DecodeError, asyncio.CancelledError):
                if self._loop is not None:
                    await self._serve(reader, writer)
        finally:
            self._clients.discard(writer)
            self._followers.discard(writer)
            writer.close()

    async def _serve(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        request = _decode_request(await reader.readline())
        if isinstance(request, FollowRequest):
            writer.write(b"".join([*self._backlog, _encode(RunNews(self._records)), b"\n"]))
            self._followers.add(writer)
            await reader.read(1)
            return
        with writer.get_extra_info("socket").dup() as connection:
            if self._loop is not None and not _has_hung_up(connection):
                writer.write(_encode(self._reply(request, connection)) + b"\n")

    def _reply(self, request: CommandRequest, connection: socket.socket) -> CommandReply:
        try:
            return CommandReply(self._take(request, connection))
        except EventRefused as why:
            return CommandReply(0, str(why), True, why.state, why.event, why.allowed)
        except LoopchartError as error:
            return CommandReply(error=str(error))


def _has_hung_up(connection: socket.socket) -> bool:
    """A sender that gave up, as on a suspended owner, has been told that nothing was applied."""
    try:
        return not connection.recv(1, socket.MSG_PEEK | socket.MSG_DONTWAIT)
    except BlockingIOError:
        return False
