"""For testing your own loops in milliseconds, with no agent."""

from loopchart.engine.prover import Slow
from loopchart.engine.virtual_clock import VirtualClock
from loopchart.testing.covering import Scenario, covering_scenarios
from loopchart.testing.replays import assert_replays
from loopchart.testing.scripts import Script, ScriptExhausted

__all__ = [
    "Scenario",
    "Script",
    "ScriptExhausted",
    "Slow",
    "VirtualClock",
    "assert_replays",
    "covering_scenarios",
]
