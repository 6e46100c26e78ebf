"""How a call ended, and which event that is for its chart."""

from concurrent.futures import Future
from enum import StrEnum
from typing import Any

from attrs import define

from loopchart.engine.effects import Call
from loopchart.engine.errors import RunInterrupted


class StopReason(StrEnum):
    """Why a running actor is told to stop."""

    TIMED_OUT = "timed out"
    WITHDRAWN = "withdrawn"
    HALTED = "interrupted"


class NotStarted(Exception):
    """The run was cancelled, or the call was stopped, just before its actor was to be called."""


@define(eq=False)
class Outcome:
    """What an actor did: it returned `value`, unless it raised `error`.

    Attributes:
        stopped: Why it had been told to stop, if it had. A value then comes too late to count.
        abandoned: Its thread, if that ignored the signal and is still running.
    """

    call: Call
    value: Any = None
    error: BaseException | None = None
    stopped: StopReason | None = None
    abandoned: "Future[Any] | None" = None

    @classmethod
    def timed_out(cls, call: Call) -> "Outcome":
        return cls(call, None, TimeoutError(), StopReason.TIMED_OUT)

    def event(self) -> object:
        """The event for the chart. Raises `RunInterrupted` if the actor's declaration has none."""
        call, spec = self.call, self.call.spec
        if self.stopped is StopReason.TIMED_OUT:
            if spec.timed_out is not None:
                return spec.timed_out()
            self.error = TimeoutError("no outcome before the deadline")
        if self.error is None:
            try:
                return as_event(call, self.value)
            except Exception as error:
                self.error = error
        if isinstance(self.error, RunInterrupted):
            raise self.error
        if spec.raised is None:
            raise call.part.machine.actor_error(call, self.error) from self.error
        return spec.raised(self.error)


def as_event(call: Call, value: object) -> object:
    """The event for what an actor returned."""
    spec = call.spec
    if type(value) in spec.returns:
        return value
    if spec.wrap is None or (type(value) is type and value in spec.returns):
        wanted = " or ".join(event.__name__ for event in spec.returns)
        raise TypeError(f"{call.actor} must return {wanted}, not {value!r:.80}")
    return spec.wrap(value)
