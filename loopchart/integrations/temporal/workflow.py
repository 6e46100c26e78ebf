"""The one workflow. It holds a run's log and carries out decisions, and runs no machine's rules.

So its history replays the same under any later code, and what it tells of a run is on record.
"""

import asyncio
import zlib
from collections import deque
from collections.abc import Sequence
from contextlib import suppress
from datetime import timedelta
from typing import NoReturn

import msgspec
from msgspec.structs import replace
from temporalio import workflow
from temporalio.common import RawValue, RetryPolicy
from temporalio.exceptions import ActivityError, CancelledError
from temporalio.exceptions import TimeoutError as ActivityTimeout

from loopchart.engine import SLEEP, Rest, StateKind
from loopchart.engine.errors import LoopchartError, describe_error
from loopchart.engine.records import Sender
from loopchart.integrations.temporal import wire
from loopchart.integrations.temporal.decider import Decider, Decision, DecisionTask
from loopchart.integrations.temporal.deployment import Deployment, event_of
from loopchart.integrations.temporal.side_effect import side_effect
from loopchart.integrations.temporal.wire import (
    CallReport,
    CallState,
    ErrorInfo,
    Handover,
    LogPage,
    PendingCall,
    SentCommand,
    Status,
    WorkflowInput,
    WorkflowOutput,
)

DEPLOYMENT = "loopchart.deployment"
"""The name of the function through which the workflow gets its worker's."""

_NO_DEADLINE = timedelta(days=3650)
"""Temporal wants one. The chart's is kept on the worker, where an actor can extend it."""
_MAX_HISTORY_EVENTS = 30_000  # of Temporal's 51,200
_MAX_HISTORY_BYTES = 36 * 2**20  # of its 50 MiB
_MAX_REHEARSED_BYTES = 2**18  # a workflow has two seconds at a time
_MAX_BLOCKED_SECONDS = 300


