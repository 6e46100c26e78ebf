"""The classes that one run's log may name. A name is looked up here, and never imported."""

import sys
from collections.abc import Callable, Iterable
from enum import Enum
from typing import Any

import attrs

from loopchart.audit.annotations import STANDARD_CLASSES, Declared, mentioned, name_of
from loopchart.audit.errors import Misfit, UnknownClass
from loopchart.engine import Machine
from loopchart.engine.errors import ConfigError

FindMachine = Callable[[str], type[Machine[Any]]]
"""Gives the class for a machine's name in a log, from among those that the caller allows."""

_OWN_MACHINES = "loopchart.machines."


class ClassNames:
    """Knows the classes that were named, those that were written, and those in annotations."""

    def __init__(self, types: Iterable[type], find_machine: FindMachine | None) -> None:
        self._known: dict[str, type] = dict(STANDARD_CLASSES)
        self._machines: dict[str, type[Machine[Any]]] = {}
        self._find_machine = find_machine or self._machines.__getitem__
        self._roots: list[type] = []
        self._reachable: set[type] | None = None
        for kind in [types] if isinstance(types, type | str | None) else types:
            if not isinstance(kind, type):
                raise ConfigError(f"types= takes classes, not {kind!r:.80}")
            if (other := self._known.setdefault(name_of(kind), kind)) is not kind:
                raise ConfigError(_two_classes(kind, other))
            self._roots.append(kind)

    def add_machine(self, machine: type[Machine[Any]]) -> None:
        """Know it, and the classes that its annotations lead to."""
        if machine.name not in self._machines:
            self._roots += [machine, machine.context, *machine.compiled.event_types.values()]
            self._reachable = None
        if self._machines.setdefault(machine.name, machine) is not machine:
            raise Misfit(f"two machines are called {machine.name!r}; give one another `name`")

    def machine(self, name: str) -> type[Machine[Any]]:
        if name not in self._machines:
            self.add_machine(self._find_machine(name))
        return self._machines[name]

    def name(self, kind: type, declared: Declared) -> str:
        """The name to write. Raises `Misfit` if a reader would take it for another class."""
        name = name_of(kind)
        other = declared.classes.get(name) or self._known.setdefault(name, kind)
        if other is not kind:
            raise Misfit(_two_classes(kind, other))
        return name

    def find(self, name: str, declared: Declared) -> type:
        if kind := declared.classes.get(name) or self._known.get(name):
            return kind
        if self._reachable is None:
            self._reachable = mentioned(self._roots, within_classes=True)
        found = [each for each in self._reachable if name_of(each) == name]
        found = found or _own_classes(name)
        if len(found) == 1:
            return self._known.setdefault(name, found[0])
        generic, has_arguments, _ = name.partition("[")
        if has_arguments and not found:  # pydantic's Page[Item] equals a Page
            return self.find(generic, declared)
        why = f"could be {' or '.join(sorted(map(_in_full, found)))}" if found else "is not known"
        short = name.rpartition(".")[2]
        raise UnknownClass(
            f"the log holds a value of the class {name!r:.80}, which {why}. A log imports "
            f"nothing, so name the class: types=[{short:.80}], or --type module:{short:.80} on "
            "the command line"
        )


def _own_classes(name: str) -> list[type]:
    """The built-in machines' arguments and results, which nobody should have to name."""
    modules = [each for key, each in list(sys.modules.items()) if key.startswith(_OWN_MACHINES)]
    found = [vars(module).get(name.removeprefix("loopchart.")) for module in modules]
    kinds = {each for each in found if isinstance(each, type) and name_of(each) == name}
    return [each for each in kinds if attrs.has(each) or issubclass(each, Enum | tuple)]


def _two_classes(one: type, other: type) -> str:
    return (
        f"two classes are called {name_of(one)!r}, {_in_full(one)} and {_in_full(other)}, and a "
        "log could not tell them apart; rename one"
    )


def _in_full(kind: type) -> str:
    return f"{kind.__module__}.{kind.__qualname__}"
