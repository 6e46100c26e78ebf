"""The actors that a host injects, checked against what the machine calls."""

from collections.abc import Callable, Mapping
from inspect import iscoroutinefunction, isroutine
from typing import Any

from attrs import define

from loopchart.engine.clock import Clock
from loopchart.engine.effects import SLEEP, Actor, Call
from loopchart.engine.errors import ConfigError, suggest
from loopchart.engine.machine import Machine
from loopchart.engine.part import of_node


@define(eq=False)
class BoundActor:
    """The function that serves an actor's calls."""

    function: Callable[..., Any]
    is_async: bool
    spec: Actor

    @classmethod
    def of(cls, injected: Any, spec: Actor) -> "BoundActor":
        function = injected if spec.method is None else getattr(injected, spec.method, injected)
        is_async = iscoroutinefunction(function) or (
            not isroutine(function) and iscoroutinefunction(type(function).__call__)
        )
        return cls(function, is_async, spec)


class Actors:
    """Each actor is a callable. That of a nested loop may be a dict of them, by node id."""

    def __init__(self, machine: Machine[Any], actors: Mapping[str, Any], clock: Clock) -> None:
        self._actors = {**actors, SLEEP: actors.get(SLEEP) or clock.sleep}
        self._bound: dict[str, BoundActor] = {}
        machines = [(None, machine), *machine.nested()]
        known = {name for _, each in machines for name in each.compiled.actors}
        for name in actors:
            if name not in known:
                raise ConfigError(
                    f"{machine.name} has no actor {name!r}{suggest(name, known)}; "
                    f"it takes: {', '.join(sorted(known))}"
                )
        for node, each in machines:
            self._require_all(each, node)

    def bind(self, call: Call) -> BoundActor:
        bound = self._bound.get(call.actor)
        if bound is None or bound.spec is not call.spec:  # two machines may share an actor
            actor = self._actors[call.actor]
            if isinstance(actor, dict):
                return BoundActor.of(of_node(actor, call.node), call.spec)
            bound = self._bound[call.actor] = BoundActor.of(actor, call.spec)
        return bound

    def _require_all(self, machine: Machine[Any], node: str | None) -> None:
        for name, spec in machine.compiled.actors.items():
            actor = self._actors.get(name)
            if node is not None and isinstance(actor, dict):
                actor = actor.get(node)
            if callable(actor) or not machine.needs_actor(name):
                continue
            if actor is None:
                where = "" if node is None else f" in node {node!r}"
                raise ConfigError(f"{machine.name}{where} needs the actor {name!r}: pass {name}=")
            if not (spec.method and hasattr(actor, spec.method)):
                raise ConfigError(f"the actor {name!r} must be callable, not {actor!r:.80}")
