"""Values that rules are handed in place of real ones, and that see every use of them.

An `Unknown` is any value that its annotation allows. Operations on it give further unknowns, and
a truth test asks the oracle, which in time answers both ways. A `Counter` is an integer that
notes how much of its value mattered, so that one exploration serves many of its values. Any other
value of the state is an unknown until a rule reads it, so that a step serves all that it ignores.
"""

import operator
from collections.abc import Callable, Iterable
from enum import Enum, auto
from math import inf
from typing import Any, NamedTuple, NoReturn

from loopchart.engine.prover.domains import ANYTHING, Cases


class Source(Enum):
    INPUT = auto()  # a field of the event that is being taken
    CONTEXT = auto()  # the clock, the spend, or a field that the state does not hold exactly
    OUTSIDE = auto()  # a global, a file, a random number
    UNTRACKED = auto()  # a field that has not decided anything yet
    JOIN = auto()  # the two arms of a branch, where it has not yet mattered which is taken


REFINABLE = (Source.UNTRACKED, Source.JOIN)


class Origin(NamedTuple):
    source: Source
    name: str
    key: Any = None


ALIAS = Origin(Source.CONTEXT, "a list or an object of the context")
"""Of an unknown that may be part of the state, so that changing it would change the state."""


class Refine(BaseException):
    """These turn out to decide, so the search must start again and keep them apart."""

    def __init__(self, origins: list[Origin]) -> None:
        self.origins = origins


class Unsupported(BaseException):
    """A rule does something whose effect is not known. No handler in the rule may catch this."""


class Overfilled(Unsupported):
    """What a collection holds after this change is not known."""

    def __init__(self, why: str, collection: object) -> None:
        super().__init__(why)
        self.collection = collection


NOT_KNOWN: Any = object()
UNREAD: Any = object()
"""Is `found_to_be` for a value of the state, which `Oracle.read` gives."""


class Unknown:
    """`made_by(*made_of)` gives it, or with no function it is a leaf.

    Its names are ones that no rule is likely to ask of the value that it stands for.

    Attributes:
        at_first: Its cases, and its least and greatest value, before any answer narrowed them.
        found_to_be, found_cases, found_truth: What the answers on the present path say of it.
    """

    __slots__ = (
        *("at_first", "depends_on", "found_cases", "found_to_be", "found_truth"),
        *("made_by", "made_of", "oracle"),
    )

    def __init__(
        self,
        oracle: Any,
        depends_on: frozenset[Origin],
        cases: Cases = ANYTHING,
        within: tuple[float, float] = (-inf, inf),
        made_by: Callable[..., Any] | None = None,
        made_of: tuple[Any, ...] = (),
    ) -> None:
        self.oracle, self.depends_on, self.at_first = oracle, depends_on, (cases, *within)
        self.made_by, self.made_of = made_by, made_of
        self.found_to_be, self.found_cases = NOT_KNOWN, cases
        self.found_truth: bool | None = None

    def __bool__(self) -> bool:
        return self.oracle.truth(self)  # type: ignore[no-any-return]

    def __ne__(self, other: object) -> Any:
        return self.oracle.derive(operator.not_, self.oracle.derive(operator.eq, self, other))

    def __getattr__(self, name: str) -> Any:
        if name.startswith("__"):
            raise AttributeError(name)
        return self.oracle.attribute(self, name)

    def __call__(self, *args: Any) -> Any:
        return self.oracle.derive(operator.call, self, *args)


