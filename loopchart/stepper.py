"""A run that host code holds and steps by hand."""

from collections.abc import Iterable
from typing import Any, Self, cast

from typing_extensions import TypeVar

from loopchart.catalog import MachineClasses
from loopchart.engine import Call, Machine, NoteKind, Step
from loopchart.engine.clock import SYSTEM_CLOCK, Clock
from loopchart.engine.errors import ConfigError
from loopchart.engine.listener import Listener
from loopchart.engine.machine import Context_co, Result_co
from loopchart.engine.outcome import Outcome
from loopchart.engine.session import Session
from loopchart.run_view import RunView
from loopchart.sessions import StrPath, new_session, require_clock, require_machine, stored_session

C = TypeVar("C", default=Any)
R = TypeVar("R", default=Any)


class Stepper(RunView[Result_co, Context_co]):
    """Call `start`, then make each `pending` call yourself and `answer` it.

    It can also be given to `run` or `arun`, and be sent commands, from any thread, while they
    drive it. Each method returns once its record is in the log. Close it to release the log.

    Args:
        meta: JSON of your own, to keep in the log's header.
        run_id: An id of your own, in place of a random one. Calls' ids start with it.
    """

    __slots__ = ("_session",)

    def __init__(
        self,
        machine: Machine[Result_co, Context_co],
        *,
        log: StrPath | None = None,
        fsync: bool = True,
        clock: Clock = SYSTEM_CLOCK,
        listeners: Iterable[Listener] = (),
        meta: dict[str, Any] | None = None,
        run_id: str | None = None,
    ) -> None:
        require_machine(machine)
        require_clock(clock)
        self._hold(new_session(machine, log, fsync, clock, listeners, meta, run_id))

    @classmethod
    def open(
        cls,
        log: StrPath,
        *,
        machine: MachineClasses[R, C] = None,
        types: Iterable[type] = (),
        fsync: bool = True,
        clock: Clock = SYSTEM_CLOCK,
        listeners: Iterable[Listener] = (),
    ) -> "Stepper[R, C]":
        """Take up a stored run where its log ends. `machine` and `types` are as for `resume`."""
        require_clock(clock)
        stepper = cls.__new__(cls)
        stepper._hold(stored_session(log, machine, fsync, clock, listeners, types))
        return cast("Stepper[R, C]", stepper)

    @property
    def result(self) -> Result_co:
        """Raises unless the run is at `rest`."""
        with self._session.lock:
            return self._execution.result()

    @property
    def last_hash(self) -> str | None:
        """The hash of the log's last line, which vouches for all before it. None with no log."""
        journal = self._session.journal
        return None if journal is None else journal.last_hash

    def start(self) -> Step:
        return self._session.ask(self._session.start)

    def send(self, event: object) -> Step:
        """Send a command, or the outcome of the one pending call that can return this event.

        Raises `EventRefused`, and changes nothing, if the chart does not allow it now.
        """

        def take() -> Step:
            root, is_driven = self._execution.root, self._session.queue is not None
            calls = [each for each in root.calls if type(event) in each.spec.returns]
            if is_driven and type(event) not in root.machine.compiled.said_returns:
                return self._session.take(event)
            return self._session.take(event, calls[0] if len(calls) == 1 else None)

        return self._session.ask(take)

    def answer(self, call: Call, value: object = None) -> Step | None:
        """Give what the actor returned. A late or second answer is noted, and returns None."""
        return self._settle(Outcome(call, value))

    def fail(self, call: Call, error: BaseException) -> Step | None:
        """Give what the actor raised. If that interrupts the run, the call stays pending."""
        if not isinstance(error, BaseException):
            raise ConfigError(f"expected an exception, not {error!r:.80}")
        return self._settle(Outcome(call, error=error))

    def time_out(self, call: Call) -> Step | None:
        return self._settle(Outcome.timed_out(call))

    def report(self, call: Call, event: object) -> None:
        """Give an event, such as `Usage`, from a call that is still running."""
        self._session.ask(self._session.note, NoteKind.REPORTED, call, event)

    def close(self) -> None:
        self._session.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_exception: object) -> None:
        self.close()

    def _settle(self, outcome: Outcome) -> Step | None:
        if not isinstance(outcome.call, Call):
            raise ConfigError(f"expected one of the `pending` calls, not {outcome.call!r:.80}")
        return self._session.ask(self._session.settle, outcome)

    def _hold(self, session: Session[Result_co]) -> None:
        self._session = session
        self._execution = session.execution
