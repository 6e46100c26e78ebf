"""Budgets of tokens, dollars and time: whether one is spent, and what is left."""

from loopchart.engine import Spend
from loopchart.engine.amounts import format_dollars, format_duration
from loopchart.engine.machine import Limit, Share

TOKENS, COST, TIME = "budget_tokens", "budget_cost_usd", "total_timeout_ms"
BUDGETS = (TOKENS, COST, TIME)
DEFAULT_TIME_MS = 24 * 3_600_000
MAX_UNKNOWN_TURNS = 2
"""After a turn whose spend is unknown comes one more, which may tell what both spent."""


def spent_budget(limits: Share, spent: Spend, time_ms: int, written_off: int) -> str | None:
    """The name of a budget that allows no further turn.

    Args:
        written_off: The turns of unknown spend that a person has accepted, by raising a limit.
    """
    if limits.tokens is not None and spent.tokens >= limits.tokens:
        return TOKENS
    if limits.cost_usd is not None and (spent.cost_usd >= limits.cost_usd or spent.unpriced_tokens):
        return COST
    if limits.time_ms is not None and time_ms >= limits.time_ms:
        return TIME
    if limits.cost_usd is None and limits.tokens is None:
        return None
    if spent.unknown_turns >= written_off + MAX_UNKNOWN_TURNS:
        return TOKENS if limits.cost_usd is None else COST
    return None


def left_of(limits: Share, spent: Spend, time_ms: int) -> Share:
    """Never less than the least that can be asked for."""
    tokens, cost_usd, max_time_ms = limits.tokens, limits.cost_usd, limits.time_ms
    return Share(
        None if tokens is None else max(1, tokens - spent.tokens),
        None if cost_usd is None else max(0.0, round(cost_usd - spent.cost_usd, 12)),
        None if max_time_ms is None else max(1, max_time_ms - time_ms),
    )


def least(one: Limit | None, other: Limit | None) -> Limit | None:
    """The lower of two limits, where None is no limit."""
    return other if one is None else one if other is None else min(one, other)


def least_of(one: Share, other: Share) -> Share:
    return Share(
        least(one.tokens, other.tokens),
        least(one.cost_usd, other.cost_usd),
        least(one.time_ms, other.time_ms),
    )


def why_spent(budget: str, limits: Share, spent: Spend, time_ms: int) -> str:
    """To follow "the", or whose budget it is. It may be what is unknown that stops the run."""
    if budget == TIME:
        return f"time budget is spent after {in_words(time_ms)}"
    if budget == TOKENS and spent.tokens >= (limits.tokens or 0):
        return f"token budget is spent: {spent.tokens:,} of {limits.tokens:,}"
    if budget == COST and spent.cost_usd >= (limit := limits.cost_usd or 0):
        return f"cost budget is spent: {format_dollars(spent.cost_usd)} of {format_dollars(limit)}"
    why = f"the agent reported no usage for {spent.unknown_turns:,} turns"
    if budget == COST and spent.unpriced_tokens:
        why = (
            f"{spent.unpriced_tokens:,} tokens were reported with no cost; "
            "have every actor report its cost, or use a token budget"
        )
    return f"{'cost' if budget == COST else 'token'} budget cannot be kept, because {why}"


def in_words(ms: float) -> str:
    """A limit in the library can be too short for the usual rounding."""
    return format_duration(ms) if ms >= 1000 else f"{ms:g}ms"
