"""Which fields decide, and so which states of a run are the same."""

from collections import deque
from collections.abc import Callable, Hashable, Iterable, Mapping
from enum import Enum
from typing import Any

import attrs

from loopchart.engine.effects import SLEEP
from loopchart.engine.errors import ChartError, suggest
from loopchart.engine.execution import Execution
from loopchart.engine.part import Part
from loopchart.engine.prover.declaration import Declaration, View, nothing
from loopchart.engine.prover.snapshot import reader_of
from loopchart.engine.table import Shared
from loopchart.engine.usage import Spend

_SEQUENCES = (tuple, list, deque)


class Fields:
    """The fields that a machine, and those that it nests, declare. A subclass inherits them."""

    def __init__(self, declarations: Iterable[Declaration]) -> None:
        self._declarations = list(declarations)
        self.classes = {
            kind: None
            for each in self._declarations
            for table in (each.reads, each.views, each.carries)
            for kind in _checked(table)
        }
        self._plain: set[type] = {str, int, float, bool, type(None), Spend}
        self._readers: dict[type, Callable[[Any], Hashable]] = {}
        self._timed: set[type] = set()

    def exact(self, kind: type) -> list[str]:
        found = (each.reads.get(base, ()) for each in self._declarations for base in kind.__mro__)
        return list(dict.fromkeys(name for names in found for name in names))

    def views(self, kind: type) -> dict[str, View]:
        found = (each.views.get(base, {}) for each in self._declarations for base in kind.__mro__)
        return {name: view for views in found for name, view in views.items()}

    def undeclared(self, kind: type) -> list[str]:
        declared = {"config", *self.exact(kind), *self.views(kind)}
        return [name for name in attrs.fields_dict(kind) if name not in declared]

    def is_carried(self, kind: type, name: str) -> bool:
        declarations = self._declarations
        return any(name in d.carries.get(base, ()) for d in declarations for base in kind.__mro__)

    def key_of(self, run: Execution[Any]) -> Hashable:
        """Equal for two states only if no decision can tell them apart."""
        if not run.coordinates:
            return self._part_key(run.root, run)
        return tuple([self._part_key(part, run) for part in run.parts.values() if not part.nested])

    def _part_key(self, part: Part, run: Execution[Any]) -> Hashable:
        ctx, machine = part.context, part.machine
        kind = type(ctx)
        decided = (self._readers.get(kind) or self._reader(kind))(ctx)
        key = [part.state, decided, *[getattr(machine, name) for name in machine.limits]]
        timed = kind in self._timed
        if timed and not part.state.resting:
            key.append(run.elapsed_ms - part.elapsed_mark)
        for call in part.calls:
            wait = call.args[0] if call.actor == SLEEP else None
            age = run.elapsed_ms - call.elapsed_ms if timed else None
            key.append((call.actor, call.timeout_ms, call.budget_ms, wait, age))
        if part.child is not None:
            key.append(self._part_key(part.child, run))
        return tuple(key)

    def _reader(self, kind: type) -> Callable[[Any], Hashable]:
        names, plain, freeze = self.exact(kind), self._plain, self._freeze
        views = [view for view in self.views(kind).values() if view is not nothing]
        own = attrs.fields_dict(kind)
        if kind.__dictoffset__:  # an attribute that is no field cannot be watched, so it decides
            views.append(lambda it: freeze({k: v for k, v in vars(it).items() if k not in own}))
        if "elapsed_ms" in names:
            self._timed.add(kind)
        get = reader_of(names)
        plain.add(type(kind))

        def read(owner: object) -> Hashable:
            values = get(owner)
            if not plain.issuperset(map(type, values)):
                values = tuple([each if type(each) in plain else freeze(each) for each in values])
            return (values, *[view(owner) for view in views]) if views else values

        self._readers[kind] = read
        return read

    def _freeze(self, value: Any) -> Hashable:
        kind, plain = type(value), self._plain
        if kind in plain:
            return value  # type: ignore[no-any-return]
        if isinstance(value, _SEQUENCES):
            if plain.issuperset(map(type, value)):
                return tuple(value)
            return tuple(map(self._freeze, value))
        if isinstance(value, dict):
            return tuple(map(self._freeze, value.items()))
        if isinstance(value, set | frozenset):
            return frozenset(map(self._freeze, value))
        if isinstance(value, Enum):
            self._plain.add(kind)
            return value
        if isinstance(value, Shared):
            return id(value)
        if kind in self.classes:
            return (self._readers.get(kind) or self._reader(kind))(value)
        if attrs.has(kind):
            return kind, self._freeze(attrs.astuple(value, recurse=False))
        has_equality = any("__eq__" in vars(base) for base in kind.__mro__[:-1])
        if isinstance(value, Hashable) and has_equality:
            return value
        if hasattr(value, "__dict__"):
            return id(kind), self._freeze(vars(value))
        raise ChartError(f"a field that decides holds a {kind.__name__}, which has no equality")


def _checked(table: Mapping[type, Iterable[str]]) -> Iterable[type]:
    for kind, names in table.items():
        if not (isinstance(kind, type) and attrs.has(kind)) or isinstance(names, str):
            raise ChartError(
                f"a declaration lists fields by attrs class, as in {{MyContext: ['rounds']}}, "
                f"not {{{kind!r}: {names!r}}}"
            )
        known = attrs.fields_dict(kind)
        for name in names:
            if name not in known:
                raise ChartError(f"{kind.__name__} has no field {name!r}{suggest(name, known)}")
        yield kind
