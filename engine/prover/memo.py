"""Keeps what was worked out for one state, for all that agree with it on what was read."""

from typing import Generic, TypeVar

T = TypeVar("T")
Reads = dict[int, tuple[float, float]]
"""By slot, the least and the greatest number that would have given the same result."""


def narrow(reads: Reads, more: Reads) -> None:
    for slot, ends in more.items():
        if (known := reads.setdefault(slot, ends)) != ends:
            reads[slot] = max(known[0], ends[0]), min(known[1], ends[1])


class Memo(Generic[T]):
    """Slots that were read exactly make a key, and the ranges of the others are looked through."""

    def __init__(self) -> None:
        self._tables: dict[tuple[int, ...], dict[tuple[float, ...], list[tuple[Reads, T]]]] = {}

    def put(self, reads: Reads, result: T) -> None:
        exact = tuple(sorted(slot for slot, (least, most) in reads.items() if least == most))
        ranges = {slot: ends for slot, ends in reads.items() if slot not in exact}
        key = tuple(reads[slot][0] for slot in exact)
        self._tables.setdefault(exact, {}).setdefault(key, []).append((ranges, result))

    def get(self, slots: tuple[int, ...]) -> T | None:
        for exact, table in self._tables.items():
            for ranges, result in table.get(tuple([slots[at] for at in exact]), ()):
                for at, (least, most) in ranges.items():
                    if not least <= slots[at] <= most:
                        break
                else:
                    return result
        return None
