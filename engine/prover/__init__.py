"""Explores every outcome of a machine through the real step.

These names are what a machine declares for that. Importing them does not load the search.
"""

from loopchart.engine.prover.declaration import Bound, Declaration, Invariant, Slow, at_most

__all__ = ["Bound", "Declaration", "Invariant", "Slow", "at_most"]
