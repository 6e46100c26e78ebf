"""The one workflow, which runs any machine: how it opens, what it answers, and how it closes."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import msgspec
from msgspec.structs import replace
from temporalio import workflow
from temporalio.common import RawValue
from temporalio.exceptions import CancelledError

from loopchart.audit.codec import load
from loopchart.audit.format import encode
from loopchart.audit.writer import new_header
from loopchart.engine import Rest
from loopchart.engine.errors import ConfigError, EventRefused, LoopchartError, suggest
from loopchart.engine.execution import Execution
from loopchart.engine.session import Session
from loopchart.integrations.temporal import wire
from loopchart.integrations.temporal.conductor import (
    Conductor,
    WorkflowClock,
    history_is_nearly_full,
)
from loopchart.integrations.temporal.registry import Freezer
from loopchart.integrations.temporal.segment import Segment
from loopchart.integrations.temporal.troupe import TROUPE, Troupe
from loopchart.integrations.temporal.wire import (
    Page,
    PendingCall,
    Read,
    Report,
    Run,
    WorkflowResult,
)
from loopchart.run_view import RunView

_LARGE_CONFIG_BYTES = 2**18
"""A workflow task has two seconds, so a huge graph is frozen in a query of its own."""


@contextmanager
def _as_failure() -> Iterator[None]:
    """Temporal would take our errors for bugs, and retry the workflow task for ever."""
    try:
        yield
    except LoopchartError as error:
        raise wire.to_failure(error) from None


class Held:
    """A run as one workflow run holds it."""

    def __init__(self, packed: RawValue) -> None:
        troupe: Troupe = workflow.extern_functions()[TROUPE]()
        try:
            self.run = run = wire.unpack(packed, Run)
        except msgspec.DecodeError as error:
            raise ConfigError(f"the workflow's input is not a run: {error}") from None
        self._freezer = freezer = Freezer(troupe.registry, run)
        clock = WorkflowClock()
        if run.state is None:
            troupe.cast(freezer.machine)
            self.execution = Execution(freezer.machine, workflow.uuid4().hex[:16])
        else:
            self.execution = freezer.thaw(run.state)
        self.segment = Segment(self.execution.root.context.spent)
        self.session = Session(self.execution, clock, self.segment, restored=run.reopened)
        self.conductor = Conductor(self.session, clock, run, troupe.registry)

    def open(self) -> None:
        run, session = self.run, self.session
        if run.state is None:
            execution = self.execution
            _, header = new_header(execution.machine, execution.run_id, session.clock.now_ms())
            self.segment.add(header)
            session.start()
        if run.command is not None:
            session.take(self.event(run.command.event, run.command.payload))
        if run.reopened:
            session.repeat_stale_calls(run.max_repeats)

    def event(self, name: str, payload: bytes | msgspec.Raw) -> object:
        machine = self.execution.machine
        kinds = machine.blueprint.event_types
        if name not in kinds:
            raise EventRefused(f"{machine.name} has no event {name!r}{suggest(name, kinds)}")
        try:
            return load(msgspec.json.decode(payload), kinds[name])
        except ValueError as error:
            raise EventRefused(f"the payload of {name!r} is wrong: {error}") from None

    def rehearse(self, event: object) -> None:
        """Raise what taking the event would, and change nothing."""
        if self.conductor.failure is not None:
            raise EventRefused(f"the run is stopping: {self.conductor.failure}")
        double = self._freezer.thaw(self._frozen())
        try:
            double.advance(event, self.session.clock.now_ms())
            double.rest()
        except EventRefused:
            raise
        except Exception as error:
            raise EventRefused(f"the event would break the run: {error!r}") from None

    def carried(self) -> Run:
        """The input from which another workflow run would go on."""
        previous = workflow.info().run_id
        return replace(
            self.run, state=self._frozen(), previous=previous, reopened=False, command=None
        )

    def status(self) -> wire.Status:
        view = RunView(self.execution)
        return wire.Status(
            view.run_id,
            view.machine.name,
            view.state,
            view.part_states,
            [PendingCall(call.id, call.actor, call.node, call.repeats) for call in view.pending],
            view.spent,
            None if self.conductor.flights else view.rest,
            self.execution.records,
        )

    def _frozen(self) -> bytes:
        if self.session.unusable:
            raise LoopchartError(f"the run broke off in a step: {self.session.unusable}")
        return self._freezer.freeze(self.execution)


@workflow.defn(name=wire.WORKFLOW)
class MachineWorkflow:
    @workflow.init
    def __init__(self, run: RawValue) -> None:
        """Handlers can be called before `run`, so the run is opened here."""
        self._held: Held | None = None
        self._unopened: LoopchartError | None = None
        try:
            self._held = Held(run)
            self._held.open()
        except LoopchartError as error:
            self._unopened = error

    @property
    def held(self) -> Held:
        if self._held is None:
            assert self._unopened is not None
            raise self._unopened
        return self._held

    @workflow.run
    async def run(self, run: RawValue) -> RawValue:
        with _as_failure():
            if self._unopened is not None:
                raise self._unopened
            conductor = self.held.conductor
            try:
                while not await conductor.conduct():
                    self._continue_as_new()
            except LoopchartError as error:
                if conductor.cancelled:
                    raise CancelledError(str(error)) from None
                raise
            return self._ending()

    def _continue_as_new(self) -> None:
        """If the state is too large for that, the run goes on while its history has room."""
        carried = wire.pack(self.held.carried())
        if wire.size_of(carried) <= wire.MAX_MESSAGE_BYTES or history_is_nearly_full():
            what = "the state to continue as new with"
            wire.require_fit(wire.size_of(carried), what, wire.GO_ON_LOCALLY)
            workflow.continue_as_new(carried)
        self.held.conductor.renews_early = False

    def _ending(self) -> RawValue:
        rest = self.held.execution.rest()
        assert rest is not None
        if len(self.held.run.config) < _LARGE_CONFIG_BYTES:
            whole = wire.pack(WorkflowResult(rest, self.held.carried()))
            if wire.size_of(whole) <= wire.MAX_MESSAGE_BYTES:
                return whole
        return wire.pack(WorkflowResult(Rest(rest.status, rest.kind)))

    @workflow.update(dynamic=True)
    def command(self, name: str, args: Sequence[RawValue]) -> None:
        """Every event of the machine is an update of the same name."""
        with _as_failure():
            self.held.session.take(self._event(name, args))

    @command.validator
    def check_command(self, name: str, args: Sequence[RawValue]) -> None:
        with _as_failure():
            self.held.rehearse(self._event(name, args))

    def _event(self, name: str, args: Sequence[RawValue]) -> Any:
        return self.held.event(name, args[0].payload.data if args else b"{}")

    @workflow.signal(name=wire.RECORDS_SIGNAL)
    def records(self, report: RawValue) -> None:
        try:
            self.held.conductor.hear(wire.unpack(report, Report))
        except (msgspec.DecodeError, LoopchartError) as error:
            workflow.logger.warning("dropped a signal that no call of this run sent: %s", error)

    @workflow.query(name=wire.STATUS_QUERY)
    def status(self) -> RawValue:
        return wire.pack(self.held.status())

    @workflow.query(name=wire.READ_QUERY)
    def read(self, request: RawValue) -> RawValue:
        wanted, held = wire.unpack(request, Read), self.held
        whole = held.segment.lines if wanted.what == "log" else encode(held.carried())
        data = bytes(whole[wanted.offset : wanted.offset + wire.PAGE_BYTES])
        records, run_id = held.execution.records, workflow.info().run_id
        return wire.pack(Page(data, len(whole), records, run_id, held.run.previous))
