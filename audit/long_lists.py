"""Finds a value's longest list in its JSON text.

When the next value has that list with a few more items, only what lies around the old items has
to be encoded or decoded. So each message of a conversation is encoded once.
"""

import os
from collections.abc import Iterator
from functools import reduce
from itertools import compress, count
from operator import getitem, is_not
from typing import Any, NamedTuple, Self

from loopchart.audit.format import DataPath, decode, encode
from loopchart.audit.nesting import require_shallow

LONG_LIST = 32
MOST_LISTS = 128
"""How many are remembered, for the conversations that go on side by side."""

_GAP = os.urandom(16).hex()
"""Stands for the old items. No value holds it."""
_GAP_TEXT = encode(_GAP)


class LongList(NamedTuple):
    """It lies at `path` in its value, whose text has its items from `start` to `end`."""

    items: list[Any]
    path: DataPath
    start: int
    end: int

    @classmethod
    def find(cls, data: Any, text: bytearray) -> Self | None:
        found = max(_long_lists(data, ()), key=lambda each: len(each[0]), default=None)
        if found is None:
            return None
        before, after = _around_gap(data, found[1], [])
        if not (text.startswith(before) and text.endswith(after)):  # another writer's spelling
            return None
        return cls(*found, len(before), len(text) - len(after))

    def begins(self, data: Any) -> bool:
        """Whether the list in `data` begins with these items."""
        items, known = _list_at(data, self.path), len(self.items)
        return items[known - 1 : known] == self.items[-1:] and is_same(items[:known], self.items)

    def encode_around(self, data: Any) -> tuple[bytes, bytes] | None:
        """The text of `data` before and after these items, if its list begins with them."""
        if not self.begins(data):
            return None
        return _around_gap(data, self.path, _list_at(data, self.path)[len(self.items) :])

    def decode_around(self, before: bytearray, after: bytearray) -> Any:
        """The data whose text has these items in between. None unless they begin its list."""
        try:
            require_shallow(data := decode(before + _GAP_TEXT + after))
        except ValueError:
            return None
        if (items := _list_at(data, self.path))[:1] != [_GAP]:
            return None
        items[:1] = self.items
        return data


def is_same(value: Any, data: Any) -> bool:
    """Whether `value` is this very JSON. `==` takes 1 for True, and keys in any order."""
    if (kind := type(value)) is not type(data):
        return False
    if kind is dict:
        value, data = [*value, *value.values()], [*data, *data.values()]
    elif kind is not list:
        return bool(repr(value) == repr(data) if kind is float else value == data)
    unshared = compress(count(), map(is_not, value, data))
    return len(value) == len(data) and all(is_same(value[at], data[at]) for at in unshared)


def _long_lists(data: Any, path: DataPath) -> Iterator[tuple[list[Any], DataPath]]:
    if type(data) is list and len(data) >= LONG_LIST:
        yield data, path
    elif type(data) is list or type(data) is dict:
        for key, item in data.items() if type(data) is dict else enumerate(data):
            yield from _long_lists(item, (*path, key))


def _list_at(data: Any, path: DataPath) -> list[Any]:
    try:
        found = reduce(getitem, path, data)
    except (LookupError, TypeError):
        return []
    return found if type(found) is list else []


def _around_gap(data: Any, path: DataPath, later_items: list[Any]) -> tuple[bytes, bytes]:
    before, _, after = encode(_with(data, path, [_GAP, *later_items])).partition(_GAP_TEXT)
    return before, after


def _with(data: Any, path: DataPath, value: Any) -> Any:
    if not path:
        return value
    twin = data.copy()
    twin[path[0]] = _with(data[path[0]], path[1:], value)
    return twin
