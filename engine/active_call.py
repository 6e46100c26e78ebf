"""A call as its actor sees it while it runs."""

import asyncio
from contextlib import ExitStack
from contextvars import ContextVar
from enum import StrEnum
from math import inf
from typing import Any

from attrs import asdict

from loopchart.engine.cancel import CancelToken
from loopchart.engine.cast import Role
from loopchart.engine.clock import Clock, Timer
from loopchart.engine.effects import SLEEP, Call
from loopchart.engine.errors import LoopchartError
from loopchart.engine.machine import Machine
from loopchart.engine.records import MEMO_USAGE, NoteKind
from loopchart.engine.session import Session
from loopchart.engine.usage import Usage


class Stop(StrEnum):
    """Why a running actor is told to stop."""

    TIMED_OUT = "timed out"
    WITHDRAWN = "withdrawn"
    HALTED = "interrupted"


class ActiveCall:
    """What `current_call()` returns. Its methods can be called from any thread."""

    __slots__ = (
        "_budget_ends_ms",
        "_session",
        "_timeout_at_ms",
        "call",
        "cancel_pending",
        "deadline_ms",
        "scopes",
        "stopped",
        "task",
        "timer",
        "token",
        "was_cancelled",
    )

    def __init__(self, call: Call, session: Session[Any], task: "asyncio.Task[Any] | None") -> None:
        self.call = call
        self._session = session
        self.stopped: Stop | None = None
        self.cancel_pending = False
        self.token: CancelToken | None = None
        self.scopes: ExitStack | None = None
        self.task = task
        self.was_cancelled = False  # whether the actor was sent a CancelledError
        self.timer: Timer | None = None
        self.deadline_ms: float | None = None
        if call.timeout_ms is None and call.budget_ms is None:
            return
        timeout_at_ms = budget_ends_ms = inf
        if call.timeout_ms is not None:
            timeout_at_ms = session.clock.now_ms() + call.timeout_ms
        if call.budget_ms is not None:
            # From the last record on, all time is running time.
            run = session.execution
            budget_ends_ms = run.now_ms + call.budget_ms - (run.elapsed_ms - call.elapsed_ms)
        self._timeout_at_ms, self._budget_ends_ms = timeout_at_ms, budget_ends_ms
        self.deadline_ms = timeout_at_ms if timeout_at_ms < budget_ends_ms else budget_ends_ms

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
        return self._session.clock

    @property
    def signal(self) -> CancelToken:
        """Cancelled when the outcome is no longer wanted. A sync actor should watch it."""
        if self.token is None:
            with self._session.lock:
                self.token = self.token or CancelToken()
        if self.stopped is not None or self.cancel_pending:
            self.token.cancel(self.stopped or "cancelled")
        return self.token

    def report(self, event: object) -> None:
        """Record an event, such as `Usage`, without ending the call."""
        self._session.report(self.call, event)
        self._session.commit()

    def remember(self, key: str, value: Any, usage: Usage | None = None) -> None:
        """Keep a JSON value in the run's log, for `recall` after a resume. None forgets it.

        Args:
            usage: Counted in the same record, for a value that says it has been counted.
        """
        counted = {} if usage is None else {MEMO_USAGE: asdict(usage)}
        self._session.note(NoteKind.MEMO, self.call, {key: value, **counted})
        self._session.commit()

    def recall(self, key: str) -> Any:
        """The last value that any call of this run remembered under `key`, or None."""
        return self._session.execution.memos.get(key)

    def extend_timeout(self, ms: float) -> None:
        """Keep a wait, such as for a rate limit, out of the timeout. It still spends the budget."""
        if self.deadline_ms is not None:
            self._timeout_at_ms += ms
            self.deadline_ms = min(self._timeout_at_ms, self._budget_ends_ms)

    def arguments(self, role: Role) -> tuple[Any, ...]:
        call = self.call
        if call.stale and call.actor == SLEEP:
            return (max(0, call.asked_at_ms + call.args[0] - self.clock.now_ms()),)
        if not role.takes_signal:
            return call.args
        self.token = token = CancelToken()
        is_wanted = self.stopped is None and not self.cancel_pending
        return (*call.args, token if is_wanted else self.signal)

    def run(self, role: Role) -> Any:
        """Call a sync actor on this thread."""
        reset = CURRENT_CALL.set(self)
        try:
            return role.function(*self.arguments(role))
        finally:
            CURRENT_CALL.reset(reset)


CURRENT_CALL: ContextVar[ActiveCall] = ContextVar("loopchart.current_call")


def current_call() -> ActiveCall:
    """The call that the running actor is serving."""
    try:
        return CURRENT_CALL.get()
    except LookupError:
        raise LoopchartError("current_call() works only inside an actor of a driven run") from None
