"""The classes that one side of a run knows, and how their instances travel.

A call's arguments and a run's state are graphs of objects, with cycles and private fields, so they
are pickled. But a pickle here names nothing to import or call: each class is a key into a table
that is built from the registered machines, and whatever is not in the table is refused.
"""

import collections
import datetime
import pickle
import sys
import zlib
from collections.abc import Callable, Iterable, Iterator
from copy import copy
from dataclasses import is_dataclass
from decimal import Decimal
from enum import Enum
from functools import cached_property, lru_cache
from io import BytesIO
from pathlib import Path, PosixPath, PurePosixPath
from types import BuiltinFunctionType, FunctionType, ModuleType
from typing import Any
from uuid import UUID

import attrs
import msgspec

from loopchart.audit.codec import load_machine
from loopchart.catalog import BUILT_IN, MachineClasses, machine_finder
from loopchart.engine import Call, Machine
from loopchart.engine.errors import ChartError, ConfigError, LoopchartError, describe_error
from loopchart.engine.execution import Execution
from loopchart.engine.table import Shared
from loopchart.integrations.temporal.wire import Run

_ALWAYS_KNOWN = (
    *(Call, Execution, complex, dict, float, int, list, range, set, str),
    *(collections.Counter, collections.OrderedDict, collections.defaultdict, collections.deque),
    *(datetime.date, datetime.datetime, datetime.time, datetime.timedelta, datetime.timezone),
    *(Decimal, PosixPath, PurePosixPath, UUID),
)
_WORTH_COMPRESSING_BYTES = 2048
_CODE = frozenset({type, FunctionType, BuiltinFunctionType})


class Registry:
    """The built-in machines and the host's own, with the data classes that their modules use."""

    def __init__(self, own: Iterable[type[Machine[Any]]]) -> None:
        built_in = map(machine_finder(None), BUILT_IN)
        self.machines = {kind.name: kind for kind in (*built_in, *own)}
        self.classes = tuple(dict.fromkeys(_classes(self.machines)))
        self._known: dict[str, object] = {_key(kind): kind for kind in self.classes}
        for name, kind in self.machines.items():
            for actor, spec in kind.blueprint.actors.items():
                self._known[f"actor {actor} of {name}"] = spec
            tables = {"": kind.blueprint.table, **kind.blueprint.part_tables}
            for chart, table in tables.items():
                for key, state in table.states.items():
                    self._known[f"state {key} of {name}/{chart}"] = state
        self._keys = {id(known): key for key, known in self._known.items()}

    def find(self, name: str) -> type[Machine[Any]]:
        if name not in self.machines:
            raise ConfigError(
                f"the machine {name!r} is not registered; pass its class as machine= to "
                "LoopchartPlugin and to TemporalRun"
            )
        return self.machines[name]

    def freeze(self, value: object, shared: Iterable[Shared] = ()) -> bytes:
        """`shared` objects are left out. Give `thaw` their equals, in the same order."""
        numbers = {id(each): number for number, each in enumerate(shared)}

        def identify(each: object) -> str | int | None:
            key = self._keys.get(id(each))
            # The sandbox makes `isinstance` slow, and this is asked of every object.
            if key is None and not _CODE.isdisjoint(type(each).__mro__):
                raise TypeError(f"{each!r} is not a data class that a machine's modules name")
            return key or numbers.get(id(each))

        try:
            data = _dump(value, identify)
        except Exception as error:
            raise ChartError(
                f"a call's arguments and a context must be plain data to pass through Temporal: "
                f"{error}"
            ) from None
        return data if len(data) < _WORTH_COMPRESSING_BYTES else zlib.compress(data, 1)

    def thaw(self, frozen: bytes, shared: Iterable[Shared] = ()) -> Any:
        known = collections.ChainMap[Any, object](self._known, dict(enumerate(shared)))
        try:
            data = frozen if frozen.startswith(pickle.PROTO) else zlib.decompress(frozen)
            return _Unpickler(data, known.__getitem__).load()
        except Exception as error:
            raise LoopchartError(
                f"the run's state does not fit the machines registered here "
                f"({describe_error(error)}); every side needs the same machine= and the same code"
            ) from None


