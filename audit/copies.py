"""Stores a long text once, though the next few records repeat it.

An actor's output usually comes straight back as the next call's argument, and again in the
verdict. Each repeat is written as null, and the record's `copies` say where the text stands.
"""

from collections import deque
from collections.abc import Iterator
from itertools import islice
from typing import Any

from loopchart.audit.format import Copy, Path, Record

LONG_TEXT = 4096
REACH = 16
"""How many records back a copy may point, and so how much a reader has to keep."""
_MOST_COMPARED = 32

Texts = list[tuple[Path, str]]


def long_texts(value: Any, path: Path = ()) -> Iterator[tuple[Path, str]]:
    if type(value) is str:
        if len(value) >= LONG_TEXT:
            yield path, value
    elif type(value) is dict or type(value) is list:
        for key, item in value.items() if type(value) is dict else enumerate(value):
            yield from long_texts(item, (*path, key))


class RecentTexts:
    """The long texts in the payloads of the last few records. Writer and reader each keep one."""

    __slots__ = ("records",)

    def __init__(self) -> None:
        self.records: deque[tuple[int, dict[Path, str]]] = deque()

    def keep(self, number: int, texts: Texts) -> None:
        """Take record `number`, and forget what the next one cannot reach."""
        if texts:
            self.records.appendleft((number, dict(texts)))
        while self.records and self.records[-1][0] <= number - REACH:
            self.records.pop()

    def leave_out(self, value: Any, path: Path, copies: list[Copy]) -> Any:
        """The value with None for each text that is kept here, which is added to `copies`."""
        kind = type(value)
        if kind is dict:
            return {key: self.leave_out(item, (*path, key), copies) for key, item in value.items()}
        if kind is list or kind is tuple:
            return [self.leave_out(item, (*path, at), copies) for at, item in enumerate(value)]
        if kind is str and len(value) >= LONG_TEXT:
            kept = ((n, at, text) for n, texts in self.records for at, text in texts.items())
            for number, source, text in islice(kept, _MOST_COMPARED):
                if text == value:
                    copies.append(Copy(path, number, source))
                    return None
        return value

    def put_back(self, holder: Any, copy: Copy) -> None:
        """Raises `LookupError` or `TypeError` if the copy leads nowhere."""
        text = dict(self.records)[copy.n][copy.source]
        for key in copy.target[:-1]:
            holder = holder[key]
        holder[copy.target[-1]] = text

    def restore(self, record: Record, is_long: bool) -> None:
        """Fill in a record that has just been read, and keep its own texts."""
        view = {"payload": record.payload, "calls": [{"args": c.args} for c in record.calls]}
        for copy in record.copies:
            if copy.target[0] == "payload":
                self.put_back(view, copy)
        self.keep(record.n, list(long_texts(record.payload)) if is_long or record.copies else [])
        for copy in record.copies:
            if copy.target[0] != "payload":
                self.put_back(view, copy)
        record.copies = []
