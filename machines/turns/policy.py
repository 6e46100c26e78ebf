"""How long a loop goes on trying a turn that fails."""

from functools import cached_property
from math import ceil
from typing import Any

from attrs import field, frozen

from loopchart.engine import checks

DEFAULT_LIMIT_WAIT_MS = 6 * 3_600_000
QUICK_RETRIES = 2
"""For a crash or a lost conversation."""

_FIRST_WAIT_MS, _LONGEST_WAIT_MS = 1000, 1_800_000
_DOUBLINGS = 8


@frozen
class TurnPolicy:
    """What a loop does between the turns of an agent.

    Args:
        limit_wait_ms: How long an outage or a rate limit is waited out, in all, for one turn.
        fresh_context: Every turn starts a new conversation.
    """

    limit_wait_ms: int = field(default=DEFAULT_LIMIT_WAIT_MS, validator=checks.count)
    fresh_context: bool = field(default=False, kw_only=True, validator=checks.flag)

    @property
    def first_wait_ms(self) -> int:
        """A second, or less if so few would fit into the limit."""
        return min(_FIRST_WAIT_MS, ceil(self.limit_wait_ms / (2**_DOUBLINGS - 1)))

    def backoff_ms(self, waits: int) -> int:
        """It doubles up to half an hour, or to a twelfth of a limit of over six hours."""
        longest_ms = max(_LONGEST_WAIT_MS, self.limit_wait_ms // 12)
        return min(int(self.first_wait_ms * 2**waits), longest_ms)

    @cached_property
    def max_retries(self) -> int:
        """Of one turn, whatever its faults: enough to fill the limit, and the quick ones."""
        retries = waited_ms = 0
        while waited_ms < self.limit_wait_ms:
            waited_ms += self.backoff_ms(retries)
            retries += 1
        return retries + QUICK_RETRIES

    @property
    def max_backoff_ms(self) -> int:
        """What a proof can tell of one turn's waits, since it does not add them up."""
        return self.max_retries * self.limit_wait_ms


def with_policy(config: dict[str, Any]) -> dict[str, Any]:
    """Migrates a stored configuration from the time when actors retried turns by themselves."""
    return {**config, "turn_policy": {"limit_wait_ms": DEFAULT_LIMIT_WAIT_MS}}
