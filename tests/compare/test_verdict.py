"""The statistics: the task is the unit, and little data says little."""

import random
from functools import cache

import pytest

from loopchart.compare import Arm, RowBudget
from loopchart.compare.intervals import bounded_mean
from loopchart.compare.page import verdict_page
from loopchart.compare.rows import CellResult, Results
from loopchart.compare.verdict import judge
from loopchart.compare.wording import conclusion


def row(arm, task, passed, repeat=1, **fields):
    return CellResult(
        task_id=str(task),
        repeat=repeat,
        arm=arm,
        graded_success=passed,
        log="",
        budget=RowBudget("m", 1, 1, 1, 1),
        stand_in=False,
        run_id="",
        git_sha="",
        fingerprint="",
        **fields,
    )


def sweep(tasks, repeats=1, arms=tuple(Arm)):
    """TEAM always passes, and the others never do."""
    cells = [(arm, task, n) for arm in arms for task in range(tasks) for n in range(repeats)]
    return [row(arm, task, arm is Arm.TEAM, repeat) for arm, task, repeat in cells]


@pytest.mark.parametrize("tasks", [1, 2, 3])
def test_a_few_tasks_that_all_agree_prove_nothing_however_often_repeated(tasks):
    verdict = judge(sweep(tasks, repeats=50))
    assert [arm.success for arm in verdict.arms] == [a.success for a in judge(sweep(tasks)).arms]
    assert all(arm.success.high - arm.success.low > 0.7 for arm in verdict.arms)
    assert all("cannot tell" in conclusion(each) for each in verdict.differences)


def test_seven_clean_wins_are_the_fewest_that_tell_among_three_arms():
    assert [each.better for each in judge(sweep(6)).differences] == [None] * 3
    differences = judge(sweep(7)).differences
    assert [each.better for each in differences] == [None, Arm.TEAM, Arm.TEAM]
    assert conclusion(differences[1]) == "TEAM succeeds more often than SOLO, on 7 tasks."
    (alone,) = judge(sweep(7, arms=(Arm.SOLO, Arm.TEAM))).differences
    assert alone.success.low > differences[1].success.low


def page_of(rows, folder, title="", setup=()):
    with Results(folder) as results:
        for each in rows:
            results.append(each)
        return verdict_page(judge(rows), title, setup, results)


def test_tasks_weigh_the_same_and_breakdowns_are_left_out(tmp_path):
    rows = [row(Arm.SOLO, "a", True, repeat, cost_usd=1) for repeat in range(9)]
    rows += [row(Arm.SOLO, "b", False, claimed_success=True, cost_usd=3), row(Arm.SUP, "a", True)]
    rows += [row(arm, "b", None, infrastructure_error="down") for arm in (Arm.SUP, Arm.TEAM)]
    verdict = judge(rows)
    solo, sup, team = verdict.arms
    assert (solo.success.estimate, solo.means.cost_usd, solo.false_claims) == (0.5, 2, 1)
    assert (sup.success.estimate, sup.infrastructure_failures, team.success) == (1, 1, None)
    paired = verdict.differences[0]
    assert (paired.tasks, paired.success.estimate, paired.means.cost_usd) == (1, 0, -1)
    assert "no task has results for both" in page_of(rows, tmp_path)


@pytest.mark.parametrize(("tasks", "rate"), [(3, 0.8), (8, 0.5), (8, 0.95), (20, 0.2)])
def test_intervals_cover_the_truth_when_tasks_differ_widely(tasks, rate):
    dice, interval, trials = random.Random(1), cache(bounded_mean), 150

    def score(mean):
        chance = dice.betavariate(mean, 1 - mean)
        return sum(dice.random() < chance for _ in range(3)) / 3

    def covers(truth, scores, least):
        found = interval(tuple(sorted(scores)), least, 1, 0.95)
        return found.low <= truth <= found.high

    rates = [[score(rate) for _ in range(tasks)] for _ in range(trials)]
    assert sum(covers(rate, each, 0) for each in rates) >= 0.93 * trials
    gains = [[each - score(0.5) for each in scores] for scores in rates]
    assert sum(covers(rate - 0.5, each, -1) for each in gains) >= 0.93 * trials


def test_names_stay_text_on_the_page(tmp_path):
    name = '<img src=x onerror="alert(1)">'
    rows = [row(Arm.SOLO, name, True), row(Arm.SUP, name, None, infrastructure_error=name)]
    page = page_of(rows, tmp_path, name, [("agent", name)])
    assert "<img" not in page
    assert page.count("&lt;img") == 9
