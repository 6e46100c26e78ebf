"""Turns a run's values into JSON and back, equal and of the same classes.

docs/log.md lists what can be logged, and how it is written.
"""

from collections.abc import Iterable
from copy import copy, deepcopy
from typing import Any, NoReturn

import attrs
import msgspec

from loopchart.audit.annotations import ANY, ATOMS, declared_as
from loopchart.audit.class_names import ClassNames
from loopchart.audit.dumping import Dumper, Misfit
from loopchart.audit.errors import LogError
from loopchart.audit.format import MAX_LINE_BYTES, MAX_NESTING, MAX_PAYLOAD_BYTES, encode
from loopchart.audit.loading import FindMachine, Loader, Migrate
from loopchart.audit.structs import struct_of
from loopchart.engine import Machine
from loopchart.engine.errors import UnloggableValue

_TOO_DEEP = f"nested more than {MAX_NESTING} levels deep"


class Codec:
    """One run's codec. It can read back whatever it has written.

    Args:
        types: The classes that stored values may name, beside those that annotations lead to.
        find_machine: Gives the class of a stored machine.
    """

    __slots__ = ("_args_dumper", "_dumper", "_find_stored_machine", "_loader", "_names")

    def __init__(self, types: Iterable[type] = (), find_machine: FindMachine | None = None) -> None:
        self._names = names = ClassNames(types)
        self._dumper = Dumper(names)
        self._args_dumper = Dumper(names, with_private=False)
        self._loader = Loader(names, self._find_machine)
        self._find_stored_machine = find_machine

    def add_machine(self, machine: type[Machine[Any]]) -> None:
        """Know the classes that its annotations lead to, as after loading its configuration."""
        self._names.add_machine(machine)

    def dump(self, value: Any, kind: Any = Any) -> Any:
        """JSON data for a reader who expects a `kind`. Raises `UnloggableValue`."""
        try:
            return self._dumper.dump(value, ANY if kind is Any else declared_as(kind))
        except Exception as error:
            _refuse(value, error)

    def dump_args(self, args: Iterable[Any]) -> list[Any]:
        """A call's arguments are shown and compared, never loaded. Private fields stay out."""
        dumped = []
        for each in args:
            try:
                dumped.append(self._args_dumper.dump(each, ANY))
            except Exception as error:
                _refuse(each, error)
        return dumped

    def load(self, data: Any, kind: Any = Any) -> Any:
        """Raises `ValueError` with the path of a fault, or `LogError` for an unknown class."""
        try:
            return self._loader.load(data, declared_as(kind))
        except (Misfit, RecursionError) as error:
            raise ValueError(_explain(error)) from error

    def load_machine(self, name: str, config: Any, migrate: Migrate | None = None) -> Machine[Any]:
        self._loader.migrate = migrate
        try:
            return self._loader.machine(name, config)
        except LogError:
            raise
        except Exception as error:
            raise ValueError(_explain(error)) from error
        finally:
            self._loader.migrate = None

    def round_trip(self, value: Any) -> tuple[Any, msgspec.Raw]:
        """An event as a reader will get it, and as stored. Raises `UnloggableValue`."""
        kind: type = type(value)
        declared = declared_as(kind)
        try:
            data = self._dumper.dump(value, declared)
            stored = _to_json(data, MAX_PAYLOAD_BYTES)
            read_back = self._loader.load(data, declared)
            if not _are_equal(read_back, value):
                self._require_same(read_back, value)
        except Exception as error:
            _refuse(value, error)
        return read_back, stored

    def round_trip_machine(self, machine: Machine[Any]) -> tuple[Machine[Any], msgspec.Raw]:
        """A machine as a reader will get it, and its stored configuration."""
        try:
            config = self._dumper.dump(machine, ANY)["config"]
            stored = _to_json(config, MAX_LINE_BYTES)
            read_back = self._loader.machine(machine.name, config)
            if not _are_equal(read_back, machine):
                self._require_same(read_back, machine)
        except Exception as error:
            _refuse(machine, error)
        return read_back, stored

    def _require_same(self, read_back: Any, value: Any) -> None:
        """For what `==` cannot judge: NaN, and a class that compares by identity."""
        if self._dumper.dump(read_back, ANY) != self._dumper.dump(value, ANY):
            raise Misfit("it would come back changed")

    def _find_machine(self, name: str) -> type[Machine[Any]]:
        if name in self._dumper.machines or self._find_stored_machine is None:
            return self._dumper.machines[name]
        return self._find_stored_machine(name)


def load(data: Any, kind: type) -> Any:
    """For a file of our own, which names no class. Raises `ValueError`."""
    return Codec().load(data, kind)


def detached(value: Any) -> Any:
    """A call's argument that shares nothing mutable with the context that it came from.

    An actor that changed a shared list would change the live run, and not its replay.
    """
    kind: type = type(value)
    if kind in ATOMS:
        return value
    if kind is tuple or kind is list:
        return kind([item if type(item) in ATOMS else detached(item) for item in value])
    if kind is dict:
        return {key: item if type(item) in ATOMS else detached(item) for key, item in value.items()}
    if isinstance(value, Machine):
        return value
    if not attrs.has(kind) or (struct := struct_of(kind)) is None:
        return deepcopy(value)
    twin = copy(value)
    for name, item in struct.take_apart(value).items():
        if type(item) not in ATOMS:
            object.__setattr__(twin, name, detached(item))
    return twin


def _are_equal(one: Any, other: Any) -> bool:
    try:
        return bool(one == other)
    except ArithmeticError:  # a signalling NaN
        return False


def _to_json(data: Any, max_bytes: int) -> msgspec.Raw:
    stored = encode(data)
    if len(stored) > max_bytes:
        raise Misfit(f"it takes more than {max_bytes >> 20} MiB")
    return msgspec.Raw(stored)


def _refuse(value: Any, error: Exception) -> NoReturn:
    path = f"{type(value).__name__}{getattr(error, 'path', '')}"[:200]
    why = f"it is {_TOO_DEEP}" if isinstance(error, RecursionError) else error
    raise UnloggableValue(f"{path} cannot be logged: {why}", path, value) from None


def _explain(error: Exception) -> str:
    if isinstance(error, RecursionError):
        return _TOO_DEEP
    return f"{error} @ ${error.path}" if isinstance(error, Misfit) else str(error)