@workflow.defn(name=wire.WORKFLOW, sandboxed=False)
class MachineWorkflow:
    @workflow.init
    def __init__(self, packed: RawValue) -> None:
        self._deployment: Deployment = workflow.extern_functions()[DEPLOYMENT]()
        self._id = workflow.info().workflow_id
        self._failure: ErrorInfo | None = None
        try:
            self._given = wire.unpack(packed, WorkflowInput)
        except msgspec.DecodeError as error:
            self._given = WorkflowInput("", msgspec.Raw())
            self._failure = ErrorInfo("ConfigError", f"the workflow's input is not a run: {error}")
        self._log = bytearray()
        self._status = Status()
        self._calls: dict[int, CallState] = {}
        self._task: DecisionTask | None = DecisionTask()
        if (handover := self._given.handover) is not None:
            self._log += zlib.decompress(handover.first_page.data)
            self._status, self._calls = handover.status, handover.calls
            self._task = DecisionTask(command=handover.command, is_reopened=handover.reopened)
        self._commands: deque[tuple[SentCommand, asyncio.Future[ErrorInfo | None]]] = deque()
        self._activities: dict[str, tuple[int, workflow.ActivityHandle[RawValue]]] = {}
        self._timers: dict[int, asyncio.TimerHandle] = {}
        self._decider: Decider | None = None
        self._is_busy, self._can_start, self._is_cancelled = True, False, False
        self._renew_from_bytes = 0

    @workflow.run
    async def run(self, packed: RawValue) -> RawValue:
        driving = asyncio.create_task(self._drive())
        while not driving.done():
            try:
                await workflow.wait_condition(driving.done)
            except asyncio.CancelledError:
                self._next_task().is_cancelled = True
                self._status.blocked = None
        try:
            driving.result()
        finally:
            for _, verdict in self._commands:
                verdict.set_result(ErrorInfo("EventRefused", "the run has stopped"))
            await workflow.wait_condition(workflow.all_handlers_finished)
        if (failure := self._failure or self._first_stuck()) is not None:
            raise CancelledError(failure.message) if self._is_cancelled else failure.failure()
        if (rest := self._ending()) is None:
            self._continue_as_new()
        return wire.pack(WorkflowOutput(Rest(rest.status, rest.kind), self._page(0)))

    def _continue_as_new(self) -> NoReturn:
        if len(self._log) > wire.MAX_CARRIED_BYTES:
            why = f"the log is too long to continue as new with; {wire.GO_ON_LOCALLY}"
            raise ErrorInfo("PayloadTooLarge", why).failure()
        handover = Handover(self._page(0), self._status, self._calls)
        given = replace(self._given, config=msgspec.Raw(b"null"), handover=handover)
        workflow.continue_as_new(wire.pack(given, compress=True))

    async def _drive(self) -> None:
        if self._failure is not None:
            return
        while (carried := self._unread_log()) is not None:
            packed = await workflow.execute_activity(
                wire.READ_ACTIVITY,
                wire.pack((carried.workflow_run, len(self._log))),
                result_type=RawValue,
                start_to_close_timeout=timedelta(minutes=1),
            )
            self._log += zlib.decompress(wire.unpack(packed, LogPage).data)
        # So that the copying takes at most half of each history, however long the log is.
        self._renew_from_bytes = 2 * min(len(self._log), workflow.info().get_current_history_size())
        while self._task or self._commands or not self._is_done():
            self._is_busy = True
            if self._task is None and self._commands:
                command, verdict = self._commands.popleft()
                verdict.set_result(await self._decide(DecisionTask(command=command)))
            elif self._task or self._is_ready_to_start():
                await self._take_task()
            else:
                self._is_busy = False
                await workflow.wait_condition(self._needs_attention)
        self._is_busy = False

    async def _take_task(self) -> None:
        """If the workers' code cannot take it, it waits for code that can, and nothing is lost."""
        task, self._task, seconds = self._next_task(), None, 1
        while (refusal := await self._decide(task)) is not None:
            is_cancelled = task.is_cancelled or bool(self._task and self._task.is_cancelled)
            if is_cancelled or task.is_reopened or not self._log:
                self._is_cancelled = is_cancelled
                raise CancelledError(refusal.message) if is_cancelled else refusal.failure()
            self._status.blocked = refusal.message
            while self._commands:
                self._commands.popleft()[1].set_result(refusal)
            with suppress(TimeoutError):
                await workflow.wait_condition(
                    lambda: bool(self._commands) or not self._status.blocked, timeout=seconds
                )
            seconds = min(2 * seconds, _MAX_BLOCKED_SECONDS)
        self._status.blocked = None

    async def _decide(self, task: DecisionTask) -> ErrorInfo | None:
        """Have the task decided, and carry the decision out. Returns its refusal, if any."""
        now_ms, may_start = workflow.time_ns() // 1_000_000, not self._must_renew()

        def decide() -> RawValue:
            try:
                self._decider = self._decider or Decider(
                    self._deployment, self._id, self._given, bytes(self._log), self._calls, now_ms
                )
                decision = self._decider.decide(task, now_ms, self._failure, may_start)
            except Exception as error:
                decision = Decision(refusal=_described(error))
            return wire.pack(decision, compress=True)

        while (packed := await side_effect(decide)) is None:
            self._decider = None
            await asyncio.sleep(1)
        decision = wire.unpack(packed, Decision)
        if decision.refusal is None:
            self._carry_out(decision)
        else:
            self._decider = None
        return decision.refusal

    def _carry_out(self, decision: Decision) -> None:
        self._log += decision.lines.encode()
        if decision.status.records:
            self._status.part_states |= decision.status.part_states
            self._status = replace(decision.status, part_states=self._status.part_states)
        self._can_start, self._failure = decision.can_start, decision.failure
        self._is_cancelled |= decision.is_cancelled
        before, self._calls = self._calls, dict(self._calls)
        for number, state in decision.calls.items():
            if number in self._timers:
                self._timers.pop(number).cancel()
            if state is None:
                del self._calls[number]
                continue
            self._calls[number], was = state, before[number].phase if number in before else None
            if state.phase == "running" and was != "running":
                self._start_activity(number, state)
            started = self._activities.get(f"{number}.{state.repeats}")
            if started is not None and state.phase == "stopping" and was != "stopping":
                started[1].cancel()
        for number, state in self._calls.items():
            if state.phase == "sleeping" and number not in self._timers:
                self._start_timer(number, state)

    def _start_activity(self, number: int, state: CallState) -> None:
        name = f"{number}.{state.repeats}"
        handle = workflow.start_activity(
            wire.CALL_ACTIVITY,
            self._decider.inputs.pop(number) if self._decider else wire.pack(None),  # in a replay
            result_type=RawValue,
            activity_id=name,
            summary=state.actor if state.node is None else f"{state.actor} of {state.node:.100}",
            start_to_close_timeout=_NO_DEADLINE,
            heartbeat_timeout=timedelta(milliseconds=self._given.options.heartbeat_timeout_ms),
            retry_policy=RetryPolicy(maximum_attempts=1),
            cancellation_type=workflow.ActivityCancellationType.WAIT_CANCELLATION_COMPLETED,
        )
        self._activities[name] = number, handle

        def ended(_handle: object) -> None:
            del self._activities[name]
            self._next_task().ended.append((number, _last_report(name, handle)))

        handle.add_done_callback(ended)

    def _start_timer(self, number: int, state: CallState) -> None:
        seconds = max(state.wake_at_ms - workflow.time_ns() // 1_000_000, 1) / 1000
        loop = asyncio.get_running_loop()
        self._timers[number] = loop.call_later(
            seconds, lambda: self._next_task().woken.append(number)
        )

    def _next_task(self) -> DecisionTask:
        self._task = self._task or DecisionTask()
        return self._task

    def _needs_attention(self) -> bool:
        return bool(self._task or self._commands) or self._is_ready_to_start() or self._is_done()

    def _is_ready_to_start(self) -> bool:
        return self._can_start and not self._must_renew()

    def _is_done(self) -> bool:
        """With this workflow run, which may be in order to continue as new."""
        if self._activities:
            return False
        if self._failure is not None or self._ending() is not None:
            return True
        if self._first_stuck() is not None:
            states = self._calls.values()
            is_repeating = any(each.phase == "sleeping" and each.actor != SLEEP for each in states)
            return not self._is_ready_to_start() and not is_repeating
        return self._must_renew()

    def _must_renew(self) -> bool:
        info = workflow.info()
        size = info.get_current_history_size()
        if size > _MAX_HISTORY_BYTES or info.get_current_history_length() > _MAX_HISTORY_EVENTS:
            return True
        is_worth_it = size > self._renew_from_bytes and len(self._log) <= wire.MAX_CARRIED_BYTES
        return is_worth_it and info.is_continue_as_new_suggested()

    def _ending(self) -> Rest | None:
        rest = self._status.rest
        return rest if rest is not None and rest.kind is not StateKind.PAUSE else None

    def _first_stuck(self) -> ErrorInfo | None:
        return next((each.error for each in self._calls.values() if each.phase == "stuck"), None)

    def _unread_log(self) -> LogPage | None:
        """The first page of the log that is being taken over, until all of it is here."""
        handover = self._given.handover
        return (
            handover.first_page if handover and len(self._log) < handover.first_page.size else None
        )

    def _page(self, offset: int) -> LogPage:
        data = zlib.compress(self._log[offset : offset + wire.PAGE_BYTES], 1)
        return LogPage(data, len(self._log), workflow.info().run_id, self._given.options)

    @workflow.update(dynamic=True)
    async def command(self, name: str, args: Sequence[RawValue]) -> None:
        """Every event of the machine is an update of the same name."""
        verdict: asyncio.Future[ErrorInfo | None] = asyncio.get_running_loop().create_future()
        self._commands.append((_command(name, args), verdict))
        if (refusal := await verdict) is not None:
            raise refusal.failure()

    @command.validator
    def rehearse(self, name: str, args: Sequence[RawValue]) -> None:
        """What is refused here leaves no trace in the history. The decider has the last word."""
        if self._is_busy or self._task or self._commands or len(self._log) > _MAX_REHEARSED_BYTES:
            return
        try:
            run, recorder = self._deployment.restore(self._id, bytes(self._log))
            event = event_of(_command(name, args), run.machine, recorder.codec)
            run.advance(event, workflow.time_ns() // 1_000_000)
        except Exception as error:
            raise _described(error).failure() from None

    @workflow.signal(name=wire.RECORDS_SIGNAL)
    def records(self, packed: RawValue) -> None:
        try:
            report = wire.unpack(packed, CallReport)
        except msgspec.DecodeError as error:
            workflow.logger.warning("dropped a signal that no call of this run sent: %s", error)
        else:
            if (started := self._activities.get(report.activity)) is not None:
                self._next_task().reports.append((started[0], report))

    @workflow.signal(name=wire.RETRY_SIGNAL)
    def retry(self) -> None:
        self._status.blocked = None

    @workflow.query(name=wire.STATUS_QUERY)
    def status(self) -> RawValue:
        pending = [
            PendingCall(f"{self._status.run_id}-{number}", each.actor, each.node, each.repeats)
            for number, each in sorted(self._calls.items())
            if each.is_pending
        ]
        rest = None if self._calls or self._unread_log() else self._status.rest
        return wire.pack(replace(self._status, pending=pending, rest=rest))

    @workflow.query(name=wire.LOG_QUERY)
    def log(self, offset: RawValue) -> RawValue:
        return wire.pack(self._unread_log() or self._page(wire.unpack(offset, int)))


def _command(name: str, args: Sequence[RawValue]) -> SentCommand:
    """The first argument has the event's fields, and a second may say who sends it."""
    sender = msgspec.json.decode(args[1].payload.data, type=Sender) if args[1:] else None
    return SentCommand(name, msgspec.Raw(args[0].payload.data if args else b"{}"), sender)


def _described(error: Exception) -> ErrorInfo:
    if isinstance(error, LoopchartError):
        return ErrorInfo.of(error)
    return ErrorInfo("ChartError", f"the machine's code cannot take it: {describe_error(error)}")


def _last_report(name: str, handle: "workflow.ActivityHandle[RawValue]") -> CallReport:
    """The activity's own or, if it made none, one of how it was lost."""
    try:
        return wire.unpack(handle.result(), CallReport)
    except (ActivityError, asyncio.CancelledError) as error:
        cause, ran_ms = error.__cause__ or error, 0
        why = f"the activity failed: {cause}"
        if isinstance(cause, ActivityTimeout):
            why = "the worker was lost"
            with suppress(IndexError):
                ran_ms = cause.last_heartbeat_details[0]
        return CallReport(name, ran_ms, error=ErrorInfo("RunInterrupted", why))
