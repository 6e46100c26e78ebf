"""The driver inside the workflow: calls become activities, and waits become timers.

Temporal tries each activity once. If a call ends with no outcome, that is recorded, and it is made
again within the run's allowance. Past that it stays pending while the other calls carry on, and
the run then stops with its error, as it does locally.
"""

import asyncio
from collections import deque
from collections.abc import Callable
from contextlib import suppress
from datetime import timedelta
from typing import Any

import msgspec
from attrs import define
from temporalio import workflow
from temporalio.common import RawValue, RetryPolicy
from temporalio.exceptions import ActivityError
from temporalio.exceptions import TimeoutError as ActivityTimeout

from loopchart.audit.codec import load
from loopchart.engine import SLEEP, Call, Cancel, NoteKind, StateKind
from loopchart.engine.call_queue import CallQueue
from loopchart.engine.clock import Clock
from loopchart.engine.errors import EventRefused, LoopchartError, RepeatLimit, RunInterrupted
from loopchart.engine.outcome import Outcome, StopReason
from loopchart.engine.session import Session
from loopchart.integrations.temporal import wire
from loopchart.integrations.temporal.excerpt import order_for
from loopchart.integrations.temporal.registry import Registry
from loopchart.integrations.temporal.wire import Entry, Report, Run, Stoppage

_ONCE = RetryPolicy(maximum_attempts=1)
_NO_DEADLINE = timedelta(days=3650)
"""Temporal wants one. The chart's is kept on the worker, where an actor can extend it."""
_MAX_FLIGHTS = 500  # a workflow may have 2,000 activities pending
_MAX_HISTORY_EVENTS = 30_000  # of Temporal's 51,200
_MAX_HISTORY_BYTES = 30 * 2**20  # of its 50 MiB
_MAX_REPEAT_DELAY_MS = 60_000
_MIN_OUTAGE_MS = 2_000
"""A shorter gap is Temporal's ordinary delay, and counts as running time."""


class WorkflowClock(Clock):
    backdated_ms: int | None = None

    def now_ms(self) -> int:
        return self.backdated_ms or workflow.time_ns() // 1_000_000


@define(eq=False)
class Flight:
    """One try of a call, with how many of its entries and how much of its time are recorded."""

    call: Call
    handle: "workflow.ActivityHandle[RawValue]"
    entries: int = 0
    ran_ms: int = 0
    stopping: bool = False

    def stop(self, why: StopReason) -> None:
        if not self.stopping:
            self.stopping = True
            self.handle.cancel()


