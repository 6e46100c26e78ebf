"""Makes one call on a worker.

The local driver does it, on an excerpt of the run. So deadlines, threads, signals and the meaning
of an exception are the same as anywhere, and what it would write to a log goes to the workflow.
"""

import asyncio
from contextlib import suppress
from time import monotonic
from typing import Any

from msgspec import Raw
from temporalio import activity
from temporalio.common import RawValue
from temporalio.service import RPCError

from loopchart.audit.codec import round_trip
from loopchart.engine import Note, NoteKind, Step
from loopchart.engine.active_call import Stop
from loopchart.engine.async_driver import AsyncDriver
from loopchart.engine.clock import SYSTEM_CLOCK
from loopchart.engine.errors import ActorError, ConfigError, LoopchartError, RunInterrupted
from loopchart.engine.execution import Execution
from loopchart.engine.session import Session
from loopchart.integrations.temporal import wire
from loopchart.integrations.temporal.excerpt import Excerpt
from loopchart.integrations.temporal.troupe import Troupe
from loopchart.integrations.temporal.wire import Entry, Order, Report, Stoppage

_SIGNAL_SPACING_SECONDS = 0.25
"""Each signal waits this much longer than the last, so a talkative call cannot fill the history."""
_ENTRY_OVERHEAD_BYTES = 100
_MAX_MESSAGE_LENGTH = 4000
_LEFT_TO_THE_WORKFLOW = (NoteKind.HEARTBEAT, NoteKind.INTERRUPTED)
_NOTHING = Raw(b"null")


class _WorkerStopped(RunInterrupted):
    pass


class Relay:
    """The journal of an excerpt. Entries are signalled while the call runs, the rest returned."""

    last_hash = ""
    is_slow = False

    def __init__(self) -> None:
        self._info = activity.info()
        self._client = activity.client()
        self._loop = asyncio.get_running_loop()
        self._began = monotonic()
        self._unsent: list[Entry] = []
        self._sent = self._signals = 0
        self._sender: asyncio.Task[None] | None = None
        self._over = False
        self._heartbeat = self._loop.call_later(wire.HEARTBEAT_SECONDS, self._beat)

    @property
    def ran_ms(self) -> int:
        return int((monotonic() - self._began) * 1000)

    def admit(self, payload: Any) -> tuple[Any, Any]:
        payload, stored = round_trip(payload)
        wire.require_fit(len(stored), f"the actor's {type(payload).__name__}", wire.KEEP_ELSEWHERE)
        return payload, stored

    def append(self, record: Step | Note, stored_payload: Any, run: Execution[Any]) -> None:
        note = record.kind if isinstance(record, Note) else None
        if note not in _LEFT_TO_THE_WORKFLOW:
            self._unsent.append(Entry(note, record.event, stored_payload or _NOTHING))
            if note is NoteKind.REPORTED or note is NoteKind.MEMO:
                self._loop.call_soon_threadsafe(self._start_sender)

    def commit(self) -> None:
        """Cannot wait for the server: an async actor calls it on the loop that would send."""

    def close(self) -> None:
        self._over = True
        if self._sender is not None:
            self._sender.cancel()

    async def last_report(self, stoppage: Stoppage | None) -> Report:
        while len((report := self._next_report()).entries) < len(self._unsent):
            await self._signal(report)
        report.stoppage = stoppage
        return report

    def stop_heartbeats(self) -> None:
        self._heartbeat.cancel()

    def _beat(self) -> None:
        activity.heartbeat(self.ran_ms)
        self._heartbeat = self._loop.call_later(wire.HEARTBEAT_SECONDS, self._beat)

    def _start_sender(self) -> None:
        if not self._over and (self._sender is None or self._sender.done()):
            self._sender = self._loop.create_task(self._send())

    async def _send(self) -> None:
        while self._unsent:
            with suppress(RPCError):  # they stay unsent, for the next signal or the result
                await self._signal(self._next_report())
            self._signals += 1
            await asyncio.sleep(self._signals * _SIGNAL_SPACING_SECONDS)

    async def _signal(self, report: Report) -> None:
        assert self._info.workflow_id is not None
        workflow = self._client.get_workflow_handle(
            self._info.workflow_id, run_id=self._info.workflow_run_id
        )
        await workflow.signal(wire.RECORDS_SIGNAL, wire.pack(report))
        del self._unsent[: len(report.entries)]
        self._sent += len(report.entries)

    def _next_report(self) -> Report:
        report, size = Report(self._info.activity_id, self.ran_ms, self._sent), 0
        for entry in self._unsent:
            size += len(entry.payload) + _ENTRY_OVERHEAD_BYTES
            if size > wire.MAX_MESSAGE_BYTES and report.entries:
                break
            report.entries.append(entry)
        return report


class Calls:
    def __init__(self, troupe: Troupe) -> None:
        self._troupe = troupe

    @activity.defn(name=wire.ACTIVITY)
    async def make(self, order: RawValue) -> RawValue:
        relay, stoppage = Relay(), None
        try:
            try:
                await self._drive(wire.unpack(order, Order), relay)
            except LoopchartError as error:
                repeatable = isinstance(error, ActorError | _WorkerStopped)
                message = str(error)[:_MAX_MESSAGE_LENGTH].encode(errors="replace").decode()
                stoppage = Stoppage(wire.kind_of(error), message, repeatable)
            return wire.pack(await relay.last_report(stoppage))
        finally:
            relay.stop_heartbeats()

    async def _drive(self, order: Order, relay: Relay) -> None:
        if self._troupe.actors.get(order.actor) is None:
            raise ConfigError(f"a worker lacks the actor {order.actor!r}: pass {order.actor}=")
        excerpt = Excerpt(order, self._troupe.registry, SYSTEM_CLOCK.now_ms())
        session = Session(excerpt, SYSTEM_CLOCK, relay)
        driver = AsyncDriver(session, self._troupe.cast(excerpt.understudy), None, False, True)
        driver.open(max_repeats=0)
        driving = asyncio.create_task(driver.advance())
        try:
            while not driving.done():
                try:
                    await asyncio.wait([driving])
                except asyncio.CancelledError:
                    _stop(driver)
            driving.result()
            driver.finish()
        finally:
            await driver.close()


def _stop(driver: AsyncDriver) -> None:
    details = activity.cancellation_details()
    if details is None or not details.cancel_requested:
        driver.halt(_WorkerStopped("the worker had to let go of the call"))
        return
    with driver.session.lock:
        driver.pending.clear()
        for job in list(driver.active.values()):
            driver.stop(job, Stop.WITHDRAWN)
