"""Sees who reads a field that the declaration leaves out.

While a proof runs, each such field is a property of its class. Unlike a proxy, that leaves every
object as it is, so it sees reads through helpers, aliases and nested objects alike. A run on
another thread gets the same values as ever.
"""

import threading
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager
from inspect import getattr_static
from types import GeneratorType, MemberDescriptorType
from typing import Any

from loopchart.engine.execution import Execution
from loopchart.engine.machine import Machine
from loopchart.engine.prover.fields import Fields
from loopchart.engine.table import Shared

_ONE_AT_A_TIME = threading.RLock()
_HOOKS = ("entered", "follow_ups")


class Watch(Shared):
    """Learns from the step's seam which rule is running, and whether it decides.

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
        self._running: tuple[str, bool] | None = None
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
                self._look_at(owner, name)
            return get(owner)

        return property(read, put)

    def run(self, decides: bool, rule: Callable[..., Any], *args: object) -> Any:
        answer = self._as((rule.__name__, decides), rule, *args)
        if isinstance(answer, GeneratorType):
            return iter(lambda: self._as((rule.__name__, decides), next, answer), None)
        return answer

    def _as(self, running: tuple[str, bool], function: Callable[..., Any], *args: object) -> Any:
        self._running = running
        try:
            return function(*args)
        finally:
            self._running = None

    def _look_at(self, owner: object, name: str) -> None:
        if self.judge is not None:
            self._accuse(f"the invariant {self.judge!r}", owner, name)
        elif self._running is not None:
            rule, decides = self._running
            if decides or (rule in _HOOKS and not self._fields.is_carried(type(owner), name)):
                self._accuse(f"`{rule}`", owner, name)
            elif self.passed_on is not None and rule not in ("rest", "result"):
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


def watched_execution(machine: Machine[Any], watch: Watch) -> Execution[Any]:
    run = Execution(machine, "proof")
    run.decide = lambda *call: watch.run(True, *call)
    run.perform = lambda *call: watch.run(False, *call)
    return run
