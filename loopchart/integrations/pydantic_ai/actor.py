"""An actor whose failed turns are tried again, unless its loop says otherwise."""

from collections.abc import Awaitable, Callable
from typing import Any, Generic, TypeVar

from attrs import evolve, frozen

from loopchart.engine import Machine
from loopchart.machines.graph import Graph, Node
from loopchart.machines.turns import TurnPolicy
from loopchart.machines.validator import ValidatorLoop
from loopchart.sessions import ActorWithDefaults

Given = TypeVar("Given")
Returned = TypeVar("Returned")


@frozen
class RetriedActor(ActorWithDefaults, Generic[Given, Returned]):
    """The retries go into the configuration, so that the log and the worst case have them."""

    _function: Callable[[Given], Awaitable[Returned]]

    async def __call__(self, request: Given) -> Returned:
        return await self._function(request)

    def with_defaults(self, machine: Machine[Any], actor: str, node_id: str | None) -> Machine[Any]:
        if not isinstance(machine, Graph):
            return _served_loop(machine, actor)
        nodes = [_served(n, actor) if node_id in (None, n.id) else n for n in machine.nodes]
        return evolve(machine, nodes=nodes)


def _served(node: Node, actor: str) -> Node:
    if node.loop is not None:
        return evolve(node, loop=_served_loop(node.loop, actor))
    return evolve(node, turn_policy=node.turn_policy or TurnPolicy()) if actor == "worker" else node


def _served_loop(loop: Machine[Any], actor: str) -> Machine[Any]:
    if isinstance(loop, ValidatorLoop) and actor == "spawn_validator":
        return evolve(loop, turn_policy=loop.turn_policy or TurnPolicy())
    return loop
