"""As much of a run as it takes to make one call in another process."""

from copy import copy
from typing import Any, NoReturn

from attrs import evolve

from loopchart.engine import Call, Context, Machine
from loopchart.engine.errors import LoopchartError
from loopchart.engine.execution import Execution
from loopchart.integrations.temporal.registry import Registry
from loopchart.integrations.temporal.wire import Order


def order_for(call: Call, run: Execution[Any], now_ms: int, registry: Registry) -> Order:
    machine = call.part.machine
    lone = copy(call)
    lone.part = evolve(call.part, parent=None, nested=False, calls=(), child=None, nest=None)
    if machine.part_charts:  # a whole graph with each of its calls would cost its size squared
        lone.part.machine = lone.part.context = None
    frozen = registry.freeze((lone, run.memos, run.elapsed_at(now_ms)))
    return Order(machine.name, call.actor, frozen)


class _StaysBehind:
    def __getattr__(self, name: str) -> NoReturn:
        raise LoopchartError(
            f"cannot read {name!r}: on Temporal, a graph's configuration and context stay in the "
            "workflow. Hand the worker what it needs in the node's `data`"
        )


class _AbsentContext(_StaysBehind, Context[Any]):
    pass


class Understudy(_StaysBehind, Machine[Any]):
    """Stands in for a machine of which only the class is at hand."""

    def __init__(self, kind: type[Machine[Any]]) -> None:
        vars(self).update(name=kind.name, actors=kind.actors, blueprint=kind.blueprint)


def unpack_call(order: Order, registry: Registry) -> tuple[Call, dict[str, Any], int]:
    """The call, with its run's memos and running time."""
    call, memos, elapsed_ms = registry.thaw(order.frozen)
    if call.part.machine is None:
        call.part.machine = understudy = Understudy(registry.find(order.machine))
        call.part.context = _AbsentContext(understudy)
    call.stale = False
    return call, memos, elapsed_ms
