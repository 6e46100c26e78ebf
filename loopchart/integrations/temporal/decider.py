"""Steps a run's machine, and decides what its workflow does next.

Only this runs a machine's rules. It does so in a local activity, so each `Decision` is stored in
the workflow's history, and Temporal's replay reads it back in place of deciding again. A decider
that starts afresh, as after a deploy, restores the run from its log as a local resume does.

Temporal tries each activity once. If a call ends with no outcome, that is recorded, and it is made
again within the run's allowance. Past that it stays pending while the other calls carry on, and
the run then stops with its error, as it does locally.
"""

from collections.abc import Callable, Mapping
from functools import partial
from typing import Any, NamedTuple, TypeVar

import msgspec
from attrs import define, field
from msgspec import Struct
from msgspec.structs import replace
from temporalio.common import RawValue

from loopchart.audit.recorder import Recorder
from loopchart.audit.versions import Translation
from loopchart.engine import SLEEP, Actor, Call, NoteKind
from loopchart.engine.call_queue import CallQueue
from loopchart.engine.clock import Clock
from loopchart.engine.errors import (
    ConfigError,
    LoopchartError,
    RepeatLimit,
    RunInterrupted,
    UnloggableValue,
)
from loopchart.engine.execution import Execution
from loopchart.engine.outcome import Outcome, StopReason
from loopchart.engine.session import Session
from loopchart.integrations.temporal import wire
from loopchart.integrations.temporal.call_input import input_for
from loopchart.integrations.temporal.deployment import Deployment, event_of
from loopchart.integrations.temporal.wire import (
    CallReport,
    CallState,
    ErrorInfo,
    ReportedRecord,
    SentCommand,
    Status,
    WorkflowInput,
)
from loopchart.sessions import new_run_id

K = TypeVar("K")
V = TypeVar("V")

_MAX_RUNNING = 500  # a workflow may have 2,000 activities pending
_MAX_REPEAT_DELAY_MS = 60_000
_MIN_OUTAGE_MS = 2_000
"""A shorter gap is Temporal's ordinary delay, and counts as running time."""


@define
class DecisionTask:
    """What has happened since the last decision. Calls are known by their numbers."""

    reports: list[tuple[int, CallReport]] = field(factory=list)
    ended: list[tuple[int, CallReport]] = field(factory=list)
    woken: list[int] = field(factory=list)
    command: SentCommand | None = None
    is_cancelled: bool = False
    is_reopened: bool = False


class Decision(Struct, omit_defaults=True):
    """The log's next lines, and what they change. If there is a `refusal`, nothing happened.

    Attributes:
        status: Its `part_states` are only those that changed, and it has no `pending`.
        calls: Those that changed. One that is over is None.
        can_start: Whether a call that could start was held back.
        failure: What has halted the run. No call starts, and those under way are stopped.
        is_cancelled: Whether that is Temporal's own cancellation.
    """

    lines: str = ""
    status: Status = msgspec.field(default_factory=Status)
    calls: dict[int, CallState | None] = {}
    can_start: bool = False
    failure: ErrorInfo | None = None
    is_cancelled: bool = False
    refusal: ErrorInfo | None = None


class _WorkflowClock(Clock):
    time_ms = 0

    def now_ms(self) -> int:
        return self.time_ms

    steady_ms = now_ms


class _Running(NamedTuple):
    call: Call
    stop: Callable[[StopReason], None]


