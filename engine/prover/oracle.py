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
from typing import Any, TypeVar

from loopchart.engine.prover.arithmetic import LINEAR, Ranges, is_number, is_whole
from loopchart.engine.prover.domains import (
    ANYTHING,
    NONE,
    Cases,
    Exactly,
    class_of,
    fields_of,
    range_of,
)
from loopchart.engine.prover.memo import Memo, Reads
from loopchart.engine.prover.objects import contents, may_be_state, parts_of
from loopchart.engine.prover.stand_ins import (
    ALIAS,
    NOT_KNOWN,
    UNREAD,
    Origin,
    Unknown,
    Unsupported,
    names_of,
    origins_of,
    refine,
    settled,
)

T = TypeVar("T")
Answer = tuple[Unknown, bool]

_MOST_QUESTIONS, _MOST_PATHS = 100, 20_000
_INT, _FLOAT, _TEXT = (int,), (float,), (str,)
_RESULTS: dict[object, Cases] = {
    **dict.fromkeys((len, int, ceil, floor), _INT),
    **dict.fromkeys((str, repr, format), _TEXT),
    **dict.fromkeys((float, round), _FLOAT),
}
_NEVER_RAISE = (operator.not_, operator.is_, operator.eq, isinstance, type, bool)
_ORDERS = {operator.lt: (1, 0), operator.le: (1, 1), operator.gt: (-1, 0), operator.ge: (-1, 1)}
_TESTS = {*_NEVER_RAISE, *_ORDERS, operator.contains} - {type}
_CONSTANTS = (str, int, float, bytes, type(None), Enum, type, frozenset, type(len), type(ceil))


class Undecided(BaseException):
    """Only a new answer would settle it."""


