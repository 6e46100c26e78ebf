"""Diagrams of charts, and the run report."""
