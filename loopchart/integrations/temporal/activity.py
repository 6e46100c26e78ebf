"""Makes one call on a worker.

The code that makes a local call does it, so deadlines, threads, signals and the meaning of an
exception are the same as anywhere. What a local run would write to its log goes to the workflow.
"""

import asyncio
from contextlib import suppress
from time import monotonic
from typing import Any

from temporalio import activity
from temporalio.common import RawValue
from temporalio.service import RPCError

from loopchart.audit.codec import round_trip
from loopchart.engine import Call, NoteKind
from loopchart.engine.active_call import ActiveCall
from loopchart.engine.actors import BoundActor
from loopchart.engine.clock import SYSTEM_CLOCK, Clock
from loopchart.engine.errors import (
    ActorError,
    ConfigError,
    EventRefused,
    LoopchartError,
    RunInterrupted,
    describe_error,
)
from loopchart.engine.outcome import Outcome, StopReason, as_event
from loopchart.engine.threads import DaemonThreads
from loopchart.integrations.temporal import wire
from loopchart.integrations.temporal.excerpt import unpack_call
from loopchart.integrations.temporal.troupe import Troupe
from loopchart.integrations.temporal.wire import Entry, Order, Report, Stoppage

_SIGNAL_SPACING_SECONDS = 0.25
"""Each signal waits this much longer than the last, so a talkative call cannot fill the history."""
_ENTRY_OVERHEAD_BYTES = 100
_MAX_MESSAGE_LENGTH = 4000


class _WorkerStopped(RunInterrupted):
    pass


class Relay:
    """Stands for the run on a worker. Entries are signalled while the call runs, or returned."""

    clock: Clock = SYSTEM_CLOCK
    is_cancelling = False

    def __init__(self) -> None:
        self.memos: dict[str, Any] = {}
        self.elapsed_before_ms = 0
        self.threads = DaemonThreads()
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

    def elapsed_ms(self) -> int:
        return self.elapsed_before_ms + self.ran_ms

    def record(self, kind: NoteKind, call: Call, payload: object) -> None:
        """Cannot wait for the server: an async actor calls it on the loop that would send."""
        stored = self._add(kind, call, payload)
        if kind is NoteKind.MEMO:
            self.memos.update(stored)
        self._loop.call_soon_threadsafe(self._start_sender)

    def conclude(self, outcome: Outcome) -> None:
        """Raises `RunInterrupted` if the call is to stay pending."""
        call = outcome.call
        if outcome.error is not None and not isinstance(outcome.error, Exception):
            raise outcome.error
        if outcome.abandoned is not None:
            self._add(NoteKind.ABANDONED, call, None)
        if outcome.stopped is not None and outcome.error is None:
            try:
                self._add(NoteKind.LATE, call, as_event(call, outcome.value))
            except Exception as error:
                self._add(NoteKind.DROPPED, call, {"error": describe_error(error)})
        if outcome.stopped is StopReason.HALTED:
            raise _WorkerStopped("the worker had to let go of the call")
        if outcome.stopped is not StopReason.WITHDRAWN:
            self._add(None, call, outcome.event())

    def _add(self, note: NoteKind | None, call: Call, payload: object) -> Any:
        event, machine = None, call.part.machine
        if note in (None, NoteKind.REPORTED, NoteKind.LATE):
            event = machine.blueprint.event_names.get(type(payload))
            if event is None:
                raise EventRefused(f"{payload!r:.80} is not an event of {machine.name}")
        payload, stored = round_trip(payload)
        wire.require_fit(len(stored), f"the actor's {type(payload).__name__}", wire.KEEP_ELSEWHERE)
        self._unsent.append(Entry(note, event, stored))
        return payload

    def close(self) -> None:
        self.threads.close()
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
        try:
            if (actor := self._troupe.actors.get(order.actor)) is None:
                raise ConfigError(f"a worker lacks the actor {order.actor!r}: pass {order.actor}=")
            call, relay.memos, relay.elapsed_before_ms = unpack_call(order, self._troupe.registry)
            actor = actor[call.node] if isinstance(actor, dict) else actor
            active = ActiveCall(call, BoundActor.of(actor, call.spec), relay)
            task = asyncio.create_task(active.make())
            while not task.done():
                try:
                    await asyncio.wait([task])
                except asyncio.CancelledError:
                    details = activity.cancellation_details()
                    withdrawn = details is not None and details.cancel_requested
                    active.stop(StopReason.WITHDRAWN if withdrawn else StopReason.HALTED)
            relay.conclude(task.result())
        finally:
            relay.close()