class Freezer:
    """Freezes the states of one run, without the configuration that it began with."""

    def __init__(self, registry: Registry, run: Run) -> None:
        self._registry = registry
        try:
            config = msgspec.json.decode(run.config)
            self.machine = load_machine(run.machine, config, registry.find)
        except ConfigError:
            raise
        except ValueError as error:
            raise ConfigError(f"the configuration cannot be loaded: {error}") from None

    def freeze(self, execution: Execution[Any]) -> bytes:
        """Nested loops that have been replaced are left out, or they would pile up."""
        live = copy(execution)
        live.parts = {
            name: part
            for name, part in execution.parts.items()
            if not part.nested or (part.parent is not None and part.parent.child is part)
        }
        return self._registry.freeze(live, self._shared)

    def thaw(self, frozen: bytes) -> Execution[Any]:
        execution: Execution[Any] = self._registry.thaw(frozen, self._shared)
        return execution

    @cached_property
    def _shared(self) -> list[Shared]:
        """What every run of this configuration has from the start, and never changes."""
        found: dict[int, Any] = {}

        def collect(each: object) -> int | None:
            bases = type(each).__mro__
            if Shared in bases:
                found[id(each)] = each
            return 0 if Shared in bases or not _CODE.isdisjoint(bases) else None

        _dump(Execution(self.machine, ""), collect)
        return list(found.values())


def registry_of(own: MachineClasses) -> Registry:
    classes: tuple[Any, ...] = tuple(own) if isinstance(own, Iterable) else (own,) if own else ()
    for kind in classes:
        if not (isinstance(kind, type) and hasattr(kind, "blueprint")):
            raise ConfigError(f"machine= takes classes of machines, not {kind!r:.80}")
    return _cached_registry(classes)


_cached_registry = lru_cache(maxsize=32)(Registry)


class _Pickler(pickle.Pickler):
    def __init__(self, file: BytesIO, identify: Callable[[object], object]) -> None:
        super().__init__(file, protocol=5)
        self._identify = identify

    def persistent_id(self, value: object) -> object:
        return self._identify(value)

    def reducer_override(self, value: object) -> Any:
        # Some versions of Python would rebuild a member by calling `getattr`.
        return (type(value), (value.value,)) if isinstance(value, Enum) else NotImplemented


class _Unpickler(pickle.Unpickler):
    def __init__(self, data: bytes, look_up: Callable[[Any], object]) -> None:
        super().__init__(BytesIO(data))
        self._look_up = look_up

    def persistent_load(self, key: Any) -> object:
        return self._look_up(key)

    def find_class(self, module: str, name: str) -> Any:
        raise pickle.UnpicklingError(f"it asks to import {module}.{name}")


def _dump(value: object, identify: Callable[[object], object]) -> bytes:
    _Pickler(file := BytesIO(), identify).dump(value)
    return file.getvalue()


def _key(kind: type) -> str:
    """A worker's script and a client that imports it must agree on it."""
    module = sys.modules.get(kind.__module__)
    home = kind.__module__
    if home == "__main__" and (file := getattr(module, "__file__", None)):
        home = getattr(getattr(module, "__spec__", None), "name", Path(file).stem)
    return f"{home}.{kind.__qualname__}"


def _classes(machines: dict[str, type[Machine[Any]]]) -> Iterator[type]:
    """Those that the machines declare, and the data classes that can be reached from there."""
    declared: list[Any] = [Execution]
    for kind in machines.values():
        blueprint = kind.blueprint
        declared += (kind, kind.context, *blueprint.event_types.values())
        for table in (blueprint.table, *blueprint.part_tables.values()):
            declared += (
                action for transition in table.transitions for action, _ in transition.actions
            )
    yield from _ALWAYS_KNOWN
    yield from (each for each in declared if isinstance(each, type))
    homes = {each.__module__ for each in declared}
    unread, seen = list(homes), set(homes)
    while unread:
        module = unread.pop()
        for value in vars(sys.modules[module]).values() if module in sys.modules else ():
            if isinstance(value, type) and _holds_data(value, value.__module__ in homes):
                yield value
                further = value.__module__
            elif isinstance(value, ModuleType | FunctionType):
                further = value.__name__ if isinstance(value, ModuleType) else value.__module__
                if str(further).partition(".")[0] != module.partition(".")[0]:
                    continue
            else:
                continue
            if further not in seen and further.partition(".")[0] not in sys.stdlib_module_names:
                seen.add(further)
                unread.append(further)


def _holds_data(kind: type, beside_a_machine: bool) -> bool:
    if any("__call__" in vars(base) for base in kind.__mro__):  # a pickle could call an instance
        return False
    is_record = attrs.has(kind) or is_dataclass(kind) or issubclass(kind, Enum | tuple)
    return is_record or beside_a_machine
