"""Stores a long value as its difference from recent ones, so that a log grows linearly.

A conversation is passed to every call, a little longer each time, and an actor's output comes
straight back as the next call's argument. Such a value is left out of its record. The record's
`deltas` give its JSON text in pieces: new text, and ranges of the JSON text of earlier values.
Writer and reader each keep the same recent values, by the same rule.
"""

from collections import Counter, OrderedDict, defaultdict, deque
from collections.abc import Iterator, Mapping
from itertools import islice
from typing import Any

import msgspec
from msgspec import UNSET, Raw

from loopchart.audit.format import LONG_VALUE, MAX_LINE_BYTES, Piece, Record, decode, encode
from loopchart.audit.long_lists import MOST_LISTS, LongList
from loopchart.audit.matching import Text, likeness, matches, opening_of, sample_of
from loopchart.audit.nesting import require_shallow

# These five are part of the format.
_MOST_KEPT = 4096
_MOST_KEPT_BYTES = 64 * 2**20
_SUPERSEDED_WITHIN = 256
_FREE_EXPANSION = 2 * 2**20
_EXPANSION_PER_BYTE = 16

_LATEST_SAMPLED = 128
_LIKELIEST = 4
_SHORTEST_LIKENESS = 256
_LONGEST_SOURCE = 64  # times the text, so that no message is sought in a whole conversation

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
        self._kept: OrderedDict[_Key, bytearray] = OrderedDict()
        self._kept_bytes = self._written_bytes = 0
        self._of_part: defaultdict[str | None, deque[_Key]] = defaultdict(lambda: deque(maxlen=2))
        self._samples: deque[tuple[_Key, Text]] = deque(maxlen=_LATEST_SAMPLED)
        self._lists: OrderedDict[_Key, LongList] = OrderedDict()

    def encode(self, record: Record) -> bytes:
        """Its line, with each value that mostly repeats moved to `deltas`.

        Its payload and result are given as JSON text, and its calls' arguments as data.
        """
        if not self._kept and len(line := encode(record)) < LONG_VALUE:
            return line
        expanded = 0
        for place, holder, name in _places(record):
            if not (value := getattr(holder, name)):
                continue
            key, part, is_args = (record.n, place), _part(holder, place), name == "args"
            text, pieces = None, self._grown(value, part) if is_args else []
            if not pieces:
                setattr(holder, name, raw := Raw(encode(value)) if is_args else value)
                if len(raw) < LONG_VALUE:
                    continue
                if sources := self._likely_sources(text := bytearray(raw), part):
                    pieces = pieces_of(text, sources)
            length = _length_of(pieces) if text is None else len(text)
            is_worth_it = pieces and len(encode(pieces)) < length * 3 // 4
            if is_worth_it and expanded + length <= self._most_expanded():
                expanded += length
                record.deltas[place] = pieces
                setattr(holder, name, UNSET if place == "result" else None)
                self._keep(key, pieces, part)
            elif len(text := text or bytearray(encode(value))) >= LONG_VALUE:  # as a reader will
                self._keep(key, text, part)
            if is_args:
                self._keep_list(key, value)
        return encode(record)

    def restore(self, record: Record, line: bytes) -> None:
        """Put back the values of a record that was just read. Raises `ValueError`."""
        deltas, record.deltas, expanded = record.deltas, {}, 0
        written = (getattr(holder, name) for _, holder, name in _places(_decode_raw(line)))
        for (place, holder, name), raw in zip(_places(record), written, strict=True):
            key, part = (record.n, place), _part(holder, place)
            if pieces := deltas.pop(place, []):
                if (expanded := expanded + _length_of(pieces)) > self._most_expanded():
                    raise ValueError("its deltas stand for more text than a log this long can")
                value = Raw(text_of(pieces, self._kept)) if name == "result" else self._read(pieces)
                setattr(holder, name, value)
                self._keep(key, pieces, part)
                self._keep_list(key, value)
            elif len(raw) >= LONG_VALUE:
                require_shallow(getattr(holder, name))  # no shorter value can exhaust the stack
                self._keep(key, bytearray(raw), part)
        if deltas:
            raise ValueError("one of its deltas is for a value that it does not have")

    def share_items(self, replayed: Record) -> None:
        """Take an equal record's items for the last one's, so that they compare by identity."""
        for place, holder, name in _places(replayed) if self._lists else ():
            known = self._lists.get((replayed.n, place)) if name == "args" else None
            if known is not None and known.begins(holder.args):
                self._keep_list((replayed.n, place), holder.args)

    def _grown(self, data: Any, part: str | None) -> list[Piece]:
        """The pieces of a value that has all the items of an earlier one's list, if it has."""
        for key, known in reversed(self._lists.items()):
            if (around := known.encode_around(data)) is not None:
                (before, after), earlier = around, self._kept[key]
                # The new items have often just come in an event.
                sources = self._likely_sources(after, part) | {key: earlier[known.end :]}
                return [
                    *pieces_of(before, {key: earlier[: known.start]}),
                    (*key, known.start, known.end - known.start),
                    *(_moved(each, key, known.end) for each in pieces_of(after, sources)),
                ]
        return []

    def _read(self, pieces: list[Piece]) -> Any:
        """Of a value that has all the items of an earlier one's list, only the rest is decoded."""
        for at, piece in enumerate(pieces):
            if not isinstance(piece, str) and (known := self._lists.get(key := piece[:2])):
                start, end = piece[2], piece[2] + piece[3]
                if start <= known.start and known.end <= end:
                    before = [*pieces[:at], (*key, start, known.start - start)]
                    after = [(*key, known.end, end - known.end), *pieces[at + 1 :]]
                    texts = text_of(before, self._kept), text_of(after, self._kept)
                    if (data := known.decode_around(*texts)) is not None:
                        return data
                    break
        require_shallow(data := decode(text_of(pieces, self._kept)))
        return data

    def _most_expanded(self) -> int:
        """For one record. Otherwise a few lines that each double a value would fill the memory."""
        return min(_FREE_EXPANSION + _EXPANSION_PER_BYTE * self._written_bytes, MAX_LINE_BYTES)

    def _likely_sources(self, text: Text, part: str | None) -> dict[_Key, Text]:
        """Usually one, and for a text that is all new none, so that nothing is searched."""
        kept, opening = self._kept, opening_of(text)
        own = [key for key in self._of_part[part] if key in kept]
        begun = [key for key, sample in self._samples if sample in opening and key in kept]
        alike = []
        for key in dict.fromkeys([*reversed(begun), *reversed(own), *islice(reversed(kept), 1)]):
            if len(kept[key]) > _LONGEST_SOURCE * len(text) or len(text) < _SHORTEST_LIKENESS:
                continue
            if (length := likeness(text, kept[key])) > len(text) - _SHORTEST_LIKENESS:
                return {key: kept[key]}
            if length >= _SHORTEST_LIKENESS:
                alike.append((length, key))
        return {key: kept[key] for _, key in sorted(alike)[-_LIKELIEST:]}

    def _keep(self, key: _Key, value: bytearray | list[Piece], part: str | None) -> None:
        """Keep a value. Forget those that it holds nearly whole, and then the oldest."""
        kept = self._kept
        copied: Counter[_Key] = Counter()
        for piece in value if isinstance(value, list) else ():
            if not isinstance(piece, str):
                copied[piece[:2]] += piece[3]
        superseded = [
            source
            for source, length in copied.items()
            if abs(len(kept[source]) - length) <= _SUPERSEDED_WITHIN
        ]
        self._kept_bytes -= sum(len(kept[source]) for source in superseded)
        text = kept[key] = self._joined(value, superseded) if isinstance(value, list) else value
        for source in superseded:
            del kept[source]
            self._lists.pop(source, None)
        self._kept_bytes += len(text)
        self._written_bytes += len(text) - copied.total()
        self._of_part[part].append(key)
        self._samples.append((key, sample_of(text)))
        while len(kept) > _MOST_KEPT or self._kept_bytes > _MOST_KEPT_BYTES:
            oldest, text = kept.popitem(last=False)
            self._kept_bytes -= len(text)
            self._lists.pop(oldest, None)

    def _joined(self, pieces: list[Piece], superseded: list[_Key]) -> bytearray:
        """A text that is about to be forgotten is changed in place, to save copying most of it."""
        ranges = [each for each in pieces if not isinstance(each, str) and each[:2] in superseded]
        if not ranges:
            return text_of(pieces, self._kept)
        number, place, start, length = longest = max(ranges, key=lambda each: each[3])
        at, text = pieces.index(longest), self._kept[number, place]
        before, after = text_of(pieces[:at], self._kept), text_of(pieces[at + 1 :], self._kept)
        text[start + length :] = after
        text[:start] = before
        return text

    def _keep_list(self, key: _Key, data: Any) -> None:
        if key in self._kept and (found := LongList.find(data, self._kept[key])) is not None:
            self._lists[key] = found
            # Decoded, they take far more memory than as text.
            lists, most = self._lists.values(), self._most_expanded()
            while len(lists) > MOST_LISTS or sum(each.end - each.start for each in lists) > most:
                self._lists.popitem(last=False)


