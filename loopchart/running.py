"""Drives a run with injected actors: to its end, or one step at a time; sync or async."""

from collections.abc import AsyncGenerator, Generator, Iterable
from typing import Any

from typing_extensions import TypeVar

from loopchart.catalog import MachineClasses
from loopchart.engine import Machine, Resume, Step
from loopchart.engine.actors import Actors
from loopchart.engine.blocking_driver import BlockingDriver
from loopchart.engine.cancel import CancelToken
from loopchart.engine.clock import SYSTEM_CLOCK, Clock
from loopchart.engine.driver import Driver, StreamingDriver
from loopchart.engine.errors import ConfigError
from loopchart.engine.listener import Listener
from loopchart.engine.session import DEFAULT_MAX_REPEATS
from loopchart.engine.streaming import Chunk
from loopchart.sessions import (
    StrPath,
    new_session,
    require_clock,
    require_machine,
    with_actors_defaults,
)
from loopchart.stepper import Stepper

R = TypeVar("R", default=Any)
D = TypeVar("D", bound=Driver)


def _open_driver(
    kind: type[D],
    subject: Machine[Any] | Stepper[Any],
    actors: dict[str, Any],
    cancel: CancelToken | None,
    log: StrPath | None = None,
    fsync: bool = True,
    clock: Clock = SYSTEM_CLOCK,
    listeners: Iterable[Listener] = (),
    iterating: bool = False,
    max_repeats: int = DEFAULT_MAX_REPEATS,
    command: object = None,
) -> D:
    """Everything is checked before a log is created or written to."""
    if cancel is not None and not isinstance(cancel, CancelToken):
        raise ConfigError(f"cancel must be a CancelToken, not {cancel!r:.80}")
    if isinstance(subject, Stepper):
        if log is not None or not fsync or listeners or clock is not SYSTEM_CLOCK:
            raise ConfigError("give log, fsync, clock and listeners to the Stepper itself")
        session = subject._session
        bound = Actors(subject.machine, actors, session.clock)
    else:
        require_machine(subject)
        require_clock(clock)
        subject = with_actors_defaults(subject, actors)
        bound = Actors(subject, actors, clock)
        session = new_session(subject, log, fsync, clock, listeners)
    driver = kind(session, bound, cancel, iterating, owns_session=not isinstance(subject, Stepper))
    driver.open(max_repeats, command)
    return driver


def _run_to_rest(driver: BlockingDriver) -> Any:
    try:
        while True:
            driver.advance_blocking()
            with driver.session.lock:
                if driver.is_done:
                    return driver.result()
    finally:
        driver.close_blocking()


async def _arun_to_rest(driver: Driver) -> Any:
    try:
        while True:
            await driver.advance()
            with driver.session.lock:
                if driver.is_done:
                    return driver.result()
    finally:
        driver.release()


def run(
    machine: Machine[R] | Stepper[R],
    /,
    *,
    log: StrPath | None = None,
    fsync: bool = True,
    clock: Clock = SYSTEM_CLOCK,
    listeners: Iterable[Listener] = (),
    cancel: CancelToken | None = None,
    **actors: Any,
) -> R:
    """Run a machine until it ends or waits for a person, and return its result.

    Args:
        machine: What to run, or a `Stepper` to drive on from where it stands.
        log: Where to write the run's log. The file must be new.
        fsync: Whether each record is synced to disk before its calls start.
        cancel: Cancelling it ends the run if its chart can end that way, and else interrupts it.
        **actors: The machine's actors by name, each a sync or async callable.

    Raises:
        RunInterrupted: The run stopped short of an ending, and can be resumed.
    """
    driver = _open_driver(BlockingDriver, machine, actors, cancel, log, fsync, clock, listeners)
    result: R = _run_to_rest(driver)
    return result


async def arun(
    machine: Machine[R] | Stepper[R],
    /,
    *,
    log: StrPath | None = None,
    fsync: bool = True,
    clock: Clock = SYSTEM_CLOCK,
    listeners: Iterable[Listener] = (),
    cancel: CancelToken | None = None,
    **actors: Any,
) -> R:
    """Like `run`. Sync actors get threads, and cancelling the task interrupts the run."""
    driver = _open_driver(Driver, machine, actors, cancel, log, fsync, clock, listeners)
    result: R = await _arun_to_rest(driver)
    return result


