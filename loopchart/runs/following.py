"""Follows a run from any process: its records from the log, and its chunks from its owner."""

import asyncio
import selectors
import socket
import time
from collections.abc import AsyncGenerator, Callable, Generator, Iterator
from contextlib import closing, suppress

import msgspec

from loopchart.audit.format import Record
from loopchart.audit.reader import LogReader
from loopchart.audit.spare import is_live
from loopchart.engine import StateKind
from loopchart.engine.streaming import Chunk
from loopchart.runs.channel import FollowRequest, RunNews, connect
from loopchart.runs.store import RunStore

_POLL_SECONDS = 0.05
_PATIENCE_SECONDS = 0.5
_ITEMS_PER_TURN = 256
_decode_news = msgspec.json.Decoder(RunNews).decode


class RunFollower:
    """Gives a run's records after the number `after`, with its chunks in their places.

    Args:
        keeps_waiting: Asked when the run has no owner, and has not ended.
    """

    def __init__(
        self,
        store: RunStore,
        reader: LogReader,
        after: int = 0,
        keeps_waiting: Callable[[], bool] = lambda: False,
    ) -> None:
        self._socket_path = store.socket_of(reader.path)
        self._reader = reader
        self._after = after
        self._keeps_waiting = keeps_waiting
        self._owner: socket.socket | None = None
        self._heard_at = 0.0
        self._unread = bytearray()
        self._last = 0
        self._has_ended = self._is_over = False

    def items(self) -> Generator[Record | Chunk, None, None]:
        with closing(self):
            while True:
                yield from self._news()
                if self._is_over:
                    return
                with selectors.DefaultSelector() as selector:
                    if self._owner is not None:
                        selector.register(self._owner, selectors.EVENT_READ)
                    selector.select(_POLL_SECONDS)

    async def aitems(self) -> AsyncGenerator[Record | Chunk, None]:
        with closing(self):
            while True:
                for count, item in enumerate(self._news(), 1):
                    yield item
                    if count % _ITEMS_PER_TURN == 0:  # a long history must not hold up the loop
                        await asyncio.sleep(0)
                if self._is_over:
                    return
                await self._until_readable()

    def close(self) -> None:
        if self._owner is not None:
            self._owner.close()
        self._owner, self._unread = None, bytearray()

    async def _until_readable(self) -> None:
        if self._owner is None:
            return await asyncio.sleep(_POLL_SECONDS)
        loop, readable, descriptor = (
            asyncio.get_running_loop(),
            asyncio.Event(),
            self._owner.fileno(),
        )
        loop.add_reader(descriptor, readable.set)
        timer = loop.call_later(_PATIENCE_SECONDS, readable.set)
        try:
            await readable.wait()
        finally:
            timer.cancel()
            loop.remove_reader(descriptor)

    def _news(self) -> Iterator[Record | Chunk]:
        """All that is there now. While an owner speaks, it says how far to read the log."""
        if self._owner is None:
            self._connect()
        if self._owner is not None:
            yield from self._from_owner(self._owner)
        if self._owner is None:
            # In this order: a run that is let go between the two is still seen to be awaited.
            is_awaited, is_held = self._keeps_waiting(), is_live(self._reader.path)
            yield from self._records()
            is_awaited = not self._has_ended and (is_awaited or self._keeps_waiting())
            self._is_over = not (is_held or is_awaited)
        elif time.monotonic() - self._heard_at > _PATIENCE_SECONDS:
            if not is_live(self._reader.path):  # a child that it forked may hold its end open
                self.close()
            yield from self._records()

    def _connect(self) -> None:
        self._owner, self._heard_at = connect(self._socket_path), time.monotonic()
        if self._owner is not None:
            with suppress(OSError):  # it has just gone, as the first read will show
                self._owner.send(msgspec.json.encode(FollowRequest()) + b"\n")

    def _from_owner(self, owner: socket.socket) -> Iterator[Record | Chunk]:
        try:
            data = owner.recv(1 << 20)
        except BlockingIOError:
            return
        except OSError:
            data = b""
        if not data:
            self.close()
            return
        self._unread += data
        if b"\n" in data:
            *lines, self._unread = self._unread.split(b"\n")
            for news in map(_decode_news, lines):
                if news.record > self._last:
                    yield from self._records(news.record)
                if news.call is not None and news.record >= self._after:
                    yield Chunk(news.data, news.call, news.node, news.kind)
        self._heard_at = time.monotonic()

    def _records(self, until: int | None = None) -> Iterator[Record]:
        for record in self._reader:
            self._last = record.n
            if record.note is None:
                self._has_ended = bool(record.rest and record.rest.kind is not StateKind.PAUSE)
            if record.n > self._after:
                yield record
            if record.n == until:
                return
