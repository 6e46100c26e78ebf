"""What can be wrong with a log."""

from typing import Any

from loopchart.engine.errors import LoopchartError


class LogError(LoopchartError):
    """A log cannot be created, opened, understood or written."""


class LogLocked(LogError):
    """Another writer holds the log."""


class WriteFailed(LogError):
    """A write failed, as on a full disk. The run has stopped, and can be resumed."""


class DamagedLog(LogError):
    """A line was edited, dropped or reordered. `line` counts from 1, blank lines included."""

    def __init__(self, message: str, line: int = 0) -> None:
        super().__init__(message)
        self.line = line


class ReplayMismatch(LogError):
    """The log is sound, but today's chart takes a different step from the one recorded."""

    def __init__(
        self,
        message: str,
        step: int = 0,
        recorded: dict[str, Any] | None = None,
        replayed: dict[str, Any] | None = None,
    ) -> None:
        super().__init__(message)
        self.step = step
        self.recorded = recorded or {}
        self.replayed = replayed or {}


class UnknownClass(LogError):
    """A stored value is of a class that the reader was not given."""


class Misfit(ValueError):
    """A part of a value cannot be stored or read. Each level that it passes adds to `path`."""

    path = ""

    def within(self, step: str) -> "Misfit":
        self.path = step + self.path
        return self
