"""What an annotation tells about a stored value, so that the log need not."""

import inspect
import sys
from collections import Counter, OrderedDict, abc, defaultdict, deque
from collections.abc import Iterable, Iterator
from functools import cache, cached_property
from pathlib import Path
from types import MappingProxyType, NoneType, SimpleNamespace, UnionType
from typing import Any, Literal, Union, get_args, get_origin, get_type_hints

import attrs

from loopchart.audit.scalars import STANDARD_SCALARS
from loopchart.audit.structs import struct_of
from loopchart.engine import Machine
from loopchart.engine.value_fields import is_model

ATOMS: frozenset[type] = frozenset({str, int, float, bool, NoneType})
SEQUENCES = (list, tuple, set, frozenset, deque)
MAPPINGS = (dict, MappingProxyType)

_CONCRETE: dict[Any, type] = {
    abc.Sequence: tuple,
    abc.MutableSequence: list,
    abc.Set: frozenset,
    abc.MutableSet: set,
    abc.Mapping: dict,
    abc.MutableMapping: dict,
    Path: type(Path()),
}
_STANDARD = (*STANDARD_SCALARS, *SEQUENCES, *MAPPINGS, OrderedDict, Counter, defaultdict)


@cache
def name_of(kind: type) -> str:
    """What a log calls a class. A user's has no module in its name, and so is free to move."""
    if kind is _CONCRETE[Path]:
        return "pathlib.Path"
    package = kind.__module__.partition(".")[0]
    is_qualified = package == "loopchart" or (kind in _STANDARD and package != "builtins")
    return f"{package}.{kind.__name__}" if is_qualified else kind.__name__


STANDARD_CLASSES = {name_of(each): _CONCRETE.get(each, each) for each in (*_STANDARD, Machine)}


class Declared:
    """The annotation of one place in a value, as far as it spares the writer a tag.

    Attributes:
        is_open: Whether it allows anything, so that lists and dicts stand for themselves.
        atoms: Those of JSON's strings, numbers, booleans and null that stand for themselves.
        verbatim: Those of them of which JSON can hold every value.
        kind: The class that any other JSON stands for, if the annotation plainly names one.
        is_intricate: Whether it says more than that, as a union of classes or a TypedDict does.
        classes: By name, those that the whole annotation mentions. A tag here means these first.
    """

    def __init__(self, hint: Any, classes: dict[str, type] | None = None) -> None:
        self.hint = hint
        self.classes = _by_name(mentioned([hint])) if classes is None else classes
        members = list(_members(hint))
        kinds = {kind for kind, _ in members}
        self.is_open = object in kinds
        self.atoms = ATOMS if self.is_open else ATOMS & (kinds | {int} if float in kinds else kinds)
        self.verbatim = self.atoms - {str, float}
        others = [] if self.is_open else [each for each in members if each[0] not in ATOMS]
        self._item_hint = _item_hint(*others[0]) if len(others) == 1 else None
        self.kind = None if self._item_hint is None else others[0][0]
        self.is_intricate = bool(others) and self.kind is None

    def __str__(self) -> str:
        names = (name_of(kind) for kind, _ in _members(self.hint))
        return " or ".join(dict.fromkeys(names)).replace("NoneType", "None")

    @cached_property
    def item(self) -> "Declared":
        """Of a sequence's items, or of a mapping's values."""
        return self if self.is_open else Declared(self._item_hint or Any, self.classes)

    @cached_property
    def key(self) -> "Declared":
        return self if self.is_open else Declared(Any, self.classes)


@cache
def declared_as(hint: Any) -> Declared:
    return Declared(hint)


@cache
def declared_fields(kind: type) -> dict[str, Declared]:
    struct, hints = struct_of(kind), field_hints(kind)
    assert struct is not None
    fields = {name: Declared(hints.get(name, Any)) for name in struct.names}
    if is_model(kind):  # whose values need not fit its annotations, which change with its SDK
        return {name: Declared(Any, each.classes) for name, each in fields.items()}
    return fields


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
                hints |= get_type_hints(holder, scope, {base.__name__: base})
            except Exception:
                hints[name] = Any
    if attrs.has(kind):
        hints = {each.name: each.type for each in attrs.fields(kind) if each.type} | hints
    if is_model(kind):  # which knows the arguments of a generic model, and local classes
        for name, each in kind.model_fields.items():  # type: ignore[attr-defined]
            hints[name] = Union[hints.get(name, Any), each.annotation]  # noqa: UP007
    return hints


def mentioned(hints: Iterable[Any], within_classes: bool = False) -> set[type]:
    """The classes in these annotations and, if asked, all that their own annotations lead to."""
    found: set[type] = set()
    waiting = list(hints)
    followed: dict[int, Any] = {}  # by identity, since not every annotation can be hashed
    while waiting:
        if id(hint := waiting.pop()) in followed:
            continue
        followed[id(hint)] = hint
        for kind, args in _members(hint):
            waiting += args
            if within_classes and kind not in found:
                waiting += field_hints(kind).values()
                for base in kind.__mro__:
                    for generic in vars(base).get("__orig_bases__", ()):
                        waiting += get_args(generic)
            found.add(kind)
    return found


def _by_name(kinds: set[type]) -> dict[str, type]:
    uses = Counter(map(name_of, kinds))
    return {name_of(kind): kind for kind in kinds if uses[name_of(kind)] == 1}


def _members(hint: Any) -> Iterator[tuple[type, tuple[Any, ...]]]:
    """Each class that an annotation allows, with its arguments. `object` stands for any."""
    origin, args = get_origin(hint) or hint, get_args(hint)
    if origin is Union or origin is UnionType:
        for each in args:
            yield from _members(each)
    elif origin is Literal:
        yield from {(type(each), ()) for each in args}
    elif hasattr(hint, "__metadata__") or (args and getattr(origin, "_name", None) == "Final"):
        yield from _members(args[0])
    elif hasattr(origin, "__supertype__"):
        yield from _members(origin.__supertype__)
    elif type(origin).__name__ == "TypeAliasType":
        yield from _members(origin.__value__)
    elif hint is None:
        yield NoneType, ()
    elif origin is Any or not isinstance(origin, type):
        yield object, ()
    else:
        yield _CONCRETE.get(origin, origin), (*args, ...) if origin is abc.Sequence else args


def _item_hint(kind: type, args: tuple[Any, ...]) -> Any:
    """What all the items of such a value are. None if the annotation is intricate."""
    if hasattr(kind, "_fields") or hasattr(kind, "__required_keys__"):  # NamedTuple, TypedDict
        return None
    if args in ((), (...,)) or issubclass(kind, Machine):
        return Any
    if issubclass(kind, MAPPINGS):
        return args[1] if args[:-1] in ((str,), (Any,)) else None
    is_uniform = args[1:] == ((...,) if kind is tuple else ())
    return args[0] if is_uniform and issubclass(kind, SEQUENCES) else None


ANY = Declared(Any, {})
