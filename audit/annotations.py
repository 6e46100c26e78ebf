"""What an annotation tells about a stored value, so that the log need not."""

import inspect
import sys
from collections import Counter, OrderedDict, abc, defaultdict, deque
from collections.abc import Iterable, Iterator
from enum import Enum
from functools import cache, cached_property
from pathlib import Path
from types import MappingProxyType, NoneType, SimpleNamespace, UnionType
from typing import Annotated, Any, ClassVar, Literal, TypeVar, Union, get_args, get_origin
from typing import get_type_hints as resolve_hints

import attrs

from loopchart.audit.scalars import STANDARD_SCALARS, scalar_of
from loopchart.audit.structs import is_model, struct_of
from loopchart.engine import Machine

ATOMS: frozenset[type] = frozenset({str, int, float, bool, NoneType})
SEQUENCES = (list, tuple, set, frozenset, deque)
MAPPINGS = (dict, MappingProxyType)

_JSON_TYPES: tuple[type, ...] = (*ATOMS, list, dict)
_LOCAL_PATH = type(Path())
_CONCRETE: dict[Any, type] = {
    abc.Sequence: tuple,
    abc.MutableSequence: list,
    abc.Set: frozenset,
    abc.MutableSet: set,
    abc.Mapping: dict,
    abc.MutableMapping: dict,
    Path: _LOCAL_PATH,
}
_WRAPPERS = {"Final", "Required", "NotRequired", "ReadOnly"}
_STANDARD = (*STANDARD_SCALARS, *SEQUENCES, *MAPPINGS, OrderedDict, Counter, defaultdict)


@cache
def name_of(kind: type) -> str:
    """What a log calls a class. A user's has no module in its name, and so is free to move."""
    if kind is _LOCAL_PATH:
        return "pathlib.Path"
    package = kind.__module__.partition(".")[0]
    is_qualified = package == "loopchart" or (kind in _STANDARD and package != "builtins")
    return f"{package}.{kind.__name__}" if is_qualified else kind.__name__


STANDARD_CLASSES = {name_of(each): _CONCRETE.get(each, each) for each in (*_STANDARD, Machine)}


class Declared:
    """The annotation of one place in a value. What lies further in is read when first needed.

    Attributes:
        classes: The classes that it allows, by name.
        untagged: For each JSON type, the classes that such data can stand for. There is none
            if the data does not fit, and a writer leaves a tag out only where there is one.
    """

    def __init__(self, hints: Iterable[Any], always_tagged: bool = False) -> None:
        self._always_tagged = always_tagged
        self._members = [member for hint in hints for member in _members(hint)]
        self._fields: dict[type, dict[str, Declared]] = {}
        kinds = dict.fromkeys(kind for kind, _ in self._members)
        names = Counter(map(name_of, kinds))
        self.classes = {name_of(kind): kind for kind in kinds if names[name_of(kind)] == 1}
        self.untagged: dict[type, tuple[type, ...]] = {}
        for kind in kinds:
            for json_type in _json_types(kind):
                self.untagged[json_type] = (*self.untagged.get(json_type, ()), kind)
        is_open = always_tagged or not kinds or any(not _json_types(kind) for kind in kinds)
        for json_type in _JSON_TYPES:
            if is_open or json_type in kinds or (json_type is int and float in kinds):
                self.untagged[json_type] = (json_type,)
        self.atoms = frozenset(each for each in ATOMS if self.untagged.get(each) == (each,))

    def __str__(self) -> str:
        return " or ".join(self.classes).replace("NoneType", "None")

    @cached_property
    def item(self) -> "Declared":
        """Of a sequence's items."""
        return self._inner(each for args in self._args(SEQUENCES) for each in args or [Any])

    @cached_property
    def positions(self) -> "tuple[Declared, ...]":
        """Of each item of a tuple of fixed length, where that is the only kind of sequence."""
        tuples = self._args((tuple,))
        if len(self._args(SEQUENCES)) != 1 or not tuples or ... in tuples[0]:
            return ()
        return tuple(self._inner([each]) for each in tuples[0])

    @cached_property
    def key(self) -> "Declared":
        return self._inner((*args, Any)[0] for args in self._args(MAPPINGS))

    @cached_property
    def value(self) -> "Declared":
        return self._inner((*args, Any, Any)[1] for args in self._args(MAPPINGS))

    @cached_property
    def keyed(self) -> "dict[str, Declared]":
        """Of each value of a TypedDict."""
        hints = defaultdict(list)
        for kind, args in self._members:
            if kind is dict and len(args) == 3:
                for name, hint in field_hints(args[2]).items():
                    hints[name].append(hint)
        return {name: self._inner(each) for name, each in hints.items()}

    def fields(self, kind: type) -> "dict[str, Declared]":
        """Of each field of an instance of `kind` that stands here."""
        if kind not in self._fields:
            args = next((args for each, args in self._members if each is kind), ())
            self._fields[kind] = _fields(kind, args) if args else _plain_fields(kind)
        return self._fields[kind]

    def _args(self, bases: tuple[type, ...]) -> list[tuple[Any, ...]]:
        return [args for kind, args in self._members if issubclass(kind, bases)]

    def _inner(self, hints: Iterable[Any]) -> "Declared":
        hints = [hint for hint in hints if hint is not ...]
        if all(hint is Any for hint in hints):
            return ANY
        return Declared(hints, self._always_tagged)


