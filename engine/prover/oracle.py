"""Answers what rules ask about unknown values, and in the end has given every answer.

A path is one series of answers. Within it they agree with each other as far as cases, equality
and linear arithmetic can tell. Where they cannot tell, both answers are given: that can add paths
that no real run takes, and never leaves out one that it does.
"""

import operator
from collections.abc import Callable, Hashable, Iterator
from contextlib import suppress
from enum import Enum
from math import ceil, floor, inf
from typing import Any

from loopchart.engine.prover.domains import (
    ANYTHING,
    NONE,
    Cases,
    Exactly,
    class_of,
    fields_of,
    range_of,
)
from loopchart.engine.prover.stand_ins import (
    NOT_KNOWN,
    REFINABLE,
    Counter,
    Origin,
    Refine,
    Unknown,
    Unsupported,
    names_of,
    settled,
)

Answer = tuple[Unknown, bool]
Sum = tuple[dict[int, tuple[Unknown, float]], float]
"""By identity each unknown with its factor, and a constant."""

_MOST_QUESTIONS, _MOST_PATHS = 100, 20_000
_INT, _FLOAT, _TEXT = (int,), (float,), (str,)
_RESULTS: dict[object, Cases] = {
    **dict.fromkeys((len, int, ceil, floor), _INT),
    **dict.fromkeys((str, repr, format), _TEXT),
    float: _FLOAT,
}
_ARITHMETIC = (operator.add, operator.sub, operator.mul, operator.truediv, operator.neg, min, max)
_NEVER_RAISE = (operator.not_, operator.is_, operator.eq, isinstance, type, bool)
_ORDERS = {operator.lt: (1, 0), operator.le: (1, 1), operator.gt: (-1, 0), operator.ge: (-1, 1)}
_TESTS = {*_NEVER_RAISE, *_ORDERS, operator.contains} - {type}
_CONSTANTS = (str, int, float, bytes, type(None), Enum, type, frozenset, type(len), type(ceil))


class Undecided(BaseException):
    """Only a new answer would settle it."""


