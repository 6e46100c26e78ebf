"""What a call in a rule comes to.

The user's own functions are followed. A library's function is run if it is pure and gets only
real values; otherwise what it gives is unknown.
"""

import builtins
import dataclasses
import operator
import os
from collections.abc import Callable, Iterator, Mapping
from enum import Enum, EnumType
from functools import cache, lru_cache, partial
from types import BuiltinMethodType, CellType, FunctionType, MethodType, ModuleType
from typing import Any, get_type_hints

import attrs

from loopchart.engine.effects import Call
from loopchart.engine.prover import purity
from loopchart.engine.prover.domains import cases_of, fields_of
from loopchart.engine.prover.exact_counts import without_counters
from loopchart.engine.prover.interpreter import Interpreter
from loopchart.engine.prover.objects import ATOMS, CONTAINERS, can_change, contents, may_be_state
from loopchart.engine.prover.oracle import Oracle
from loopchart.engine.prover.purity import COLLECTION_FUNCTIONS
from loopchart.engine.prover.rewrite import COPY, INTERPRETER, rewritten
from loopchart.engine.prover.source import MUTATORS, codes_in
from loopchart.engine.prover.stand_ins import (
    ALIAS,
    Counter,
    Origin,
    Source,
    Unknown,
    Unsupported,
    is_forgotten,
    refuse,
    settled,
)
from loopchart.engine.table import Shared

_CACHED = type(lru_cache(len))
_FUNCTIONS = (FunctionType, MethodType, partial, _CACHED)
_NAMED = (type, BuiltinMethodType)
_IN_PLACE = MUTATORS - {"add"} | {"setitem", "delitem", "iadd", "delattr"}


