"""Explores every outcome of a machine through the real step."""
