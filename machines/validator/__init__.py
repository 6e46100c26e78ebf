"""The validator loop."""
