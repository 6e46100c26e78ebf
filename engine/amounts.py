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
        return "unknown" if spent.unpriced_tokens or not spent.tokens else "$0.00"
    return ("at least " if spent.unpriced_tokens else "") + format_dollars(spent.cost_usd)


def format_spend(spent: Spend) -> str:
    """Empty when nothing has been reported."""
    parts = [f"{spent.tokens:,} tokens"] if spent.tokens else []
    return ", ".join([*parts, format_cost(spent)] if spent.cost_usd else parts)
