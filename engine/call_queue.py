"""The rule for which call may start. Local runs and Temporal both follow it."""

from collections import deque
from typing import Any, Generic, Protocol, TypeVar

from loopchart.engine.effects import SLEEP, Call
from loopchart.engine.execution import Execution
from loopchart.engine.outcome import StopReason
from loopchart.engine.records import Step


class Stoppable(Protocol):
    def stop(self, why: StopReason) -> None: ...


Running = TypeVar("Running", bound=Stoppable)


class CallQueue(Generic[Running]):
    """A run's calls, from the step that asks for one until it has ended.

    Calls start in the order in which they were asked for. One that is withdrawn never starts, or
    is stopped. Until that has unwound, the machine says which others must wait for it.
    """

    def __init__(self, execution: Execution[Any]) -> None:
        self._execution = execution
        self.unwinding: dict[int, Call] = {}
        self.waiting = deque(execution.pending.values())
        self.running: dict[int, Running] = {}

    def update(self, step: Step) -> None:
        self.waiting += step.calls
        if self.running:
            # A call that is answered while it runs has had its outcome sent by hand.
            for call in (*step.withdrawn, step.answers):
                if call is not None and call.number in self.running:
                    self.unwinding[call.number] = call
                    self.running[call.number].stop(StopReason.WITHDRAWN)

    def next_call(self) -> Call | None:
        """The call to start now, if any. It stays in the queue until it is `started`."""
        waiting, pending = self.waiting, self._execution.pending
        while waiting and waiting[0].number not in pending:
            waiting.popleft()
        if not self.unwinding:
            return waiting[0] if waiting else None
        must_wait, unwinding = self._execution.machine.must_wait, self.unwinding.values()
        for call in waiting:
            if call.number in pending and not must_wait(call, unwinding, len(self.running)):
                return call
        return None

    def started(self, call: Call, running: Running) -> None:
        self.waiting.remove(call)
        self.running[call.number] = running

    def ended(self, call: Call) -> None:
        del self.running[call.number]
        if self.unwinding:
            self.unwinding.pop(call.number, None)

    def only_watchdogs_run(self) -> bool:
        """Whether all that is under way is the sleeps of nodes whose other call is interrupted."""
        pending = self._execution.pending
        made = self.running.keys() | {call.number for call in self.waiting}
        stuck = {call.node for call in pending.values() if call.number not in made}
        return all(
            n in pending and pending[n].actor == SLEEP and pending[n].node in stuck for n in made
        )

    def stop_all(self) -> None:
        for running in list(self.running.values()):
            running.stop(StopReason.HALTED)
