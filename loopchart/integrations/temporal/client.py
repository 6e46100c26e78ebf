"""Starts a run on Temporal, and looks after it from any process."""

import asyncio
import zlib
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, Generic, TypeVar

from msgspec import Raw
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

from loopchart.audit.codec import Codec
from loopchart.audit.errors import LogError
from loopchart.audit.log_file import LogFile
from loopchart.catalog import MachineClasses
from loopchart.engine import Machine, Resume, StateKind
from loopchart.engine.clock import SYSTEM_CLOCK
from loopchart.engine.errors import ConfigError, EventRefused, LoopchartError, RunInterrupted
from loopchart.engine.execution import Execution
from loopchart.engine.machine import classes_of
from loopchart.engine.records import Sender
from loopchart.engine.session import DEFAULT_MAX_REPEATS
from loopchart.integrations.temporal import wire
from loopchart.integrations.temporal.deployment import Deployment
from loopchart.integrations.temporal.wire import (
    ErrorInfo,
    Handover,
    LogPage,
    RunOptions,
    SentCommand,
    Status,
    WorkflowInput,
    WorkflowOutput,
)
from loopchart.runs.sending import new_sender
from loopchart.sessions import StrPath, new_run_id, require_machine

R = TypeVar("R")
Handle = WorkflowHandle[Any, RawValue]

_LONGEST_POLL_SECONDS = 10
_OPEN = (WorkflowExecutionStatus.RUNNING, WorkflowExecutionStatus.CONTINUED_AS_NEW)


async def start(
    client: Client,
    machine: Machine[R],
    /,
    *,
    task_queue: str,
    id: str | None = None,
    types: Iterable[type] = (),
    max_repeats: int = DEFAULT_MAX_REPEATS,
    heartbeat_timeout_ms: int = RunOptions().heartbeat_timeout_ms,
) -> "TemporalRun[R]":
    """Start a machine as a workflow, on a queue whose workers have the `LoopchartPlugin`.

    Args:
        id: The workflow's id, which must be new. By default it is random.
        types: Your classes that the run's values are of, with which to read its result.
        max_repeats: How often one interrupted call may be made again.
        heartbeat_timeout_ms: How long a worker may be silent before it counts as lost.
    """
    require_machine(machine)
    _require_at_least("max_repeats", max_repeats, 0)
    _require_at_least("heartbeat_timeout_ms", heartbeat_timeout_ms, 3000)
    config = Codec().round_trip_machine(machine)[1]
    wire.require_fit(len(config), f"the configuration of {machine.name}", wire.KEEP_ELSEWHERE)
    given = WorkflowInput(machine.name, config, RunOptions(max_repeats, heartbeat_timeout_ms))
    id = id or f"{machine.name}-{new_run_id()}"
    run = TemporalRun[R](client, id, machine=classes_of(machine).values(), types=types)
    run._kind = type(machine)
    try:
        await client.start_workflow(
            wire.WORKFLOW,
            wire.pack(given),
            id=id,
            task_queue=task_queue,
            id_reuse_policy=WorkflowIDReusePolicy.REJECT_DUPLICATE,
        )
    except WorkflowAlreadyStartedError:
        raise ConfigError(f"the workflow {id!r} exists already; choose another id") from None
    return run