class Oracle:
    """Iterate over `paths()`, and do the same thing each time round.

    Attributes:
        answers: Those given on the present path.
        counts, alike: The value in each counter's slot, and the range of values for which every
            path so far would have gone the same way.
        catching: The exceptions that the rule is ready to catch just now.
        refining: Whether a question about an untracked value raises `Refine`.
        consulted: Counts questions, also those that needed no new answer.
    """

    def __init__(self) -> None:
        self.answers: list[Answer] = []
        self.counts: tuple[int, ...] = ()
        self.alike: list[list[float]] = []
        self.catching: list[type[BaseException]] = []
        self.refining = True
        self.may_choose = True
        self.consulted = 0
        self._choices: list[list[int]] = []
        self._position = 0
        self._terms: dict[Hashable, Unknown] = {}
        self._narrowed: list[Unknown] = []
        self._ranges: dict[Hashable, tuple[tuple[float, int], tuple[float, int]]] = {}

    def paths(self) -> Iterator[None]:
        choices = self._choices = []
        for _ in range(_MOST_PATHS):
            self._position, self.answers = 0, []
            self.forget()
            yield
            while choices and choices[-1][0] + 1 == choices[-1][1]:
                choices.pop()
            if not choices:
                return
            choices[-1][0] += 1
        raise Unsupported(f"one step can go more than {_MOST_PATHS:,} ways. Decide on fewer fields")

    def forget(self) -> None:
        for each in self._narrowed:
            each.found_to_be, each.found_cases, each.found_truth = NOT_KNOWN, each.at_first[0], None
        self._narrowed, self._terms, self._ranges = [], {}, {}

    def choose(self, among: int) -> int:
        if among == 1:
            return 0
        if not self.may_choose:
            raise Undecided
        if self._position == len(self._choices):
            if self._position > _MOST_QUESTIONS:
                asked = names_of(self.answers[-1][0].depends_on)
                raise Unsupported(f"asks over {_MOST_QUESTIONS} questions in a step, of {asked}")
            self._choices.append([0, among])
        self._position += 1
        return self._choices[self._position - 1][0]

    # Making unknowns

    def unknown(self, origin: Origin, cases: Cases = ANYTHING, *within: float) -> Unknown:
        return Unknown(self, frozenset([origin]), cases, within or (-inf, inf))  # type: ignore[arg-type]

    def derive(self, function: Callable[..., Any], *args: Any, cases: Cases | None = None) -> Any:
        """The same function of the same arguments is the same unknown."""
        if Counter in map(type, args) or self._narrowed:
            args = tuple(map(settled, args))
        origins: frozenset[Origin] | None = None
        key: list[Hashable] | None = [function]
        for each in args:
            if type(each) is Unknown:
                origins = each.depends_on if origins is None else origins | each.depends_on
                if key is not None:
                    key.append(id(each))
            elif key is not None:
                key = [*key, (type(each), each)] if is_constant(each) else None
        if origins is None:
            return function(*args)
        if self.catching and function not in _NEVER_RAISE:
            self.may_raise(origins)
        if key is None:  # an argument may change, so this cannot be worked out later
            return Unknown(self, origins, cases or _RESULTS.get(function, ANYTHING))
        if (term := self._terms.get(known := tuple(key))) is None:
            if function in _ARITHMETIC and all(map(_is_number, args)):
                is_whole = function is not operator.truediv and all(map(_is_whole, args))
                cases = _INT if is_whole else _FLOAT
            cases = cases or _RESULTS.get(function, ANYTHING)
            within = (0 if function is len or function is abs else -inf, inf)
            if function is len and args[0].made_by is sliced:
                within = 0, args[0].made_of[2] - args[0].made_of[1]
            term = self._terms[known] = Unknown(self, origins, cases, within, function, args)
        return settled(term)

    def attribute(self, value: Unknown, name: str) -> Any:
        if value.found_cases is ANYTHING:
            return self.derive(getattr, value, name)
        kinds = [class_of(case) for case in value.found_cases if case != NONE]
        cases = (fields_of(kinds[0]) or {}).get(name) if len(kinds) == 1 else None
        term = self.derive(getattr, value, name, cases=cases)
        if cases and type(term) is Unknown:
            term.at_first = (cases, *range_of(kinds[0], name))
        return term

    def may_raise(self, origins: frozenset[Origin]) -> None:
        """Whatever is done with an unknown may raise each exception that the rule would catch."""
        for kind in self.catching:
            if self._ask(Unknown(self, origins)):
                error = kind.__new__(kind)
                error.args = (Unknown(self, origins),)
                raise error

    # Questions

    def decides(self, value: Unknown) -> None:
        if self.refining and (due := [o for o in value.depends_on if o.source in REFINABLE]):
            raise Refine(due)

    def peek(self, value: Unknown) -> bool | None:
        """Its truth, if the path has fixed it."""
        before, self.may_choose = self.may_choose, False
        try:
            return self.truth(value)
        except Undecided:
            return None
        finally:
            self.may_choose = before

    def truth(self, value: Any) -> bool:
        self.consulted += 1
        if type(value) is not Unknown:
            return bool(value)
        if value.found_to_be is not NOT_KNOWN:
            return bool(value.found_to_be)
        if value.found_truth is not None:
            return value.found_truth
        function: Any = value.made_by
        args = value.made_of
        if function is operator.not_ or function is bool:
            return self.truth(args[0]) is (function is bool)
        if function is operator.is_ or function is operator.eq:
            return self._equal(value, *map(settled, args))
        if function is isinstance:
            return self._is_instance(value, settled(args[0]), args[1])
        if function in _TESTS:
            args = tuple(map(self.forced, args))
            if Unknown not in map(type, args):
                return bool(function(*args))
            if function is operator.contains and type(args[0]) is tuple:
                return any(self.derive(operator.eq, args[1], each) for each in args[0])
            if function in _ORDERS and any(map(_is_number, args)):
                sign, or_equal = _ORDERS[function]
                left, right = args[::sign]
                return self._is_less(value, left, right, or_equal)
            return self._ask(value)
        if (forced := self.forced(value)) is not value:
            return self.truth(forced)
        if NONE in value.found_cases and self.derive(operator.is_, value, None):
            return False
        if _is_number(value):
            return not self.derive(operator.eq, value, 0)
        return self._ask(value)

    def forced(self, value: Any) -> Any:
        """The real value, if there are few enough to give each a path."""
        value = settled(value)
        if type(value) is not Unknown:
            return value
        if _is_finite(value):
            for case in value.found_cases:
                if self.derive(operator.is_, value, case.value):
                    return case.value
        if value.made_by in _TESTS:
            return self.truth(value)
        if value.made_by is not None and _can_be_forced(value):
            args = [self.forced(each) for each in value.made_of]
            if Unknown not in map(type, args):
                with suppress(Exception):
                    return value.made_by(*args)
        return value

    def _ask(self, question: Unknown) -> bool:
        if not self.may_choose:
            raise Undecided
        self.decides(question)
        answer = question.found_truth = bool(self.choose(2))
        self._narrowed.append(question)
        self.answers.append((question, answer))
        return answer

    def _narrow(self, value: Unknown, cases: list[Any]) -> None:
        self._narrowed.append(value)
        value.found_cases = tuple(cases)
        if len(cases) == 1 and type(cases[0]) is Exactly:
            value.found_to_be = cases[0].value

    def _split(self, question: Unknown, value: Unknown, test: Callable[[Any], Any]) -> bool:
        """`test` says of a case whether the answer is yes, no, or None for either."""
        verdicts = [(case, test(case)) for case in value.found_cases]
        yes = [case for case, verdict in verdicts if verdict is not False]
        no = [case for case, verdict in verdicts if verdict is not True]
        if not (yes and no):
            return bool(yes)
        answer = self._ask(question)
        self._narrow(value, yes if answer else no)
        return answer

    def _equal(self, question: Unknown, left: Any, right: Any) -> bool:
        same: Any = question.made_by
        if type(left) is not Unknown:
            left, right = right, left
        if type(left) is not Unknown:
            return bool(same(left, right))
        if type(right) is Unknown or (left.made_by is not None and not _is_finite(left)):
            left, right = self.forced(left), self.forced(right)
            if type(left) is not Unknown:
                return self.truth(self.derive(same, right, left))
        if same is operator.eq and _is_number(left) and _is_number(right):
            if self.derive(operator.is_, left, None) or self.derive(operator.is_, right, None):
                return bool(self.derive(operator.is_, left, right))
            return bool(
                self.derive(operator.le, left, right) and self.derive(operator.ge, left, right)
            )
        if type(right) is Unknown:
            return self._ask(question)

        def test(case: Any) -> bool | None:
            if type(case) is Exactly:
                return bool((operator.eq if type(right) in (str, int) else same)(case.value, right))
            return False if right is None and case is not object else None

        answer = self._split(question, left, test)
        if answer and same is operator.is_:
            self._narrow(left, [Exactly(right)])
        elif answer and left.found_cases == _TEXT and isinstance(right, str):
            self._narrow(left, [Exactly(str.__str__(right))])
        return answer

    def _is_instance(self, question: Unknown, value: Any, kinds: Any) -> bool:
        def test(case: Any) -> bool | None:
            with suppress(TypeError):
                if issubclass(class_of(case), kinds):
                    return None if case is float else True
                is_record = isinstance(kinds, type) and fields_of(kinds) is not None
                if type(case) is Exactly or (is_record and not issubclass(kinds, class_of(case))):
                    return False
            return None

        is_real = type(value) is not Unknown
        return isinstance(value, kinds) if is_real else self._split(question, value, test)

    # Numbers

    def bounds(self, value: Any) -> tuple[float, float]:
        """The least and the greatest that a number can be on this path."""
        if type(value := self.forced(value)) is not Unknown:
            return value, value
        self.decides(value)
        terms, constant = self._sum(value, 1)
        if not terms:
            return constant, constant
        _, scale, (least, _), (most, _) = self._range(terms)
        return tuple(sorted((least * scale + constant, most * scale + constant)))

    def _is_less(self, question: Unknown, left: Any, right: Any, or_equal: int) -> bool:
        terms, constant = _added(self._sum(left, 1), self._sum(right, -1))
        if not terms:
            return constant <= 0 if or_equal else constant < 0
        key, scale, least, most = self._range(terms)
        # A bound is a number and a side: (3, -1) is just below 3.
        limit, includes = -constant / scale, bool(or_equal) == (scale > 0)
        below, above = ((limit, 0), (limit, 1)) if includes else ((limit, -1), (limit, 0))
        if abs(limit) < inf and len(terms) == 1 and _is_whole(next(iter(terms.values()))[0]):
            last = floor(limit) if includes else ceil(limit) - 1
            below, above = (last, 0), (last + 1, 0)
        if most <= below or least >= above:
            return bool(most <= below) == (scale > 0)
        answer = self._ask(question)
        self._ranges[key] = (least, below) if answer == (scale > 0) else (above, most)
        return answer

    def _range(self, terms: dict[int, tuple[Unknown, float]]) -> tuple[Hashable, float, Any, Any]:
        """The sum is `scale` times one whose first factor is 1, and that one has this range."""
        scale = terms[min(terms)][1]
        key = tuple(sorted((at, factor / scale) for at, (_, factor) in terms.items()))
        least = most = 0.0
        for at, factor in key:
            _, *ends = terms[at][0].at_first
            if found := self._ranges.get(((at, 1),)):
                ends = [found[0][0], found[1][0]]
            low, high = sorted(end * factor for end in ends)
            least, most = least + low, most + high
        first, last = self._ranges.get(key, ((-inf, 1), (inf, -1)))
        return key, scale, max(first, (least, 0)), min(last, (most, 0))

    def _sum(self, value: Any, factor: float) -> Sum:
        is_sum = type(value) is Unknown and value.made_by in (operator.add, operator.sub)
        if type(value := settled(value) if is_sum else self.forced(value)) is not Unknown:
            return {}, value * factor
        function, args = value.made_by, value.made_of
        if function in _ARITHMETIC and any(map(_is_number, args)):
            first, last = settled(args[0]), settled(args[-1])
            if function is operator.neg:
                return self._sum(first, -factor)
            if function is operator.add or function is operator.sub:
                sign = 1 if function is operator.add else -1
                return _added(self._sum(first, factor), self._sum(last, sign * factor))
            if function is min or function is max:
                return self._sum(function(map(settled, args)), factor)
            if type(last) in (int, float) and last:
                return self._sum(
                    first, factor * last if function is operator.mul else factor / last
                )
            if function is operator.mul and type(first) in (int, float) and first:
                return self._sum(last, factor * first)
        return {id(value): (value, factor)}, 0


