"""Finds the stretches of a text that earlier texts have already, in about linear time."""

from collections.abc import Iterator, Mapping
from typing import Generic, NamedTuple, TypeVar

Key = TypeVar("Key")
Text = bytes | bytearray

_PROBE = 32
_SHORTEST = 40  # a shorter match saves less than its reference costs
_FRAME = 200
_SCANS = 256  # searching gives up after this many times the text's length


class Match(NamedTuple, Generic[Key]):
    """`text[at : at + length]` stands in the text `source` from `start`."""

    length: int
    at: int
    source: Key
    start: int


def sample_of(text: Text) -> Text:
    """A few bytes from near the start, past what only frames a value."""
    return text[_FRAME : _FRAME + _PROBE]


def opening_of(text: Text) -> Text:
    """Where the sample of an earlier text stands, if this one begins by repeating it."""
    return text[: 3 * _FRAME]


def likeness(text: Text, earlier: Text) -> int:
    """The length of one stretch that both have, found by one search, or 0."""
    start = _FRAME
    if (at := opening_of(text).find(sample_of(earlier))) < 0:
        earlier, text = sorted((earlier, text), key=len)
        start = len(earlier) // 2
        at = text.find(earlier[start : start + _PROBE])
    return 0 if at < 0 else _widen(text, at, 0, None, earlier, start).length


def matches(text: Text, sources: Mapping[Key, Text]) -> Iterator[Match[Key]]:
    """Matches that do not overlap, in order, each of whole UTF-8 characters.

    After each miss it probes twice as far on, and a hit is widened backwards over what was
    skipped. So new text costs few searches, however long it is.
    """
    done = at = 0
    stride, budget = _PROBE, _SCANS * len(text) + 2**24
    cursors = dict.fromkeys(sources, 0)
    last_probe = len(text) - _PROBE
    while at <= last_probe and budget > 0 and cursors:
        probe, best = text[at : at + _PROBE], None
        for key, cursor in cursors.items():
            source = sources[key]  # a text that was edited goes on where its last match ended
            start = source.find(probe, cursor)
            budget -= 1000 + (len(source) if start < 0 else start - cursor)
            if start < 0 and (start := source.find(probe, 0, cursor + _PROBE)) < 0:
                continue
            match = _widen(text, at, done, key, source, start)
            if best is None or match.length > best.length:
                best = match
        if best is not None and best.length >= _SHORTEST:
            yield best
            done = best.at + best.length
            at, stride = max(done, at + 1), _PROBE
            cursor = cursors[best.source] = best.start + best.length
            size = len(sources[best.source])
            if cursor > size - _FRAME and len(text) - done < size // 8:
                del cursors[best.source]  # the text is that one, grown a little
        elif at == last_probe:
            return
        else:
            at += min(stride, max((last_probe - at) // 2, _PROBE), last_probe - at)
            stride *= 2


def _widen(text: Text, at: int, floor: int, key: Key, source: Text, start: int) -> Match[Key]:
    before = _shared(text, at, source, start, min(at - floor, start), backwards=True)
    end = at + _shared(text, at, source, start, min(len(text) - at, len(source) - start))
    while before > at - end and _is_within_character(text, at - before):
        before -= 1
    while end > at - before and _is_within_character(text, end):
        end -= 1
    return Match(end - at + before, at - before, key, start - before)


def _shared(
    text: Text, at: int, source: Text, start: int, most: int, backwards: bool = False
) -> int:
    """How many bytes agree from these two places on. It gallops, and then bisects."""
    view, length, step, is_growing = memoryview(source), 0, _PROBE, True
    while step and length < most:
        step = min(step, most - length)
        offset = -length - step if backwards else length
        if text.startswith(view[start + offset : start + offset + step], at + offset):
            length += step
            step = step * 4 if is_growing else step
        else:
            step, is_growing = step // 2, False
    return length


def _is_within_character(text: Text, at: int) -> bool:
    return at < len(text) and text[at] & 0xC0 == 0x80
