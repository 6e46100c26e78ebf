"""Reads format 1's `copies`: a long text that is null here, since an earlier payload has it."""

from collections.abc import Iterator
from typing import Any

from loopchart.audit.format import Copy, Path, Record

LONG_TEXT = 4096
_REACH = 16


class RecentTexts:
    """The long texts in the payloads of the last few records."""

    __slots__ = ("records",)

    def __init__(self) -> None:
        self.records: dict[int, dict[Path, str]] = {}

    def restore(self, record: Record) -> None:
        """Fill in a record that has just been read, and keep its own texts. Raises `ValueError`."""
        view = {"payload": record.payload, "calls": [{"args": c.args} for c in record.calls]}
        self._fill(view, [copy for copy in record.copies if copy.target[:1] == ("payload",)])
        self.records = {n: texts for n, texts in self.records.items() if n > record.n - _REACH}
        self.records[record.n] = dict(_long_texts(record.payload, ()))
        self._fill(view, [copy for copy in record.copies if copy.target[:1] != ("payload",)])
        record.copies = []

    def _fill(self, view: Any, copies: list[Copy]) -> None:
        try:
            for copy in copies:
                inner = view
                for key in copy.target[:-1]:
                    inner = inner[key]
                inner[copy.target[-1]] = self.records[copy.n][copy.source]
        except (LookupError, TypeError):
            raise ValueError("one of its copies leads nowhere") from None


def _long_texts(value: Any, path: Path) -> Iterator[tuple[Path, str]]:
    if type(value) is str and len(value) >= LONG_TEXT:
        yield path, value
    elif type(value) is dict or type(value) is list:
        for key, item in value.items() if type(value) is dict else enumerate(value):
            yield from _long_texts(item, (*path, key))
