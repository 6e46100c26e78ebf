"""A call as its actor sees it while it runs."""

import asyncio
from contextlib import ExitStack
from contextvars import ContextVar
from enum import StrEnum
from typing import Any

from attrs import asdict

from loopchart.engine.cancel import CancelToken
from loopchart.engine.clock import Clock, Timer
from loopchart.engine.effects import Call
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

    # Defaults stand on the class, because one of these is made for every call.
    stopped: Stop | None = None
    deadline_ms: float | None = None
    timer: Timer | None = None
    task: "asyncio.Task[Any] | None" = None
    task_cancels = 0
    cancel_pending = False
    scopes: ExitStack | None = None
    token: CancelToken | None = None
    _timeout_at_ms = _budget_ends_ms = float("inf")

    def __init__(self, call: Call, session: Session[Any]) -> None:
        self.call = call
        self._session = session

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
        return self.call.part.name

    @property
    def machine(self) -> Machine[Any]:
        """The configuration of the loop that made the call, which may be a nested one."""
        return self.call.part.machine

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
        with self._session.lock:
            if self.token is None:
                self.token = CancelToken()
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

    def start_deadline(self) -> bool:
        """For drivers. Returns whether there is any time left."""
        call, now_ms = self.call, self._session.clock.now_ms()
        if call.timeout_ms is not None:
            self._timeout_at_ms = now_ms + call.timeout_ms
        if call.budget_ms is not None:
            used_ms = self._session.execution.elapsed_at(now_ms) - call.elapsed_ms
            self._budget_ends_ms = now_ms + call.budget_ms - used_ms
        self.deadline_ms = min(self._timeout_at_ms, self._budget_ends_ms)
        return self.deadline_ms > now_ms


CURRENT_CALL: ContextVar[ActiveCall] = ContextVar("loopchart.current_call")


def current_call() -> ActiveCall:
    """The call that the running actor is serving."""
    try:
        return CURRENT_CALL.get()
    except LookupError:
        raise LoopchartError("current_call() works only inside an actor of a driven run") from None
