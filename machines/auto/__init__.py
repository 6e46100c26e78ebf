"""The auto-loop: dispatch a prompt, verify the result, and go again until it is done."""

from loopchart.machines.auto.machine import AutoLoop
from loopchart.machines.auto.values import (
    AutoLoopResult,
    AutoLoopStatus,
    Completed,
    Dispatched,
    Failed,
    NeedsContinuation,
)

__all__ = [
    "AutoLoop",
    "AutoLoopResult",
    "AutoLoopStatus",
    "Completed",
    "Dispatched",
    "Failed",
    "NeedsContinuation",
]
