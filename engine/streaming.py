"""What a running call says to whoever follows the run."""

from typing import Any, Literal

from attrs import field, frozen

from loopchart.engine import checks
from loopchart.engine.errors import ConfigError
from loopchart.engine.usage import Usage


@frozen
class Chunk:
    """A piece of a call's output, or a word on its progress. The log does not keep it.

    Attributes:
        call: The number of the call that emitted it.
        node: That call's graph node, if any.
    """

    data: Any
    call: int
    node: str | None = None
    kind: Literal["output", "progress"] = "output"


@frozen
class Progress:
    """For `current_call().report(...)`. Its usage is added to that of the call's outcome."""

    message: str = field(validator=checks.text)
    usage: Usage | None = None

    def __attrs_post_init__(self) -> None:
        if self.usage is not None and type(self.usage) is not Usage:
            raise ConfigError(f"usage must be a Usage or None, not {self.usage!r:.80}")
