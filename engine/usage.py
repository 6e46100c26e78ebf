"""What calls cost. The step adds up the `usage` of every event that has one, exactly once."""

from typing import NamedTuple

from attrs import field, frozen
from attrs.validators import optional

from loopchart.engine import checks


@frozen
class Usage:
    """What one call used. A cost of None is unknown, which is not zero."""

    tokens: int = field(default=0, validator=checks.count)
    cost_usd: float | None = field(default=None, validator=optional(checks.amount))

    @property
    def usage(self) -> "Usage":
        """Itself, so that an actor can report a bare `Usage` as an event."""
        return self


class Spend(NamedTuple):
    """A running total. `cost_usd` leaves out the `unpriced_tokens`, whose cost is unknown."""

    tokens: int = 0
    cost_usd: float = 0.0
    unpriced_tokens: int = 0

    def plus(self, usage: Usage) -> "Spend":
        tokens, cost_usd, unpriced_tokens = self
        if usage.cost_usd is None:
            unpriced_tokens += usage.tokens
        else:  # rounded, so that ten calls of $0.10 reach a budget of $1
            cost_usd = round(cost_usd + usage.cost_usd, 12)
        return Spend(tokens + usage.tokens, cost_usd, unpriced_tokens)
