"""A stored run whose log this process has locked. While it is driven, it takes commands."""

import socket
from contextlib import AbstractAsyncContextManager, suppress
from typing import Any, Self

from attrs import evolve

from loopchart.audit.codec import Codec
from loopchart.audit.errors import LogError
from loopchart.audit.restored_run import RestoredRun
from loopchart.audit.writer import LogWriter
from loopchart.engine import (
    SLEEP,
    Call,
    Extend,
    Finished,
    NoteKind,
    Resume,
    Start,
    StateKind,
    Step,
    TimedOut,
    Woke,
)
from loopchart.engine.clock import SYSTEM_CLOCK
from loopchart.engine.errors import EventRefused, LoopchartError
from loopchart.engine.execution import Execution
from loopchart.engine.listener import Listener
from loopchart.engine.machine import classes_of
from loopchart.history import replay
from loopchart.machines.judge.values import ApproveTests
from loopchart.running import carry_on
from loopchart.runs.channel import CommandRequest
from loopchart.runs.choices import snapshot_in_review
from loopchart.runs.listing import RunReader, keep_summaries
from loopchart.runs.notifying import Notifier
from loopchart.runs.permission import require_person_at
from loopchart.runs.sending import Submission, new_sender
from loopchart.runs.server import RunServer
from loopchart.runs.stored_run import StoredRun
from loopchart.stepper import Stepper


class _StartedCalls(Listener):
    def __init__(self) -> None:
        self.numbers: set[int] = set()

    def calling(self, call: Call) -> None:
        self.numbers.add(call.number)


