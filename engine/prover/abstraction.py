"""What the search keeps of a run between steps, and so which of its states are the same.

A state is a shape and some slots. The shape is where each part stands, and which objects hold
which. The slots are numbers, one for each tracked field: an integer is its own number, and any
other value is given one. Every other field is forgotten: the next step finds an unknown in it. No
field is tracked at first, and one is added as soon as something is decided on it.
"""

from collections import deque
from collections.abc import Callable, Hashable, Iterator
from enum import Enum
from functools import partial
from typing import Any, NamedTuple

from loopchart.engine.context import Context
from loopchart.engine.execution import Execution
from loopchart.engine.machine import Nest
from loopchart.engine.part import Part
from loopchart.engine.prover.declaration import Declaration
from loopchart.engine.prover.domains import ANYTHING, Exactly, assembled, fields_of
from loopchart.engine.prover.inputs import has_deadline, live_parts, pending_calls
from loopchart.engine.prover.nested import LEFT_BEHIND, NestedLoops
from loopchart.engine.prover.objects import CONTAINERS, can_change, contents, slots_of
from loopchart.engine.prover.oracle import Oracle
from loopchart.engine.prover.purity import acts_unseen, has_plain_methods
from loopchart.engine.prover.stand_ins import (
    ALIAS,
    UNREAD,
    Counter,
    Origin,
    Refine,
    Source,
    Unknown,
    Unsupported,
    refuse,
    settled,
)
from loopchart.engine.states import StateKind
from loopchart.engine.table import Shared
from loopchart.engine.usage import Spend

Update = tuple[int | None, int]
"""A new slot: the old slot that it builds on, if any, and what it adds."""

_MOST_ITEMS = 500
_KEPT_BY_THE_STEP = {"now_ms": (int,), "elapsed_ms": (int,), "spent": (Spend,)}
_COUNT, _VALUE, _GIVEN_UP, _ENDED = object(), object(), object(), object()


class _Frozen(NamedTuple):
    """A value as part of a key. `thaw(*parts)` gives one like it."""

    thaw: Callable[..., Any]
    parts: tuple[Any, ...]


