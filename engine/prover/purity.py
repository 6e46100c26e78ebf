"""Which functions the interpreter follows, which it may call, and which it must not."""

import operator
import os
import sys
from collections import deque
from collections.abc import Callable, Container, Iterable, Mapping
from enum import Enum
from functools import cache
from types import BuiltinFunctionType, FunctionType, ModuleType
from typing import Any

from loopchart.engine.prover.domains import fields_of, is_mutable_record
from loopchart.engine.prover.stand_ins import Counter, Unknown
from loopchart.engine.table import Shared

CONTAINERS = (list, dict, set, deque, bytearray)
ATOMS = (str, bytes, int, float, type(None), Enum, type, FunctionType, BuiltinFunctionType)
SHUFFLERS = frozenset(
    [
        *(len, tuple, list, dict, deque, enumerate, zip, iter, next, reversed, bool, range),
        *(sorted, min, max, any, all, sum, map, filter, operator.getitem),
    ]
)
"""They move the items of a collection about, and ask of one only what a stand-in sees."""
_PURE_MODULES = frozenset(
    "builtins math operator re json itertools functools hashlib string textwrap collections abc "  # noqa: SIM905
    "datetime decimal fractions enum attr attrs dataclasses copy statistics difflib base64 types "
    "unicodedata typing pydantic pydantic_core html shlex urllib.parse".split()
)
_IMPURE_NAMES = frozenset(
    "open input print id hash eval exec globals locals __import__ now utcnow today".split()  # noqa: SIM905
)
_OPERATORS = [
    f"__{name}__"
    for name in "bool len contains iter getitem getattr eq lt le gt ge add sub".split()  # noqa: SIM905
]
_LOGGERS = ("logging", "structlog", "warnings")


def _module_of(function: Any) -> str:
    owner = getattr(function, "__self__", None)
    if owner is not None and not isinstance(owner, ModuleType):
        kind = owner if isinstance(owner, type) else type(owner)
        function = _definer(kind, function.__name__)
    module = getattr(getattr(function, "__objclass__", function), "__module__", None)
    return str(module or type(function).__module__).lstrip("_")


@cache
def _definer(kind: Any, method: str) -> Any:
    return next((base for base in kind.__mro__ if method in vars(base)), kind)


def is_pure(function: Any) -> bool:
    """Of a library's function: whether it gives the same answer every time, and does no more."""
    if getattr(function, "__self__", None) is os.environ:
        return False
    module = _module_of(function)
    is_listed = module in _PURE_MODULES or module.partition(".")[0] in _PURE_MODULES
    return is_listed and getattr(function, "__name__", "") not in _IMPURE_NAMES


def only_writes_out(function: Any) -> bool:
    return function is print or _module_of(function).startswith(_LOGGERS)


@cache
def is_library(module: str, own_packages: frozenset[str]) -> bool:
    package, file = module.partition(".")[0], getattr(sys.modules.get(module), "__file__", None)
    is_installed = "site-packages" in (file or "") or "dist-packages" in (file or "")
    return package not in own_packages and (package in sys.stdlib_module_names or is_installed)


def parts_of(value: Any) -> Iterable[Any]:
    """What a collection or an object holds."""
    return _reader(value.__class__)(value)


@cache
def _reader(kind: Any) -> Callable[[Any], Iterable[Any]]:
    if issubclass(kind, (*ATOMS, ModuleType, Unknown, Counter)):
        return lambda _value: ()
    if issubclass(kind, Mapping):
        return lambda value: (*value.keys(), *value.values())
    if issubclass(kind, (tuple, frozenset, *CONTAINERS, type({}.values()), type({}.items()))):
        return iter
    if issubclass(kind, BaseException):
        return lambda error: error.args
    slots = (name for base in kind.__mro__ for name in vars(base).get("__slots__", ()))
    names = [name for name in slots if not name.startswith("__")]
    return lambda value: [
        *[getattr(value, name, None) for name in names],
        *getattr(value, "__dict__", {}).values(),
    ]


def contents(
    values: Iterable[Any], into_shared: bool = False, skip: Container[int] = ()
) -> list[Any]:
    """The values and all that they hold, but for atoms. `skip` has ids not to look into."""
    found = [each for each in values if not issubclass(type(each), ATOMS)]
    seen = set(map(id, found))
    for value in found:
        if type(value) is Unknown or id(value) in skip:
            continue
        if into_shared or not isinstance(value, Shared):
            for each in parts_of(value):
                if not issubclass(type(each), ATOMS) and id(each) not in seen:
                    seen.add(id(each))
                    found.append(each)
    return found


@cache
def acts_unseen(kind: Any) -> bool:
    """Whether Python itself may run code of the class, as for `bool(x)`, which is not followed."""
    written = {
        name
        for base in kind.__mro__
        for name, each in vars(base).items()
        if isinstance(each, FunctionType)
        and not each.__code__.co_filename.startswith("<")
        and not is_library(each.__module__ or "", frozenset())
    }
    return not written.isdisjoint(_OPERATORS)


def can_change(value: Any) -> bool:
    return _can_change(type(value))  # type: ignore[arg-type]


@cache
def _can_change(kind: Any) -> bool:
    if issubclass(kind, (*ATOMS, Shared, BaseException, ModuleType, Unknown, Counter)):
        return False
    if fields_of(kind) is not None:
        return is_mutable_record(kind)
    is_value = kind.__module__ in ("pathlib", "uuid", "fractions") or issubclass(kind, tuple)
    return issubclass(kind, CONTAINERS) or (bool(kind.__dictoffset__) and not is_value)
