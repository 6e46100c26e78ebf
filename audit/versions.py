"""Reads what an older version of a machine recorded in today's terms."""

from collections.abc import Iterable, Mapping, Sequence
from copy import deepcopy
from typing import Any, Self

from attrs import frozen

from loopchart.audit.errors import LogError
from loopchart.engine import Machine, Migration
from loopchart.engine.migration import Convert
from loopchart.engine.table import Rule


def version_of(kind: type[Machine[Any]]) -> int:
    """A machine may have a field called `version`, which is none of our business."""
    return kind.version if type(kind.version) is int else 1


def versions_of(machine: Machine[Any]) -> dict[str, int]:
    """By name, of the machine and of those that it can nest."""
    machines = (machine, *(each for _, each in machine.nested()))
    return {each.name: version_of(type(each)) for each in machines}


@frozen
class Translation:
    """The migrations from a recorded version to today's, oldest first. It may have none."""

    migrations: tuple[Migration, ...] = ()

    @classmethod
    def of(cls, kind: type[Machine[Any]], versions: Mapping[str, int], log: object) -> Self:
        """Raises `LogError` if today's class cannot read the version that `versions` names."""
        recorded, today = versions.get(kind.name, 1), version_of(kind)
        problem = f"{log} was written by version {recorded} of {kind.name}, and this is version"
        if recorded > today:
            raise LogError(f"{problem} {today}; open it with the newer code")
        for version in range(recorded, today):
            if not isinstance(kind.migrations, Mapping) or version not in kind.migrations:
                raise LogError(
                    f"{problem} {today}, which has no migration from {version}; give "
                    f"{kind.__name__} `migrations = {{{version}: Migration(...)}}`"
                )
        return cls(tuple(kind.migrations[version] for version in range(recorded, today)))

    def __bool__(self) -> bool:
        return bool(self.migrations)

    def states(self, name: str) -> tuple[str, ...]:
        names: tuple[str, ...] = (name,)
        for each in self.migrations:
            names = _renamed_states(names, each)
        return names

    def event(self, name: str, payload: Any = None) -> tuple[str, Any]:
        for each in self.migrations:
            if payload is not None:
                payload = _converted(payload, [each.payloads.get(name)])
            name = each.events.get(name, name)
        return name, payload

    def call(self, actor: str, args: Any) -> tuple[str, Any]:
        for each in self.migrations:
            args = _converted(args, [each.arguments.get(actor)])
            actor = each.actors.get(actor, actor)
        return actor, args

    def config(self, data: Any) -> Any:
        return _converted(data, (each.config for each in self.migrations))

    def result(self, data: Any) -> Any:
        return _converted(data, (each.result for each in self.migrations))

    def actions(self, source: str, event: str, target: str) -> Sequence[Rule] | None:
        """Those that a migration gives for this recorded transition, in place of the chart's."""
        sources: tuple[str, ...] = (source,)
        targets: tuple[str, ...] = (target,)
        for each in self.migrations:
            for (start, name, end), actions in each.transitions.items():
                if start in sources and name == event and end in targets:
                    return actions
            sources, targets = _renamed_states(sources, each), _renamed_states(targets, each)
            event = each.events.get(event, event)
        return None


def _renamed_states(names: tuple[str, ...], migration: Migration) -> tuple[str, ...]:
    renamed = (migration.states.get(name, name) for name in names)
    return tuple(name for each in renamed for name in ((each,) if isinstance(each, str) else each))


def _converted(data: Any, converters: Iterable[Convert | None]) -> Any:
    for convert in filter(None, converters):
        data = convert(deepcopy(data))  # so that it may change its argument
    return data
