"""What the answers so far say of sums of unknown numbers: a range for each sum that was compared.

That is weaker than a solver, since ranges of different sums are not combined. What it cannot
tell is asked, so the weakness adds paths and loses none.
"""

import operator
from collections.abc import Callable, Hashable
from math import ceil, floor, inf
from typing import Any

from loopchart.engine.prover.domains import NONE
from loopchart.engine.prover.stand_ins import Counter, Unknown, settled

Sum = tuple[dict[int, tuple[Unknown, float]], float]
"""By identity each unknown with its factor, and a constant."""
Range = tuple[tuple[float, int], tuple[float, int]]
"""Each end is a number and a side: (3, -1) is just below 3."""
_ANY: Range = (-inf, 1), (inf, -1)
LINEAR = (operator.add, operator.sub, operator.mul, operator.truediv, operator.neg, min, max)


class Ranges:
    """Those of one path. `forced` gives an unknown's real value, where that can be had."""

    def __init__(self, forced: Callable[[Any], Any]) -> None:
        self._forced = forced
        self._ranges: dict[Hashable, Range] = {}

    def bounds(self, value: Unknown) -> tuple[float, float]:
        least, most = self._range(self._sum(value, 1))
        return least[0], most[0]

    def is_less(self, left: Any, right: Any, or_equal: int, ask: Callable[[], bool]) -> bool:
        """If the ranges do not tell, `ask` does, and its answer narrows them."""
        terms, constant = difference = _added(self._sum(left, 1), self._sum(right, -1))
        least, most = self._range(difference)
        if most <= (0, 0 if or_equal else -1) or least >= (0, 1 if or_equal else 0):
            return most <= (0, 0 if or_equal else -1)
        answer = ask()
        key, scale = _normal(terms)
        limit, includes = -constant / scale, bool(or_equal) == (scale > 0)
        below, above = ((limit, 0), (limit, 1)) if includes else ((limit, -1), (limit, 0))
        if abs(limit) < inf and all(is_whole(e) and f % scale == 0 for e, f in terms.values()):
            last = floor(limit) if includes else ceil(limit) - 1
            below, above = (last, 0), (last + 1, 0)
        least, most = self._ranges.get(key, _ANY)
        is_below = answer == (scale > 0)
        self._ranges[key] = (least, min(most, below)) if is_below else (max(least, above), most)
        return answer

    def _range(self, total: Sum) -> Range:
        terms, constant = total
        least = most = (constant, 0)
        if not terms:
            return least, most
        for at, (value, factor) in terms.items():
            _, first, last = value.at_first
            found = self._ranges.get(((at, 1),), _ANY)
            low, high = _scaled((max(found[0], (first, 0)), min(found[1], (last, 0))), factor, 0)
            least = least[0] + low[0], max(least[1], low[1])
            most = most[0] + high[0], min(most[1], high[1])
        if len(terms) > 1 and (found := self._ranges.get((normal := _normal(terms))[0], _ANY)):
            low, high = _scaled(found, normal[1], constant)
            least, most = max(least, low), min(most, high)
        for at, (value, factor) in terms.items():
            # A minimum is one of its arguments, and no more than any, so it needs no path for each.
            if _is_extreme(value):
                rest = {other: term for other, term in terms.items() if other != at}, constant
                each = (self._range(_added(rest, self._sum(e, factor))) for e in value.made_of)
                lows, highs = zip(*each, strict=True)
                pick = min if (value.made_by is min) == (factor > 0) else max
                return max(least, pick(lows)), min(most, pick(highs))
        return least, most

    def _sum(self, value: Any, factor: float) -> Sum:
        is_sum = type(value) is Unknown and value.made_by in (operator.add, operator.sub)
        if type(value := settled(value) if is_sum else self._forced(value)) is not Unknown:
            return {}, value * factor
        function, args = value.made_by, value.made_of
        if function in LINEAR and any(map(is_number, args)):
            first, last = settled(args[0]), settled(args[-1])
            if function is operator.neg:
                return self._sum(first, -factor)
            if function is operator.add or function is operator.sub:
                sign = 1 if function is operator.add else -1
                return _added(self._sum(first, factor), self._sum(last, sign * factor))
            if function is min or function is max:
                return {id(value): (value, factor)}, 0
            if type(last) in (int, float) and last:
                return self._sum(
                    first, factor * last if function is operator.mul else factor / last
                )
            if function is operator.mul and type(first) in (int, float) and first:
                return self._sum(last, factor * first)
        return {id(value): (value, factor)}, 0


def _is_extreme(value: Unknown) -> bool:
    is_either = value.made_by is min or value.made_by is max
    return is_either and len(value.made_of) > 1 and any(map(is_number, value.made_of))


def _normal(terms: dict[int, tuple[Unknown, float]]) -> tuple[Hashable, float]:
    """A sum is some multiple of one whose first factor is 1. Gives that one, and the multiple."""
    scale = terms[min(terms)][1]
    return tuple(sorted((at, factor / scale) for at, (_, factor) in terms.items())), scale


def _scaled(ends: Range, factor: float, plus: float) -> Range:
    (low, above), (high, below) = ends
    if factor > 0:
        return (low * factor + plus, above), (high * factor + plus, below)
    return (high * factor + plus, -below), (low * factor + plus, -above)


def _added(left: Sum, right: Sum) -> Sum:
    terms = dict(left[0])
    for at, (value, factor) in right[0].items():
        if factor := factor + terms.pop(at, (value, 0))[1]:
            terms[at] = value, factor
    return terms, left[1] + right[1]


def is_number(value: Any) -> bool:
    """Or else None."""
    if type(value) is Unknown:
        return all(case is int or case is float or case == NONE for case in value.found_cases)
    return type(value) in (int, float, bool, Counter)


def is_whole(value: Any) -> bool:
    if type(value) is Unknown:
        return all(case is int or case == NONE for case in value.found_cases)
    return isinstance(value, int)
