"""The auto-loop."""
