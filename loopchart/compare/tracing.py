"""The debug trace: what a comparison copies, leaves out, runs and grades, on standard error."""

import sys

_on = False


def set_s1_debug_git(on: bool) -> None:
    global _on
    _on = bool(on)


def s1_debug_git() -> bool:
    """Whether the trace is on. It is off until it is set."""
    return _on


def trace(family: str, *facts: object) -> None:
    if _on:
        # As literals, because file names and output come from agents.
        print(f"[{family}]", *(repr(str(fact)) for fact in facts), file=sys.stderr)
