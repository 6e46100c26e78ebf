"""What calls cost. The step adds up the `usage` of every event that has one, exactly once."""

from typing import NamedTuple

from attrs import Attribute, field, frozen
from attrs.validators import optional

from loopchart.engine import checks
from loopchart.engine.errors import ConfigError


def _whole(_instance: object, attribute: "Attribute[int]", value: object) -> None:
    if type(value) is not int:
        raise ConfigError(f"{attribute.name} must be a whole number, not {value!r:.80}")


@frozen
class Usage:
    """What one call used. A cost of None is unknown, which is not zero.

    Attributes:
        incomplete_turns: Turns that may have spent more than has been counted.
        unknown_turns: Those of them whose spend no budget can rely on. Both are negative where
            earlier turns are made up for.
    """

    tokens: int = field(default=0, validator=checks.count)
    cost_usd: float | None = field(default=None, validator=optional(checks.amount))
    incomplete_turns: int = field(default=0, kw_only=True, repr=False, validator=_whole)
    unknown_turns: int = field(default=0, kw_only=True, repr=False, validator=_whole)

    @property
    def usage(self) -> "Usage":
        """Itself, so that an actor can report a bare `Usage` as an event."""
        return self


class Spend(NamedTuple):
    """A running total. `cost_usd` leaves out the `unpriced_tokens`, whose cost is unknown."""

    tokens: int = 0
    cost_usd: float = 0.0
    unpriced_tokens: int = 0
    incomplete_turns: int = 0
    unknown_turns: int = 0

    @property
    def cost_is_known(self) -> bool:
        return not (self.unpriced_tokens or self.incomplete_turns)

    def joined(self, other: "Spend") -> "Spend":
        return Spend._make(
            round(ours + theirs, 12) for ours, theirs in zip(self, other, strict=True)
        )

    def since(self, earlier: "Spend") -> "Spend":
        return self.joined(Spend._make(-amount for amount in earlier))

    def plus(self, usage: Usage) -> "Spend":
        tokens, cost_usd, unpriced_tokens, incomplete_turns, unknown_turns = self
        if usage.cost_usd is None:
            unpriced_tokens += usage.tokens
        else:  # rounded, so that ten calls of $0.10 reach a budget of $1
            cost_usd = round(cost_usd + usage.cost_usd, 12)
        return Spend(
            tokens + usage.tokens,
            cost_usd,
            unpriced_tokens,
            incomplete_turns + usage.incomplete_turns,
            unknown_turns + usage.unknown_turns,
        )