def _moved(piece: Piece, source: _Key, by: int) -> Piece:
    is_kept = isinstance(piece, str) or piece[:2] != source
    return piece if is_kept else (*source, piece[2] + by, piece[3])  # type: ignore[return-value,operator]


def _length_of(pieces: list[Piece]) -> int:
    return sum(len(each) if isinstance(each, str) else each[3] for each in pieces)


def _part(holder: Any, place: str) -> str | None:
    """Whose value it is. A result is like the last result, whichever part's step led to it."""
    part: str | None = holder.part
    return "/" if place == "result" else part


def pieces_of(text: Text, sources: Mapping[_Key, Text]) -> list[Piece]:
    pieces: list[Piece] = []
    done = 0
    for length, at, (number, place), start in matches(text, sources):
        if at > done:
            pieces.append(text[done:at].decode())
        pieces.append((number, place, start, length))
        done = at + length
    if done < len(text):
        pieces.append(text[done:].decode())
    return pieces


def text_of(pieces: list[Piece], sources: Mapping[_Key, Text]) -> bytearray:
    parts: list[bytes | memoryview] = []
    for piece in pieces:
        if isinstance(piece, str):
            parts.append(piece.encode())
            continue
        number, place, start, length = piece
        if start + length > len(source := sources.get((number, place), b"")):
            raise ValueError("one of its deltas leads nowhere")
        parts.append(memoryview(source)[start : start + length])
    return bytearray().join(parts)
