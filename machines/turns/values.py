"""What an actor reports when its agent's turn gave no answer."""

from typing import Any

from attrs import field, frozen

from loopchart.engine import Usage, checks
from loopchart.machines.fields import StrictEnum, amount_or_none, text_or_none, usage_or_none


class TurnFault(StrictEnum):
    RATE_LIMIT = "rate_limit"
    """A rate, usage or quota limit."""
    OUTAGE = "outage"
    """A server error, an overload or a lost connection."""
    CRASH = "crash"
    """A failure of unknown cause."""
    LOST_CONVERSATION = "lost_conversation"
    """It is gone, or too long to go on with."""
    INTERRUPTED = "interrupted"
    """The run was stopped during the turn."""
    REFUSED = "refused"
    """A refused login or a missing program, which no retry can mend."""


_BRIEF_LIMIT_MS = 60_000


LASTING = (TurnFault.RATE_LIMIT, TurnFault.OUTAGE)
"""The faults that time alone can mend."""
_BRIEF_LIMIT_MS = 60_000


@frozen
class TurnFailed:
    """The turn broke down. That says nothing about the task, so it is no iteration.

    Attributes:
        new_messages: For a goal whose runner keeps its history in the log: what the turn had added.
        has_fallback: The actor has a second agent, and uses it while `ctx.on_fallback` is true.
    """

    fault: TurnFault = field(converter=TurnFault)
    message: str = field(default="", validator=checks.text)
    retry_after_ms: float | None = field(default=None, validator=amount_or_none)
    new_messages: tuple[Any, ...] = field(default=(), kw_only=True)
    has_fallback: bool = field(default=False, kw_only=True, validator=checks.flag)
    usage: Usage | None = field(default=None, kw_only=True, validator=usage_or_none)

    @property
    def hands_over(self) -> bool:
        """Whether the other agent takes the next try. A brief limit is waited out instead."""
        if not self.has_fallback or self.fault is not TurnFault.RATE_LIMIT:
            return False
        return self.retry_after_ms is None or self.retry_after_ms > _BRIEF_LIMIT_MS


@frozen
class Question:
    """The agent cannot go on without a person."""

    text: str = field(validator=checks.text)
    usage: Usage | None = field(default=None, kw_only=True, validator=usage_or_none)


@frozen
class Waited:
    """A call has waited this long for its folder, which its node's `timeout_ms` leaves out."""

    ms: int


@frozen
class Tell:
    """A person's instruction for the agent's next turn, or their answer to its question.

    Args:
        node_id: In a graph, whose agent it is for.
        now: End the turn under way first. That turn is no iteration.
    """

    text: str = field(validator=checks.text)
    node_id: str | None = field(default=None, validator=text_or_none)
    now: bool = field(default=False, kw_only=True, validator=checks.flag)
