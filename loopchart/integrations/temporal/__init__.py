"""Runs any machine as a Temporal workflow. docs/temporal.md is the manual."""

from loopchart.integrations.extras import needs_extra

with needs_extra("temporal"):
    from loopchart.integrations.temporal.client import TemporalRun, start
    from loopchart.integrations.temporal.plugin import LoopchartPlugin
    from loopchart.integrations.temporal.wire import PayloadTooLarge, Status

__all__ = ["LoopchartPlugin", "PayloadTooLarge", "Status", "TemporalRun", "start"]
