"""The actors that a host injects, checked against what the machine calls."""

from collections.abc import Callable, Mapping
from inspect import CO_COROUTINE, iscoroutinefunction
from types import FunctionType, MethodType
from typing import Any

from attrs import define

from loopchart.engine.clock import Clock
from loopchart.engine.effects import SLEEP, Call
from loopchart.engine.errors import ConfigError, suggest
from loopchart.engine.machine import Machine


@define(eq=False, repr=False, weakref_slot=False)
class Role:
    function: Callable[..., Any]
    is_async: bool
    takes_signal: bool


class Cast:
    """Each actor is a callable. That of a nested loop may be a dict of them, by node id."""

    __slots__ = ("_actors", "_ambiguous", "_clock", "_roles")

    def __init__(self, machine: Machine[Any], actors: Mapping[str, Any], clock: Clock) -> None:
        self._actors = actors
        self._clock = clock
        self._roles: dict[object, Role] = {}
        self._ambiguous: tuple[str, ...] = ()  # names that the machines declare differently
        known = machine.blueprint.actors
        nested = tuple(machine.nested())
        if nested:
            known = known.copy()
            for _, inner in nested:
                for name, spec in inner.actors.items():
                    if known.setdefault(name, spec) is not spec and name not in self._ambiguous:
                        self._ambiguous += (name,)
        for name in actors:
            if name not in known:
                raise ConfigError(
                    f"{machine.name} has no actor {name!r}{suggest(name, known)}; "
                    f"it takes: {', '.join(sorted(known))}"
                )
        self._check(machine, None)
        for node, inner in nested:
            self._check(inner, node)

    def _check(self, machine: Machine[Any], node: str | None) -> None:
        for name in machine.actors:
            actor = self._actors.get(name)
            if node is not None and isinstance(actor, dict):
                actor = actor.get(node)
            if callable(actor) or not machine.needs_actor(name):
                continue
            if actor is None:
                where = "" if node is None else f" in node {node!r}"
                raise ConfigError(f"{machine.name}{where} needs the actor {name!r}: pass {name}=")
            method = machine.actors[name].method
            if not (method and hasattr(actor, method)):
                raise ConfigError(f"the actor {name!r} must be callable, not {actor!r:.80}")

    def role(self, call: Call) -> Role:
        return self._roles.get(call.actor) or self._find_role(call)

    def _find_role(self, call: Call) -> Role:
        name, spec = call.actor, call.spec
        actor: Any = self._actors.get(name)
        if actor is None and name == SLEEP:
            actor = self._clock.sleep
        by_node = isinstance(actor, dict)
        if by_node:
            actor = actor[call.node]
        if spec.method is not None:
            actor = getattr(actor, spec.method, actor)
        role = Role(actor, _is_async(actor), spec.takes_signal)
        if not by_node and name not in self._ambiguous:
            self._roles[name] = role
        return role


def _is_async(actor: Any) -> bool:
    function = actor.__func__ if type(actor) is MethodType else actor
    if type(function) is FunctionType:  # the usual case, for which `inspect` is slow
        return bool(function.__code__.co_flags & CO_COROUTINE)
    return iscoroutinefunction(actor) or iscoroutinefunction(type(actor).__call__)
