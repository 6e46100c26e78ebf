"""Runs any machine as a Temporal workflow."""
