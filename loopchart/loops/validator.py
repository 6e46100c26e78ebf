"""The validator loop in one call."""

from collections.abc import Awaitable, Callable, Mapping
from inspect import isawaitable
from typing import Any

from loopchart.engine.active_call import current_call
from loopchart.engine.errors import RunInterrupted, describe_error
from loopchart.machines.validator import (
    DEFAULT_SUBAGENT_TIMEOUT_MS,
    DEFAULT_VALIDATOR_RETRY_MAX,
    MAX_N_ROWS,
    Attest,
    Fault,
    FaultRow,
    Reject,
    Respawned,
    SpawnRequest,
    ValidatorLoop,
    ValidatorResult,
)
from loopchart.machines.validator.config import DEFAULT_WORKER_TIMEOUT_MS
from loopchart.machines.validator.values import Timestamp
from loopchart.running import arun
from loopchart.sessions import StrPath

Round = Attest | Reject | Fault
Respawn = Respawned | Fault | None


async def run_validator_max_n(
    worker_task_id: str,
    *,
    spawn_validator: Callable[[SpawnRequest], Round | Awaitable[Round]],
    respawn_worker: Callable[[str, Reject, int], Respawn | Awaitable[Respawn]],
    sleep: Callable[[int], object] | None = None,
    now: Callable[[], str] | None = None,
    validator_retry_max: int = DEFAULT_VALIDATOR_RETRY_MAX,
    project_root: StrPath | None = None,
    suppress_audit: bool = False,
    subagent_timeout_ms: int = DEFAULT_SUBAGENT_TIMEOUT_MS,
    worker_timeout_ms: int = DEFAULT_WORKER_TIMEOUT_MS,
    fault_table: Mapping[str, FaultRow] = MAX_N_ROWS,
    **options: Any,
) -> ValidatorResult:
    """`arun` for a `ValidatorLoop`; `options` are those of `arun`.

    Args:
        sleep: Waits out a backoff, given in milliseconds.
        now: Gives each audit row's timestamp. Timeouts go by the run's `clock` all the same.
    """
    loop = ValidatorLoop(
        worker_task_id,
        validator_retry_max,
        project_root=project_root,
        suppress_audit=suppress_audit,
        subagent_timeout_ms=subagent_timeout_ms,
        worker_timeout_ms=worker_timeout_ms,
        fault_table=fault_table,
    )
    if now is not None:
        spawn_validator = _stamped(spawn_validator, now)
        respawn_worker = _stamped(respawn_worker, now, unaudited=(type(None), Respawned))
    return await arun(
        loop, spawn_validator=spawn_validator, respawn_worker=respawn_worker, sleep=sleep, **options
    )


def _timestamp(now: Callable[[], str]) -> Timestamp:
    try:
        return Timestamp(now())
    except Exception as error:  # which would otherwise pass for a fault of the validator
        raise RunInterrupted(f"now() gave no timestamp: {describe_error(error)}") from error


def _stamped(
    actor: Callable[..., Any], now: Callable[[], str], unaudited: tuple[type, ...] = ()
) -> Callable[..., Any]:
    """The actor, reporting `now()` as it ends. That puts the time in the log, for replay."""

    def stamp(outcome: object) -> None:
        if not (isinstance(outcome, unaudited) or isawaitable(outcome)):
            current_call().report(_timestamp(now))

    async def finish(pending: Awaitable[object]) -> object:
        outcome: object = Fault
        try:
            return (outcome := await pending)
        finally:
            stamp(outcome)

    def call(*args: object) -> object:
        outcome: object = Fault  # what an exception amounts to
        try:
            outcome = actor(*args)
        finally:
            stamp(outcome)
        return finish(outcome) if isawaitable(outcome) else outcome

    return call
