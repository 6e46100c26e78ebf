"""The built-in machines by name. A log can name these, and nothing else unless the caller says."""

from collections.abc import Callable, Iterable
from pkgutil import resolve_name
from typing import Any

from loopchart.audit.errors import LogError
from loopchart.engine import Machine

BUILT_IN = {
    "auto": "loopchart.machines.auto:AutoLoop",
    "goal": "loopchart.machines.goal:GoalLoop",
    "validator": "loopchart.machines.validator:ValidatorLoop",
    "graph": "loopchart.machines.graph:Graph",
}

MachineClasses = type[Machine[Any]] | Iterable[type[Machine[Any]]] | None


def machine_finder(own: MachineClasses) -> Callable[[str], type[Machine[Any]]]:
    """Looks a log's machine up among the caller's own classes, and then the built-in ones."""
    classes = [own] if isinstance(own, type) else list(own or ())
    by_name = {each.name: each for each in classes}

    def find(name: str) -> type[Machine[Any]]:
        if name in by_name:
            return by_name[name]
        if name not in BUILT_IN:
            raise LogError(
                f"the log was written by the machine {name!r}, which is not built in; pass its "
                "class as machine=, or as --machine module:Class on the command line"
            )
        built_in: type[Machine[Any]] = resolve_name(BUILT_IN[name])
        return built_in

    return find
