"""Turns a payload's JSON into labelled texts that a person can read."""

import re
from collections.abc import Iterator
from typing import Any

from loopchart.diagrams.picture import spell_out_unseen
from loopchart.engine.wording import shortened

MAX_FIELDS = 200
MAX_TEXT_LENGTH = 200_000
_SHORTEST_CUT = 120
_LONGEST_LABEL = 120
_LONGEST_LINE = 200
_USAGE = ("tokens", "cost_usd", "_turns")  # an answer has 0 for these if they were reported apart
_COLOUR_CODE = re.compile(r"\x1b\[[0-9;]*m")

Field = tuple[str, int]
"""A label, and the index of its text among the page's texts."""


class Texts:
    """Every text on the page, each held once: a loop passes the same ones round and round."""

    def __init__(self) -> None:
        self._indexes: dict[str, int] = {}
        self.length = 0

    def __len__(self) -> int:
        return len(self._indexes)

    def all(self) -> list[str]:
        return list(self._indexes)

    def fields(self, value: Any, allowance: int) -> list[Field]:
        """The value's leaves, cut to about `allowance` characters in all, longest first."""
        leaves = list(_leaves(value, ""))
        if len(leaves) > MAX_FIELDS:  # what is new in a conversation is at its end
            leaves[MAX_FIELDS // 2 : -MAX_FIELDS // 2] = [("…", "The rest is in the log.")]
        limit = _fair_limit([len(text) for _, text in leaves], allowance)
        return [(label[-_LONGEST_LABEL:], self.add(text, limit)) for label, text in leaves]

    def add(self, text: str, limit: int) -> int:
        text = readable(text, min(limit, MAX_TEXT_LENGTH))
        self.length += 0 if text in self._indexes else len(text)
        return self._indexes.setdefault(text, len(self._indexes))


def readable(text: str, limit: int = MAX_TEXT_LENGTH) -> str:
    """At most about `limit` characters from both ends, free of what a terminal would act on."""
    if len(text) > limit:
        half = limit // 2
        gap = f"[… {len(text) - 2 * half:,} more characters are in the log …]"
        text = f"{text[:half]}\n\n{gap}\n\n{text[-half:]}"
    return spell_out_unseen(_COLOUR_CODE.sub("", text).replace("\r\n", "\n"))


def one_line(text: str) -> str:
    return shortened(" ".join(readable(text[: 4 * _LONGEST_LINE]).split()), _LONGEST_LINE)


def _leaves(value: Any, label: str) -> Iterator[tuple[str, str]]:
    if isinstance(value, dict):
        # Plain values first, so that a long list cannot crowd them out.
        for key, item in sorted(value.items(), key=lambda pair: isinstance(pair[1], dict | list)):
            yield from _leaves(item, f"{label} › {key}" if label else key)
    elif isinstance(value, list):
        for number, item in enumerate(value, 1):
            name = item.get("id", number) if isinstance(item, dict) else number
            yield from _leaves(item, f"{label} {name}".lstrip())
    elif isinstance(value, bool):
        yield label, "yes" if value else "no"
    elif value is not None and value != "" and not (value == 0 and label.endswith(_USAGE)):
        yield label, str(value)


def _fair_limit(lengths: list[int], allowance: int) -> int:
    """The length to which the longest texts must be cut, for the short ones to stay whole."""
    for taken, length in enumerate(sorted(lengths)):
        share = allowance // (len(lengths) - taken)
        if length > share:
            return max(share, _SHORTEST_CUT)
        allowance -= length
    return max(lengths, default=0)
