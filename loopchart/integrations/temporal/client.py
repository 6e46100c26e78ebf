"""Starts a run on Temporal, and looks after it from any process."""

import asyncio
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, Generic, Literal, TypeVar

import msgspec
from temporalio.client import (
    Client,
    WorkflowExecutionStatus,
    WorkflowFailureError,
    WorkflowHandle,
    WorkflowQueryFailedError,
    WorkflowUpdateFailedError,
)
from temporalio.common import RawValue, WorkflowIDReusePolicy
from temporalio.exceptions import ApplicationError, WorkflowAlreadyStartedError
from temporalio.service import RPCError, RPCStatusCode

from loopchart.audit.codec import round_trip, round_trip_machine
from loopchart.audit.errors import LogError
from loopchart.audit.format import Header
from loopchart.audit.writer import LogWriter
from loopchart.catalog import MachineClasses
from loopchart.engine import Machine, Resume, StateKind
from loopchart.engine.clock import SYSTEM_CLOCK
from loopchart.engine.errors import ConfigError, EventRefused, LoopchartError, RunInterrupted
from loopchart.engine.execution import Execution
from loopchart.engine.session import DEFAULT_MAX_REPEATS
from loopchart.integrations.temporal import wire
from loopchart.integrations.temporal.registry import Freezer, registry_of
from loopchart.integrations.temporal.wire import Command, Page, Read, Run, Status, WorkflowResult
from loopchart.sessions import StrPath, new_run_id, require_machine

R = TypeVar("R")
Handle = WorkflowHandle[Any, RawValue]

_FIRST_POLL_SECONDS = 0.2
_LONGEST_POLL_SECONDS = 10
_OPEN = (WorkflowExecutionStatus.RUNNING, WorkflowExecutionStatus.CONTINUED_AS_NEW)


async def start(
    client: Client,
    machine: Machine[R],
    /,
    *,
    task_queue: str,
    id: str | None = None,
    max_repeats: int = DEFAULT_MAX_REPEATS,
    heartbeat_timeout_ms: int = wire.DEFAULT_HEARTBEAT_TIMEOUT_MS,
) -> "TemporalRun[R]":
    """Start a machine as a workflow, on a queue whose workers have the `LoopchartPlugin`.

    Args:
        id: The workflow's id, which must be new. By default it is random.
        max_repeats: How often one interrupted call may be made again.
        heartbeat_timeout_ms: How long a worker may be silent before it counts as lost.
    """
    require_machine(machine)
    _require_at_least("max_repeats", max_repeats, 0)
    _require_at_least("heartbeat_timeout_ms", heartbeat_timeout_ms, 3000 * wire.HEARTBEAT_SECONDS)
    config = round_trip_machine(machine)[1]
    packed = wire.pack(Run(machine.name, config, max_repeats, heartbeat_timeout_ms))
    wire.require_fit(
        wire.size_of(packed), f"the configuration of {machine.name}", wire.KEEP_ELSEWHERE
    )
    classes = dict.fromkeys([type(machine), *(type(inner) for _, inner in machine.nested())])
    run = TemporalRun[R](client, id or f"{machine.name}-{new_run_id()}", machine=classes)
    run._kind = type(machine)
    try:
        await client.start_workflow(
            wire.WORKFLOW,
            packed,
            id=run.id,
            task_queue=task_queue,
            id_reuse_policy=WorkflowIDReusePolicy.REJECT_DUPLICATE,
        )
    except WorkflowAlreadyStartedError:
        raise ConfigError(f"the workflow {run.id!r} exists already; choose another id") from None
    return run