class Conductor:
    """Drives a session for as long as one workflow run lasts.

    Attributes:
        failure: What has halted the run. No call starts, and those under way are stopped.
        cancelled: Whether that is Temporal's own cancellation.
        renews_early: Whether to continue as new as soon as the server suggests it.
    """

    def __init__(
        self, session: Session[Any], clock: WorkflowClock, run: Run, registry: Registry
    ) -> None:
        self._session, self._clock, self._run, self._registry = session, clock, run, registry
        self._pending = session.execution.pending
        self._queue: CallQueue[Flight] = CallQueue(session.execution)
        self._timers: dict[Call, asyncio.TimerHandle] = {}
        self._woken: deque[Call] = deque()
        self._stuck: dict[Call, LoopchartError] = {}
        self._reports: list[Report] = []
        self._landed: list[str] = []
        self._unflushed_bytes = 0
        self.flights: dict[str, Flight] = {}
        self.failure: LoopchartError | None = None
        self.cancelled = False
        self.renews_early = True
        session.queue = self._queue

    def hear(self, report: Report) -> None:
        self._reports.append(report)

    async def conduct(self) -> bool:
        """Returns True at an ending, and False when it is time to continue as new."""
        while True:
            try:
                await self._attend()
                if self._is_done():
                    break
                await workflow.wait_condition(self._needs_attention)
            except asyncio.CancelledError:
                self._guarded(self._cancel)
        if (failure := self.failure or self._first_stuck()) is not None:
            raise failure
        return self._has_ended()

    def _halt(self, cause: LoopchartError) -> None:
        self.failure = self.failure or cause
        self._queue.stop_all()

    def _cancel(self) -> None:
        try:
            self._session.take(Cancel())
        except EventRefused:
            self.cancelled = True
            self._halt(RunInterrupted("the run was interrupted: cancelled"))

    def _has_ended(self) -> bool:
        rest = self._session.execution.rest()
        return rest is not None and rest.kind is not StateKind.PAUSE

    def _is_done(self) -> bool:
        if self.flights:
            return False
        if self.failure is not None or self._must_renew():
            return True
        if self._first_stuck() is not None:
            repeats = (call for call in self._timers if call.actor != SLEEP)
            return self._queue.next_call() is None and not any(repeats)
        return self._has_ended()

    def _must_renew(self) -> bool:
        suggested = workflow.info().is_continue_as_new_suggested()
        return (suggested and self.renews_early) or history_is_nearly_full()

    def _next_call(self) -> Call | None:
        """New calls may also wait for the history to be renewed."""
        if self.failure is not None or len(self.flights) >= _MAX_FLIGHTS or self._must_renew():
            return None
        return self._queue.next_call()

    def _needs_attention(self) -> bool:
        news = self._reports or self._landed or self._woken
        return bool(news) or self._next_call() is not None or self._is_done()

    async def _attend(self) -> None:
        flights = self.flights.copy()
        endings = [_ending(name, self.flights.pop(name)) for name in self._landed]
        reports = [each for each in (*self._reports, *endings) if each.activity in flights]
        for name in self._landed:
            self._queue.ended(flights[name].call)
        self._landed.clear()
        self._reports.clear()
        self._guarded(self._keep_time, flights, reports)
        for report in reports:
            self._guarded(self._record, flights[report.activity], report)
        for report in endings:
            self._guarded(self._follow_up, flights[report.activity].call, report.stoppage)
        while self._woken:
            self._guarded(self._wake, self._woken.popleft())
        self._forget_withdrawn()
        while (call := self._next_call()) is not None:
            self._guarded(self._launch, call)
            if self._unflushed_bytes > wire.MAX_MESSAGE_BYTES // 2:
                # All that one workflow task asks for goes to the server in one message, of 4 MiB.
                self._unflushed_bytes = 0
                await asyncio.sleep(0.001)

    def _guarded(self, action: Callable[..., None], *args: object) -> None:
        """An error halts the run, but does not lose the outcomes that came with it."""
        try:
            action(*args)
        except LoopchartError as error:
            self._halt(error)

    def _forget_withdrawn(self) -> None:
        for call in [each for each in self._timers if each.number not in self._pending]:
            self._timers.pop(call).cancel()

    def _first_stuck(self) -> LoopchartError | None:
        errors = (error for call, error in self._stuck.items() if call.number in self._pending)
        return next(errors, None)

    def _sleep(self, call: Call) -> None:
        self._set_timer(call, call.asked_at_ms + call.args[0] - self._clock.now_ms())

    def _set_timer(self, call: Call, ms: float) -> None:
        loop = asyncio.get_running_loop()
        self._timers[call] = loop.call_later(max(ms, 1) / 1000, self._woken.append, call)

    def _wake(self, call: Call) -> None:
        if self._timers.pop(call, None) is None or self.failure is not None:
            return
        if call.number not in self._pending:
            return
        if call.actor != SLEEP:
            self._queue.waiting.append(call)
            return
        if not self.flights:
            self._leave_out_outage(int(call.asked_at_ms + call.args[0]))
        self._session.settle(Outcome(call))

    def _launch(self, call: Call) -> None:
        self._queue.waiting.remove(call)
        if call.actor == SLEEP:
            self._sleep(call)
            return
        run = self._session.execution
        order = wire.pack(order_for(call, run, self._clock.now_ms(), self._registry))
        try:
            what = f"the input of call {call.number} to {call.actor}"
            wire.require_fit(wire.size_of(order), what, wire.GO_ON_LOCALLY)
        except wire.PayloadTooLarge as error:
            self._session.interrupt(call, error)
            self._stuck[call] = error
            return
        self._unflushed_bytes += wire.size_of(order)
        name = f"{call.number}.{call.repeats}"
        handle = workflow.start_activity(
            wire.ACTIVITY,
            order,
            result_type=RawValue,
            activity_id=name,
            summary=call.actor if call.node is None else f"{call.actor} of {call.node:.100}",
            start_to_close_timeout=_NO_DEADLINE,
            heartbeat_timeout=timedelta(milliseconds=self._run.heartbeat_timeout_ms),
            retry_policy=_ONCE,
            cancellation_type=workflow.ActivityCancellationType.WAIT_CANCELLATION_COMPLETED,
        )
        self.flights[name] = self._queue.running[call.number] = Flight(call, handle)
        handle.add_done_callback(lambda _: self._landed.append(name))

    def _keep_time(self, flights: dict[str, Flight], reports: list[Report]) -> None:
        """Once every call under way has said how long it ran, the rest was an outage."""
        ran_ms = {each.activity: each.ran_ms for each in reports}
        if ran_ms and len(ran_ms) == len(flights):
            busy_ms = max(ms - flights[name].ran_ms for name, ms in ran_ms.items())
            self._leave_out_outage(self._session.execution.now_ms + busy_ms)

    def _leave_out_outage(self, from_ms: int) -> None:
        """Record it as a local run would record a crash, so that it is not running time."""
        from_ms = max(from_ms, self._session.execution.now_ms)
        if self._pending and self._clock.now_ms() - from_ms > _MIN_OUTAGE_MS:
            self._clock.backdated_ms = from_ms
            self._session.note(NoteKind.HEARTBEAT)
            self._clock.backdated_ms = None
            self._session.note(NoteKind.RESUMED)

    def _record(self, flight: Flight, report: Report) -> None:
        flight.ran_ms = max(flight.ran_ms, report.ran_ms)
        for entry in report.entries[max(0, flight.entries - report.first) :]:
            flight.entries += 1
            self._enter(flight.call, entry)

    def _enter(self, call: Call, entry: Entry) -> None:
        session, payload = self._session, msgspec.json.decode(entry.payload)
        if entry.event is not None:
            payload = load(payload, call.part.machine.blueprint.event_types[entry.event])
        if entry.note is not None:
            session.note(entry.note, call, payload)
        elif call.number in self._pending:
            session.take(payload, call)
        elif type(payload) in call.spec.returns:
            session.set_aside(call, payload)

    def _follow_up(self, call: Call, stoppage: Stoppage | None) -> None:
        """See to a call that has landed, if it still has no outcome."""
        if call.number not in self._pending:
            return
        stoppage = stoppage or Stoppage(RunInterrupted.__name__, "the call was stopped", True)
        error = self.failure or wire.error_of(stoppage.kind, stoppage.message)
        self._session.interrupt(call, error)
        if self.failure is not None or not stoppage.repeatable:
            self._stuck[call] = error
            return
        for each in self._pending.values():
            each.stale = each is call  # the others are still under way
        try:
            self._session.repeat_stale_calls(self._run.max_repeats)
        except RepeatLimit as limit:
            self._stuck[call] = RepeatLimit(f"{limit}. The last time: {stoppage.message}")
        else:
            self._set_timer(call, min(500 * 2**call.repeats, _MAX_REPEAT_DELAY_MS))


def history_is_nearly_full() -> bool:
    info = workflow.info()
    return (
        info.get_current_history_length() > _MAX_HISTORY_EVENTS
        or info.get_current_history_size() > _MAX_HISTORY_BYTES
    )


def _ending(name: str, flight: Flight) -> Report:
    """The activity's own report or, if it made none, one of how it was lost."""
    try:
        return wire.unpack(flight.handle.result(), Report)
    except (ActivityError, asyncio.CancelledError) as error:
        cause, ran_ms = error.__cause__ or error, flight.ran_ms
        why = f"the activity failed: {cause}"
        if isinstance(cause, ActivityTimeout):
            why = "the worker was lost"
            with suppress(IndexError):
                ran_ms = cause.last_heartbeat_details[0]
        return Report(name, ran_ms, stoppage=Stoppage(RunInterrupted.__name__, why, True))