def steps(
    machine: Machine[Any] | Stepper[Any], /, *, cancel: CancelToken | None = None, **actors: Any
) -> Generator[Step, None, None]:
    """Yield each step as it is taken. No new call starts until the next step is asked for.

    For a log, a clock, the state or the result, pass a `Stepper`.
    """
    driver = _open_driver(BlockingDriver, machine, actors, cancel, iterating=True)
    try:
        while True:
            driver.advance_blocking()
            if not (taken := driver.hand_over()) and driver.is_done:
                break
            yield from taken
        driver.raise_failure()
    finally:
        driver.close_blocking()


def asteps(
    machine: Machine[Any] | Stepper[Any], /, *, cancel: CancelToken | None = None, **actors: Any
) -> AsyncGenerator[Step, None]:
    """Like `steps`. To stop early with calls in flight, wrap it in `contextlib.aclosing`."""
    return _aiterate(Driver, machine, cancel, actors)


def astream(
    machine: Machine[Any] | Stepper[Any], /, *, cancel: CancelToken | None = None, **actors: Any
) -> AsyncGenerator[Step | Chunk, None]:
    """Like `asteps`, with the chunks that actors emit in their places among the steps."""
    return _aiterate(StreamingDriver, machine, cancel, actors)


async def _aiterate(
    kind: type[Driver],
    machine: Machine[Any] | Stepper[Any],
    cancel: CancelToken | None,
    actors: dict[str, Any],
) -> AsyncGenerator[Any, None]:
    driver = _open_driver(kind, machine, actors, cancel, iterating=True)
    try:
        while True:
            await driver.advance()
            if not (taken := driver.hand_over()) and driver.is_done:
                break
            for step in taken:
                yield step
        driver.raise_failure()
    finally:
        await driver.close()


def resume(
    log: StrPath,
    command: object = None,
    /,
    *,
    machine: MachineClasses[R] = None,
    types: Iterable[type] = (),
    max_repeats: int = DEFAULT_MAX_REPEATS,
    fsync: bool = True,
    clock: Clock = SYSTEM_CLOCK,
    listeners: Iterable[Listener] = (),
    cancel: CancelToken | None = None,
    **actors: Any,
) -> R:
    """Go on with a stored run. No recorded outcome is asked for again.

    A finished run returns its result, and its log stays as it is.

    Args:
        command: An event to send first, such as `Extend({"max_iterations": 20})`.
        machine: The run's class, if it is not built in.
        types: Your classes that its values are of, unless an annotation leads to them.
        max_repeats: How often one interrupted call may be made again.
    """
    with Stepper.open(
        log, machine=machine, types=types, fsync=fsync, clock=clock, listeners=listeners
    ) as held:
        driver = _reopen(BlockingDriver, held, command, max_repeats, cancel, actors)
        return held.result if driver is None else _run_to_rest(driver)


async def aresume(
    log: StrPath,
    command: object = None,
    /,
    *,
    machine: MachineClasses[R] = None,
    types: Iterable[type] = (),
    max_repeats: int = DEFAULT_MAX_REPEATS,
    fsync: bool = True,
    clock: Clock = SYSTEM_CLOCK,
    listeners: Iterable[Listener] = (),
    cancel: CancelToken | None = None,
    **actors: Any,
) -> R:
    """Like `resume`, as `arun` is like `run`."""
    with Stepper.open(
        log, machine=machine, types=types, fsync=fsync, clock=clock, listeners=listeners
    ) as held:
        return await carry_on(held, command, max_repeats, cancel, actors)


async def carry_on(
    held: Stepper[R],
    command: object,
    max_repeats: int,
    cancel: CancelToken | None,
    actors: dict[str, Any],
) -> R:
    """`aresume` for a run that is open already."""
    driver = _reopen(Driver, held, command, max_repeats, cancel, actors)
    return held.result if driver is None else await _arun_to_rest(driver)


def _reopen(
    kind: type[D],
    held: Stepper[Any],
    command: object,
    max_repeats: int,
    cancel: CancelToken | None,
    actors: dict[str, Any],
) -> D | None:
    """None if the run has nothing to go on with."""
    if command is None and held._execution.awaits_resume:
        command = Resume()
    if command is None and held.rest is not None:
        return None
    return _open_driver(kind, held, actors, cancel, max_repeats=max_repeats, command=command)
