"""Durations and amounts as people type them."""

import re

from loopchart.engine.errors import ConfigError

_NUMBER = r"(?:[0-9]{1,15}(?:\.[0-9]{1,15})?|\.[0-9]{1,15})"
_GROUPED = re.compile(r"[1-9][0-9]{0,2}(?:[,_][0-9]{3})+(?![0-9,_])")
_DURATION_PART = re.compile(rf"({_NUMBER})\s*([a-z]+)\s*")
_MS_PER_UNIT = {
    spelling: ms
    for spellings, ms in [
        ("ms", 1),
        ("s sec secs second seconds", 1000),
        ("m min mins minute minutes", 60_000),
        ("h hr hrs hour hours", 3_600_000),
        ("d day days", 86_400_000),
    ]
    for spelling in spellings.split()
}
_MULTIPLIERS = {"": 1, "k": 10**3, "m": 10**6, "b": 10**9}


def parse_duration_ms(text: str) -> int:
    """`90s`, `1.5h`, `1h30m`, `2 days`. A bare number is seconds."""
    typed = text.strip().lower()
    if re.fullmatch(_NUMBER, typed):
        typed += "s"
    parts = _DURATION_PART.findall(typed)
    if not parts or _DURATION_PART.sub("", typed) or any(u not in _MS_PER_UNIT for _, u in parts):
        raise ConfigError(f"{text!r:.60} is not a duration; write one such as 90s, 45m or 1h30m")
    return round(_positive(sum(float(n) * _MS_PER_UNIT[unit] for n, unit in parts), text, 1))


def parse_count(text: str) -> int:
    """`5000`, `5,000`, `200k`, `1.5M`."""
    match = re.fullmatch(rf"({_NUMBER})\s*([kmb]?)", _ungrouped(text).lower())
    # `5.000` is five thousand in much of the world, so a fraction needs its multiplier.
    if match is None or ("." in match[1] and not match[2]):
        raise ConfigError(f"{text!r:.60} is not a count; write one such as 5000, 200k or 1.5M")
    return round(_positive(float(match[1]) * _MULTIPLIERS[match[2]], text, 1))


def parse_dollars(text: str) -> float:
    """`20`, `$0.50`, `1,000`."""
    match = re.fullmatch(rf"\$?\s*({_NUMBER})\s*(?:\$|usd)?", _ungrouped(text).lower())
    if match is None:
        raise ConfigError(f"{text!r:.60} is not an amount of dollars; write one such as 20 or 0.50")
    return _positive(float(match[1]), text, 1e-9)


def _ungrouped(text: str) -> str:
    typed = text.strip()
    start = 1 if typed.startswith("$") else 0
    grouped = _GROUPED.match(typed, start)
    return typed.replace(grouped[0], re.sub("[,_]", "", grouped[0]), 1) if grouped else typed


def _positive(value: float, text: str, least: float) -> float:
    if value < least:
        raise ConfigError(f"{text!r:.60} must be more than zero")
    return value
