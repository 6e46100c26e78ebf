"""The runs whose pages are open, each read once and then as it grows."""

import asyncio
import secrets
import threading
import time
from contextlib import aclosing, suppress
from pathlib import Path
from typing import Any

from loopchart.audit.format import Record
from loopchart.audit.spare import is_live
from loopchart.diagrams.report.fields import readable
from loopchart.diagrams.report.page import run_pictures
from loopchart.engine.errors import LoopchartError
from loopchart.engine.streaming import Chunk
from loopchart.reporting.diffs import page_diff
from loopchart.reporting.report import RunReport
from loopchart.runs.api import Runs
from loopchart.runs.store import RunStore
from loopchart.runs.stored_run import StoredRun

_IDLE_SECONDS = 120
_LIVE_POLL_SECONDS = 0.2
_OUTPUT_CHARS = 4_000


class WatchedRun:
    """Its methods block, but for `listen`."""

    def __init__(self, stored: StoredRun) -> None:
        self.stored = stored
        self.used_at = time.monotonic()
        self._report = RunReport(stored)
        self._lock = threading.Lock()
        self._reading = secrets.token_hex(4)
        self._outputs: dict[int, tuple[str | None, str]] = {}

    def news(self, cursor: str = "") -> dict[str, Any]:
        """What a page lacks. Its `cursor` is that of the last news, and says what it has."""
        with self._lock:
            report, timeline = self._report, self._report.timeline
            rest = report.catch_up()
            amounts = report.records, len(timeline.steps), len(timeline.texts)
            now = [self._reading, rest.status, report.merge_state, *amounts]
            news: dict[str, Any] = {"cursor": ",".join(map(str, now))}
            if cursor != news["cursor"]:
                # Another reading may have cut long texts otherwise, and so numbered them otherwise.
                known = cursor.split(",")[-3:] if cursor.startswith(self._reading) else []
                news["run"] = report.data(rest, *map(int, filter(str.isdecimal, known)))
            news["outputs"] = [
                {"node": node, "text": readable(text)}
                for call, (node, text) in list(self._outputs.items())
                if call in timeline.pending
            ]
            return news

    def pictures(self) -> dict[str, Any]:
        with self._lock:
            self._report.catch_up()
            return run_pictures(self._report.timeline)

    def diff(self, turn: int | None) -> dict[str, Any]:
        with self._lock:
            self._report.catch_up()
            return page_diff(self._report.workspace, turn)

    async def listen(self, runs: Runs) -> None:
        """Keep the end of what each running call prints, which the log does not have yet."""
        with suppress(LoopchartError):  # `news` reports it
            while True:
                if is_live(self.stored.log):
                    async with aclosing(runs.afollow(self.stored.header.run)) as items:
                        async for item in items:
                            self._hear(item)
                    self._outputs.clear()
                await asyncio.sleep(_LIVE_POLL_SECONDS)

    def _hear(self, item: Record | Chunk) -> None:
        if isinstance(item, Chunk):
            _, earlier = self._outputs.get(item.call, (None, ""))
            text = str(item.data) + "\n" * (item.kind == "progress")
            self._outputs[item.call] = item.node, (earlier + text)[-_OUTPUT_CHARS:]
        elif item.note is None:
            for call in filter(None, (item.call, *item.withdrawn)):
                self._outputs.pop(call, None)

    def close(self) -> None:
        with self._lock:
            self._report.close()


class WatchedRuns:
    """Use it on the server's event loop."""

    def __init__(self, store: RunStore, runs: Runs) -> None:
        self._store, self._runs = store, runs
        self._open: dict[str, tuple[WatchedRun, asyncio.Task[None]]] = {}

    def get(self, run: str) -> WatchedRun:
        """Raises `UnknownRun`. Only an id in the index finds a log, and never a path."""
        if run not in self._open:
            watched = WatchedRun(StoredRun.read(self._store, Path(self._store.entry(run).log)))
            self._open[run] = watched, asyncio.create_task(self._listen(run, watched))
        watched = self._open[run][0]
        watched.used_at = time.monotonic()
        return watched

    async def _listen(self, run: str, watched: WatchedRun) -> None:
        """Until no page has asked about it for a while."""
        listening = asyncio.create_task(watched.listen(self._runs))
        try:
            while time.monotonic() - watched.used_at < _IDLE_SECONDS:
                await asyncio.sleep(_IDLE_SECONDS)
        finally:
            listening.cancel()
            del self._open[run]
        await asyncio.to_thread(watched.close)
