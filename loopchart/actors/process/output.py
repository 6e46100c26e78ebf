"""What happens to a command's output as it arrives, in bounded memory."""

import codecs
import json
from collections import deque
from collections.abc import Iterator
from typing import Any

from loopchart.actors.secrets import Secrets

MAX_OUTPUT_CHARS = 32_000
MAX_LINE_BYTES = 32 * 2**20


class CappedText:
    """A buffer of text. Past the limit it keeps the head and tail, and says what it left out."""

    def __init__(self, limit: int = MAX_OUTPUT_CHARS) -> None:
        self._head_room = limit // 2
        self._tail_limit = limit - self._head_room
        self._head: list[str] = []
        self._tail: deque[str] = deque()
        self._tail_length = 0
        self._dropped = 0

    def add(self, text: str) -> None:
        head, rest = text[: self._head_room], text[self._head_room :]
        if head:
            self._head.append(head)
            self._head_room -= len(head)
        if rest:
            self._tail.append(rest)
            self._tail_length += len(rest)
        while self._tail and self._tail_length - len(self._tail[0]) >= self._tail_limit:
            length = len(self._tail.popleft())
            self._tail_length -= length
            self._dropped += length

    def __str__(self) -> str:
        excess = max(0, self._tail_length - self._tail_limit)
        left_out = self._dropped + excess
        gap = f"\n[... {left_out:,} characters left out ...]\n" if left_out else ""
        return "".join(self._head) + gap + "".join(self._tail)[excess:]


def cap(text: str, limit: int = MAX_OUTPUT_CHARS) -> str:
    """Shorten text to about `limit` characters, keeping its head and its tail."""
    capped = CappedText(limit)
    capped.add(text)
    return str(capped)


class MaskedStream:
    """A decoder from chunks of bytes to masked text, wherever the chunks happen to be cut."""

    def __init__(self, secrets: Secrets) -> None:
        self._secrets = secrets
        self._decoder = codecs.getincrementaldecoder("utf-8")("replace")
        self._unsettled = ""

    def feed(self, chunk: bytes) -> str:
        """Return the text that is now safe to pass on. An empty chunk ends the stream."""
        text = self._unsettled + self._decoder.decode(chunk, final=not chunk)
        if not chunk:
            return self._secrets.mask(text)
        masked, self._unsettled = self._secrets.masks.mask_settled(text)
        return masked


class JsonLines:
    """A decoder from chunks of bytes to masked JSON objects. It skips other and overlong lines."""

    def __init__(self, secrets: Secrets) -> None:
        self._secrets = secrets
        self._line = bytearray()

    def feed(self, chunk: bytes) -> Iterator[dict[str, Any]]:
        """Yield the objects that this chunk completes. An empty chunk ends the stream."""
        *ends, start = (chunk or b"\n").split(b"\n")
        for end in ends:
            line, self._line = self._line + end, bytearray()
            if len(line) <= MAX_LINE_BYTES and (record := self._parse(line)):
                yield record
        if len(self._line) <= MAX_LINE_BYTES:
            self._line += start

    def _parse(self, line: bytearray) -> dict[str, Any] | None:
        try:
            value = self._secrets.mask_json(json.loads(line.decode("utf-8", "replace")))
        except (ValueError, RecursionError):
            return None
        return value if isinstance(value, dict) else None