class TemporalRun(Generic[R]):
    """A run by its workflow's id. `machine` is its class if not built in, or several."""

    def __init__(self, client: Client, id: str, *, machine: MachineClasses = None) -> None:
        self.id = id
        self._client = client
        self._registry = registry_of(machine)
        self._kind: type[Machine[Any]] | None = None

    @property
    def handle(self) -> Handle:
        """Temporal's own, for the latest workflow run."""
        return self._handle(None)

    async def status(self) -> Status:
        with self._own_errors():
            packed = await self.handle.query(wire.STATUS_QUERY, result_type=RawValue)
        return wire.unpack(packed, Status)

    async def result(self) -> R:
        """Wait until the run ends or waits for a person, and return what `run` would.

        Raises:
            RunInterrupted: The run stopped short of an ending, and can be resumed.
        """
        closing = asyncio.create_task(self.handle.result())
        try:
            run = await self._paused_before(closing)
            if run is None:
                with self._own_errors():
                    run = wire.unpack(await closing, WorkflowResult).run or await self._read_run()
        finally:
            if not closing.cancel() and not closing.cancelled():
                closing.exception()  # so that asyncio does not report it as lost
        result: R = self._execution(run).result()
        return result

    async def send(self, command: object) -> None:
        """Send a command, such as `Approve`. A run that has closed is reopened for it.

        Raises `EventRefused`, and changes nothing, if the chart does not allow it now.
        """
        await self._send(command, None)

    async def resume(self, *, max_repeats: int | None = None) -> None:
        """Go on after an interruption, or from a pause that takes `Resume`.

        Args:
            max_repeats: A new allowance, for a run that has stopped.
        """
        if max_repeats is not None:
            _require_at_least("max_repeats", max_repeats, 0)
        if self._execution(await self._read_run()).awaits_resume:
            await self._send(Resume(), max_repeats)
        else:
            await self._reopen(None, max_repeats)

    async def export_log(self, path: StrPath) -> None:
        """Write the run's log so far to a new file, for `replay`, `show`, `fork` or `resume`."""
        segments: list[bytes] = []
        earlier: str | None = None
        while not segments or earlier is not None:
            lines, page = await self._read("log", earlier)
            segments.append(lines)
            earlier = page.previous
        header, *records = b"".join(reversed(segments)).splitlines()
        await asyncio.to_thread(_write_log, Path(path), header, records)

    async def _paused_before(self, closing: "asyncio.Task[RawValue]") -> Run | None:
        """The run at a pause, unless its workflow closes first. Only a query can tell."""
        if self._kind is not None and not _can_pause(self._kind):
            return None
        seconds = _FIRST_POLL_SECONDS
        while True:
            polling = asyncio.create_task(self._poll_for_pause(seconds))
            try:
                await asyncio.wait([closing, polling], return_when=asyncio.FIRST_COMPLETED)
            finally:
                polling.cancel()
            if closing.done():
                return None
            if (run := polling.result()) is not None:
                return run
            seconds = min(seconds * 1.5, _LONGEST_POLL_SECONDS)

    async def _poll_for_pause(self, after_seconds: float) -> Run | None:
        await asyncio.sleep(after_seconds)
        try:
            rest = (await self.status()).rest
            if rest is None or rest.kind is not StateKind.PAUSE:
                return None
            run = await self._read_run()
        except (RPCError, LoopchartError):  # no worker is up, or the workflow is about to fail
            return None
        return None if self._execution(run).rest() is None else run

    async def _send(self, event: object, max_repeats: int | None) -> None:
        self._kind = kind = self._kind or self._registry.find((await self.status()).machine)
        name = kind.blueprint.event_names.get(type(event))
        if name is None:
            raise EventRefused(f"{event!r:.80} is not an event of {kind.name}")
        payload = round_trip(event)[1]
        wire.require_fit(len(payload), f"the command {name!r}", wire.KEEP_ELSEWHERE)
        while True:
            with self._own_errors():
                try:
                    await self.handle.execute_update(name, wire.pack(payload))
                    return
                except RPCError as error:
                    if error.status is not RPCStatusCode.NOT_FOUND:
                        raise
            if await self._reopen((event, Command(name, payload)), max_repeats):
                return

    async def _reopen(self, sent: tuple[object, Command] | None, max_repeats: int | None) -> bool:
        """Go on from the closed workflow run in a new one. Returns False if one is open."""
        with self._own_errors():
            closed = await self.handle.describe()
        if closed.status in _OPEN:
            return False
        run = await self._read_run(closed.run_id)
        execution = self._execution(run)
        if sent is not None:
            event, run.command = sent
            execution.advance(event, SYSTEM_CLOCK.now_ms())  # a refusal starts nothing
        elif execution.rest() is not None and closed.status is WorkflowExecutionStatus.COMPLETED:
            return True
        run.reopened = True
        run.max_repeats = run.max_repeats if max_repeats is None else max_repeats
        packed = wire.pack(run)
        wire.require_fit(
            wire.size_of(packed), "the state to reopen the run with", wire.GO_ON_LOCALLY
        )
        if (await self.handle.describe()).run_id != closed.run_id:
            return False
        try:
            await self._client.start_workflow(
                wire.WORKFLOW, packed, id=self.id, task_queue=closed.task_queue
            )
        except WorkflowAlreadyStartedError:
            return False
        return True

    async def _read_run(self, workflow_run: str | None = None) -> Run:
        return msgspec.json.decode((await self._read("run", workflow_run))[0], type=Run)

    async def _read(
        self, what: Literal["log", "run"], workflow_run: str | None
    ) -> tuple[bytes, Page]:
        first = await self._page(Read(what, 0), workflow_run)
        data = bytearray(first.data)
        while len(data) < first.size:
            page = await self._page(Read(what, len(data)), first.workflow_run)
            if what == "run" and page.records != first.records:  # whereas a log only grows
                return await self._read(what, workflow_run)
            data += page.data
        return bytes(data[: first.size]), first

    async def _page(self, request: Read, workflow_run: str | None) -> Page:
        with self._own_errors(workflow_run):
            packed = await self._handle(workflow_run).query(
                wire.READ_QUERY, wire.pack(request), result_type=RawValue
            )
        return wire.unpack(packed, Page)

    def _handle(self, workflow_run: str | None) -> Handle:
        return self._client.get_workflow_handle(self.id, run_id=workflow_run, result_type=RawValue)

    def _execution(self, run: Run) -> Execution[Any]:
        assert run.state is not None
        return Freezer(self._registry, run).thaw(run.state)

    @contextmanager
    def _own_errors(self, workflow_run: str | None = None) -> Iterator[None]:
        try:
            yield
        except (WorkflowFailureError, WorkflowUpdateFailedError) as error:
            if isinstance(error.cause, ApplicationError):
                raise wire.from_failure(error.cause) from None
            raise RunInterrupted(f"the workflow {self.id!r} was stopped: {error.cause}") from None
        except WorkflowQueryFailedError as error:
            raise LoopchartError(error.message) from None
        except RPCError as error:
            if error.status is not RPCStatusCode.NOT_FOUND:
                raise
            if workflow_run is None:
                raise ConfigError(f"Temporal has no workflow {self.id!r}") from None
            raise LogError(
                f"a part of the log of {self.id!r} is gone: Temporal no longer has the workflow "
                f"run {workflow_run}, as happens after the namespace's retention period"
            ) from None


def _can_pause(kind: type[Machine[Any]]) -> bool:
    own_rests = kind.rest is not Machine.rest and not kind.__module__.startswith("loopchart.")
    charts = kind.blueprint.outlines
    return own_rests or any(StateKind.PAUSE in chart.states.values() for chart in charts)


def _require_at_least(name: str, value: object, least: int) -> None:
    if type(value) is not int or value < least:
        raise ConfigError(f"{name} must be a whole number, {least} or more, not {value!r:.80}")


def _write_log(path: Path, header: bytes, records: list[bytes]) -> None:
    writer = LogWriter.start(path, msgspec.json.decode(header, type=Header), fsync=True)
    try:
        for record in records:
            writer.queue(msgspec.Raw(record))  # type: ignore[arg-type]
        writer.commit()
    finally:
        writer.close()
