"""Budgets of tokens, dollars and time: whether one is spent, and what is left."""

from loopchart.engine import Spend
from loopchart.engine.amounts import format_dollars
from loopchart.engine.machine import Share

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


def least_of(one: Share, other: Share) -> Share:
    return Share(
        one.cap("tokens", other.tokens),
        one.cap("cost_usd", other.cost_usd),
        one.cap("time_ms", other.time_ms),
    )


def why_not_kept(budget: str, limits: Share, spent: Spend) -> str | None:
    """If it is what is unknown, and not what is spent, that stops the run."""
    limit = limits.cost_usd if budget == COST else limits.tokens
    used = spent.cost_usd if budget == COST else spent.tokens
    if budget == TIME or limit is None or used >= limit:
        return None
    if budget == COST and spent.unpriced_tokens:
        return f"{spent.unpriced_tokens:,} tokens were reported with no cost"
    return f"the agent reported no usage for {spent.unknown_turns:,} turns"


def why_spent(budget: str, limits: Share, spent: Spend, time_ms: int) -> str:
    noun = "cost" if budget == COST else "token"
    if unknown := why_not_kept(budget, limits, spent):
        advice = "; have every actor report its cost, or use a token budget"
        advice *= budget == COST and spent.unpriced_tokens > 0
        return f"the {noun} budget cannot be kept, because {unknown}{advice}"
    if budget == TOKENS:
        return f"the token budget is spent: {spent.tokens:,} of {limits.tokens:,}"
    if budget == COST:
        used, limit = format_dollars(spent.cost_usd), format_dollars(limits.cost_usd or 0)
        return f"the cost budget is spent: {used} of {limit}"
    return f"the time budget is spent after {time_ms / 1000:g} s"
