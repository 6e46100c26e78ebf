"""For testing your own loops in milliseconds, with no agent."""

from loopchart.engine.clock import VirtualClock
from loopchart.testing.replays import assert_replays
from loopchart.testing.scripts import Script, ScriptExhausted, Slow

__all__ = ["Script", "ScriptExhausted", "Slow", "VirtualClock", "assert_replays"]
