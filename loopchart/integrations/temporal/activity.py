"""Makes one call on a worker.

The code that makes a local call does it, so deadlines, threads, signals and the meaning of an
exception are the same as anywhere. What a local run would write to its log goes to the workflow.
"""

import asyncio
from collections.abc import Callable
from contextlib import suppress
from time import monotonic
from typing import Any

from temporalio import activity
from temporalio.client import AsyncActivityCancelledError
from temporalio.common import RawValue
from temporalio.service import RPCError, RPCStatusCode

from loopchart.audit.versions import version_of
from loopchart.engine import Call, NoteKind, Usage
from loopchart.engine.active_call import ActiveCall
from loopchart.engine.actors import BoundActor
from loopchart.engine.clock import SYSTEM_CLOCK, Clock
from loopchart.engine.errors import (
    ActorError,
    ConfigError,
    EventRefused,
    LoopchartError,
    RunInterrupted,
    UnloggableValue,
    describe_error,
)
from loopchart.engine.outcome import Outcome, StopReason, as_event
from loopchart.engine.part import of_node
from loopchart.engine.streaming import Chunk
from loopchart.engine.threads import DaemonThreads
from loopchart.integrations.temporal import wire
from loopchart.integrations.temporal.call_input import CallInput, call_of
from loopchart.integrations.temporal.deployment import Deployment
from loopchart.integrations.temporal.wire import CallReport, ErrorInfo, ReportedRecord

_SIGNAL_SPACING_SECONDS = 0.25
"""Each signal waits this much longer than the last, so a talkative call cannot fill the history."""
_RECORD_OVERHEAD_BYTES = 100

OnChunk = Callable[[str, Chunk], object]


class _WorkerStopped(RunInterrupted):
    pass