class Counter:
    """The number in one of the state's slots, plus an offset."""

    __slots__ = ("offset", "oracle", "slot")

    def __init__(self, oracle: Any, slot: int, offset: int = 0) -> None:
        self.oracle, self.slot, self.offset = oracle, slot, offset

    def exact(self) -> int:
        count: int = self.oracle.slots[self.slot]
        self.oracle.reads[self.slot] = count, count
        return count + self.offset

    def is_below(self, limit: int) -> bool:
        limit -= self.offset
        least, most = self.oracle.reads.get(self.slot, (-inf, inf))
        if self.oracle.slots[self.slot] < limit:
            self.oracle.reads[self.slot] = least, min(most, limit - 1)
            return True
        self.oracle.reads[self.slot] = max(least, limit), most
        return False

    def __add__(self, other: Any) -> Any:
        if isinstance(other, int):
            return Counter(self.oracle, self.slot, self.offset + other)
        return self.exact() + other

    def __radd__(self, other: Any) -> Any:
        return self + other if isinstance(other, int) else other + self.exact()

    def __sub__(self, other: Any) -> Any:
        return self + -other if isinstance(other, int) else self.exact() - other

    def __lt__(self, other: Any) -> Any:
        return self.is_below(other) if type(other) is int else self.exact() < other

    def __le__(self, other: Any) -> Any:
        return self.is_below(other + 1) if type(other) is int else self.exact() <= other

    def __gt__(self, other: Any) -> Any:
        return not self.is_below(other + 1) if type(other) is int else self.exact() > other

    def __ge__(self, other: Any) -> Any:
        return not self.is_below(other) if type(other) is int else self.exact() >= other

    def __eq__(self, other: Any) -> Any:
        return other <= self <= other if type(other) is int else self.exact() == other

    def __bool__(self) -> bool:
        return self != 0

    def __getattr__(self, name: str) -> Any:
        return getattr(self.exact(), name)


def settled(value: Any) -> Any:
    """The real value, if the path has fixed it."""
    kind = type(value)
    if kind is Unknown:
        found = value.found_to_be
        return (
            value if found is NOT_KNOWN else value.oracle.read(value) if found is UNREAD else found
        )
    return value.exact() if kind is Counter else value


def _derived(function: Callable[..., Any], reflected: bool = False) -> Callable[..., Any]:
    if reflected:
        return lambda self, other: self.oracle.derive(function, other, self)
    return lambda self, *others: self.oracle.derive(function, self, *others)


def _needing_the_value(function: Callable[..., Any], use: str) -> Callable[..., Any]:
    def method(self: Any, *others: Any) -> Any:
        value = self.oracle.forced(self)
        return function(value, *others) if value is not self else refuse(self, use)

    return method


def refuse(value: Unknown, use: str) -> NoReturn:
    refine(value)
    raise Unsupported(f"{use} {names_of(value.depends_on)}")


def refine(value: Unknown) -> None:
    if due := [each for each in value.depends_on if each.source in REFINABLE]:
        raise Refine(due)


def is_forgotten(value: Unknown) -> bool:
    """Whether tracking more would tell more of it."""
    return any(each.source in REFINABLE for each in value.depends_on)


def origins_of(values: Iterable[Any]) -> frozenset[Origin]:
    found = [each.depends_on for each in values if type(each) is Unknown]
    return found[0] if len(found) == 1 else frozenset().union(*found)


def names_of(origins: frozenset[Origin] | set[Origin]) -> str:
    return " and ".join(sorted({each.name for each in origins})) or "an unknown value"


for _name in "add sub mul truediv floordiv mod pow and or xor lshift rshift".split():  # noqa: SIM905
    _function = getattr(operator, f"__{_name}__")
    for _dunder, _reflected in ((f"__{_name}__", False), (f"__r{_name}__", True)):
        setattr(Unknown, _dunder, _derived(_function, _reflected))
        if _dunder not in vars(Counter):
            setattr(Counter, _dunder, _derived(_function, _reflected))
for _name in ("neg", "pos", "abs", "invert"):
    for _kind in (Unknown, Counter):
        setattr(_kind, f"__{_name}__", _derived(getattr(operator, _name)))
for _name in ("lt", "le", "gt", "ge", "eq", "getitem"):
    setattr(Unknown, f"__{_name}__", _derived(getattr(operator, _name)))
for _name, _function, _use in (
    ("iter", iter, "loops over"),
    ("len", len, "takes the length of"),
    ("hash", hash, "makes a key of"),
    ("index", operator.index, "counts or indexes with"),
    ("int", int, "makes a number of"),
    ("float", float, "makes a number of"),
    ("format", format, "makes text of"),
    ("str", str, "makes text of"),
    ("repr", repr, "makes text of"),
):
    for _kind in (Unknown, Counter):
        setattr(_kind, f"__{_name}__", _needing_the_value(_function, _use))
