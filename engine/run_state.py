"""The whole state of one run, and what can be read of it."""

import operator
from collections import deque
from collections.abc import Callable
from typing import Any, Generic

from loopchart.engine.context import new_context
from loopchart.engine.effects import Call
from loopchart.engine.errors import ChartError, LoopchartError
from loopchart.engine.machine import Machine, Rest, Result_co
from loopchart.engine.part import Part
from loopchart.engine.table import Transition


class RunState(Generic[Result_co]):
    """Only `Execution` changes it.

    Attributes:
        decide, perform: The step runs a machine's own code through these alone: guards and
            validators through the first, actions and hooks through the second. The prover puts
            its own in their place.
        coordinates: Whether the machine has parts, and so sends follow-ups after every step.
        paused: How many of the root's own parts wait for a person.
        messages: Those between parts that the step under way has still to take.
    """

    def __init__(self, machine: Machine[Result_co], run_id: str) -> None:
        self.decide: Callable[..., Any] = operator.call
        self.perform: Callable[..., Any] = operator.call
        self.run_id = run_id
        self.seed: str | None = None
        self.records = self.calls_made = self.now_ms = self.elapsed_ms = self.paused = 0
        self.pending: dict[int, Call] = {}
        self.memos: dict[str, Any] = {}
        self.coordinates = bool(machine.part_charts)
        self.messages: deque[tuple[Part, object]] = deque()
        self.root = root = Part(
            None, machine, machine.compiled.table.initial, new_context(machine.context, machine)
        )
        self.parts: dict[str | None, Part] = {None: root}
        for name, chart, context in machine.parts(root.context):
            self.add_part(name, chart, context, root)

    def add_part(self, name: str, chart: str, context: Any, parent: Part) -> None:
        machine = parent.machine
        initial = machine.compiled.part_tables[chart].initial
        self.parts[name] = Part(
            name, machine, initial, context, name, parent, False, self.elapsed_ms
        )

    @property
    def machine(self) -> Machine[Result_co]:
        return self.root.machine

    @property
    def started(self) -> bool:
        root = self.root
        return self.seed is not None or root.state is not root.machine.compiled.table.initial

    @property
    def awaits_resume(self) -> bool:
        return self.root.awaits_resume

    def rest(self) -> Rest | None:
        """Where the run rests, or None if it has not started or has calls pending."""
        root = self.root
        return root.machine.rest(root.state.name, root.context) if self.is_at_rest() else None

    def result(self) -> Result_co:
        root = self.root
        if not self.is_at_rest():
            why = "has calls pending" if self.pending else "has not been started"
            raise LoopchartError(f"there is no result yet: the run {why}")
        result: Result_co = root.machine.result(root.state.name, root.context)
        return result

    def is_at_rest(self) -> bool:
        root = self.root
        if self.pending or not self.started:
            return False
        if not (root.state.resting or self.paused):
            raise ChartError(
                f"{root.machine.name} is stuck in {root.state.name!r}: the transition into it "
                "called no actor. Return a Call from its action, or declare the state as Pause()"
            )
        return True

    def elapsed_at(self, now_ms: int) -> int:
        """Running time is the time during which some call is pending."""
        if self.pending and now_ms > self.now_ms:
            return self.elapsed_ms + now_ms - self.now_ms
        return self.elapsed_ms

    def select(self, part: Part, name: str, event: object) -> Transition | None:
        """The first transition on the event `name` whose guards pass. Every choice is made here.

        Replay overrides it, to follow the records of an older version.
        """
        state = part.state
        transition = state.first_enabled(name, part.context, event, self.decide)
        if transition is None and name == "extend" and not state.kind.is_ending:
            return Transition(state, name, state)
        return transition
