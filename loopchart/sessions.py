"""Opens a run, new or stored, with its log and listeners."""

import os
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import cache
from pathlib import Path
from pkgutil import resolve_name
from typing import Any

from loopchart.audit.mirror import mirror_if_wanted
from loopchart.catalog import MachineClasses, machine_finder, require_own_names
from loopchart.engine.clock import Clock
from loopchart.engine.errors import ConfigError
from loopchart.engine.execution import Execution
from loopchart.engine.listener import Listener
from loopchart.engine.machine import Machine, Result_co, classes_of
from loopchart.engine.session import Session

StrPath = str | os.PathLike[str]

_OPTIONS = {"cancel", "clock", "fsync", "listeners", "log", "machine", "max_repeats", "types"}
_OWN_LISTENERS = {
    "goal": "loopchart.loops.outcomes:outcome_log_if_wanted",
    "validator": "loopchart.loops.retry_file:retry_file_if_wanted",
}
"""Machines are pure, so what one must do to the world is a listener, attached here by its name.

Each function takes a run's machines of that kind, and gives one listener for them all, or None.
"""


class ActorWithDefaults(ABC):
    """An actor that fills in settings which a new run's machine has left open."""

    @abstractmethod
    def with_defaults(self, machine: Machine[Any], actor: str, node_id: str | None) -> Machine[Any]:
        """The machine to run, if this is its `actor`: for that one node, or for all."""


def with_actors_defaults(machine: Machine[Any], actors: Mapping[str, Any]) -> Machine[Any]:
    for name, given in actors.items():
        for node_id, actor in given.items() if isinstance(given, dict) else [(None, given)]:
            if isinstance(actor, ActorWithDefaults):
                machine = actor.with_defaults(machine, name, node_id)
    return machine


def new_run_id() -> str:
    return os.urandom(8).hex()


def require_machine(machine: object) -> None:
    if not isinstance(machine, Machine):
        raise ConfigError(f"expected a machine, such as AutoLoop(...), not {machine!r:.80}")
    if not hasattr(machine, "compiled"):
        raise ConfigError(f"{machine.name} has no `chart`; its chart's class must have that name")
    for name in machine.compiled.actors.keys() & _OPTIONS:
        raise ConfigError(
            f"{machine.name} has an actor {name!r}, which is also an option of `run` or `resume`; "
            'give its action another name, or mark it with @calls("another")'
        )


def require_clock(clock: object) -> None:
    if not isinstance(clock, Clock):
        raise ConfigError(f"clock must be a Clock, such as VirtualClock(), not {clock!r:.80}")


def new_session(
    machine: Machine[Result_co],
    log: StrPath | None,
    fsync: bool,
    clock: Clock,
    listeners: Iterable[Listener],
    meta: dict[str, Any] | None = None,
    run_id: str | None = None,
) -> Session[Result_co]:
    run_id = run_id or new_run_id()
    audience = _audience(machine, listeners)
    if log is None:
        return Session(Execution(machine, run_id), clock, None, audience)
    # Imported here, so that a run with no log never loads the serialisers.
    from loopchart.audit.codec import Codec
    from loopchart.audit.writer import LogWriter

    require_own_names(classes_of(machine).values())
    writer = LogWriter(Path(log), fsync, Codec())
    return Session(writer.start(machine, run_id, clock.now_ms(), meta), clock, writer, audience)


def stored_session(
    log: StrPath,
    machine: MachineClasses,
    fsync: bool,
    clock: Clock,
    listeners: Iterable[Listener],
    types: Iterable[type] = (),
) -> Session[Any]:
    from loopchart.audit.codec import Codec
    from loopchart.audit.reader import LogReader
    from loopchart.audit.restore import restore
    from loopchart.audit.writer import LogWriter

    with LogReader(log) as reader:  # first, so that a missing file is not called unwritable
        codec = Codec(types, machine_finder(machine, reader.header.loopchart))
    writer = LogWriter(Path(log), fsync, codec)
    writer.lock()
    try:
        with LogReader(log) as reader:
            execution = restore(reader, codec)
            writer.continue_after(reader, execution)
        audience = _audience(execution.machine, listeners)
    except BaseException:
        writer.close()
        raise
    return Session(execution, clock, writer, audience, restored=True)


def _audience(machine: Machine[Any], listeners: Iterable[Listener]) -> Sequence[Listener]:
    audience = tuple(listeners)
    for listener in audience:
        if not isinstance(listener, Listener):
            raise ConfigError(f"a listener must derive from Listener, unlike {listener!r:.80}")
    if (mirror := mirror_if_wanted()) is not None:
        audience += (mirror,)
    served: dict[Callable[..., Listener | None], list[Machine[Any]]] = {}
    for _, each in ((None, machine), *machine.nested()):
        kind: type = type(each)
        if (attach := _attacher(kind)) is not None:
            served.setdefault(attach, []).append(each)
    for attach in served:
        if (own := attach(served[attach])) is not None:
            audience += (own,)
    return audience


@cache
def _attacher(kind: type) -> Callable[..., Listener | None] | None:
    for base in kind.__mro__:
        name = vars(base).get("name")
        # A user's own machine may have the same name as a built-in one.
        if name in _OWN_LISTENERS and base.__module__.startswith("loopchart."):
            attach: Callable[..., Listener | None] = resolve_name(_OWN_LISTENERS[name])
            return attach
    return None
