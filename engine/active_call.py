"""Makes one call: its deadline, its signal and its thread. Local runs and Temporal both use it."""

import asyncio
from collections.abc import Awaitable, Mapping
from contextlib import suppress
from contextvars import ContextVar, copy_context
from functools import partial
from inspect import isawaitable
from math import inf
from typing import Any, Protocol

from attrs import asdict

from loopchart.engine.actors import BoundActor
from loopchart.engine.cancel import CancelToken
from loopchart.engine.clock import Clock, Timer
from loopchart.engine.effects import SLEEP, Call
from loopchart.engine.errors import LoopchartError
from loopchart.engine.machine import Machine
from loopchart.engine.outcome import NotStarted, Outcome, StopReason
from loopchart.engine.records import MEMO_USAGE, NoteKind
from loopchart.engine.streaming import Chunk, Progress
from loopchart.engine.threads import DaemonThreads
from loopchart.engine.usage import Usage

THREAD_GRACE_SECONDS = 0.5
"""How long a signalled thread gets to return before the run goes on without it."""
UNWIND_GRACE_SECONDS = 10
"""How long a cancelled coroutine gets to clean up before it is cancelled again."""


class Caller(Protocol):
    """What a call needs of whoever has it made. Any thread may use it."""

    clock: Clock
    threads: DaemonThreads

    @property
    def memos(self) -> Mapping[str, Any]: ...

    @property
    def is_cancelling(self) -> bool:
        """Whether the run has been asked to stop, and has not yet acted on it."""

    def elapsed_ms(self) -> int:
        """The run's running time."""

    def record(self, kind: NoteKind, call: Call, payload: object) -> None:
        """Store a report or a memo."""

    def stream(self, chunk: Chunk) -> None:
        """Pass it on to whoever follows the run."""


