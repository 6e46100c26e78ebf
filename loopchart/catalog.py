"""The built-in machines by name. A log can name these, and nothing else unless the caller says."""

from collections.abc import Callable, Iterable
from pkgutil import resolve_name
from typing import Any, TypeAlias

from loopchart.audit.errors import LogError
from loopchart.engine import Machine
from loopchart.engine.errors import ConfigError
from loopchart.engine.machine import Context_co, Result_co, by_name

BUILT_IN = {
    "auto": "loopchart.machines.auto:AutoLoop",
    "goal": "loopchart.machines.goal:GoalLoop",
    "validator": "loopchart.machines.validator:ValidatorLoop",
    "graph": "loopchart.machines.graph:Graph",
}
_NESTED_ONLY = {"command_review": "loopchart.machines.graph.review:CommandReview"}

MachineClasses: TypeAlias = (
    type[Machine[Result_co, Context_co]] | Iterable[type[Machine[Any]]] | None
)


def require_own_names(classes: Iterable[type[Machine[Any]]]) -> None:
    """Refuse a class with a built-in machine's name, whose logs would be read as that one's."""
    for each in classes:
        if each.name in BUILT_IN:
            by_name([resolve_name(BUILT_IN[each.name]), each])


def own_machines(own: MachineClasses) -> dict[str, type[Machine[Any]]]:
    """By name, the classes that a caller gave as `machine=`."""
    is_several = isinstance(own, Iterable) and not isinstance(own, str | Machine)
    classes: list[Any] = list(own) if is_several else [own] if own else []  # type: ignore[arg-type]
    for each in classes:
        if not (isinstance(each, type) and hasattr(each, "compiled")):
            raise ConfigError(f"machine= takes classes of machines, not {each!r:.80}")
    return by_name(classes)


def machine_finder(
    own: MachineClasses, log_format: int | None = None
) -> Callable[[str], type[Machine[Any]]]:
    """Looks a log's machine up among the caller's own classes, and then the built-in ones."""
    named = own_machines(own)
    if log_format != 1:  # which a class with a built-in name could write
        require_own_names(named.values())

    def find(name: str) -> type[Machine[Any]]:
        if name in named:
            return named[name]
        if (path := (BUILT_IN | _NESTED_ONLY).get(name)) is None:
            raise LogError(
                f"the log was written by the machine {name!r}, which is not built in; pass its "
                "class as machine=, or as --machine module:Class on the command line"
                + (f". If that class has been renamed, give it `name = {name!r}`" if named else "")
            )
        built_in: type[Machine[Any]] = resolve_name(path)
        return built_in

    return find
