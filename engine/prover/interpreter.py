"""Runs rules on stand-ins. A rewritten rule calls these methods in place of its operations.

In an action, a branch on an unknown does not cost two paths: both arms run, and what they assign
becomes unknown. If that loses something that matters, `Refine` says so, and the branch is split
from then on.
"""

import operator
import os
import sys
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from functools import cache, cached_property
from types import FunctionType, MethodType, ModuleType
from typing import Any

from loopchart.engine.prover.domains import class_of, element_cases, fields_of, is_converted
from loopchart.engine.prover.objects import (
    ATOMS,
    CONTAINERS,
    can_change,
    contents,
    is_mutable,
    may_be_state,
    parts_of,
)
from loopchart.engine.prover.oracle import Oracle, is_fixed, sliced
from loopchart.engine.prover.purity import acts_unseen
from loopchart.engine.prover.source import variables_of
from loopchart.engine.prover.stand_ins import (
    ALIAS,
    NOT_KNOWN,
    REFINABLE,
    Counter,
    Origin,
    Overfilled,
    Refine,
    Source,
    Unknown,
    Unsupported,
    is_forgotten,
    names_of,
    origins_of,
    refine,
    refuse,
    settled,
)
from loopchart.engine.table import Shared

_OUTSIDE = (type, ModuleType, FunctionType, Shared)
_ALWAYS_CHECKED = (*_OUTSIDE, dict)
_MOST_KEYS, _MOST_ROUNDS = 200, 50