class ActiveCall:
    """One try of a call, and what `current_call()` returns. Any thread may use it."""

    def __init__(self, call: Call, actor: BoundActor, caller: Caller) -> None:
        self.call = call
        self.stopped: StopReason | None = None
        self._actor = actor
        self._caller = caller
        self._signal = CancelToken()
        self._could_know = False  # whether the actor has its signal, or has been cancelled
        self._has_returned = False
        self._task: asyncio.Task[Any] | None = None
        self._timer: Timer | None = None
        self._timeout_at_ms = self._budget_ends_ms = inf
        if call.timeout_ms is not None:
            self._timeout_at_ms = caller.clock.steady_ms() + call.timeout_ms
        if call.budget_ms is not None:
            left_ms = call.budget_ms - (caller.elapsed_ms() - call.elapsed_ms)
            self._budget_ends_ms = caller.clock.steady_ms() + left_ms

    # For the actor

    @property
    def id(self) -> str:
        """The same after a resume, so it serves as an idempotency key."""
        return self.call.id

    @property
    def node(self) -> str | None:
        return self.call.node

    @property
    def part(self) -> str | None:
        """Like `node`, but different for each loop that the node starts."""
        name: str | None = self.call.part.name
        return name

    @property
    def machine(self) -> Machine[Any]:
        """The configuration of the loop that made the call, which may be a nested one."""
        machine: Machine[Any] = self.call.part.machine
        return machine

    @property
    def context(self) -> Any:
        """That loop's context. Read it; changing it would make the log untrue."""
        return self.call.part.context

    @property
    def clock(self) -> Clock:
        return self._caller.clock

    @property
    def signal(self) -> CancelToken:
        """Cancelled when the outcome is no longer wanted. A sync actor should watch it."""
        self._could_know = True
        return self._signal

    def report(self, event: object) -> None:
        """Record an event, such as `Usage`, without ending the call.

        `Progress` goes to followers. Only its usage is recorded, unless it is the machine's event.
        """
        if isinstance(event, Progress):
            self._caller.stream(Chunk(event.message, self.call.number, self.node, "progress"))
            if Progress not in self.machine.compiled.event_names:
                if event.usage is None:
                    return
                event = event.usage
        self._caller.record(NoteKind.REPORTED, self.call, event)

    def emit(self, data: Any) -> None:
        """Give followers a piece of output, such as a model's next words. It is not logged."""
        self._caller.stream(Chunk(data, self.call.number, self.node))

    def remember(self, key: str, value: Any, usage: Usage | None = None) -> None:
        """Keep a JSON value in the run's log, for `recall` after a resume. None forgets it.

        Args:
            usage: Counted in the same record, for a value that says it has been counted.
        """
        self.remember_all({key: value}, usage)

    def remember_all(self, values: Mapping[str, Any], usage: Usage | None = None) -> None:
        """Like `remember`, for several values that a crash must not part."""
        counted = {} if usage is None else {MEMO_USAGE: asdict(usage)}
        self._caller.record(NoteKind.MEMO, self.call, {**values, **counted})

    def recall(self, key: str) -> Any:
        """The last value that any call of this run remembered under `key`, or None."""
        return self._caller.memos.get(key)

    def extend_timeout(self, ms: float) -> None:
        """Keep a wait, such as for a rate limit, out of the timeout. It still spends the budget."""
        self._timeout_at_ms += ms

    # For the caller, who gives each try a context of its own

    def make_inline(self) -> Outcome:
        """Call the actor on this thread. If it returns an awaitable, pass that to `make`."""
        CURRENT_CALL.set(self)
        call = self.call
        if self.stopped or self._caller.is_cancelling:
            return Outcome(call, None, NotStarted())
        args = call.args
        if call.stale and call.actor == SLEEP:  # its deadline holds across a resume
            args = (max(0, args[0] - max(0, self.clock.now_ms() - call.asked_at_ms)),)
        elif call.spec.takes_signal:
            args = (*args, self.signal)
        try:
            return Outcome(call, self._actor.function(*args))
        except BaseException as error:
            return Outcome(call, None, error)

    async def make(self, returned: Awaitable[Any] | None = None) -> Outcome:
        """Call the actor from the current task, which must serve this call alone."""
        if self.call.timeout_ms is not None or self.call.budget_ms is not None:
            if self.clock.steady_ms() >= self._deadline_ms:
                return Outcome.timed_out(self.call)
            self._timer = self.clock.call_at(self._deadline_ms, self._check_deadline)
        self._task = task = asyncio.current_task()
        assert task is not None
        if returned is not None:
            outcome = Outcome(self.call, returned)
        elif self._actor.is_async:
            outcome = self.make_inline()
        else:
            CURRENT_CALL.set(self)
            outcome = await self._make_on_thread()
        if self._actor.is_async or isawaitable(outcome.value):
            await self._await_value(outcome)
        if isinstance(outcome.error, asyncio.CancelledError) and (
            self.stopped or not task.cancelling()  # or else the event loop is shutting down
        ):
            outcome.error = RuntimeError("the actor was cancelled")
        self._task = None
        if self._timer is not None:
            self._timer.cancel()
        return outcome if self.stopped is None else self.concluded(outcome)

    def concluded(self, outcome: Outcome) -> Outcome:
        """The outcome, marked as stopped unless it is work that was finished unaware of a halt."""
        if self.stopped is not StopReason.HALTED or self._could_know or outcome.error is not None:
            outcome.stopped = self.stopped
        return outcome

    def stop(self, why: StopReason) -> None:
        """Signal the actor, and cancel its coroutine."""
        if self.stopped is None:
            self.stopped = why
            self._signal.cancel(why)
            if (task := self._task) is not None:
                with suppress(RuntimeError):  # its loop has closed
                    task.get_loop().call_soon_threadsafe(self._cancel_task)

    def warn(self) -> None:
        """Only signal the actor. Unlike `stop`, this leaves its outcome for the chart to judge."""
        self._signal.cancel()

    @property
    def _deadline_ms(self) -> float:
        return min(self._timeout_at_ms, self._budget_ends_ms)

    def _check_deadline(self) -> None:
        if self._has_returned or self.stopped:
            return
        if self.clock.steady_ms() >= self._deadline_ms:
            self.stop(StopReason.TIMED_OUT)
        else:  # it was extended, or the process was suspended
            self._timer = self.clock.call_at(self._deadline_ms, self._check_deadline)

    def _note_return(self) -> None:
        """The deadline is judged now, however long the event loop takes to hear of the return."""
        self._has_returned = True
        if self._timer is not None and self.clock.steady_ms() > self._deadline_ms:
            self.stopped = self.stopped or StopReason.TIMED_OUT

    def _cancel_task(self) -> None:
        if self._task is not None:
            self._task.cancel()
            if self._timer is not None:
                self._timer.cancel()
            self._timer = self._task.get_loop().call_later(UNWIND_GRACE_SECONDS, self._cancel_task)

    async def _await_value(self, outcome: Outcome) -> None:
        awaitable, outcome.value = outcome.value, None
        if outcome.error is None and self.stopped:
            if asyncio.iscoroutine(awaitable):
                awaitable.close()
            outcome.error = NotStarted()
        if outcome.error is None:
            try:
                outcome.value = await awaitable
            except GeneratorExit:
                raise  # the loop is gone, and this coroutine is being collected
            except BaseException as error:
                outcome.error = error
            if self.stopped and self._task is not None and self._task.cancelling():
                self._could_know = True
            self._note_return()

    async def _make_on_thread(self) -> Outcome:
        thread = self._caller.threads.submit(partial(copy_context().run, self._serve_on_thread))
        try:
            outcome: Outcome = await asyncio.wrap_future(thread)
        except asyncio.CancelledError as cancelled:
            self._signal.cancel()
            ending = asyncio.wrap_future(thread)
            with suppress(asyncio.CancelledError):
                await asyncio.wait([ending], timeout=THREAD_GRACE_SECONDS)
            ending.cancel()
            if not thread.done():  # a thread cannot be killed
                return Outcome(self.call, None, cancelled, abandoned=thread)
            outcome = thread.result()
        return outcome

    def _serve_on_thread(self) -> Outcome:
        outcome = self.make_inline()
        if not isawaitable(outcome.value):
            self._note_return()
        return outcome


CURRENT_CALL: ContextVar[ActiveCall] = ContextVar("loopchart.current_call")


def current_call() -> ActiveCall:
    """The call that the running actor is serving."""
    try:
        return CURRENT_CALL.get()
    except LookupError:
        raise LoopchartError("current_call() works only inside an actor of a driven run") from None
