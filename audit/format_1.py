"""Reads what only format 1 wrote: values with no tags, and `copies` of long texts."""

from collections.abc import Iterator
from typing import Any

from loopchart.audit.format import Copy, DataPath, Record, decode, encode
from loopchart.audit.tags import TYPE, VALUE, plain

_LONG_TEXT = 4096
_REACH = 16
_TYPE_IN_JSON = encode(TYPE)


class Format1Values:
    """Gives records their values as today's format has them. It keeps the last few long texts."""

    def __init__(self) -> None:
        self._texts: dict[int, dict[DataPath, str]] = {}

    def restore(self, record: Record, line: bytes) -> None:
        """Raises `ValueError`."""
        if _TYPE_IN_JSON in line or record.copies or len(line) >= _LONG_TEXT:
            view = {"payload": record.payload, "calls": [{"args": c.args} for c in record.calls]}
            self._fill(view, [copy for copy in record.copies if copy.target[:1] == ("payload",)])
            self._texts = {n: each for n, each in self._texts.items() if n > record.n - _REACH}
            self._texts[record.n] = dict(_long_texts(record.payload, ()))
            self._fill(view, [copy for copy in record.copies if copy.target[:1] != ("payload",)])
            record.payload, record.copies = escape(record.payload), []
            for call in record.calls:
                call.args = escape(call.args)

    def _fill(self, view: Any, copies: list[Copy]) -> None:
        try:
            for copy in copies:
                inner = view
                for key in copy.target[:-1]:
                    inner = inner[key]
                inner[copy.target[-1]] = self._texts[copy.n][copy.source]
        except (LookupError, TypeError):
            raise ValueError("one of its copies leads nowhere") from None


def escape(data: Any) -> Any:
    """Data that was written with no tags, so that none of it reads as one."""
    kind = type(data)
    if kind is list:
        return [escape(item) for item in data]
    if kind is not dict:
        return data
    escaped = {key: escape(item) for key, item in data.items()}
    return {TYPE: "dict", VALUE: escaped} if TYPE in data else escaped


def would_write(args: tuple[Any, ...], recorded: Any) -> bool:
    """Format 1 wrote a few arguments otherwise: a set in its own order, and NaN as null."""
    try:
        return bool(decode(encode(args)) == plain(recorded))
    except (TypeError, ValueError):
        return False


def _long_texts(value: Any, path: DataPath) -> Iterator[tuple[DataPath, str]]:
    if type(value) is str and len(value) >= _LONG_TEXT:
        yield path, value
    elif type(value) is dict or type(value) is list:
        for key, item in value.items() if type(value) is dict else enumerate(value):
            yield from _long_texts(item, (*path, key))