class Interpreter:
    """Everything but calls, which `CallInterpreter` adds.

    Attributes:
        tracked: The fields that the state holds, by class and name, and the split branches.
        joins: Whether the rule that is running may have its branches joined.
        raised_on_purpose: The latest exception of a `raise` or an `assert`.
        outside_objects: By identity, what can change and is no part of the run, with its name.
    """

    slice = slice
    call: Callable[..., Any]

    def __init__(self, run: object, oracle: Oracle, tracked: set[Any]) -> None:
        self._run, self.oracle, self.tracked = run, oracle, tracked
        self.joins = False
        self.raised_on_purpose: object = None
        self.outside_objects: dict[int, str] = {}
        self.joining: list[str] = []  # the branches whose arms are both being run
        self._holders: set[int] = set()  # the outside objects that hold others
        self._getters: dict[tuple[type, str], Any] = {}

    # Values

    def outside(self, name: str) -> Unknown:
        return self.oracle.unknown(Origin(Source.OUTSIDE, f"`{name}`"))

    def get(self, owner: Any, name: str) -> Any:
        kind = type(owner)
        try:
            getter = self._getters[kind, name]
        except KeyError:
            getter = self._getters[kind, name] = self._getter(kind, name)
        value = getattr(owner, name) if getter is None else getter(owner)
        if type(value) is Unknown and value.found_to_be is not NOT_KNOWN:
            return settled(value)
        return value

    def _getter(self, kind: type, name: str) -> Callable[[Any], Any] | None:
        found = _looked_up(name, kind.__mro__)
        if kind is Counter:
            return lambda count: getattr(count.exact(), name)
        if kind is super:
            return lambda owner: self._of_super(owner, name)
        if kind is Unknown:
            return lambda owner: self.oracle.attribute(owner, name)
        if kind is ModuleType:
            return lambda module: self._of_module(module, name)
        if isinstance(found, property | cached_property):
            function = found.fget if isinstance(found, property) else found.func
            return lambda owner: self.call(function, owner)
        if issubclass(kind, type):
            return lambda owner: self._of_class(owner, name)
        self.keep_out(f"{kind.__name__}.{name}", found if can_change(found) else None)
        modules = (sys.modules.get(base.__module__) for base in kind.__mro__)
        if is_mutable(kind) and any(f".{name}" in variables_of(each) for each in modules):
            return lambda owner: self._of_changing_object(owner, name)
        return None

    def _of_changing_object(self, owner: Any, name: str) -> Any:
        if id(owner) in self.outside_objects:  # an actor may call the method that changes it
            return self.outside(f"{self.outside_objects[id(owner)]}.{name}")
        return getattr(owner, name)

    def _of_super(self, owner: Any, name: str) -> Any:
        bases = owner.__self_class__.__mro__
        found = _looked_up(name, bases[bases.index(owner.__thisclass__) + 1 :])
        if isinstance(found, property):
            return self.call(found.fget, owner.__self__)
        return getattr(owner, name)

    def _of_module(self, module: ModuleType, name: str) -> Any:
        value, where = getattr(module, name), f"{module.__name__}.{name}"
        if isinstance(value, FunctionType | type | ModuleType):
            return value
        if where == "os.environ" or name in variables_of(module):
            return self.outside(where)
        self.keep_out(where, value)
        return value

    def _of_class(self, kind: type, name: str) -> Any:
        if can_change(value := getattr(kind, name)):
            self.keep_out(f"{kind.__name__}.{name}", value)
        return value

    def keep_out(self, name: str, value: object) -> None:
        for each in contents([value], into_shared=True):
            if (can_change(each) or isinstance(each, Iterator)) and id(
                each
            ) not in self.outside_objects:
                self.outside_objects[id(each)] = name
                if any(map(can_change, contents([each])[1:])):
                    self._holders.add(id(each))

    def item(self, owner: Any, key: Any) -> Any:
        if owner is os.environ:
            return self.outside("os.environ")
        if type(key) is Unknown and self.joins and is_forgotten(key):
            is_table = id(owner) in self.outside_objects
            if not is_table and any(map(can_change, parts_of(owner))):
                self.oracle.decides(key)
            return self.opaque(operator.getitem, owner, key)
        if type(key) is Unknown or type(key) is Counter:
            key = self.key(key, owner)
        if type(key) is slice and type(owner) is Unknown:
            start, stop = 0 if key.start is None else settled(key.start), settled(key.stop)
            if key.step is None and type(start) is type(stop) is int and 0 <= start <= stop:
                return self.oracle.derive(sliced, owner, start, stop, cases=owner.found_cases)
        if type(key) is slice and Unknown in map(type, (key.start, key.stop, key.step)):
            return self.opaque(operator.getitem, owner, (key.start, key.stop, key.step))
        if type(key) is not Unknown:
            return settled(owner[key])
        if isinstance(owner, dict) and type(owner) is dict and len(owner) <= _MOST_KEYS:
            raise self.raised(KeyError(key))
        return self.opaque(operator.getitem, owner, key)

    def key(self, key: Any, owner: object = None) -> Any:
        """An unknown key of a table is each of its keys in turn, and then none of them."""
        if type(owner) is Unknown:
            return key
        key = self.oracle.forced(key) if owner is not None else settled(key)
        if type(key) is Unknown and isinstance(owner, Mapping) and len(owner) <= _MOST_KEYS:
            return next((each for each in owner if key == each), key)
        return key

    def opaque(self, function: Callable[..., Any], /, *args: Any, **named: Any) -> Any:
        """What a function gives that cannot be run, since it would get an unknown."""
        is_repeatable = function is not next and not named and all(map(is_fixed, args))
        if is_repeatable and Unknown in map(type, args):
            return self.oracle.derive(function, *args)
        held = contents((*args, *named.values()), skip=self.outside_objects)
        self.oracle.may_raise(origins := origins_of(held))
        result, given = Unknown(self.oracle, origins), set(map(id, args))
        copies = function in _COPYING or isinstance(getattr(function, "__self__", None), str)
        if any(
            id(each) in self._holders
            or id(each) not in given
            or (not copies and (is_forgotten(result) or self.may_be_kept(each)))
            for each in filter(can_change, held)
        ):
            result.depends_on |= {ALIAS}
        return result

    def same(self, left: Any, right: Any) -> Any:
        if type(left) is Unknown or type(right) is Unknown:
            return self.oracle.derive(operator.is_, left, right)
        if type(left) is Counter or type(right) is Counter:
            return {type(left), type(right)} <= {Counter, int} and left == right
        return left is right

    def within(self, item: Any, whole: Any) -> Any:
        item, whole = settled(item), settled(whole)
        if whole is os.environ:
            return self.outside("os.environ")
        if type(whole) is Unknown or (type(item) is Unknown and isinstance(whole, str | bytes)):
            return self.opaque(operator.contains, whole, item)
        if type(item) is not Unknown:
            return item in whole
        if isinstance(whole, range):
            return self.opaque(operator.contains, whole, item)
        return self.opaque(operator.contains, tuple(whole), item)

    def negated(self, value: Any) -> Any:
        return self.oracle.derive(operator.not_, value) if type(value) is Unknown else not value

    def modulo(self, left: Any, right: Any) -> Any:
        return self.call(operator.mod, left, right)

    def text(self, site: str, has_words: bool, build: Callable[..., str], *values: Any) -> Any:
        values = tuple(settled(each) if type(each) is Unknown else each for each in values)
        held = contents(values)
        kinds = set(map(type, held))
        if Unknown in kinds:
            self.oracle.may_raise(origins := origins_of(held))
            text = Unknown(self.oracle, origins, (str,))
            text.found_truth = has_words or None
            return text
        if Counter in kinds and self.joins and site not in self.tracked:
            return self.join(site, is_private=True)
        return build(*values)

    def spread(self, is_tuple: bool, *parts: Any) -> Any:
        if Unknown in map(type, parts):
            return self.opaque(operator.concat, *parts)
        items = [item for part in parts for item in part]
        return tuple(items) if is_tuple else items

    def hashed(self, is_dict: bool, items: Any) -> Any:
        kind = dict if is_dict else set
        keys = items if type(items) is Unknown or not is_dict else [key for key, _ in items]
        if Unknown in map(type, contents([keys])):
            return self.opaque(kind, items)
        return kind(items)

    def unpacked(self, value: Any, pattern: tuple[Any, ...]) -> Any:
        if type(value) is not Unknown or not pattern:
            return value
        return [self.unpacked(self.item(value, at), inner) for at, inner in enumerate(pattern)]

    def each(self, site: str, comprehension: Callable[[Any], Any], items: Any, pattern: Any) -> Any:
        """Over unknown items, it is run for one that stands for them all."""
        if type(items := self.listed(site, items)) is not Unknown:
            return comprehension(items)
        self.joining.append(site)
        consulted = self.oracle.consulted
        made = list(comprehension(self.items(items, pattern)))
        self.leave()
        if items.made_by in (sliced, range):  # if it matters, each length can have a path
            return self.opaque(_for_each, self.join(site, is_private=True), made)
        if self.oracle.consulted == consulted and [*map(type, made)] == [Unknown]:
            return self.oracle.derive(_for_each, items, made[0])
        return self.opaque(_for_each, items, made)

    def keeps(self, site: str, test: Any) -> Any:
        """The item that stands for all is kept, since some may be."""
        self.oracle.consulted += 1
        return site in self.joining or test

    def subject(self, value: Any, depth: int) -> Any:
        value = self.oracle.forced(value)
        seen = contents([value])[: None if depth > 1 else depth]
        if any(type(each) is Unknown for each in seen):
            refuse(self.opaque(type, value), "matches a pattern against")
        return value

    # Changes

    def writable(self, owner: Any) -> Any:
        owner = settled(owner)
        kind: Any = type(owner)
        if kind is Unknown or self.joining or id(owner) in self.outside_objects:
            return _Target(self, owner)
        if kind.__setattr__ is not object.__setattr__ or isinstance(owner, _ALWAYS_CHECKED):
            return _Target(self, owner)
        return _Target(self, owner) if acts_unseen(kind) else owner

    def set(self, owner: Any, name: str, value: Any) -> None:
        kind = type(owner)
        is_field = name in (fields_of(kind) or ())
        if self.joining and is_field and (kind, name) not in self.tracked:
            self.changing(owner, is_untracked=not self.may_be_kept(value))
            value = self.join(self.joining[-1], is_private=True)
        else:
            self.changing(owner)
        descriptor = getattr(kind, name, None)
        if isinstance(descriptor, property):
            self.call(descriptor.fset, owner, value)
        elif kind is not Unknown:
            if acts_unseen(kind) and type(value := self.oracle.forced(value)) is Unknown:
                refuse(value, f"gives a {kind.__name__}, which has operators of its own,")
            if is_converted(kind, name) and type(value := settled(value)) is Unknown:
                value = Unknown(self.oracle, value.depends_on)
            is_stand_in = type(value) is Unknown or type(value) is Counter
            (object.__setattr__ if is_stand_in else setattr)(owner, name, value)

    @contextmanager
    def filling(self, collection: object) -> Iterator[None]:
        try:
            yield
        except Unsupported as why:
            raise Overfilled(str(why), collection) from None

    def operand(self, target: Any, value: Any, repeats: bool) -> Any:
        """Of `target += value` and its like. `repeats` is for `*=`."""
        if type(target) is Unknown:
            target = settled(target)
        if can_change(target):
            self.changing(target)
            if type(value) is Unknown:  # Python would leave the collection as it is
                refine(value)
                why = f"changes a collection in place by {names_of(value.depends_on)}"
                raise Overfilled(f"{why}. Make a new one, as in `a = a + b`", target)
        elif type(target) is Unknown and not _is_atom(target) and (repeats or not _is_atom(value)):
            self.changing(target)
        return value

    def may_be_kept(self, *values: Any) -> bool:
        """Whether they hold an object that can change, or a collection that the run holds too."""
        changing = [*filter(can_change, contents(values))]
        if not all(isinstance(each, CONTAINERS) for each in changing):
            return True
        kept = map(id, contents([self._run]) if changing else ())
        return not set(map(id, changing)).isdisjoint(kept)

    def changing(self, owner: Any, is_untracked: bool = False) -> None:
        """Called before anything is changed in place."""
        if type(owner) is Unknown:
            if ALIAS in owner.depends_on:
                refuse(owner, "changes something that it picked from")
            if owner.made_by is not None and owner.made_by not in _COPYING:
                self.oracle.decides(owner)  # a forgotten list may hold part of the state
            self.oracle.may_raise(owner.depends_on)
            if any(each.source not in REFINABLE for each in owner.depends_on):
                self.oracle.changed(owner)
        elif id(owner) in self.outside_objects or isinstance(owner, _OUTSIDE):
            name = self.outside_objects.get(id(owner)) or getattr(owner, "__name__", "ctx.config")
            raise Unsupported(f"changes `{name}`, which is outside the context")
        elif self.joining and not is_untracked:
            self.split()

    def handing_over(self, *values: Any) -> None:
        """Called before an action gives them to code that is not followed, and may change them."""
        for each in contents(values) if self.joins else ():
            if type(each) is Unknown and not _is_atom(each) and not is_forgotten(each):
                self.oracle.changed(each)

    # Branches

    def arm(self, site: str, test: Any) -> bool | None:
        """Which arm to run. With None both are run, until `leave`."""
        if type(test) is not Unknown or not self.joins or site in self.tracked:
            return bool(test)
        known = None if is_forgotten(test) else self.oracle.peek(test)
        if known is None:
            self.joining.append(site)
        return known

    def join(self, site: str, is_private: bool = False) -> Unknown:
        return Unknown(self.oracle, _join_origins(site, is_private))

    def leave(self) -> str:
        return self.joining.pop()

    def split(self) -> None:
        raise Refine([Origin(Source.JOIN, "a branch", site) for site in self.joining])

    def and_or(self, site: str, first: Any, is_and: bool, rest: Callable[[], Any]) -> Any:
        if (arm := self.arm(site, first)) is None:
            return self._join_of(first, rest())
        return rest() if arm is is_and else first

    def if_else(self, site: str, test: Any, yes: Callable[[], Any], no: Callable[[], Any]) -> Any:
        if (arm := self.arm(site, test)) is None:
            return self._join_of(yes(), no())
        return yes() if arm else no()

    def _join_of(self, *values: Any) -> Unknown:
        if any(isinstance(each, FunctionType | MethodType) for each in values):
            self.split()
        return self.join(self.leave(), self.is_private(*values))

    def is_private(self, *values: Any) -> bool:
        """Whether no change to the state can be made through them."""
        return not any(map(may_be_state, contents(values)))

    def listed(self, site: str, items: Any) -> Any:
        """Where a loop's rounds matter, there is a path for each number of them."""
        if type(items := settled(items)) is not Unknown or site not in self.tracked:
            return items
        oracle, is_range = self.oracle, items.made_by is range and len(items.made_of) == 1
        length = items.made_of[0] if is_range else oracle.derive(len, items)
        if (most := oracle.bounds(length)[1]) > _MOST_ROUNDS:
            raise Unsupported(
                f"loops over {names_of(items.depends_on)}, which can pass {_MOST_ROUNDS} items. "
                "Cap the length, as in `items[:10]`"
            )
        count = next(each for each in range(int(most) + 1) if length <= each)
        cases = element_cases(items.found_cases)
        each = (oracle.derive(operator.getitem, items, at, cases=cases) for at in range(count))
        return range(count) if is_range else list(each)

    def loop(self, site: str, items: Any) -> bool | None:
        if type(items) is Unknown:
            self.joining.append(site)
        return None if type(items) is Unknown else True

    def items(self, items: Any, pattern: Any) -> Any:
        if type(items := settled(items)) is not Unknown:
            return items
        element = self.oracle.derive(an_element, items, cases=element_cases(items.found_cases))
        return [self.unpacked(element, pattern)]

    # Exceptions

    def raises(self, test: Any) -> bool:
        """An action that may raise is followed as if it did not: raising would end the run."""
        if type(test) is Unknown and self.joins and not self.oracle.catching:
            return self.oracle.peek(test) is True
        return bool(test)

    def raised(self, error: Any) -> Any:
        if type(error) is Unknown:
            self.oracle.may_raise(error.depends_on)
            error = Exception(error)
        self.raised_on_purpose = error = error() if isinstance(error, type) else error
        return error

    def caught(self, kinds: Any) -> Any:
        return Exception if kinds is BaseException else kinds

    def handled(self, error: Exception) -> Any:
        """One that holds an unknown was not really made, and may be of any subclass."""
        held = contents(error.args)
        return Unknown(self.oracle, origins_of(held)) if Unknown in map(type, held) else error

    @contextmanager
    def catching(self, *kinds: Any) -> Iterator[None]:
        before, joining = self.oracle.catching, len(self.joining)
        own = (kind for each in kinds for kind in (each if type(each) is tuple else [each]))
        self.oracle.catching = [*own, *before]
        try:
            yield
        except Exception:
            if len(self.joining) > joining:
                self.split()
            raise
        finally:
            self.oracle.catching = before

    def refuse(self, what: str) -> None:
        raise Unsupported(what)


