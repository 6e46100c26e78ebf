"""How hosts watch a run."""

from contextlib import AbstractContextManager
from typing import Any

from loopchart.engine.effects import Call
from loopchart.engine.execution import Execution
from loopchart.engine.records import Note, Step
from loopchart.engine.streaming import Chunk


class Listener:
    """Override what you need, and pass instances as `listeners=`.

    Records arrive in order, once they are in the log. An exception from a listener stops the
    run, which can be resumed.
    """

    def opened(self, run: Execution[Any]) -> None:
        """The run is new, or has been restored from its log. `run` is live; only read it."""

    def stepped(self, step: Step) -> None: ...

    def noted(self, note: Note) -> None: ...

    def streamed(self, chunk: Chunk) -> None:
        """A running call has emitted this. It comes in order with the records, and is not one."""

    def calling(self, call: Call) -> AbstractContextManager[object] | None:
        """A context to hold while the actor runs. It sees the actor's exception."""
        return None

    def closed(self) -> None:
        """This process has let go of the run, finished or not."""