class Abstraction:
    """Reads the state off a run, and forgets the rest.

    Args:
        tracked: Gets the fields that hold objects, which are never forgotten.
        loops: Stands in for nested loops, unless they are explored.
    """

    def __init__(
        self,
        run: Execution[Any],
        oracle: Oracle,
        tracked: set[Any],
        declarations: list[Declaration],
        loops: NestedLoops | None,
    ) -> None:
        self._loops = loops
        self._run, self._oracle, self._tracked = run, oracle, tracked
        self._ignored = {kind: names for e in declarations for kind, names in e.ignores.items()}
        self._forgets = declarations[0].forgets
        self._has_ended = False  # the part whose objects are being frozen
        self._constants = {id(each): each for each in contents([run.machine], into_shared=True)}
        self._plain: set[type] = {str, bytes, int, type(None)}
        self._layouts: dict[type, tuple[list[str], list[str]]] = {}
        self._records: list[Any] = []
        self._ended: list[bool] = []
        self._seen: dict[int, int] = {}
        self._originals: dict[int, tuple[object, dict[str, Any]]] = {}
        self._values: list[Hashable] = []
        self._numbers: dict[Hashable, int] = {}
        self._holds_records = False
        self.updates: list[Update] = []
        for part in live_parts(run):
            for name, unknown in self._forgotten(kind := type(part.context)).items():
                if (_GIVEN_UP, kind, name) in tracked:
                    object.__setattr__(part.context, name, unknown)

    def give_up(self, collection: object) -> None:
        """Ignore the field that holds it from now on, if one does."""
        for part in live_parts(self._run):
            for name in fields_of(kind := type(part.context)) or ():
                key = _GIVEN_UP, kind, name
                if settled(getattr(part.context, name)) is collection and key not in self._tracked:
                    raise Refine([Origin(Source.UNTRACKED, name, key)])

    def shape(self, memory: list[Any]) -> Hashable:
        """Also sets `updates`. Raises `Refine` if a tracked field was given a forgotten value."""
        self._records, self._ended, self._seen, self.updates = [], [], {}, []
        key = []
        for part in self._parts():
            self._has_ended = self._is_over(part)
            if self._has_ended and self._loops and part.child and part.child.state.resting:
                part.child.state, part.nest = LEFT_BEHIND, None
            config = part.context.config
            if type(config) is Unknown:
                refuse(config, "a rule replaces `ctx.config` by way of")
            settings = () if id(config) in self._constants else fields_of(type(config)) or ()
            key.append(
                (
                    part.state,
                    self._freeze(part.context),
                    part.nest and self._freeze(part.nest),
                    type(config),
                    *[self._setting(getattr(config, name)) for name in settings],
                    *[(e.actor, e.owner, has_deadline(e), *map(_enum, e.args)) for e in part.calls],
                )
            )
        if self._loops is not None:  # of a loop that is not explored, only what it can do counts
            nested = (p for p in live_parts(self._run) if p.nested and p.state is not LEFT_BEHIND)
            key += ((e.node, e.state, id(self._loops.figures(e.machine))) for e in nested)
        self._memory = [*map(self._slot, memory)]
        self._held = []
        for record, has_ended in zip(self._records, self._ended, strict=True):  # they grow
            self._has_ended = has_ended
            is_read_unseen = type(record) is Nest or acts_unseen(type(record))
            keep = self._freeze if is_read_unseen else self._slot
            names = self._tracked_fields(record, has_ended)
            self._held.append(tuple([keep(getattr(record, name)) for name in names]))
        for record in self._records:
            self._check_forgettable(record)
        return (*key, *self._memory, *self._held)

    def _is_over(self, part: Part) -> bool:
        """So is one that waits on its loop, until it turns out that a command sets that going."""
        if part.parent is None or not part.state.resting:
            return False
        if part.state.kind.is_ending:
            return True
        is_held_up = part.child is not None and part.child.state.kind is not StateKind.SUCCESS
        return is_held_up and self._loops is not None and LEFT_BEHIND not in self._tracked

    def _parts(self) -> list[Part]:
        return [part for part in live_parts(self._run) if not (part.nested and self._loops)]

    def forget(self) -> list[Any]:
        """Leave only the latest `shape` in the run. Gives the invariants' memory."""
        slots = iter(range(len(self.updates)))
        parts = {id(part.context): part for part in live_parts(self._run)}

        def value(frozen: Any, origin: Origin, *field: Any) -> Any:
            if frozen is _COUNT:
                return Counter(self._oracle, next(slots))
            if frozen is _VALUE:
                return self._unread(next(slots), origin, *field)
            return self._thaw(frozen, origin)

        for call in pending_calls(self._run):
            unknown = partial(self._oracle.unknown, Origin(Source.OUTSIDE, "a call's argument"))
            call.args = tuple([unknown() if _enum(each) is None else each for each in call.args])
        memory = [value(each, Origin(Source.CONTEXT, "an invariant")) for each in self._memory]
        for record, has_ended, held in zip(self._records, self._ended, self._held, strict=True):
            kind, part = type(record), parts.get(id(record))
            values = self._forgotten(kind)
            for name in self._dead(kind) if has_ended else ():
                may_be_paused = self._loops is not None and LEFT_BEHIND not in self._tracked
                key = LEFT_BEHIND if may_be_paused else (_ENDED, kind, name)
                origin = Origin(Source.UNTRACKED, f"{kind.__name__}.{name}", key)
                values[name] = self._oracle.unknown(origin)
            for name, frozen in zip(self._tracked_fields(record, has_ended), held, strict=True):
                values[name] = value(frozen, _stored(kind, name, part), record, name)
            for name, cases in _KEPT_BY_THE_STEP.items() if part else ():
                origin = _stored(kind, name, part)
                values[name] = self._oracle.unknown(origin, cases, 0, float("inf"))
            self._originals.setdefault(
                id(record), (record, {n: getattr(record, n) for n in values})
            )
            for name, each in values.items():
                object.__setattr__(record, name, each)
        return memory

    def _unread(self, slot: int, origin: Origin, record: Any = None, name: str = "") -> Unknown:
        def value_of(number: int) -> Any:
            value = self._thaw(self._values[number], origin)
            if getattr(record, name, None) is unread:
                object.__setattr__(record, name, value)
            return value

        unread = Unknown(self._oracle, frozenset([origin, ALIAS]), made_of=(slot, value_of))
        unread.found_to_be = UNREAD
        return unread

    def undo(self) -> None:
        """A context may have held an object that outlives the proof."""
        for record, values in self._originals.values():
            for name, each in values.items():
                object.__setattr__(record, name, each)

    @property
    def counted_fields(self) -> list[str]:
        kind = type(self._run.root.context)
        fields = fields_of(kind) or {}
        return [f"{kind.__name__}.{n}" for n in self._layout(kind)[0] if int in fields[n]]

    def _layout(self, kind: type) -> tuple[list[str], list[str]]:
        """Its tracked fields and its others."""
        if (layout := self._layouts.get(kind)) is None:
            names = list(fields_of(kind) or ())
            if kind is Nest:
                names = ["owner", "rest", "state"]
                self._tracked.update((kind, name) for name in names)
            elif issubclass(kind, Context):
                names = [name for name in names if name not in ("config", *_KEPT_BY_THE_STEP)]
            tracked = [
                name
                for name in names
                if (kind, name) in self._tracked or acts_unseen(kind)
                if name not in self._ignored_in(kind)
            ]
            layout = self._layouts[kind] = tracked, [n for n in names if n not in tracked]
        return layout

    def _dead(self, kind: type) -> list[str]:
        return [n for n in self._forgets.get(kind, ()) if (_ENDED, kind, n) not in self._tracked]

    def _tracked_fields(self, record: Any, has_ended: bool = False) -> list[str]:
        """An attribute that is no field cannot be forgotten, so it is among them."""
        tracked, fields = self._layout(kind := type(record))[0], fields_of(kind)
        if has_ended and (dead := self._dead(kind)):
            tracked = [name for name in tracked if name not in dead]
        own = {*getattr(record, "__dict__", ()), *(slots_of(kind) if fields is None else ())}
        return [*tracked, *sorted(own.difference(fields or (), _KEPT_BY_THE_STEP, ["config"]))]

    def _check_forgettable(self, record: Any) -> None:
        for name in self._layout(kind := type(record))[1]:
            value = getattr(record, name)
            if type(value) is Unknown or type(value) in self._plain or not self._is_shared(value):
                continue
            if name in self._ignored_in(kind):
                field = f"{kind.__name__}.{name}"
                raise Unsupported(f"{field} is ignored, but its objects can change. Freeze them")
            raise Refine([Origin(Source.UNTRACKED, name, (kind, name))])

    def _is_shared(self, value: Any) -> bool:
        """Whether forgetting it could lose a change to something that is tracked."""
        if id(value) in self._constants:
            return False
        if isinstance(value, (tuple, *CONTAINERS)):
            items = value.values() if isinstance(value, dict) else value
            return id(value) in self._seen or any(map(self._is_shared, items))
        return can_change(value) or has_plain_methods(type(value))

    def _ignored_in(self, kind: type) -> set[str]:
        given_up = (n for n in fields_of(kind) or () if (_GIVEN_UP, kind, n) in self._tracked)
        return {*given_up, *(name for base in kind.__mro__ for name in self._ignored.get(base, ()))}

    def _forgotten(self, kind: type) -> dict[str, Any]:
        ignored, fields, unknowns = self._ignored_in(kind), fields_of(kind) or {}, {}
        for name in self._layout(kind)[1]:
            origin = Origin(Source.UNTRACKED, f"{kind.__name__}.{name}", (kind, name))
            if name in ignored:
                origin = Origin(Source.CONTEXT, origin.name, (None, name))
            unknowns[name] = self._oracle.unknown(
                origin, fields[name] if name in ignored else ANYTHING
            )
        return unknowns

    def _slot(self, value: Any) -> Hashable:
        """Moves a value from the shape to a slot, unless it holds objects that can change."""
        kind = type(value)
        if kind is Unknown and value.found_to_be is UNREAD:
            self.updates.append((value.made_of[0], 0))
            return _VALUE
        if kind is Counter:
            self.updates.append((value.slot, value.offset))
            return _COUNT
        self._holds_records = False
        frozen = value if kind in self._plain else self._freeze(value)
        if self._holds_records:
            return frozen
        if type(frozen) is int:
            self.updates.append((None, frozen))
            return _COUNT
        if (number := self._numbers.setdefault(frozen, len(self._values))) == len(self._values):
            self._values.append(frozen)
        self.updates.append((None, number))
        return _VALUE

    def _setting(self, value: Any) -> Hashable:
        """Of a configuration that was made in the run. An unknown there stays what it is."""
        if type(value) in self._plain or type(value) in (float, bool):
            return value  # type: ignore[no-any-return]
        if type(value) is Unknown:
            return frozenset(each.source for each in value.depends_on) & {
                Source.UNTRACKED,
                Source.JOIN,
            }
        return id(value) if id(value) in self._constants else repr(value)

    def _freeze(self, value: Any) -> Hashable:
        kind = type(value)
        if kind is Unknown and id(value) in self._constants:  # a setting is the same at each step
            return _Frozen(self._constants.__getitem__, (id(value),))
        if kind is Unknown or kind is Counter:
            kind = type(value := self._oracle.forced(value))
        if kind in self._plain:
            return value  # type: ignore[no-any-return]
        if kind is bool:  # True == 1 == 1.0
            return _FLAGS[value]
        if kind is Unknown:
            cases = value.found_cases
            self._oracle.decides(value)
            is_number = any(each is int or each is float for each in cases) and len(cases) <= 2
            within: Any = self._oracle.bounds(value) if is_number else ()
            if cases == (int,) and within[0] == within[1]:
                return int(within[0])
            return _Frozen(Unknown, (cases, *within))
        if kind is float or isinstance(value, Enum):
            return _Frozen(_same, (value, kind))
        if id(value) in self._constants or isinstance(value, Shared):
            self._constants[id(value)] = value
            return _Frozen(self._constants.__getitem__, (id(value),))
        if isinstance(value, CONTAINERS):
            if id(value) in self._seen:
                raise Unsupported("two fields that decide hold one list or dict. Copy it")
            self._seen[id(value)] = -1
        elif can_change(value):
            if (number := self._seen.get(id(value))) is None:
                number = self._seen[id(value)] = len(self._records)
                self._records.append(value)
                self._ended.append(self._has_ended)
            self._holds_records = True
            return _Frozen(Exactly, (kind, number))
        elif fields_of(kind) is not None:
            self._check_forgettable(value)
            held = (self._freeze(getattr(value, name)) for name in self._tracked_fields(value))
            return _Frozen(assembled, (kind, *held))
        elif not isinstance(value, tuple | frozenset):
            is_bound = can_change(getattr(value, "__self__", None))
            if is_bound or isinstance(value, Iterator) or not isinstance(value, Hashable):
                raise Unsupported(f"decides on a {kind.__name__}, which cannot be compared")
            return _Frozen(_same, (value, kind))
        if len(value) > _MOST_ITEMS:  # each state has a copy, so the time would be quadratic
            raise Unsupported(
                f"a {kind.__name__} that decides grows past {_MOST_ITEMS:,} items. "
                "Decide on a count, and end at a cap"
            )
        items = map(self._freeze, value.items() if isinstance(value, dict) else value)
        if isinstance(value, set | frozenset):
            return _Frozen(_filled, (kind, None, frozenset(items)))
        extra = getattr(value, "maxlen", None) or getattr(value, "default_factory", None)
        return _Frozen(_filled, (kind, extra, tuple(items)))

    def _thaw(self, frozen: Any, origin: Origin) -> Any:
        if type(frozen) is not _Frozen:
            return frozen
        thaw, parts = frozen
        if thaw is Unknown:
            return self._oracle.unknown(origin, *parts)
        if thaw is _same:
            return parts[0]
        if thaw is Exactly:
            return self._records[parts[1]]
        inner = partial(self._thaw, origin=Origin(origin.source, origin.name))
        if thaw is assembled:
            kind, *held = parts
            values = self._forgotten(kind) | dict(
                zip(self._layout(kind)[0], map(inner, held), strict=False)
            )
            return assembled(kind, {name: values[name] for name in fields_of(kind) or ()})
        return (
            _filled(parts[0], parts[1], map(inner, parts[2])) if thaw is _filled else thaw(*parts)
        )


def _stored(kind: type, name: str, part: Part | None) -> Origin:
    """Its key says where a real run has the value."""
    return Origin(Source.CONTEXT, f"{kind.__name__}.{name}", part and (part.name, name))


def _enum(argument: object) -> Enum | None:
    """No other argument of a pending call is kept."""
    return argument if issubclass(type(argument), Enum) else None  # type: ignore[return-value]


def _same(value: Any, _kind: type) -> Any:
    return value


_FLAGS = {each: _Frozen(_same, (each, bool)) for each in (False, True)}


def _filled(kind: Any, extra: Any, items: Any) -> Any:
    if issubclass(kind, deque):
        return kind(items, extra)
    if issubclass(kind, dict):
        return kind(dict(items)) if extra is None else kind(extra, items)
    return kind(items)
