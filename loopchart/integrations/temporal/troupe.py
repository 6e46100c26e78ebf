"""What a worker has to offer: machines, and the actors of them all."""

from collections.abc import Iterable, Mapping
from typing import Any

from attrs import frozen

from loopchart.engine import SLEEP, Machine
from loopchart.engine.actors import Actors
from loopchart.engine.clock import SYSTEM_CLOCK
from loopchart.engine.errors import ConfigError, suggest
from loopchart.integrations.temporal.registry import Registry

TROUPE = "loopchart.troupe"
"""The name of the function through which the workflow, in its sandbox, gets its worker's."""


@frozen
class Troupe:
    registry: Registry
    actors: Mapping[str, Any]

    def __attrs_post_init__(self) -> None:
        known = _actor_names(self.registry.machines.values())
        for name in self.actors:
            if name == SLEEP:
                raise ConfigError("waits are Temporal's own timers, so sleep= cannot be given")
            if name not in known:
                raise ConfigError(
                    f"no registered machine has an actor {name!r}{suggest(name, known)}; "
                    f"they take: {', '.join(sorted(known))}"
                )

    def cast(self, machine: Machine[Any]) -> Actors:
        """Raises `ConfigError` if an actor that the machine needs is missing."""
        wanted = _actor_names([machine, *(inner for _, inner in machine.nested())])
        actors = {name: actor for name, actor in self.actors.items() if name in wanted}
        return Actors(machine, actors, SYSTEM_CLOCK)


def _actor_names(machines: Iterable[Machine[Any] | type[Machine[Any]]]) -> set[str]:
    return {name for machine in machines for name in machine.actors}
