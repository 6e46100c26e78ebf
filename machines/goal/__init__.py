"""The goal loop."""
