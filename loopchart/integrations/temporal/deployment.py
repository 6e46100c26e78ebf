"""The code that one side of a run has: machines, the classes of their values, and actors."""

from collections.abc import Iterable, Mapping
from typing import Any

import msgspec

from loopchart.audit.codec import Codec
from loopchart.audit.reader import LogReader
from loopchart.audit.recorder import Recorder
from loopchart.audit.restore import restore
from loopchart.catalog import BUILT_IN, MachineClasses, machine_finder, own_machines
from loopchart.engine import SLEEP, Machine
from loopchart.engine.actors import Actors
from loopchart.engine.clock import SYSTEM_CLOCK
from loopchart.engine.errors import ConfigError, EventRefused, suggest
from loopchart.engine.execution import Execution
from loopchart.integrations.temporal.wire import SentCommand


class Deployment:
    """A worker's or a client's. The built-in machines are always part of it."""

    def __init__(
        self, own: MachineClasses, types: Iterable[type], actors: Mapping[str, Any]
    ) -> None:
        named = own_machines(own)
        find = machine_finder(named.values())
        self._machines = {name: find(name) for name in (*BUILT_IN, *named)}
        self._types = [types] if isinstance(types, type) else list(types)
        self.codec()  # which refuses what is no class
        self.actors = actors
        known = _actor_names(self._machines.values())
        for name in actors:
            if name == SLEEP:
                raise ConfigError("waits are Temporal's own timers, so sleep= cannot be given")
            if name not in known:
                raise ConfigError(
                    f"no registered machine has an actor {name!r}{suggest(name, known)}; "
                    f"they take: {', '.join(sorted(known))}"
                )

    def find(self, name: str) -> type[Machine[Any]]:
        if name not in self._machines:
            raise ConfigError(
                f"the machine {name!r} is not registered; pass its class as machine= to "
                "LoopchartPlugin and to TemporalRun"
            )
        return self._machines[name]

    def codec(self) -> Codec:
        return Codec(self._types, self.find)

    def require_actors(self, machine: Machine[Any]) -> None:
        wanted = _actor_names([machine, *(inner for _, inner in machine.nested())])
        Actors(machine, {n: each for n, each in self.actors.items() if n in wanted}, SYSTEM_CLOCK)

    def restore(self, workflow_id: str, log: bytes) -> tuple[Execution[Any], Recorder]:
        """The run as its log leaves it, and a recorder that goes on from there."""
        recorder = Recorder(self.codec())
        with LogReader(f"workflow {workflow_id}", log) as reader:
            run = restore(reader, recorder.codec)
            recorder.continue_after(reader, run)
        return run, recorder


def event_of(command: SentCommand, machine: Machine[Any], codec: Codec) -> object:
    name, kinds = command.event, machine.compiled.event_types
    if name not in kinds:
        raise EventRefused(f"{machine.name} has no event {name!r}{suggest(name, kinds)}")
    try:
        return codec.load(msgspec.json.decode(command.payload), kinds[name])
    except ValueError as error:
        raise EventRefused(f"the payload of {name!r} is wrong: {error}") from None


def _actor_names(machines: Iterable[Machine[Any] | type[Machine[Any]]]) -> set[str]:
    return {name for machine in machines for name in machine.actors}
