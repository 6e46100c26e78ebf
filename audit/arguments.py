"""A call's arguments: as JSON data for the log, and as a copy for the actor.

A conversation is passed to every call, a little longer each time. So long lists are remembered,
and an item that cannot have changed since is neither taken apart nor copied again.
"""

from collections import deque
from collections.abc import Collection, Iterable, Sequence
from copy import copy, deepcopy
from enum import Enum
from itertools import chain, compress, count, repeat
from operator import is_not
from types import MappingProxyType
from typing import Any

import attrs

from loopchart.audit.annotations import ANY, ATOMS, Declared
from loopchart.audit.class_names import ClassNames
from loopchart.audit.dumping import Dumper
from loopchart.audit.errors import Misfit
from loopchart.audit.long_lists import LONG_LIST, MOST_LISTS, is_same
from loopchart.audit.scalars import scalar_of
from loopchart.audit.structs import struct_of
from loopchart.audit.tags import UNSET
from loopchart.engine import Call, Machine
from loopchart.engine.part import Part

_LISTS_IN_A_CALL = 4
_UNSURE = object()


@attrs.define(eq=False)
class _PassedList:
    """A list as it was last passed. Two copies of it have `_UNSURE` in place of some items.

    Attributes:
        immutables: The items that cannot change.
        comparables: Those in which no number can change, as from 1 to True, unseen by `==`.
    """

    declared: Declared
    data: list[Any] = attrs.Factory(list)
    immutables: list[Any] = attrs.Factory(list)
    comparables: list[Any] = attrs.Factory(list)
    last: Any = None

    def seems_to_begin(self, items: Sequence[Any]) -> bool:
        at = len(self.data) - 1
        return at < len(items) and (items[at] is self.last or _equal(items[at], self.data[at]))


class Arguments(Dumper):
    """Arguments are shown and compared, never loaded. So private fields stay out."""

    def __init__(self, names: ClassNames) -> None:
        super().__init__(names, with_private=False)
        self._passed: dict[tuple[Part, str], deque[_PassedList]] = {}

    def as_data(self, call: Call) -> list[Any]:
        """Raises `UnloggableValue`."""
        self._call = call
        return [self.dump_whole(each, ANY) for each in call.args]

    def detach(self, call: Call) -> None:
        """Give it arguments that share nothing mutable with the context that they came from.

        An actor that changed a shared list would change the live run, and not its replay.
        """
        self._call = call
        call.args = self._copied(call.args)

    def _copied(self, value: Any) -> Any:
        kind: type = type(value)
        if kind in ATOMS:
            return value
        if kind is dict:
            twin = value.copy()
            for key, item in value.items():
                if type(item) not in ATOMS:
                    twin[key] = self._copied(item)
            return twin
        if kind is tuple or kind is list:
            if len(value) < LONG_LIST or (passed := self._earlier(value)) is None:
                return kind([item if type(item) in ATOMS else self._copied(item) for item in value])
            twin = list(value)
            for at in _not_among(passed.immutables, value):
                twin[at] = self._copied(value[at])
            return kind(twin)
        if kind is MappingProxyType:  # which deepcopy refuses
            return MappingProxyType(self._copied(dict(value)))
        if isinstance(value, Machine):
            return value
        if not attrs.has(kind) or (struct := struct_of(kind)) is None:
            return deepcopy(value)
        twin = copy(value)
        for name, item in struct.take_apart(value).items():
            if type(item) not in ATOMS:
                object.__setattr__(twin, name, self._copied(item))
        return twin

    def _sequence(self, items: Collection[Any], declared: Declared, depth: int) -> list[Any]:
        if len(items) < LONG_LIST or not isinstance(items, list | tuple):
            return super()._sequence(items, declared, depth)
        if (passed := self._earlier(items)) is not None and passed.declared is declared:
            self._lists().remove(passed)
        else:
            passed = _PassedList(declared)
        data, known = passed.data[:], len(passed.data)
        is_equal = _equal(list(items[:known]), data)  # plain JSON is its own data
        for at in _not_among(passed.comparables if is_equal else passed.immutables, items):
            if is_equal and at < known and is_same(items[at], data[at]):
                continue
            try:
                data[at : at + 1] = [self.dump(item := items[at], declared, depth)]
            except Misfit as misfit:
                raise misfit.within(f"[{at}]") from None
            is_comparable = type(item) in ATOMS or _holds_only_text(item)
            passed.comparables[at : at + 1] = [item if is_comparable else _UNSURE]
            if at >= known or passed.immutables[at] is not _UNSURE:
                passed.immutables[at : at + 1] = [item if _is_immutable(item) else _UNSURE]
        passed.data, passed.last = data, items[-1]
        self._lists().appendleft(passed)
        return data

    def _earlier(self, items: Sequence[Any]) -> _PassedList | None:
        """A guess. What a wrong one tells of these items is little, but still true."""
        return next((each for each in self._lists() if each.seems_to_begin(items)), None)

    def _lists(self) -> deque[_PassedList]:
        """The last few that this part has passed to this actor. Idle parts' are forgotten."""
        passed, key = self._passed, (self._call.part, self._call.actor)
        lists = passed.pop(key, None) or deque(maxlen=_LISTS_IN_A_CALL)
        while (oldest := next(iter(passed), None)) is not None:
            if len(passed) < MOST_LISTS and not oldest[0].state.resting:
                break
            del passed[oldest]
        passed[key] = lists
        return lists


def _not_among(known: list[Any], items: Sequence[Any]) -> Iterable[int]:
    """The places at which `items` has another object than `known`."""
    return compress(count(), map(is_not, items, chain(known, repeat(_UNSURE))))


def _equal(value: Any, data: Any) -> bool:
    try:
        return bool(value == data)
    except Exception:  # as an array's `==` raises
        return False


def _holds_only_text(value: Any) -> bool:
    if type(value) is dict or type(value) is list:
        return all(map(_holds_only_text, value.values() if type(value) is dict else value))
    return value is None or type(value) is str


def _is_immutable(value: Any) -> bool:
    kind: type = type(value)
    if kind in ATOMS or isinstance(value, Enum):
        return True
    if (struct := struct_of(kind)) is not None:
        fields = struct.take_apart(value).items()
        return struct.is_frozen and all(_is_immutable(v) for name, v in fields if name != UNSET)
    if isinstance(value, tuple | frozenset):
        return all(map(_is_immutable, value))
    return scalar_of(kind) is not None and not isinstance(value, bytearray)
