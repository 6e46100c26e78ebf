"""Sees who reads a field that the declaration leaves out.

While a proof runs, each such field is a property of its class. Unlike a proxy, that leaves every
object as it is, so it sees reads through helpers, aliases and nested objects alike. A run on
another thread gets the same values as ever.
"""

import sys
import threading
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager
from inspect import getattr_static
from types import FrameType, MemberDescriptorType
from typing import Any

from loopchart.engine import execution
from loopchart.engine.execution import Execution
from loopchart.engine.machine import Machine
from loopchart.engine.part import Part
from loopchart.engine.prover.fields import Fields
from loopchart.engine.records import Step
from loopchart.engine.table import Shared, Transition

_ONE_AT_A_TIME = threading.RLock()
_ENGINE = vars(execution)
_CHOOSES = execution._choose.__code__
_ACTS = Execution._follow.__code__
_COORDINATES = Execution._settle.__code__


class Watch(Shared):
    """Knows the step's stage from the stack: choosing, acting or coordinating.

    Attributes:
        armed: Whether reads are looked at now.
        judge: The invariant that is being checked, if one is.
        trespass: The first undeclared read by something that decides, in words.
        passed_on: If it is a list, it gets each object and field that an action reads.
        fake: An object, a field, and what reading that gives in place of its value.
    """

    def __init__(self, fields: Fields) -> None:
        self._fields = fields
        self._thread = threading.get_ident()
        self.armed = False
        self.judge: str | None = None
        self.trespass: str | None = None
        self.fake: tuple[object, str, object] | None = None
        self.passed_on: list[tuple[object, str]] | None = None

    @contextmanager
    def over(self, classes: Iterable[type]) -> Iterator[None]:
        with _ONE_AT_A_TIME, ExitStack() as undo:
            spies = [
                (kind, name, self._spy(kind, name))
                for kind in classes
                for name in self._fields.undeclared(kind)
            ]
            for kind, name, spy in spies:
                if name in vars(kind):
                    undo.callback(setattr, kind, name, vars(kind)[name])
                else:
                    undo.callback(delattr, kind, name)
                setattr(kind, name, spy)
            yield

    def _spy(self, kind: type, name: str) -> property:
        get, put = _accessors(getattr_static(kind, name, None), name)

        def read(owner: object) -> object:
            if self.armed and threading.get_ident() == self._thread:
                if (fake := self.fake) is not None and fake[0] is owner and fake[1] == name:
                    return fake[2]
                self._look_at(owner, name, sys._getframe(1))
            return get(owner)

        return property(read, put)

    def _look_at(self, owner: object, name: str, reader: FrameType) -> None:
        if reader.f_globals is _ENGINE:
            return
        if reader.f_code.co_name == "__init__" and reader.f_locals.get("self") is owner:
            return
        if self.judge is not None:
            self._accuse(f"the invariant {self.judge!r}", owner, name)
            return
        rule, caller = reader, reader.f_back
        while caller is not None and caller.f_globals is not _ENGINE:
            rule, caller = caller, caller.f_back
        stage, rule_name = None if caller is None else caller.f_code, rule.f_code.co_name
        is_hook = stage is _COORDINATES or (stage is _ACTS and rule_name == "entered")
        if stage is _CHOOSES or (is_hook and not self._fields.is_carried(type(owner), name)):
            self._accuse(f"`{rule_name}`", owner, name)
        elif self.passed_on is not None and (is_hook or stage is _ACTS):
            self.passed_on.append((owner, name))

    def _accuse(self, who: str, owner: object, name: str) -> None:
        self.trespass = self.trespass or f"{who} reads {undeclared_field(owner, name)}"


def undeclared_field(owner: object, name: str) -> str:
    kind = type(owner).__name__
    return f"{kind}.{name}, which is not declared; add it to `reads`, as {{{kind}: [{name!r}]}}"


def _accessors(
    original: object, name: str
) -> tuple[Callable[[Any], object], Callable[[Any, Any], None]]:
    if isinstance(original, MemberDescriptorType):
        return original.__get__, original.__set__
    return (
        lambda owner: vars(owner).get(name, original),
        lambda owner, value: vars(owner).__setitem__(name, value),
    )


class WatchedExecution(Execution[Any]):
    """The real step. It only spares the watch from tracing what actions are free to read."""

    __slots__ = ("_watch",)

    def __init__(self, machine: Machine[Any], run_id: str, watch: Watch) -> None:
        super().__init__(machine, run_id)
        self._watch = watch

    def _follow(self, part: Part, transition: Transition, event: object, step: Step) -> None:
        watch = self._watch
        armed = watch.armed
        watch.armed = armed and (self.coordinates or watch.passed_on is not None)
        Execution._follow(self, part, transition, event, step)
        watch.armed = armed