class _Target:
    """Takes an assignment in place of its owner."""

    def __init__(self, interpreter: Interpreter, owner: Any) -> None:
        object.__setattr__(self, "_pair", (interpreter, owner))

    def __getattr__(self, name: str) -> Any:
        interpreter, owner = self._pair
        return interpreter.get(owner, name)

    def __setattr__(self, name: str, value: Any) -> None:
        interpreter, owner = self._pair
        interpreter.set(owner, name, value)

    def __getitem__(self, key: Any) -> Any:
        interpreter, owner = self._pair
        return interpreter.item(owner, key)

    def __setitem__(self, key: Any, value: Any) -> None:
        interpreter, owner = self._pair
        interpreter.changing(owner)
        if type(owner) is not Unknown:
            with interpreter.filling(owner):
                owner[key] = value

    def __delitem__(self, key: Any) -> None:
        interpreter, owner = self._pair
        interpreter.changing(owner)
        if type(owner) is not Unknown:
            del owner[key]


def _looked_up(name: str, bases: tuple[type, ...]) -> Any:
    return next((vars(base)[name] for base in bases if name in vars(base)), None)


@cache
def _join_origins(site: str, is_private: bool) -> frozenset[Origin]:
    return frozenset([Origin(Source.JOIN, "a branch", site), *([] if is_private else [ALIAS])])


def _is_atom(value: Any) -> bool:
    cases = value.found_cases if type(value) is Unknown else [type(value)]
    return all(issubclass(class_of(case), (*ATOMS, Counter)) for case in cases)


def an_element(items: Any) -> Any:
    return next(iter(items))


def _for_each(_items: Any, made: Any) -> Any:
    return [made]


_COPYING = (list, dict, set, sorted, sliced, operator.add, operator.concat, _for_each)
"""What they give is none of their arguments, and no part of one."""
