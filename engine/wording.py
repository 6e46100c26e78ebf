"""Counts, lists and long texts as they stand in a message."""

from collections.abc import Callable, Collection, Sequence
from itertools import islice


def counted(count: int, noun: str, plural: str | None = None) -> str:
    return f"{count:,} {noun if count == 1 else plural or noun + 's'}"


def listed(names: Collection[str], most: int = 20, show: Callable[[str], str] = str) -> str:
    """As in `a, b and 3 more`."""
    more = f" and {len(names) - most:,} more" if len(names) > most else ""
    return ", ".join(map(show, islice(names, most))) + more


def with_and(words: Sequence[str]) -> str:
    """As in `a, b and c`."""
    *others, last = words
    return f"{', '.join(others)} and {last}" if others else last


def shortened(text: str, width: int) -> str:
    return text if len(text) <= width else f"{text[: width - 1]}…"
