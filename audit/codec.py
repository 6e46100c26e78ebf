"""Turns a run's values into JSON and back, equal and of the same classes.

docs/log.md lists what can be logged, and how it is written.
"""

from collections.abc import Iterable
from typing import Any

from msgspec import Raw

from loopchart.audit.annotations import declared_as
from loopchart.audit.arguments import Arguments
from loopchart.audit.class_names import ClassNames, FindMachine
from loopchart.audit.dumping import Dumper, refusal
from loopchart.audit.errors import Misfit
from loopchart.audit.format import MAX_LINE_BYTES, MAX_PAYLOAD_BYTES, encode
from loopchart.audit.loading import Loader, Migrate
from loopchart.audit.nesting import TOO_DEEP
from loopchart.engine import Machine


class Codec:
    """One run's codec. It can read back whatever it has written.

    Args:
        types: The classes that stored values may name, beside those that annotations lead to.
        find_machine: Gives the class of a stored machine.

    Attributes:
        long_texts: The hash of each long text in the events that it has stored.
    """

    def __init__(self, types: Iterable[type] = (), find_machine: FindMachine | None = None) -> None:
        self._names = names = ClassNames(types, find_machine)
        self._event_dumper = Dumper(names)
        self.arguments = Arguments(names)
        self._loader = Loader(names)
        self.add_machine = names.add_machine
        self.long_texts = self._event_dumper.long_texts

    def dump(self, value: Any, kind: Any = Any) -> Any:
        """JSON data for a reader who expects a `kind`. Raises `UnloggableValue`."""
        return Dumper(self._names).dump_whole(value, declared_as(kind))

    def load(self, data: Any, kind: Any = Any) -> Any:
        """Raises `ValueError` with the path of a fault, or `LogError` for an unknown class."""
        return _load(self._loader, data, kind)

    def load_machine(self, name: str, config: Any, migrate: Migrate | None = None) -> Machine[Any]:
        stored = {"machine": name, "config": config}
        machine: Machine[Any] = _load(Loader(self._names, migrate), stored, Machine)
        return machine

    def round_trip(self, event: Any) -> tuple[Any, Raw]:
        """An event as a reader will get it, and as stored. Raises `UnloggableValue`."""
        kind: type = type(event)
        data = self._event_dumper.dump_whole(event, declared_as(kind))
        return self._read_back(event, kind, data), _json(event, data, MAX_PAYLOAD_BYTES)

    def round_trip_machine(self, machine: Machine[Any]) -> tuple[Machine[Any], Raw]:
        """A machine as a reader will get it, and its stored configuration."""
        data = self.dump(machine, Machine)
        config = _json(machine, data["config"], MAX_LINE_BYTES)
        return self._read_back(machine, Machine, data), config

    def _read_back(self, value: Any, kind: type, data: Any) -> Any:
        try:
            read_back = self._loader.load(data, declared_as(kind))
            # `==` cannot judge NaN, or a class that compares by identity.
            if _are_equal(read_back, value) or self.dump(read_back, kind) == data:
                return read_back
            raise Misfit("it would come back changed")
        except Exception as error:
            raise refusal(value, error) from None


def load(data: Any, kind: type) -> Any:
    """For a file of our own, which names no class. Raises `ValueError`."""
    return Codec().load(data, kind)


def _are_equal(one: Any, other: Any) -> bool:
    try:
        return bool(one == other)
    except ArithmeticError:  # a signalling NaN
        return False


def _json(value: Any, data: Any, max_bytes: int) -> Raw:
    try:
        if len(stored := encode(data)) > max_bytes:
            raise Misfit(f"it takes more than {max_bytes >> 20} MiB")
    except ValueError as error:  # or it holds a number of thousands of digits
        raise refusal(value, error) from None
    return Raw(stored)


def _load(loader: Loader, data: Any, kind: Any) -> Any:
    try:
        return loader.load(data, declared_as(kind))
    except Misfit as misfit:
        raise ValueError(f"{misfit} @ ${misfit.path}") from misfit
    except RecursionError:
        raise ValueError(TOO_DEEP) from None
