"""What the rows say. The task is the unit: its repeats are averaged before anything else."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from itertools import combinations
from statistics import fmean

from attrs import frozen

from loopchart.compare.budget import Arm
from loopchart.compare.intervals import Interval, bounded_mean
from loopchart.compare.rows import CellResult

CONFIDENCE = 0.95

_ByTask = dict[str, list[CellResult]]


@frozen
class MeanCosts:
    """The mean costs of a cell, with every task weighing the same; or a difference of two."""

    cost_usd: float
    tokens: float
    review_ms: float
    wall_ms: float


@frozen
class ArmSummary:
    """One arm's figures over its graded cells. With none, `success` and `means` are None."""

    arm: Arm
    tasks: int
    cells: int
    success: Interval | None
    claims: int
    false_claims: int
    over_budget: int
    infrastructure_failures: int
    means: MeanCosts | None
    cost_incomplete: int


@frozen
class ArmDifference:
    """`arm` minus `baseline`, over the tasks that both were graded on.

    Attributes:
        better: The arm that succeeds more often, or None if the data cannot tell them apart.
        cost_incomplete: Whether one of their cells may have spent more than it reported.
    """

    arm: Arm
    baseline: Arm
    tasks: int
    success: Interval | None
    means: MeanCosts | None
    better: Arm | None
    cost_incomplete: bool = False


@frozen
class Comparison:
    """The intervals of the `differences` hold all together at the `confidence`.

    Attributes:
        by_task: For each task and arm, its successes and its graded cells.
    """

    stand_in: bool
    confidence: float
    arms: tuple[ArmSummary, ...]
    differences: tuple[ArmDifference, ...]
    by_task: dict[str, dict[Arm, tuple[int, int]]]
    infrastructure_failures: tuple[CellResult, ...]


def judge(rows: Sequence[CellResult]) -> Comparison:
    arms = [arm for arm in Arm if any(row.arm is arm for row in rows)]
    failed = tuple(row for row in rows if row.infrastructure_error is not None)
    graded: dict[Arm, _ByTask] = {arm: defaultdict(list) for arm in arms}
    for row in rows:
        if row.infrastructure_error is None:
            graded[row.arm][row.task_id].append(row)
    pairs = list(combinations(arms, 2))
    level = 1 - (1 - CONFIDENCE) / max(1, len(pairs))  # Bonferroni
    return Comparison(
        any(row.stand_in for row in rows),
        CONFIDENCE,
        tuple(_summary(arm, graded[arm], sum(row.arm is arm for row in failed)) for arm in arms),
        tuple(_difference(arm, baseline, graded, level) for baseline, arm in pairs),
        {
            task: {arm: _tally(graded[arm].get(task, [])) for arm in arms}
            for task in sorted({row.task_id for row in rows})
        },
        failed,
    )


def _tally(repeats: list[CellResult]) -> tuple[int, int]:
    return sum(row.success for row in repeats), len(repeats)


def _mean(repeats: list[CellResult], name: str) -> float:
    return fmean(getattr(row, name) for row in repeats)


def _means(scores: Callable[[str], list[float]]) -> MeanCosts:
    return MeanCosts(
        *(fmean(scores(name)) for name in ("cost_usd", "tokens", "review_ms", "wall_ms"))
    )


def _summary(arm: Arm, tasks: _ByTask, failures: int) -> ArmSummary:
    def scores(name: str) -> list[float]:
        return [_mean(repeats, name) for repeats in tasks.values()]

    cells = [row for repeats in tasks.values() for row in repeats]
    return ArmSummary(
        arm,
        len(tasks),
        len(cells),
        bounded_mean(scores("success"), 0.0, 1.0, CONFIDENCE) if tasks else None,
        sum(row.claimed_success for row in cells),
        sum(row.false_claim for row in cells),
        sum(row.over_budget for row in cells),
        failures,
        _means(scores) if tasks else None,
        sum(row.cost_incomplete for row in cells),
    )


def _difference(arm: Arm, baseline: Arm, graded: dict[Arm, _ByTask], level: float) -> ArmDifference:
    ours, theirs = graded[arm], graded[baseline]
    shared = sorted(ours.keys() & theirs.keys())
    if not shared:
        return ArmDifference(arm, baseline, 0, None, None, None)

    def gains(name: str) -> list[float]:
        return [_mean(ours[task], name) - _mean(theirs[task], name) for task in shared]

    success = bounded_mean(gains("success"), -1.0, 1.0, level)
    better = arm if success.low > 0 else baseline if success.high < 0 else None
    incomplete = any(row.cost_incomplete for task in shared for row in ours[task] + theirs[task])
    return ArmDifference(arm, baseline, len(shared), success, _means(gains), better, incomplete)
