"""What can be read of a run, live or replayed."""

from typing import Generic, cast

from loopchart.engine import Call, Machine, Rest, Spend
from loopchart.engine.execution import Execution
from loopchart.engine.machine import Context_co, Result_co


class RunView(Generic[Result_co, Context_co]):
    __slots__ = ("_execution",)

    def __init__(self, execution: Execution[Result_co]) -> None:
        self._execution = execution

    @property
    def run_id(self) -> str:
        return self._execution.run_id

    @property
    def machine(self) -> Machine[Result_co, Context_co]:
        """The configuration in force, raised limits included."""
        return self._execution.machine

    @property
    def state(self) -> str:
        return self._execution.root.state.name

    @property
    def context(self) -> Context_co:
        """The run's own context. Read it; changing it would make the log untrue."""
        return cast(Context_co, self._execution.root.context)

    @property
    def part_states(self) -> dict[str, str]:
        """The state of each graph node and nested loop."""
        parts = self._execution.parts
        return {name: part.state.name for name, part in parts.items() if name is not None}

    @property
    def pending(self) -> tuple[Call, ...]:
        """The calls that have been asked for and not answered, oldest first."""
        return tuple(self._execution.pending.values())

    @property
    def spent(self) -> Spend:
        return self._execution.root.context.spent

    @property
    def rest(self) -> Rest | None:
        """The ending or pause that the run has come to, or None while it is under way."""
        return self._execution.rest()

    def __repr__(self) -> str:
        return f"<{type(self).__name__} {self.machine.name} {self.run_id} in {self.state!r}>"

    def _repr_mimebundle_(self, **_wanted: object) -> dict[str, str]:
        """A notebook shows the diagram, with the current state marked."""
        from loopchart.diagrams.diagram import Diagram
        from loopchart.diagrams.subjects import run_picture

        return Diagram(run_picture(self._execution, None))._repr_mimebundle_()
