"""Reads when a limit lifts from a program's own message."""

import re
from datetime import datetime, timedelta

_AT = re.compile(
    r"try again at (?:(\w{3}) (\d+)\w*, (\d{4}),? )?(\d{1,2}:\d\d)\s?([AP]M)", re.IGNORECASE
)
_IN = re.compile(r"try again in ((?:\d+(?:\.\d+)? ?[a-z]+[ ,]*)+)", re.IGNORECASE)
_AMOUNT = re.compile(r"(\d+(?:\.\d+)?) ?(ms|[smhd])", re.IGNORECASE)
_SECONDS = {"ms": 0.001, "s": 1, "m": 60, "h": 3600, "d": 86_400}
_JUST_PAST = timedelta(minutes=10)
"""The time is given to the minute, so one that has only just passed does not mean tomorrow."""


def seconds_until_reset(message: str, now: datetime) -> float | None:
    """From "try again at 3:55 PM", with or without a date, or "try again in 2 hours".

    `now` is local time, as the message's is.
    """
    if span := _IN.search(message):
        amounts = _AMOUNT.findall(span[1])
        return sum(float(number) * _SECONDS[unit.lower()] for number, unit in amounts) or None
    if not (at := _AT.search(message)):
        return None
    month, day, year, time, half = at.groups()
    date = f"{month} {day} {year}" if month else f"{now:%b %d %Y}"
    try:
        reset = datetime.strptime(f"{date} {time} {half}", "%b %d %Y %I:%M %p")
    except ValueError:
        return None
    if not month and reset < now - _JUST_PAST:
        reset += timedelta(days=1)
    return max(0.0, reset.timestamp() - now.timestamp())
