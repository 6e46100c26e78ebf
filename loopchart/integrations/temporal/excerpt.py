"""As much of a run as it takes to make one call in another process."""

from copy import copy
from typing import Any, NoReturn

from attrs import evolve

from loopchart.engine import Call, Context, Machine, Step
from loopchart.engine.errors import LoopchartError
from loopchart.engine.execution import Execution
from loopchart.engine.table import Transition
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

    context = _AbsentContext

    def __init__(self, kind: type[Machine[Any]]) -> None:
        vars(self).update(name=kind.name, actors=kind.actors, blueprint=kind.blueprint)

    def needs_actor(self, name: str) -> bool:
        return False


class Excerpt(Execution[Any]):
    """A run of one pending call. Its outcome moves no chart here: the workflow takes that step."""

    def __init__(self, order: Order, registry: Registry, now_ms: int) -> None:
        call, memos, elapsed_ms = registry.thaw(order.frozen)
        self.call: Call = call
        self.understudy = Understudy(registry.find(order.machine))
        super().__init__(self.understudy, call.run_id)
        if call.part.machine is None:
            call.part.machine, call.part.context = self.understudy, self.root.context
        self.root = self.parts[call.part.name] = call.part
        self.pending[call.number] = call
        self.calls_made, self.seed = call.number, call.run_id
        self.memos, self.elapsed_ms, self.now_ms = memos, elapsed_ms, now_ms
        call.stale = False

    def advance(self, event: Any, now_ms: int, answers: Call | None = None) -> Step:
        part = self.root
        name = part.machine.blueprint.event_names[type(event)]
        self.pending.clear()
        self.call.answered = True
        self.records += 1
        transition = Transition(part.state, name, part.state)
        return Step(self.records, now_ms, event, answers, part.name, transition, [])
