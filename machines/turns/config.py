"""The settings that every loop shares."""

from attrs import field, frozen

from loopchart.machines.fields import amount_or_none, count_or_none, of_type
from loopchart.machines.turns.policy import TurnPolicy


@frozen(slots=False, kw_only=True)
class TurnConfig:
    """The fields that every loop's configuration has. None turns a budget off.

    Args:
        turn_policy: Retries the turns that an actor reports as `TurnFailed`.
    """

    budget_tokens: int | None = field(default=None, validator=count_or_none)
    budget_cost_usd: float | None = field(default=None, validator=amount_or_none)
    total_timeout_ms: int | None = field(default=None, validator=count_or_none)
    turn_policy: TurnPolicy | None = field(
        default=None, validator=of_type(TurnPolicy, or_none=True)
    )
