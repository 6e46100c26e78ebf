"""Errors, sorted by who has to act: the chart's author, the caller, or an actor."""

from collections.abc import Iterable


class LoopchartError(Exception):
    """The base of every error that loopchart raises on purpose."""


class ConfigError(LoopchartError, ValueError):
    """The caller gave a bad limit, actor or option. Nothing has run."""


class ChartError(LoopchartError):
    """A chart or machine is declared wrongly, or one of its guards or actions broke."""


class EventRefused(LoopchartError):
    """The event is not allowed now. The run is exactly as it was.

    A transition's `validators=` raise it to give a reason of their own.
    """

    state: str = ""
    event: str = ""
    allowed: tuple[str, ...] = ()


class RunInterrupted(LoopchartError):
    """The run stopped short of an ending, and can be resumed.

    An actor raises it to stop the run without giving an outcome, whatever its chart does with
    other exceptions.
    """


class ActorError(RunInterrupted):
    """An actor failed, and its chart takes that for an infrastructure failure."""

    def __init__(self, message: str, actor: str = "", attempt: int | None = None) -> None:
        super().__init__(message)
        self.actor = actor
        self.attempt = attempt


class RepeatLimit(RunInterrupted):
    """A call was interrupted so often that making it again needs the operator's word."""


class UnloggableValue(RunInterrupted):
    """A value would not come back from the log as it went in. `path` leads to the bad part."""

    def __init__(self, message: str, path: str = "", value: object = None) -> None:
        super().__init__(message)
        self.path = path
        self.value = value


def describe_error(error: BaseException) -> str:
    """The exception's type and message, as text that a log can hold."""
    return as_text(f"{type(error).__name__}: {error}" if str(error) else type(error).__name__)


def as_text(value: object) -> str:
    """Half of a surrogate pair, as a cut reply can end in, is spelt out."""
    return str(value).encode(errors="backslashreplace").decode()


def suggest(name: str, known: Iterable[str]) -> str:
    """A clause that offers the known name nearest to a misspelt one, or nothing."""
    from difflib import get_close_matches

    nearest = get_close_matches(name, known, n=1)
    return f" (did you mean {nearest[0]!r}?)" if nearest else ""