class TemporalRun(Generic[R]):
    """A run by its workflow's id. `machine` and `types` are as for `replay`."""

    def __init__(
        self, client: Client, id: str, *, machine: MachineClasses = None, types: Iterable[type] = ()
    ) -> None:
        self.id = id
        self._client = client
        self._deployment = Deployment(machine, types, {})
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
            LogError: This code, or the workers', cannot take the run's log.
        """
        closing = asyncio.create_task(self.handle.result())
        pausing = asyncio.create_task(self._paused())
        try:
            await asyncio.wait([closing, pausing], return_when=asyncio.FIRST_COMPLETED)
            if not closing.done():
                run = pausing.result()
            else:
                with self._own_errors():
                    page = wire.unpack(closing.result(), WorkflowOutput).first_page
                run = await self._restore(page)
        finally:
            for task in (closing, pausing):
                if not task.cancel() and not task.cancelled():
                    task.exception()  # so that asyncio does not report it as lost
        result: R = run.result()
        return result

    async def send(
        self, command: object, *, by: str | None = None, comment: str | None = None
    ) -> None:
        """Send a command, such as `Approve`. A run that has closed is reopened for it.

        The log keeps `by`, which is by default this process's user, and the `comment`. Raises
        `EventRefused`, and changes nothing, if the chart does not allow it now.
        """
        await self._send(command, None, new_sender(by, comment))

    async def resume(self, *, max_repeats: int | None = None) -> None:
        """Go on after an interruption or a block, or from a pause that takes `Resume`.

        Args:
            max_repeats: A new allowance, for a run that has stopped.
        """
        if max_repeats is not None:
            _require_at_least("max_repeats", max_repeats, 0)
        if (await self._restore(await self._page(None, 0))).awaits_resume:
            await self._send(Resume(), max_repeats, new_sender())
        elif not await self._reopen(None, max_repeats):
            with suppress(RPCError):  # it has closed meanwhile
                await self.handle.signal(wire.RETRY_SIGNAL)

    async def export_log(self, path: StrPath) -> None:
        """Write the run's log so far to a new file, for `replay`, `show`, `fork` or `resume`."""
        log = await self._log(await self._page(None, 0))
        (await asyncio.to_thread(LogFile.create, Path(path), [log], sync=True)).close()

    async def _paused(self) -> Execution[Any]:
        """The run when it next waits for a person. Only a query can tell."""
        seconds = 0.2 if self._kind is None or _can_pause(self._kind) else 5.0
        while True:
            await asyncio.sleep(seconds)
            seconds = min(seconds * 1.5, _LONGEST_POLL_SECONDS)
            try:
                status = await self.status()
            except (RPCError, LoopchartError):  # no worker is up, or the workflow is about to fail
                continue
            if status.blocked is not None:
                raise LogError(f"the run waits for workers that can take it: {status.blocked}")
            if status.rest is not None and status.rest.kind is StateKind.PAUSE:
                with suppress(RPCError):
                    if (run := await self._restore(await self._page(None, 0))).rest() is not None:
                        return run

    async def _send(self, event: object, max_repeats: int | None, sender: Sender) -> None:
        self._kind = kind = self._kind or self._deployment.find((await self.status()).machine)
        name = kind.compiled.event_names.get(type(event))
        if name is None:
            raise EventRefused(f"{event!r:.80} is not an event of {kind.name}")
        payload = Codec().round_trip(event)[1]
        wire.require_fit(len(payload), f"the command {name!r}", wire.KEEP_ELSEWHERE)
        while True:
            with self._own_errors():
                try:
                    await self.handle.execute_update(
                        name, args=[wire.pack(payload), wire.pack(sender)]
                    )
                    return
                except RPCError as error:
                    if error.status is not RPCStatusCode.NOT_FOUND:
                        raise
            if await self._reopen((event, SentCommand(name, payload, sender)), max_repeats):
                return

    async def _reopen(self, sent: tuple[object, SentCommand] | None, repeats: int | None) -> bool:
        """Go on from the closed workflow run in a new one. Returns False if one is open."""
        with self._own_errors():
            closed = await self.handle.describe()
        if closed.status in _OPEN:
            return False
        page, status = await self._page(closed.run_id, 0), await self.status()
        run = await self._restore(page)
        if sent is not None:
            run.advance(sent[0], SYSTEM_CLOCK.now_ms())  # a refusal starts nothing
        elif run.rest() is not None and closed.status is WorkflowExecutionStatus.COMPLETED:
            return True
        status.pending, status.rest, status.blocked = [], None, None
        handover = Handover(page, status, {}, True, sent[1] if sent else None)
        page.options.max_repeats = page.options.max_repeats if repeats is None else repeats
        given = WorkflowInput(status.machine, Raw(b"null"), page.options, handover)
        packed = wire.pack(given, compress=True)
        wire.require_fit(wire.size_of(packed), "reopening the run", wire.GO_ON_LOCALLY)
        if page.size > wire.MAX_CARRIED_BYTES:
            raise wire.PayloadTooLarge(f"the log is too long to reopen; {wire.GO_ON_LOCALLY}")
        if (await self.handle.describe()).run_id != closed.run_id:
            return False
        try:
            await self._client.start_workflow(
                wire.WORKFLOW, packed, id=self.id, task_queue=closed.task_queue
            )
        except WorkflowAlreadyStartedError:
            return False
        return True

    async def _restore(self, first_page: LogPage) -> Execution[Any]:
        log = await self._log(first_page)
        return (await asyncio.to_thread(self._deployment.restore, self.id, log))[0]

    async def _log(self, first_page: LogPage) -> bytes:
        log = bytearray(zlib.decompress(first_page.data))
        while len(log) < first_page.size:
            log += zlib.decompress((await self._page(first_page.workflow_run, len(log))).data)
        if not log:
            raise LogError(f"the workflow {self.id!r} has no log: its run never started")
        return bytes(log[: first_page.size])

    async def _page(self, workflow_run: str | None, offset: int) -> LogPage:
        with self._own_errors():
            packed = await self._handle(workflow_run).query(
                wire.LOG_QUERY, wire.pack(offset), result_type=RawValue
            )
        return wire.unpack(packed, LogPage)

    def _handle(self, workflow_run: str | None) -> Handle:
        return self._client.get_workflow_handle(self.id, run_id=workflow_run, result_type=RawValue)

    @contextmanager
    def _own_errors(self) -> Iterator[None]:
        try:
            yield
        except (WorkflowFailureError, WorkflowUpdateFailedError) as error:
            if isinstance(cause := error.cause, ApplicationError):
                raise ErrorInfo(cause.type, cause.message, list(cause.details)).error() from None
            raise RunInterrupted(f"the workflow {self.id!r} was stopped: {cause}") from None
        except WorkflowQueryFailedError as error:
            raise LoopchartError(error.message) from None
        except RPCError as error:
            if error.status is not RPCStatusCode.NOT_FOUND:
                raise
            raise ConfigError(f"Temporal has no workflow {self.id!r}") from None


def _can_pause(kind: type[Machine[Any]]) -> bool:
    own_rests = kind.rest is not Machine.rest and not kind.__module__.startswith("loopchart.")
    charts = kind.compiled.outlines
    return own_rests or any(StateKind.PAUSE in chart.states.values() for chart in charts)


def _require_at_least(name: str, value: object, least: int) -> None:
    if type(value) is not int or value < least:
        raise ConfigError(f"{name} must be a whole number, {least} or more, not {value!r:.80}")
