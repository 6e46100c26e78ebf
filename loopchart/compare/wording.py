"""The verdict as plain text, so that the terminal and the page say the same."""

from collections import defaultdict
from collections.abc import Callable
from typing import NamedTuple

from loopchart.compare.intervals import Interval
from loopchart.compare.verdict import ArmDifference, Comparison, MeanCosts
from loopchart.engine.amounts import format_dollars, format_duration
from loopchart.engine.wording import counted

STAND_IN = "These are stand-in agents. The results say nothing about real ones."

_MEANS = ("cost", "tokens", "review", "wall")
_UNKNOWN = "n/a"


class TextTable(NamedTuple):
    columns: tuple[str, ...]
    rows: list[tuple[str, ...]]


def arm_table(verdict: Comparison) -> TextTable:
    success = f"success ({verdict.confidence:.0%} CI)"
    return TextTable(
        ("arm", success, "false claims", "overspent", *_MEANS),
        [
            (
                each.arm.name,
                rate(each.success),
                f"{each.false_claims} of {each.claims}",
                f"{each.over_budget} of {each.cells}",
                *_means(each.means, bool(each.cost_incomplete), signed=False),
            )
            for each in verdict.arms
        ],
    )


def difference_table(verdict: Comparison) -> TextTable:
    return TextTable(
        ("difference", "tasks", "success, in points", *_MEANS),
        [
            (
                pair(each),
                str(each.tasks),
                points(each.success),
                *_means(each.means, each.cost_incomplete, signed=True),
            )
            for each in verdict.differences
        ],
    )


def task_table(verdict: Comparison) -> TextTable:
    return TextTable(
        ("task", *(each.arm.name for each in verdict.arms)),
        [
            (task, *(f"{passed} of {cells}" for passed, cells in arms.values()))
            for task, arms in verdict.by_task.items()
        ],
    )


def failure_table(verdict: Comparison) -> TextTable:
    by_cause = defaultdict(list)
    for row in verdict.infrastructure_failures:
        by_cause[row.infrastructure_error or ""].append(row)
    return TextTable(
        ("cells", "such as", "cause"),
        [(str(len(rows)), str(rows[0].cell), cause) for cause, rows in by_cause.items()],
    )


def conclusion(difference: ArmDifference) -> str:
    arm, baseline = difference.arm.name, difference.baseline.name
    if difference.success is None:
        return f"The data cannot tell {arm} and {baseline} apart: no task has results for both."
    tasks = counted(difference.tasks, "task")
    if difference.better is None:
        return f"The data cannot tell {arm} and {baseline} apart in success, on {tasks}."
    more = "more" if difference.better is difference.arm else "less"
    return f"{arm} succeeds {more} often than {baseline}, on {tasks}."


def notes(verdict: Comparison) -> list[str]:
    said = ["Cost, tokens and times are means per cell. Wall time includes modelled review."]
    if any(each.over_budget for each in verdict.arms):
        said.append("A cell that overspent the budget is no success, whatever its grade.")
    said += [
        f"{each.arm.name}'s cost and tokens are incomplete: in {each.cost_incomplete} of "
        f"{each.cells} cells, a turn was cut off before it reported its spend."
        for each in verdict.arms
        if each.cost_incomplete
    ]
    if any(each.better is None for each in verdict.differences):
        said.append("Not told apart does not mean equal. More tasks help more than more repeats.")
    return said


def pair(difference: ArmDifference) -> str:
    return f"{difference.arm.name} - {difference.baseline.name}"


def rate(interval: Interval | None) -> str:
    return (
        _UNKNOWN
        if interval is None
        else "{:.0f}% ({:.0f}-{:.0f}%)".format(*(100 * each for each in interval))
    )


def points(interval: Interval | None) -> str:
    if interval is None:
        return _UNKNOWN
    return "{} ({} to {})".format(*(_signed(each * 100, "{:.0f}".format) for each in interval))


def _means(means: MeanCosts | None, cost_incomplete: bool, signed: bool) -> list[str]:
    if means is None:
        return [_UNKNOWN] * len(_MEANS)
    amounts: list[tuple[float, Callable[[float], str]]] = [
        (round(means.cost_usd, 9), format_dollars),
        (means.tokens, "{:,.0f}".format),
        (means.review_ms, format_duration),
        (means.wall_ms, format_duration),
    ]
    shown = [_signed(amount, show) if signed else show(amount) for amount, show in amounts]
    if cost_incomplete:  # a difference of lower bounds is no bound
        shown[:2] = [_UNKNOWN if signed else f"at least {each}" for each in shown[:2]]
    return shown


def _signed(amount: float, show: Callable[[float], str]) -> str:
    size = show(abs(amount))
    return size if size == show(0) else ("+" if amount > 0 else "-") + size
