"""Stores a long text once, though the next few records repeat it.

An actor's output usually comes straight back as the next call's argument, and again in the
verdict. Each repeat is written as null, and the record's `copies` say where the text stands.
"""

from collections.abc import Callable, Iterable
from itertools import islice
from typing import Any

from loopchart.audit.format import Copy, Path, Record

LONG_TEXT = 4096
REACH = 16
"""How many records back a copy may point, and so how much a reader has to keep."""
_MOST_COMPARED = 32

Texts = dict[Path, str]


def _swap_long_texts(value: Any, path: Path, swap: Callable[[Path, str], str | None]) -> Any:
    kind = type(value)
    if kind is str:
        return value if len(value) < LONG_TEXT else swap(path, value)
    if kind is dict:
        return {key: _swap_long_texts(item, (*path, key), swap) for key, item in value.items()}
    if kind is list or kind is tuple:
        return [_swap_long_texts(item, (*path, at), swap) for at, item in enumerate(value)]
    return value


def take_out_long_texts(value: Any) -> tuple[Any, Texts]:
    """The value with None for each long text, and those texts."""
    texts: Texts = {}
    return _swap_long_texts(value, (), texts.__setitem__), texts


def put_back(holder: Any, texts: Iterable[tuple[Path, str]]) -> None:
    """Raises `LookupError` or `TypeError` if a path leads nowhere."""
    for path, text in texts:
        inner = holder
        for key in path[:-1]:
            inner = inner[key]
        inner[path[-1]] = text


class RecentTexts:
    """The long texts in the payloads of the last few records. Writer and reader each keep one."""

    __slots__ = ("records",)

    def __init__(self) -> None:
        self.records: list[tuple[int, Texts]] = []

    def keep(self, number: int, texts: Texts) -> None:
        """Take record `number`, and forget what the next one cannot reach."""
        if texts:
            self.records.insert(0, (number, texts))
        while self.records and self.records[-1][0] <= number - REACH:
            self.records.pop()

    def leave_out(self, value: Any, path: Path, copies: list[Copy]) -> Any:
        """The value with None for each text that is kept here, which is added to `copies`."""

        def unless_kept(target: Path, text: str) -> str | None:
            kept = ((n, at, each) for n, texts in self.records for at, each in texts.items())
            for number, source, earlier in islice(kept, _MOST_COMPARED):
                if earlier == text:
                    copies.append(Copy(target, number, source))
                    return None
            return text

        return _swap_long_texts(value, path, unless_kept)

    def restore(self, record: Record, is_long: bool) -> None:
        """Fill in a record that has just been read, and keep its own texts."""
        view = {"payload": record.payload, "calls": [{"args": c.args} for c in record.calls]}
        self._fill(view, [copy for copy in record.copies if copy.target[0] == "payload"])
        has_texts = is_long or record.copies
        self.keep(record.n, take_out_long_texts(record.payload)[1] if has_texts else {})
        self._fill(view, [copy for copy in record.copies if copy.target[0] != "payload"])
        record.copies = []

    def _fill(self, view: Any, copies: list[Copy]) -> None:
        if copies:
            kept = dict(self.records)
            put_back(view, [(copy.target, kept[copy.n][copy.source]) for copy in copies])
