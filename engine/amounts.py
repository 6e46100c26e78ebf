"""Durations and spend as people read them."""

from loopchart.engine.usage import Spend


def format_duration(ms: float) -> str:
    """To the two largest units: `0.4s`, `1m30s`, `6h`."""
    if abs(ms) > 10**30:  # only from a log that was edited, and perhaps too large to round
        return "forever"
    if ms < 9950:
        return f"{round(ms / 1000, 1):g}s"
    left, shown = round(ms / 1000), list[str]()
    for unit, seconds in (("d", 86_400), ("h", 3600), ("m", 60), ("s", 1)):
        count, left = divmod(left, seconds)
        if count or shown:
            shown.append(f"{count}{unit}" if count else "")
    return "".join(shown[:2])


def format_dollars(dollars: float) -> str:
    return f"${dollars:,.2f}" if dollars == 0 or dollars >= 0.1 else f"${dollars:.2g}"


def format_cost(spent: Spend) -> str:
    """Unknown is never shown as zero."""
    if not spent.cost_usd:
        return "$0.00" if spent.cost_is_known and spent.tokens else "unknown"
    return ("" if spent.cost_is_known else "at least ") + format_dollars(spent.cost_usd)


def format_tokens(spent: Spend) -> str:
    return ("at least " if spent.incomplete_turns > 0 else "") + f"{spent.tokens:,}"


def format_spend(spent: Spend) -> str:
    """Empty when no agent has worked, and nothing has been reported."""
    parts = [f"{format_tokens(spent)} tokens"] if spent.tokens else []
    if spent.cost_usd:
        parts.append(format_cost(spent))
    return ", ".join(parts) or ("" if spent.cost_is_known else "unknown")