class Oracle:
    """Its `paths` does one thing again and again, each time with other answers.

    Attributes:
        answers: Those given on the present path.
        slots: The numbers of the state that the paths start from.
        reads: For which values of these the present path would have gone the same way.
        catching: The exceptions that the rule is ready to catch just now.
        refining: Whether a question about an untracked value raises `Refine`.
        consulted: Counts questions, also those that needed no new answer.
    """

    def __init__(self) -> None:
        self.answers: list[Answer] = []
        self.slots: tuple[int, ...] = ()
        self.reads: Reads = {}
        self.catching: list[type[BaseException]] = []
        self.refining = True
        self.may_choose = True
        self.consulted = 0
        self._choices: list[tuple[int, int]] = []
        self._read: list[Unknown] = []
        self._position = 0
        self._terms: dict[Hashable, Unknown] = {}
        self._narrowed: list[Unknown] = []
        self._ranges = Ranges(self.forced)

    def paths(
        self, take: Callable[[], T], known: dict[Hashable, Memo[Any]]
    ) -> Iterator[tuple[T, Reads]]:
        """What `take` gives on each path, and what that path read of the state.

        Args:
            known: The paths taken so far, by their first choices. One that read nothing in which
                this state differs is not taken again.
        """
        choices: list[tuple[int, int]] = []
        for _ in range(_MOST_PATHS):
            memo = known.get(begun := tuple(choices)) or known.setdefault(begun, Memo())
            if (path := memo.get(self.slots)) is None:
                for each in self._read:
                    each.found_to_be = UNREAD
                self._choices, self._position = choices, 0
                self.answers, self.reads, self._read = [], {}, []
                self.forget()
                path = take(), self.reads, choices
                memo.put(self.reads, path)
            yield path[:2]
            choices = path[2].copy()
            while choices and choices[-1][0] + 1 == choices[-1][1]:
                choices.pop()
            if not choices:
                return
            choices[-1] = choices[-1][0] + 1, choices[-1][1]
        raise Unsupported(f"one step can go more than {_MOST_PATHS:,} ways. Decide on fewer fields")

    def read(self, unread: Unknown) -> Any:
        slot, value_of = unread.made_of
        number = self.slots[slot]
        self.reads[slot] = number, number
        self._read.append(unread)
        unread.found_to_be = value = value_of(number)
        return value

    def forget(self) -> None:
        for each in self._narrowed:
            each.found_to_be, each.found_cases, each.found_truth = NOT_KNOWN, each.at_first[0], None
        self._narrowed, self._terms, self._ranges = [], {}, Ranges(self.forced)

    def changed(self, value: Unknown) -> None:
        """What was found out about it may no longer be true, nor what was worked out from it."""
        for term in (value, *self._terms.values()):
            if term.made_by in (operator.not_, bool, sliced) and term.depends_on & value.depends_on:
                term.made_by = None
        self.forget()

    def choose(self, among: int) -> int:
        if among == 1:
            return 0
        if not self.may_choose:
            raise Undecided
        if self._position == len(self._choices):
            if self._position > _MOST_QUESTIONS:
                asked = names_of(self.answers[-1][0].depends_on)
                raise Unsupported(f"asks over {_MOST_QUESTIONS} questions in a step, of {asked}")
            self._choices.append((0, among))
        self._position += 1
        return self._choices[self._position - 1][0]

    # Making unknowns

    def unknown(self, origin: Origin, cases: Cases = ANYTHING, *within: float) -> Unknown:
        return Unknown(self, frozenset([origin]), cases, within or (-inf, inf))  # type: ignore[arg-type]

    def derive(self, function: Callable[..., Any], *args: Any, cases: Cases | None = None) -> Any:
        """The same function of the same arguments is the same unknown."""
        args = tuple(map(settled, args))
        if Unknown not in map(type, args):
            return function(*args)
        origins = origins_of(args)
        if self.catching and function not in _NEVER_RAISE:
            self.may_raise(origins)
        if not all(map(is_fixed, args)):  # so it cannot be worked out later
            items = contents(item for each in args for item in parts_of(each))
            if any(map(may_be_state, items)):  # as in `ran.tasks + [ctx.task]`
                origins |= {ALIAS}
            return Unknown(self, origins, cases or _RESULTS.get(function, ANYTHING))
        key: Any = function, *[id(e) if type(e) is Unknown else (type(e), e) for e in args]
        if (term := self._terms.get(key)) is None:
            if function in (*LINEAR, operator.floordiv) and all(map(is_number, args)):
                divides = function is operator.truediv
                cases = _FLOAT if divides or not all(map(is_whole, args)) else _INT
            cases = cases or _RESULTS.get(function, ANYTHING)
            within = (0 if function is len or function is abs else -inf, inf)
            if function is len and args[0].made_by is sliced:
                within = 0, args[0].made_of[2] - args[0].made_of[1]
            term = self._terms[key] = Unknown(self, origins, cases, within, function, args)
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
        if self.refining:
            refine(value)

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
            return self.truth(settled(value))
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
        if function is operator.contains and _is_choice(args[0], item := settled(args[1])):
            return self._split(value, item, lambda case: case.value in args[0])
        if function in _TESTS:
            args = tuple(map(self.forced, args))
            if Unknown not in map(type, args):
                return bool(function(*args))
            if function is operator.contains and type(args[0]) is tuple:
                return any(self.derive(operator.eq, args[1], each) for each in args[0])
            if function in _ORDERS and any(map(is_number, args)):
                sign, or_equal = _ORDERS[function]
                left, right = args[::sign]
                return self._ranges.is_less(left, right, or_equal, lambda: self._ask(value))
            return self._ask(value)
        if (forced := self.forced(value)) is not value:
            return self.truth(forced)
        if NONE in value.found_cases and self.derive(operator.is_, value, None):
            return False
        if is_number(value):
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
        if same is operator.eq and is_number(left) and is_number(right):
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

    def bounds(self, value: Any) -> tuple[float, float]:
        """The least and the greatest that a number can be on this path."""
        if type(value := self.forced(value)) is not Unknown:
            return value, value
        self.decides(value)
        return self._ranges.bounds(value)


def sliced(items: Any, start: int, stop: int) -> Any:
    return items[start:stop]


def _is_finite(value: Unknown) -> bool:
    return all(type(case) is Exactly for case in value.found_cases)


def _is_choice(items: Any, item: Any) -> bool:
    return type(items) is tuple and type(item) is Unknown and _is_finite(item)


def _can_be_forced(value: Any) -> bool:
    if type(value) is not Unknown or value.found_to_be is not NOT_KNOWN:
        return True
    if _is_finite(value) or value.made_by in _TESTS:
        return True
    return value.made_by is not None and all(map(_can_be_forced, value.made_of))


def is_fixed(value: Any) -> bool:
    """Whether nothing that a rule does later can change it."""
    return type(value) is Unknown or _is_constant(value)


def _is_constant(value: Any) -> bool:
    if type(value) is tuple:
        return all(map(_is_constant, value))
    return isinstance(value, _CONSTANTS) or type(value) is type(int | str)