def sliced(items: Any, start: int, stop: int) -> Any:
    return items[start:stop]


def _added(left: Sum, right: Sum) -> Sum:
    terms = dict(left[0])
    for at, (value, factor) in right[0].items():
        if factor := factor + terms.pop(at, (value, 0))[1]:
            terms[at] = value, factor
    return terms, left[1] + right[1]


def _is_finite(value: Unknown) -> bool:
    return all(type(case) is Exactly for case in value.found_cases)


def _can_be_forced(value: Any) -> bool:
    if type(value) is not Unknown or value.found_to_be is not NOT_KNOWN:
        return True
    if _is_finite(value) or value.made_by in _TESTS:
        return True
    return value.made_by is not None and all(map(_can_be_forced, value.made_of))


def _is_number(value: Any) -> bool:
    """Or else None."""
    if type(value) is Unknown:
        return all(case is int or case is float or case == NONE for case in value.found_cases)
    return type(value) in (int, float, bool, Counter)


def _is_whole(value: Any) -> bool:
    if type(value) is Unknown:
        return all(case is int or case == NONE for case in value.found_cases)
    return isinstance(value, int)


def is_constant(value: Any) -> bool:
    if type(value) is tuple:
        return all(map(is_constant, value))
    return isinstance(value, _CONSTANTS) or type(value) is type(int | str)