@cache
def declared_as(hint: Any) -> Declared:
    return Declared([hint])


@cache
def field_hints(kind: type) -> dict[str, Any]:
    """A class's annotations. One that cannot be resolved tells nothing, and spoils no other."""
    hints: dict[str, Any] = {}
    for base in reversed(kind.__mro__):
        if base.__module__.partition(".")[0] in ("pydantic", "builtins", "typing"):
            continue
        scope = getattr(sys.modules.get(base.__module__), "__dict__", {})
        for name, hint in inspect.get_annotations(base).items():
            holder = SimpleNamespace(__annotations__={name: hint})
            try:
                hints |= resolve_hints(holder, scope, {base.__name__: base})
            except Exception:
                hints[name] = Any
    if attrs.has(kind):
        hints = {each.name: each.type for each in attrs.fields(kind) if each.type} | hints
    if is_model(kind):  # which knows the arguments of a generic model, and local classes
        for name, each in kind.model_fields.items():  # type: ignore[attr-defined]
            hints[name] = Union[hints.get(name, Any), each.annotation]  # noqa: UP007
    return {name: hint for name, hint in hints.items() if get_origin(hint) is not ClassVar}


def reachable(roots: Iterable[Any]) -> set[type]:
    """These classes, and all that their annotations lead to."""
    found: set[type] = set()
    waiting = list(roots)
    followed: dict[int, Any] = {}  # by identity, since not every annotation can be hashed
    while waiting:
        if id(hint := waiting.pop()) in followed:
            continue
        followed[id(hint)] = hint
        for kind, args in _members(hint):
            waiting += args
            if kind not in found:
                found.add(kind)
                waiting += field_hints(kind).values()
                for base in kind.__mro__:
                    for generic in vars(base).get("__orig_bases__", ()):
                        waiting += get_args(generic)
        if _is_typed_dict(hint):
            waiting += field_hints(hint).values()
    return found


@cache
def _plain_fields(kind: type) -> dict[str, Declared]:
    return _fields(kind, ())


def _fields(kind: type, args: tuple[Any, ...]) -> dict[str, Declared]:
    given = dict(zip(getattr(kind, "__parameters__", ()), args, strict=False))
    for base in getattr(kind, "__orig_bases__", ()):
        parameters = getattr(get_origin(base), "__parameters__", ())
        given = dict(zip(parameters, get_args(base), strict=False)) | given
    hints, struct = field_hints(kind), struct_of(kind)
    assert struct is not None
    # A model's values need not fit its annotations, which change with each release of its SDK.
    return {
        name: Declared([_substituted(hints.get(name, Any), given)], is_model(kind))
        for name in struct.names
    }


def _substituted(hint: Any, given: dict[Any, Any]) -> Any:
    if isinstance(hint, TypeVar):
        return given.get(hint, hint)
    if given and get_origin(hint) and (parameters := getattr(hint, "__parameters__", ())):
        return hint[tuple(given.get(each, each) for each in parameters)]
    return hint


def _members(hint: Any) -> Iterator[tuple[type, tuple[Any, ...]]]:
    """Each class that an annotation allows, with its arguments. `object` stands for any."""
    origin, args = get_origin(hint) or hint, get_args(hint)
    if origin is Union or origin is UnionType:
        for each in args:
            yield from _members(each)
    elif origin is Literal:
        yield from ((type(each), ()) for each in args)
    elif args and (origin is Annotated or getattr(origin, "_name", None) in _WRAPPERS):
        yield from _members(args[0])
    elif hasattr(origin, "__supertype__"):
        yield from _members(origin.__supertype__)
    elif type(origin).__name__ == "TypeAliasType":
        yield from _members(origin.__value__)
    elif hint is None:
        yield NoneType, ()
    elif origin is Any or not isinstance(origin, type):
        yield object, ()
    elif _is_typed_dict(origin):
        yield dict, (Any, Any, origin)
    elif issubclass(origin, tuple) and hasattr(origin, "_fields"):
        yield origin, tuple(field_hints(origin).get(name, Any) for name in origin._fields)
    else:
        yield _CONCRETE.get(origin, origin), (*args, ...) if origin is abc.Sequence else args


def _is_typed_dict(hint: Any) -> bool:
    return isinstance(hint, type) and hasattr(hint, "__required_keys__")


def _json_types(kind: Any) -> set[type]:
    """What instances of a class are stored as. Nothing, for `object` or an abstract class."""
    if kind in ATOMS:
        return {kind}
    if issubclass(kind, Enum):
        return {type(each.value) for each in kind} & ATOMS
    if kind is Machine or struct_of(kind) or issubclass(kind, MAPPINGS):
        return {dict}
    if issubclass(kind, SEQUENCES):
        return {list}
    return {scalar.stored_as} if (scalar := scalar_of(kind)) else set()


ANY = Declared([])
