"""Which functions the interpreter follows, which it may call, and which it must not."""

import dis
import operator
import os
import sys
from collections import deque
from functools import cache
from types import CodeType, FunctionType, ModuleType
from typing import Any

from loopchart.engine.prover.domains import cached, fields_of
from loopchart.engine.prover.source import MUTATORS, codes_in

COLLECTION_FUNCTIONS = frozenset(
    [
        *(len, tuple, list, dict, deque, enumerate, zip, iter, next, reversed, bool, range),
        *(sorted, min, max, any, all, sum, map, filter, operator.getitem),
    ]
)
"""They move the items of a collection about, and ask of one only what a stand-in sees."""
READERS = frozenset(["items", "keys", "values", "copy", "get", "count", "index"])
PLAIN_METHODS = MUTATORS | READERS | frozenset(dir(str))
"""Of an unknown, they are taken to be those of a text or a collection."""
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
    for name in "bool len contains iter getitem getattr setattr eq lt le gt ge add sub".split()  # noqa: SIM905
]
_UNSEEN = ("IS_OP", "NONE", "MATCH_", "STORE_GLOBAL", "STORE_DEREF", "PUSH_EXC_INFO", "IMPORT_")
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


@cached
def acts_unseen(kind: Any) -> bool:
    """Whether Python itself may run code of the class, as for `bool(x)`, that hides a decision."""
    plain_names = {"len", "iter", *(fields_of(kind) or ())}
    codes = (each.__code__ for name, each in _own_methods(kind).items() if name in _OPERATORS)
    return any(does_what_is_unseen(code) or {*code.co_names} - plain_names for code in codes)


@cache
def does_what_is_unseen(code: CodeType) -> bool:
    """Whether it has an operation that a stand-in cannot see, unless the code is rewritten."""
    names = (each.opname for inner in codes_in(code) for each in dis.get_instructions(inner))
    return any(part in name for name in names for part in _UNSEEN)


@cached
def has_plain_methods(kind: Any) -> bool:
    """Whether a method of its own would be taken for a list's, say, if an instance were unknown."""
    return any(name in PLAIN_METHODS and name[0] != "_" for name in _own_methods(kind))


def _own_methods(kind: Any) -> dict[str, FunctionType]:
    return {
        name: each
        for base in reversed(kind.__mro__)
        for name, each in vars(base).items()
        if isinstance(each, FunctionType)
        and not each.__code__.co_filename.startswith("<")
        and not is_library(each.__module__ or "", frozenset())
    }