class CallInterpreter(Interpreter):
    def __init__(
        self, run: object, oracle: Oracle, tracked: set[Any], own_packages: frozenset[str]
    ) -> None:
        super().__init__(run, oracle, tracked)
        self._own_packages = own_packages
        self._cell = CellType(self)
        self._copies: dict[FunctionType, Callable[..., Any]] = {}
        self._own: dict[object, Callable[..., Any]] = {
            type: self._type,
            isinstance: self._isinstance,
            getattr: self._getattr,
            vars: lambda owner: self.get(owner, "__dict__"),
            setattr: self.set,
            attrs.evolve: self._evolve,
            dataclasses.replace: self._evolve,
            Call: Call,
            partial: partial,
        }

    def leave_out(self, function: Any) -> None:
        cases, name = cases_of(get_type_hints(function).get("return", Any)), function.__name__
        origin = Origin(Source.OUTSIDE, f"`{name}`")
        self._copies[function] = lambda *_args, **_named: self.oracle.unknown(origin, cases)

    def run(self, rule: Any, args: tuple[Any, ...], joins: bool) -> Any:
        self.joins, self.joining, self.oracle.catching = joins, [], []
        try:
            return self.call(rule, *args)
        except Exception:
            if self.joining:  # it may be the arm that would not have run
                self.split()
            raise

    def call(self, function: Any, /, *args: Any, **named: Any) -> Any:
        kind = type(function)
        if function is len and type(args[0]) is not Unknown:  # the commonest by far
            return len(*args)
        if kind is MethodType and not self._is_library(function.__func__):
            function, args = function.__func__, (function.__self__, *args)
            kind = type(function)
        if kind is FunctionType:
            if function.__code__.co_filename == COPY:
                return function(*args, **named)
            copy = self._copies.get(function) or self._copy(function)
            value = copy(*args, **named)
            return settled(value) if type(value) is Unknown else value
        if kind is Unknown:
            return self._call_unknown(function, args, named)
        if kind is partial:
            return self.call(function.func, *function.args, *args, **function.keywords | named)
        if kind is _CACHED:
            return self.call(function.__wrapped__, *args, **named)
        if isinstance(function, _NAMED):
            if function in self._own:
                return self._own[function](*args, **named)
            if isinstance(function, EnumType):
                return self.oracle.derive(function, *args, cases=cases_of(function))
            if isinstance(function, type) and self._is_built_here(function):
                return self._construct(function, args, named)
        elif type(kind.__call__) is FunctionType and not self._is_library(kind):
            return self.call(kind.__call__, function, *args, **named)
        return self._call_library(function, *args, **named)

    def _is_library(self, thing: Any) -> bool:
        return purity.is_library(thing.__module__ or "", self._own_packages)

    def _is_built_here(self, kind: type) -> bool:
        return issubclass(kind, BaseException) or not self._is_library(kind)

    # The user's functions

    def _copy(self, function: FunctionType) -> Callable[..., Any]:
        code, names = function.__code__, function.__globals__
        cells = dict(zip(code.co_freevars, function.__closure__ or (), strict=True))
        copy: Callable[..., Any]
        if function in self._own or self._is_library(function):
            copy = self._own.get(function) or partial(self._call_library, function)
        else:
            used = {name: names.get(name) for each in codes_in(code) for name in each.co_names}
            used.update({name: _held(cell) for name, cell in cells.items()})
            used[function.__name__] = function.__defaults__, function.__kwdefaults__
            for name, value in used.items():
                self.keep_out(name, value)
            if (new := rewritten(code, names)) is None:
                copy = partial(self._call_without_source, function)
            else:
                closure = tuple(
                    {**cells, INTERPRETER: self._cell}[name] for name in new.co_freevars
                )
                copy = FunctionType(new, names, None, function.__defaults__, closure)
                copy.__kwdefaults__ = function.__kwdefaults__
        self._copies[function] = copy
        return copy

    def _call_without_source(self, function: FunctionType, /, *args: Any, **named: Any) -> Any:
        """It runs as it is, if stand-ins can see all that it does. Its helpers are followed."""
        code, known = function.__code__, vars(builtins) | function.__globals__
        names = {name for each in codes_in(code) for name in each.co_names}
        used = {name: known[name] for name in names & known.keys()}
        held = [*map(_held, function.__closure__ or ())]
        kinds = set(map(type, contents(args, into_shared=True)))
        if (
            purity.does_what_is_unseen(code)
            or "type" in used
            or any(isinstance(each, (ModuleType, *_FUNCTIONS)) for each in held)
            or any(isinstance(each, ModuleType) for each in used.values())
            or any(can_change(each) for each in contents([*held, *used.values()]))
            or any(
                isinstance(getattr(kind, name, None), FunctionType | property)
                for kind in kinds - {Unknown, Counter}
                for name in names
            )
        ):
            raise Unsupported(f"runs `{function.__name__}`, whose source is in no file")
        if self.joining:
            self.split()
        for record in filter(can_change, contents(args)):
            for name in fields_of(type(record)) or ():
                if type(value := getattr(record, name)) is Unknown:
                    object.__setattr__(record, name, settled(value))
        followed = {
            name: partial(self.call, each)
            if callable(each) and not isinstance(each, type)
            else each
            for name, each in used.items()
        }
        if "isinstance" not in used:
            followed |= {n: partial(self.call, k) for n, k in used.items() if _is_maker(k)}
        copy = FunctionType(code, followed, None, function.__defaults__, function.__closure__)
        try:
            return copy(*args, **named)
        except Unsupported as why:
            raise Unsupported(
                f"{why} in `{function.__name__}`, whose source is in no file"
            ) from None

    # Objects

    def _construct(self, kind: Any, args: tuple[Any, ...], named: dict[str, Any]) -> Any:
        joining, self.joining = self.joining, []  # a new object is no part of the state yet
        try:
            if issubclass(kind, BaseException):
                if Unknown not in map(type, contents((*args, *named.values()))):
                    return kind(*args, **named)
                error = kind.__new__(kind)
                error.args = (*args, *named.values())
                return error
            if issubclass(kind, tuple) and fields_of(kind) is not None:
                return kind(*args, **named)
            if purity.acts_unseen(kind) and Unknown in map(type, contents([args, named])):
                return self.opaque(kind, *args, **named)
            if (plan := _plan(kind)) is not None:
                return self._assemble(kind, plan, args, named)
            if fields_of(kind) is not None or type(kind.__init__) is not FunctionType:
                return self._run_or_guess(kind, args, named)
            made = kind.__new__(kind)
            self.call(kind.__init__, made, *args, **named)
            return made
        finally:
            self.joining = joining

    def _assemble(self, kind: Any, plan: list[Any], args: Any, named: dict[str, Any]) -> Any:
        """As its generated `__init__` would, but for the validators."""
        made: Any = object.__new__(kind)
        given, named = list(reversed(args)), dict(named)
        for name, alias, is_positional, default, convert in plan:
            if is_positional and given:
                value = given.pop()
            elif alias in named:
                value = named.pop(alias)
            elif type(default) is attrs.Factory:
                value = self.call(default.factory, *[made] * default.takes_self)
            elif (value := default) is attrs.NOTHING:
                if alias is None:
                    continue
                raise TypeError(f"{kind.__name__}() needs {alias!r}")
            if convert is not None:
                value = (
                    self.opaque(convert, value)
                    if type(value) is Unknown
                    else self.call(convert, value)
                )
            # A machine outlives the step, and with it the meaning of a counter.
            object.__setattr__(made, name, settled(value) if isinstance(made, Shared) else value)
        if given or named:
            raise TypeError(f"{kind.__name__}() got too many arguments")
        checked = getattr(kind, "__attrs_attrs__", ()) if self.oracle.catching else ()
        if any(each.validator for each in checked):
            self.oracle.may_raise(frozenset([Origin(Source.OUTSIDE, f"{kind.__name__}'s checks")]))
        for hook in ("__attrs_post_init__", "__post_init__"):
            if hasattr(kind, hook):
                self.call(getattr(made, hook))
        return made

    def _evolve(self, record: Any, /, **changes: Any) -> Any:
        if type(record) is Unknown or (plan := _plan(record.__class__)) is None:
            return self.opaque(attrs.evolve, record, **changes)
        kept = {alias: self.get(record, name) for name, alias, *_ in plan if alias is not None}
        return self._construct(type(record), (), kept | changes)

    def _type(self, value: Any) -> Any:
        return int if type(value) is Counter else self.oracle.derive(type, value)

    def _isinstance(self, value: Any, kinds: Any) -> Any:
        return self.oracle.derive(isinstance, 0 if type(value) is Counter else value, kinds)

    def _getattr(self, owner: Any, name: Any, *default: Any) -> Any:
        name = self.oracle.forced(name)
        if type(name) is Unknown or (default and type(owner) is Unknown):
            return self.opaque(getattr, owner, name, *default)
        try:
            with self.catching(*[AttributeError] * len(default)):
                return self.get(owner, name)
        except AttributeError:
            if not default:
                raise
            return default[0]

    # Libraries

    def _call_unknown(self, function: Unknown, args: tuple[Any, ...], named: dict[str, Any]) -> Any:
        owner, name = function.made_of if function.made_by is getattr else (function, None)
        is_outside = any(each.source is Source.OUTSIDE for each in function.depends_on)
        # A name from outside may be that of a class or a module, as in `Tracker.update(ctx)`.
        may_be_any = name not in purity.PLAIN_METHODS or (is_outside and name in MUTATORS)
        given = (*args, *named.values())
        if may_be_any and (
            self.may_be_kept(*given) if name in MUTATORS else any(map(can_change, given))
        ):
            refuse(function, "hands a list or an object to a function that it got from")
        if name in MUTATORS:
            self.changing(owner)
            taken_out = [ALIAS] if is_forgotten(owner) else []  # by `pop`, say
            return Unknown(self.oracle, owner.depends_on.union(taken_out))
        if may_be_any:
            self.oracle.decides(function)  # once it is known, it can be followed
            if ALIAS in function.depends_on:
                self.changing(function)
            self.handing_over(owner, *given)
        return self.opaque(operator.call, function, *args, **named)

    def _call_library(self, function: Any, /, *args: Any, **named: Any) -> Any:
        owner, name = getattr(function, "__self__", None), getattr(function, "__name__", "")
        if name == "__setattr__" and len(args) == 3:
            self.changing(args[0])
            return function(*args)
        if (
            name in _IN_PLACE
            and (owner is None or type(owner) is ModuleType)
            and can_change(args[0])
        ):
            raise Unsupported(f"changes a list or an object through the function `{name}`")
        if isinstance(owner, CONTAINERS) and name in MUTATORS:
            self.changing(owner)
            with self.filling(owner):
                return function(*args, **self._followed(named))
        if name == "get" and isinstance(owner, Mapping) and purity.is_pure(function):
            if type(key := self.key(args[0], owner)) is not Unknown:
                return function(key, *args[1:])
            if len(owner) <= 200:
                return args[1] if len(args) > 1 else None
        if name in purity.READERS and isinstance(owner, (tuple, *CONTAINERS)) and name != "get":
            return function(*args)
        moves_items = isinstance(function, _NAMED) and function in COLLECTION_FUNCTIONS
        if not (moves_items or purity.is_pure(function)) or self._uses_up(owner, *args):
            if not purity.only_writes_out(function):
                if any(map(may_be_state, given := [*map(settled, (*args, *named.values()))])):
                    raise Unsupported(f"hands a list or an object to `{name}`, which may change it")
                self.handing_over(*given)
            unknown = self.outside("os.environ" if owner is os.environ else f"{name}()")
            self.oracle.may_raise(unknown.depends_on)
            return unknown
        if function is next and self.joining and type(args[0]) is not Unknown:
            self.split()
        args = tuple(settled(each) if type(each) is Unknown else each for each in args)
        if not moves_items or Unknown in map(type, args):
            return self._run_or_guess(function, args, named)
        if function in (min, max) and len(args) == 1 and "key" not in named:
            args = (items := tuple(map(settled, args[0])),)
            if len(items) > 1 and Unknown in map(type, items):
                return self.opaque(function, *items)
        if function is filter and args[0] is None and self.joins and "filter" not in self.tracked:
            args = None, [*map(settled, args[1])]
            if Unknown in map(type, args[1]):  # else each item would double the paths
                return self.join("filter", is_private=not any(map(can_change, contents(args))))
        if function in (map, filter) and args[0] is not None:
            args = (partial(self.call, args[0]), *args[1:])
        return function(*args, **self._followed(named))

    def _uses_up(self, *values: Any) -> bool:
        """Whether one is an iterator that outlives the step."""
        outside = self.outside_objects
        return not outside.keys().isdisjoint(map(id, values)) and any(
            id(each) in outside and isinstance(each, Iterator) for each in values
        )

    def _followed(self, named: dict[str, Any]) -> dict[str, Any]:
        key = named.get("key")
        return {**named, "key": partial(self.call, key)} if callable(key) else named

    def _run_or_guess(self, function: Any, args: tuple[Any, ...], named: dict[str, Any]) -> Any:
        args = tuple(list(each) if hasattr(type(each), "__next__") else each for each in args)
        owner = getattr(function, "__self__", None)
        if Unknown in map(type, args) and isinstance(owner, (ModuleType, *ATOMS)):
            return self.opaque(function, *args, **named)
        held = contents((owner, *args, *named.values()))
        if Unknown in map(type, held):
            if any(type(each) is Unknown for each in contents([owner])):
                args = (owner, *args)
            return self.opaque(function, *args, **named)
        if Counter in map(type, held):
            args, named = without_counters(args, named)
        args = tuple(partial(self.call, e) if isinstance(e, _FUNCTIONS) else e for e in args)
        return function(*args, **named)


def _held(cell: CellType) -> Any:
    try:
        return cell.cell_contents
    except ValueError:
        return None


def _is_maker(value: object) -> bool:
    return isinstance(value, type) and not issubclass(value, Enum)


@cache
def _plan(kind: Any) -> list[Any] | None:
    """For each field of a class whose `__init__` is generated: how that gives it its value."""
    if not getattr(getattr(kind.__init__, "__code__", None), "co_filename", "").startswith("<"):
        return None
    if attrs.has(kind) and not dataclasses.is_dataclass(kind):
        return [
            (f.name, f.alias if f.init else None, f.init and not f.kw_only, f.default, f.converter)
            for f in attrs.fields(kind)
        ]
    if not dataclasses.is_dataclass(kind):
        return None
    plan = []
    for f in dataclasses.fields(kind):
        default: Any = attrs.NOTHING if f.default is dataclasses.MISSING else f.default
        if f.default_factory is not dataclasses.MISSING:
            default = attrs.Factory(f.default_factory)
        plan.append((f.name, f.name if f.init else None, f.init and not f.kw_only, default, None))
    return plan
