"""A machine's bound in the words of the command line, where nobody has named an actor."""

from collections import Counter
from typing import Any

from loopchart.engine import Machine
from loopchart.proving import rounded_up
from loopchart.runs.prices import calls_in_words, without_retries


def worst_case_line(machine: Machine[Any]) -> str:
    """The most that a run can take with no operator."""
    bound, untroubled = machine.bound(), without_retries(machine).bound()
    assert bound is not None
    assert untroubled is not None
    calls = Counter(untroubled.calls)
    retries = sum(bound.calls.values()) - calls.total()
    line = calls_in_words(calls)
    if bound.time_ms is not None:
        line += f", {rounded_up(bound.time_ms)} in all"
    return line + (f"; failed turns can add {retries:,} retries" if retries else "")
