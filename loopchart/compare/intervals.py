"""Confidence intervals for a mean over tasks, each of which scores within known bounds."""

from collections.abc import Sequence
from statistics import fmean
from typing import NamedTuple


class Interval(NamedTuple):
    estimate: float
    low: float
    high: float


def bounded_mean(scores: Sequence[float], least: float, most: float, level: float) -> Interval:
    """Student's t interval, after adding one imaginary task at each bound.

    Plain t and the bootstrap both shrink to a point when a few tasks happen to agree. The two
    added tasks stand for the kinds that a small sample has missed, as in Agresti and Coull's
    interval for a proportion, and their weight fades as tasks are added. Nothing is random.
    """
    from scipy.stats import ttest_1samp  # an extra, and slow to load

    estimate = fmean(scores)
    low, high = ttest_1samp([*scores, least, most], 0).confidence_interval(level)
    return Interval(
        estimate, max(least, min(float(low), estimate)), min(most, max(float(high), estimate))
    )
