"""Stores a long value as its difference from recent ones, so that a log grows linearly.

A conversation is passed to every call, a little longer each time, and an actor's output comes
straight back as the next call's argument. Such a value is left out of its record. The record's
`deltas` give its JSON text in pieces: new text, and ranges of the JSON text of earlier values.
Writer and reader each keep the same recent values, by the same rule.
"""

from collections import Counter, OrderedDict, defaultdict, deque
from collections.abc import Iterator
from itertools import islice
from typing import Any

import msgspec
from msgspec import UNSET, Raw

from loopchart.audit.format import LONG_VALUE, MAX_LINE_BYTES, Piece, Record, decode, encode
from loopchart.audit.matching import likeness, matches, opening_of, sample_of

# These five are part of the format.
_MOST_KEPT = 4096
_MOST_KEPT_BYTES = 64 * 2**20
_SUPERSEDED_WITHIN = 256
_FREE_EXPANSION = 2 * 2**20
_EXPANSION_PER_BYTE = 16

_LATEST_SAMPLED = 128
_LIKELIEST = 4
_SHORTEST_LIKENESS = 256

_Key = tuple[int, str]


class _RawCall(msgspec.Struct):
    args: Raw


class _RawValues(msgspec.Struct):
    """A line's values as they are written. Another release might spell the same JSON otherwise."""

    payload: Raw = Raw()
    result: Raw = Raw()
    calls: list[_RawCall] = []


_decode_raw = msgspec.json.Decoder(_RawValues).decode


def _places(record: Record | _RawValues) -> Iterator[tuple[str, Any, str]]:
    """Where a record holds values: the name of each place, its holder and the attribute."""
    yield "payload", record, "payload"
    for at, call in enumerate(record.calls):
        yield f"calls.{at}", call, "args"
    yield "result", record, "result"


class RecentValues:
    """The JSON text of the long values that the next record may refer to."""

    def __init__(self) -> None:
        self._kept: OrderedDict[_Key, bytes] = OrderedDict()
        self._kept_bytes = self._written_bytes = 0
        self._of_part: defaultdict[str | None, deque[_Key]] = defaultdict(lambda: deque(maxlen=2))
        self._samples: deque[tuple[_Key, bytes]] = deque(maxlen=_LATEST_SAMPLED)

    def shorten(self, record: Record) -> None:
        """Move to `deltas` each value that mostly repeats. They are all given as JSON text."""
        expanded = 0
        for place, holder, name in _places(record):
            if len(raw := getattr(holder, name) or b"") < LONG_VALUE:
                continue
            text, part = bytes(raw), _part(holder, place)
            pieces: list[Piece] = []
            if expanded + len(text) <= self._most_expanded():
                pieces = pieces_of(text, self._likely_sources(text, part))
            if pieces and len(encode(pieces)) < len(text) * 3 // 4:
                expanded += len(text)
                record.deltas[place] = pieces
                setattr(holder, name, UNSET if place == "result" else None)
            else:
                pieces = []
            self._keep((record.n, place), text, pieces, part)

    def restore(self, record: Record, line: bytes) -> None:
        """Put back the values of a record that was just read. Raises `ValueError`."""
        deltas, record.deltas, expanded = record.deltas, {}, 0
        written = (getattr(holder, name) for _, holder, name in _places(_decode_raw(line)))
        for (place, holder, name), raw in zip(_places(record), written, strict=True):
            if pieces := deltas.pop(place, []):
                expanded += sum(len(each) if type(each) is str else each[3] for each in pieces)  # type: ignore[misc]
                if expanded > self._most_expanded():
                    raise ValueError("its deltas stand for more text than a log this long can")
                text = text_of(pieces, self._kept)
                setattr(holder, name, Raw(text) if place == "result" else decode(text))
            elif len(raw) >= LONG_VALUE:
                text = bytes(raw)
            else:
                continue
            self._keep((record.n, place), text, pieces, _part(holder, place))
        if deltas:
            raise ValueError("one of its deltas is for a value that it does not have")

    def _most_expanded(self) -> int:
        """For one record. Otherwise a few lines that each double a value would fill the memory."""
        return min(_FREE_EXPANSION + _EXPANSION_PER_BYTE * self._written_bytes, MAX_LINE_BYTES)

    def _likely_sources(self, text: bytes, part: str | None) -> dict[_Key, bytes]:
        """Usually one, and for a text that is all new none, so that nothing is searched."""
        kept, opening = self._kept, opening_of(text)
        own = [key for key in self._of_part[part] if key in kept]
        begun = [key for key, sample in self._samples if sample in opening and key in kept]
        alike = []
        for key in dict.fromkeys([*reversed(begun), *reversed(own), *islice(reversed(kept), 1)]):
            if (length := likeness(text, kept[key])) > len(text) - _SHORTEST_LIKENESS:
                return {key: kept[key]}
            if length >= _SHORTEST_LIKENESS:
                alike.append((length, key))
        return {key: kept[key] for _, key in sorted(alike)[-_LIKELIEST:]}

    def _keep(self, key: _Key, text: bytes, pieces: list[Piece], part: str | None) -> None:
        """Keep a value. Forget those that it holds nearly whole, and then the oldest."""
        kept = self._kept
        copied: Counter[_Key] = Counter()
        for piece in pieces:
            if not isinstance(piece, str):
                copied[piece[:2]] += piece[3]
        for source, length in copied.items():
            if abs(len(kept[source]) - length) <= _SUPERSEDED_WITHIN:
                self._kept_bytes -= len(kept.pop(source))
        kept[key] = text
        self._kept_bytes += len(text)
        self._written_bytes += len(text) - copied.total()
        self._of_part[part].append(key)
        self._samples.append((key, sample_of(text)))
        while len(kept) > _MOST_KEPT or self._kept_bytes > _MOST_KEPT_BYTES:
            self._kept_bytes -= len(kept.popitem(last=False)[1])


def _part(holder: Any, place: str) -> str | None:
    """Whose value it is. A result is like the last result, whichever part's step led to it."""
    part: str | None = holder.part
    return "/" if place == "result" else part


def pieces_of(text: bytes, sources: dict[_Key, bytes]) -> list[Piece]:
    """Nothing, if the sources have none of it."""
    pieces: list[Piece] = []
    done = 0
    for length, at, (number, place), start in matches(text, sources) if sources else ():
        if at > done:
            pieces.append(text[done:at].decode())
        pieces.append((number, place, start, length))
        done = at + length
    if 0 < done < len(text):
        pieces.append(text[done:].decode())
    return pieces


def text_of(pieces: list[Piece], sources: dict[_Key, bytes]) -> bytes:
    parts = []
    for piece in pieces:
        if isinstance(piece, str):
            parts.append(piece.encode())
            continue
        number, place, start, length = piece
        if start + length > len(source := sources.get((number, place), b"")):
            raise ValueError("one of its deltas leads nowhere")
        parts.append(source[start : start + length])
    return b"".join(parts)