class HeldRun:
    """Close it to release the log.

    From its first record or call until it is closed, the store has it down as under way. If this
    process dies, or calls `hand_on`, it stays so, and `Runs.recover` finds it.

    Args:
        types: The caller's classes that its log may name.
    """

    def __init__(
        self, stored: StoredRun, stepper: Stepper[Any], types: tuple[type, ...] = ()
    ) -> None:
        self.stored = stored
        self.stepper = stepper
        self._hands_on = False
        self._types = types
        self._session = session = stepper._session
        self._records_at_opening = self.execution.records
        self._reader = RunReader(stored.log)
        self._started = _StartedCalls()
        self._was_driven = False
        path = stored.store.socket_of(stored.log)
        self._server = RunServer(path, self._take_request, self.execution.records)
        self.notifier = Notifier(stored, self.execution)
        session.listeners += (self._server, self._started, self.notifier)

    @property
    def execution(self) -> Execution[Any]:
        """To read, and never to step."""
        return self.stepper._execution

    @property
    def has_ended(self) -> bool:
        rest = self.stepper.rest
        return rest is not None and rest.kind is not StateKind.PAUSE

    @property
    def takes_resume(self) -> bool:
        """Whether something that a person can cure has stopped it, or one of its nodes."""
        root = self.execution.root
        return root.state.first_enabled("resume", root.context, Resume()) is not None

    def step_of(self, command: Submission) -> int | None:
        """The step that this command has become already, if it was sent before."""
        with self._session.lock:
            self._session.commit()
            self._reader.catch_up()
        return self._reader.commands.get(command.sender.key)

    def replayed(self) -> RestoredRun:
        """A copy of the run, to try things on."""
        classes = classes_of(self.stepper.machine).values()
        run = replay(self.stored.log, machine=classes, types=self._types)._execution
        assert isinstance(run, RestoredRun)
        return run

    def sets_off_calls(self, command: Submission) -> bool:
        """Changes nothing. Raises `EventRefused` for a command that the run would not take."""
        if self.step_of(command) is not None:  # by an owner that has died since
            return False
        self.vet(event := command.event)
        trial = self.replayed()
        try:
            if not trial.started:
                trial.advance(Start(trial.run_id), SYSTEM_CLOCK.now_ms())
            trial.advance(event, SYSTEM_CLOCK.now_ms())
        except EventRefused as refusal:
            rest = self.stepper.rest
            out_of_place = refusal.event not in refusal.allowed and not isinstance(event, Extend)
            if rest is not None and self.has_ended and out_of_place:
                refusal.args = (f"the run has ended already, as {rest.status}",)
            raise
        return bool(trial.pending)

    def vet(self, event: object) -> None:
        """Refuse what the chart might allow, but a person may not say."""
        root = self.execution.root
        actors = root.machine.compiled.actors.values()
        is_outcome = not root.state.resting and any(type(event) in each.returns for each in actors)
        if is_outcome or isinstance(event, Start | Woke | TimedOut | Finished):
            raise EventRefused(f"{type(event).__name__} is no command: only the run can say that")

    def send(self, command: Submission) -> int:
        """Record a command, unless it has been already, and return the number of its step."""
        if (step := self.step_of(command)) is not None:
            return step
        with self._session.lock:
            self.vet(command.event)
            self._refuse_stale(command)
            self.stored.store.mark_under_way(self.stored.header.run, self.stored.log)
            if not self.execution.started:
                self.stepper.start()
        return self._session.ask(self._take, command).number

    def _take(self, command: Submission) -> Step:
        return self._session.take(self._naming_its_subject(command.event), None, command.sender)

    def note(self, kind: NoteKind, payload: object) -> None:
        self._session.ask(self._session.note, kind, None, payload)

    def taking_commands(self) -> AbstractAsyncContextManager[None]:
        """`drive_with` does this itself. Go on with it while a person is asked at a terminal."""
        return self._server.serving()

    async def drive_with(self, actors: dict[str, Any], max_repeats: int) -> None:
        """Make calls until the run ends or waits."""
        self._was_driven = True
        self.stored.store.mark_under_way(self.stored.header.run, self.stored.log)
        async with self.taking_commands():
            await carry_on(self.stepper, None, max_repeats, None, actors)

    def require_drivable(self) -> None:
        """Raises `ConfigError` if no process could make its calls."""

    def hand_on(self) -> None:
        """If it is unfinished when it is closed, it is for another process to recover."""
        self._hands_on = True
        if self.stepper.rest is None:
            self.stored.store.mark_under_way(self.stored.header.run, self.stored.log)

    def give_up(self, cause: BaseException) -> None:
        """Recovering it would only meet the same error, so it is left for a person."""
        self._hands_on, self._was_driven = False, True
        self.notifier.interrupted(str(cause))

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_exception: object) -> None:
        self.close()

    def close(self) -> None:
        store, run = self.stored.store, self.stored.header.run
        is_changed = self.execution.records > self._records_at_opening
        try:
            with suppress(LoopchartError):  # the log has failed, as whoever drove has been told
                if self.stepper.rest is not None or (self._was_driven and not self._hands_on):
                    store.unmark_under_way(run, self.stored.log)
                if is_changed:
                    self._defer_unstarted_calls()
            if is_changed and (index := store.index_of(run, self.stored.log)) is not None:
                with suppress(LogError):
                    keep_summaries(index, [self._reader.summary()])
        finally:
            self._reader.close()
            self.stepper.close()

    def _defer_unstarted_calls(self) -> None:
        """So that the next process makes them for the first time, and not again."""
        started = self._started.numbers
        for call in [each for each in self.stepper.pending if not each.stale]:
            if call.number not in started and call.actor != SLEEP:
                self._session.ask(self._session.note, NoteKind.DEFERRED, call)

    def _take_request(self, request: CommandRequest, connection: socket.socket) -> int:
        require_person_at(self.stored.header, connection)
        machine, writer = self.stepper.machine, self._session.journal
        assert isinstance(writer, LogWriter)
        event = _load_event(request, machine, writer.codec)
        sender = new_sender(request.sender.by, request.sender.comment, request.sender.key)
        return self.send(Submission(event, sender, request.seen))

    def _refuse_stale(self, command: Submission) -> None:
        node = getattr(command.event, "node_id", None)
        if (
            command.seen is not None
            and (last := self._reader.last_steps.get(node, 0)) > command.seen
        ):
            what = "the run" if node is None else f"node {node!r}"
            raise EventRefused(
                f"{what} has moved on, in step {last}, since the sender saw it at {command.seen}"
            )

    def _naming_its_subject(self, event: Any) -> object:
        """A verdict that names nothing is for what waits now, and the log says what that was."""
        if event == ApproveTests():
            return ApproveTests(snapshot_in_review(self.execution))
        if getattr(event, "task_id", "") is None and self.execution.coordinates:
            part = self.execution.parts.get(getattr(event, "node_id", None))
            if attempt := getattr(part and part.context, "attempt", None):
                return evolve(event, task_id=attempt.task_id)
        return event


def _load_event(request: CommandRequest, machine: Any, codec: Codec) -> object:
    for kind in machine.compiled.event_names:
        if kind.__name__ == request.event:
            try:
                return codec.load(request.data, kind)
            except ValueError as error:
                raise EventRefused(f"the {request.event} cannot be read: {error}") from None
    raise EventRefused(f"{request.event} is not an event of {machine.name}")