class Decider:
    """It is of no more use once `decide` has raised.

    Attributes:
        inputs: For the activities that the last decision starts. Temporal stores them then.
    """

    def __init__(
        self,
        deployment: Deployment,
        workflow_id: str,
        given: WorkflowInput,
        log: bytes,
        calls: Mapping[int, CallState],
        now_ms: int,
    ) -> None:
        self._clock = _WorkflowClock()
        self._clock.time_ms = now_ms
        if log:
            self._run, self._recorder = deployment.restore(workflow_id, log)
        else:
            self._run, self._recorder = _new_run(deployment, given, now_ms)
        self._session = Session(self._run, self._clock, self._recorder)
        self._max_repeats = given.options.max_repeats
        self._calls = dict(calls)
        self._part_states: dict[str, str] = {}
        self._failure: ErrorInfo | None = None
        self._queue: CallQueue[Any] = CallQueue(self._run)
        self._session.queue = self._queue
        self.inputs: dict[int, RawValue] = {}
        self._take_over_calls()

    def decide(
        self, task: DecisionTask, now_ms: int, failure: ErrorInfo | None, may_start: bool
    ) -> Decision:
        """Raises if a command is refused, or if the code cannot read what a call has sent."""
        session, calls_before, decision = self._session, dict(self._calls), Decision()
        self._clock.time_ms, self._failure = now_ms, failure
        session.stopped = task.is_reopened
        if not self._run.started:
            session.start()
        if task.command is not None:
            event = event_of(task.command, self._run.machine, self._recorder.codec)
            session.take(event, None, task.command.sender)
            self._run.rest()  # which raises if the event leaves the chart stuck
        if task.is_reopened:
            self._guarded(session.repeat_stale_calls, self._max_repeats)
        self._take_reports(task)
        for number in task.woken:
            self._guarded(self._wake, number)
        if task.is_cancelled:
            self._guarded(self._cancel, decision)
        size = 0  # all that one workflow task asks for goes to the server in one message of 4 MiB
        while may_start and size < wire.PAGE_BYTES // 2 and (call := self._next_call()):
            self._guarded(self._start, call)
            size += wire.size_of(self.inputs[call.number]) if call.number in self.inputs else 0
        self._guarded(self._sum_up, decision)
        decision.lines = self._recorder.take_lines().decode()
        decision.calls = dict.fromkeys(calls_before.keys() - self._calls.keys())
        decision.calls |= _changes(calls_before, self._calls)
        decision.can_start, decision.failure = self._next_call() is not None, self._failure
        return decision

    def _take_over_calls(self) -> None:
        run, queue, begun = self._run, self._queue, self._calls.items()
        for number, state in [each for each in begun if each[1].phase != "waiting"]:
            if (call := run.pending.get(number)) is None:  # withdrawn, and still unwinding
                call = Call()
                call.number, call.run_id, call.actor = number, run.run_id, state.actor
                call.part, call.node = run.parts[state.part], state.node
                call.spec = call.part.machine.compiled.actors.get(state.actor, Actor(returns=()))
                queue.unwinding[number] = call
            else:
                queue.waiting.remove(call)
            if state.phase in ("running", "stopping"):
                queue.running[number] = _Running(call, partial(self._stop, number))

    def _sum_up(self, decision: Decision) -> None:
        run = self._run
        for number in self._calls.keys() - run.pending.keys():
            if number in self._queue.running:
                self._change(number, is_pending=False)
            else:
                del self._calls[number]
        for number in [number for number in run.pending if number not in self._calls]:
            self._calls[number] = _waiting(run.pending[number])
        if not self._session.unusable:
            root, before = run.root, self._part_states
            self._part_states = {n: part.state.name for n, part in run.parts.items() if n}
            changed = _changes(before, self._part_states)
            decision.status = Status(run.run_id, run.machine.name, root.state.name, changed)
            decision.status.spent, decision.status.records = root.context.spent, run.records
            decision.status.rest = run.rest()

    def _guarded(self, action: Callable[..., object], *args: object) -> None:
        """An error halts the run, but does not lose the outcomes that came with it."""
        try:
            action(*args)
        except LoopchartError as error:
            self._failure = self._failure or ErrorInfo.of(error)
            self._queue.stop_all()

    def _change(self, number: int, **fields: Any) -> None:
        self._calls[number] = replace(self._calls[number], **fields)

    def _cancel(self, decision: Decision) -> None:
        if not self._session.take_token_cancel("cancelled"):
            decision.is_cancelled = True
            raise RunInterrupted("the run was interrupted: cancelled")

    # Starting and stopping calls

    def _next_call(self) -> Call | None:
        if self._failure is not None or len(self._queue.running) >= _MAX_RUNNING:
            return None
        return self._queue.next_call()

    def _start(self, call: Call) -> None:
        self._queue.waiting.remove(call)
        self._calls[call.number] = _waiting(call)
        if call.actor == SLEEP:
            self._change(call.number, phase="sleeping", wake_at_ms=call.asked_at_ms + call.args[0])
            return
        try:
            given = input_for(call, self._run, self._clock.time_ms, self._recorder.codec)
            packed = wire.pack(given, compress=True)
            what = f"the input of call {call.number} to {call.actor}"
            wire.require_fit(wire.size_of(packed), what, wire.GO_ON_LOCALLY)
        except UnloggableValue as error:
            self._session.interrupt(call, error)
            self._change(call.number, phase="stuck", error=ErrorInfo.of(error))
        else:
            self.inputs[call.number] = packed
            self._queue.running[call.number] = _Running(call, partial(self._stop, call.number))
            self._change(call.number, phase="running")

    def _stop(self, number: int, _why: StopReason) -> None:
        self._change(number, phase="stopping")

    def _wake(self, number: int) -> None:
        if (call := self._run.pending.get(number)) is None or self._failure is not None:
            return
        if call.actor != SLEEP:
            self._queue.waiting.append(call)
            self._change(number, phase="waiting")
            return
        if not self._queue.running:
            self._leave_out_outage(int(self._calls[number].wake_at_ms))
        self._session.settle(Outcome(call))

    # What calls have sent

    def _take_reports(self, task: DecisionTask) -> None:
        reports = [*task.reports, *task.ended]
        calls = {number: self._queue.running[number].call for number, _ in reports}
        if calls and len(calls) == len(self._queue.running):
            # Every call under way has said how long it ran, so the rest was an outage.
            busy_ms = max(each.ran_ms - self._calls[number].ran_ms for number, each in reports)
            self._guarded(self._leave_out_outage, self._run.now_ms + busy_ms)
        for number, _ in task.ended:
            self._queue.ended(calls[number])
        for number, report in reports:
            state = self._calls[number]
            fresh = report.records[max(0, state.records - report.first) :]
            ran_ms = max(state.ran_ms, report.ran_ms)
            self._change(number, records=state.records + len(fresh), ran_ms=ran_ms)
            for record in fresh:
                payload = self._load(calls[number], record)  # unguarded: other code may yet read it
                self._guarded(self._record, calls[number], record.note, payload)
        for number, report in task.ended:
            if number in self._run.pending:
                self._guarded(self._repeat_or_give_up, calls[number], report)

    def _leave_out_outage(self, from_ms: int) -> None:
        """Record it as a local run would record a crash, so that it is not running time."""
        from_ms, now_ms = max(from_ms, self._run.now_ms), self._clock.time_ms
        if self._run.pending and now_ms - from_ms > _MIN_OUTAGE_MS:
            self._clock.time_ms = from_ms
            self._session.note(NoteKind.HEARTBEAT)
            self._clock.time_ms = now_ms
            self._session.note(NoteKind.RESUMED)

    def _load(self, call: Call, record: ReportedRecord) -> Any:
        machine, data = type(call.part.machine), msgspec.json.decode(record.payload)
        if record.event is None:
            return self._recorder.codec.load(data)
        what = f"an event of call {call.number}"
        translation = Translation.of(machine, {machine.name: record.version}, what)
        name, data = translation.event(record.event, data)
        return self._recorder.codec.load(data, machine.compiled.event_types[name])

    def _record(self, call: Call, note: NoteKind | None, payload: object) -> None:
        session = self._session
        if note is not None:
            session.note(note, call, payload)
        elif call.number in self._run.pending:
            session.take(payload, call)
        elif type(payload) in call.spec.returns:
            session.set_aside(call, payload)

    def _repeat_or_give_up(self, call: Call, report: CallReport) -> None:
        error = self._failure or report.error or ErrorInfo("RunInterrupted", "the call was stopped")
        self._change(call.number, phase="stuck", error=error)
        self._session.interrupt(call, error.error())
        if self._failure is not None or not report.is_repeatable:
            return
        for each in self._run.pending.values():
            each.stale = each is call  # the others are still under way
        try:
            self._session.repeat_stale_calls(self._max_repeats)
        except RepeatLimit as limit:
            why = f"{limit}. The last time: {error.message}"
            self._change(call.number, error=ErrorInfo.of(RepeatLimit(why)))
        else:
            wake_at_ms = self._clock.time_ms + min(500 * 2**call.repeats, _MAX_REPEAT_DELAY_MS)
            self._calls[call.number] = _waiting(call)
            self._change(call.number, phase="sleeping", wake_at_ms=wake_at_ms)


def _new_run(
    deployment: Deployment, given: WorkflowInput, now_ms: int
) -> tuple[Execution[Any], Recorder]:
    recorder = Recorder(deployment.codec())
    deployment.find(given.machine)
    try:
        machine = recorder.codec.load_machine(given.machine, msgspec.json.decode(given.config))
    except ValueError as error:
        raise ConfigError(f"the configuration cannot be loaded: {error}") from None
    deployment.require_actors(machine)
    return recorder.start(machine, new_run_id(), now_ms), recorder


def _waiting(call: Call) -> CallState:
    return CallState(call.actor, call.part.name, call.node, call.repeats)


def _changes(before: Mapping[K, V], after: Mapping[K, V]) -> dict[K, V]:
    return {key: value for key, value in after.items() if before.get(key) != value}