class ActivityCaller:
    """Has one call made. Its records are signalled while it runs, or returned at its end."""

    clock: Clock = SYSTEM_CLOCK
    is_cancelling = False

    def __init__(self, deployment: Deployment, on_chunk: OnChunk | None) -> None:
        self._on_chunk = on_chunk
        self.memos: dict[str, Any] = {}
        self.threads = DaemonThreads()
        self._deployment, self._codec = deployment, deployment.codec()
        self._info, self._client = activity.info(), activity.client()
        self._loop = asyncio.get_running_loop()
        self._began = monotonic()
        self._unsent: list[ReportedRecord] = []
        self._version = self._elapsed_before_ms = self._sent = self._signals = 0
        self._active: ActiveCall | None = None
        self._sender: asyncio.Task[None] | None = None
        self._is_over = False

    async def run(self, packed: RawValue) -> CallReport:
        heartbeats = asyncio.create_task(self._send_heartbeats())
        error, is_repeatable = None, True
        try:
            try:
                self._conclude(await self._make(packed))
            except LoopchartError as raised:
                error = ErrorInfo.of(raised)
                is_repeatable = isinstance(raised, ActorError | _WorkerStopped)
            while len((report := self._next_report()).records) < len(self._unsent):
                await self._signal(report)
        finally:
            heartbeats.cancel()
        report.error, report.is_repeatable = error, is_repeatable
        return report

    def elapsed_ms(self) -> int:
        return self._elapsed_before_ms + self._ran_ms()

    def record(self, kind: NoteKind, call: Call, payload: object) -> None:
        """Cannot wait for the server: an async actor calls it on the loop that would send."""
        stored = self._add(kind, call, payload)
        if kind is NoteKind.MEMO:
            self.memos.update(stored)
        self._loop.call_soon_threadsafe(self._start_sender)

    def stream(self, chunk: Chunk) -> None:
        """The history is to keep no chunk, so the worker's host passes them on."""
        if self._on_chunk is not None:
            self._loop.call_soon_threadsafe(self._on_chunk, str(self._info.workflow_id), chunk)

    async def _make(self, packed: RawValue) -> Outcome:
        given = wire.unpack(packed, CallInput)
        call = call_of(given, self._deployment, self._codec)
        self._version = version_of(self._deployment.find(given.machine))
        self.memos, self._elapsed_before_ms = self._codec.load(given.memos), given.run_elapsed_ms
        if (actor := self._deployment.actors.get(call.actor)) is None:
            raise ConfigError(f"a worker lacks the actor {call.actor!r}: pass {call.actor}=")
        actor = of_node(actor, call.node) if isinstance(actor, dict) else actor
        self._active = active = ActiveCall(call, BoundActor.of(actor, call.spec), self)
        task = asyncio.create_task(active.make())
        try:
            while not task.done():
                try:
                    await asyncio.wait([task])
                except asyncio.CancelledError:
                    details = activity.cancellation_details()
                    withdrawn = details is not None and details.cancel_requested
                    self._stop(StopReason.WITHDRAWN if withdrawn else StopReason.HALTED)
            return task.result()
        finally:
            self.threads.close()
            self._is_over = True
            if self._sender is not None:
                self._sender.cancel()

    def _stop(self, why: StopReason) -> None:
        if self._active is not None and self._active.stopped is None and not self._is_over:
            self._active.stop(why)

    def _conclude(self, outcome: Outcome) -> None:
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
            event = outcome.event()
            try:
                self._add(None, call, event)
            except UnloggableValue:
                if type(usage := getattr(event, "usage", None)) is Usage:
                    self._add(NoteKind.REPORTED, call, usage)
                raise

    def _add(self, note: NoteKind | None, call: Call, payload: object) -> Any:
        event, machine = None, call.part.machine
        if note in (None, NoteKind.REPORTED, NoteKind.LATE):
            event = machine.compiled.event_names.get(type(payload))
            if event is None:
                raise EventRefused(f"{payload!r:.80} is not an event of {machine.name}")
        payload, stored = self._codec.round_trip(payload)
        wire.require_fit(len(stored), f"the actor's {type(payload).__name__}", wire.KEEP_ELSEWHERE)
        self._unsent.append(ReportedRecord(note, event, stored, self._version))
        return payload

    def _ran_ms(self) -> int:
        return int((monotonic() - self._began) * 1000)

    async def _send_heartbeats(self) -> None:
        """A heartbeat's reply is how a call hears that it is cancelled. They may also be billed.

        So they thin out as the call goes on. The worker would hold them back for most of the
        timeout, by a setting that all its activities share, so they go through the client.
        """
        assert self._info.heartbeat_timeout is not None
        longest = self._info.heartbeat_timeout.total_seconds() / 3
        handle = self._client.get_async_activity_handle(task_token=self._info.task_token)
        while True:
            await asyncio.sleep(min(max(1, self._ran_ms() / 10_000), longest))
            activity.heartbeat(self._ran_ms())  # or the worker itself would time the call out
            try:
                await handle.heartbeat(self._ran_ms())
            except AsyncActivityCancelledError as error:
                withdrawn = error.details is None or error.details.cancel_requested
                self._stop(StopReason.WITHDRAWN if withdrawn else StopReason.HALTED)
            except RPCError as error:
                if error.status is RPCStatusCode.NOT_FOUND:
                    self._stop(StopReason.HALTED)

    def _start_sender(self) -> None:
        if not self._is_over and (self._sender is None or self._sender.done()):
            self._sender = self._loop.create_task(self._send())

    async def _send(self) -> None:
        while self._unsent:
            with suppress(RPCError):  # they stay unsent, for the next signal or the result
                await self._signal(self._next_report())
            self._signals += 1
            await asyncio.sleep(self._signals * _SIGNAL_SPACING_SECONDS)

    async def _signal(self, report: CallReport) -> None:
        assert self._info.workflow_id is not None
        workflow = self._client.get_workflow_handle(
            self._info.workflow_id, run_id=self._info.workflow_run_id
        )
        await workflow.signal(wire.RECORDS_SIGNAL, wire.pack(report))
        del self._unsent[: len(report.records)]
        self._sent += len(report.records)

    def _next_report(self) -> CallReport:
        report, size = CallReport(self._info.activity_id, self._ran_ms(), self._sent), 0
        for record in self._unsent:
            size += len(record.payload) + _RECORD_OVERHEAD_BYTES
            if size > wire.MAX_MESSAGE_BYTES and report.records:
                break
            report.records.append(record)
        return report
