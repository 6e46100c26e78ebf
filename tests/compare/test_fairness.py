"""The fairness root: one budget, one clock for review, and two folders."""

import math
from types import SimpleNamespace

import pytest
from attrs import asdict, evolve

from loopchart import ConfigError, GoalLoop
from loopchart.compare import (
    BenchBudget,
    assert_budget_match,
    assert_distinct_envs,
    budget_descriptor,
    leaf_budget_fields,
    leaf_task_spec,
    make_bench_clock,
    s1_debug_git,
    set_s1_debug_git,
)
from loopchart.compare.tracing import trace
from loopchart.engine.virtual_clock import VirtualClock

BUDGET = BenchBudget("m", 1000, 0.3, 10, 3, 2)


def row(arm, task="t", total=None, **changes):
    budget = evolve(budget_descriptor(BUDGET, arm, total), **changes)
    return {"arm": arm, "task_id": task, "budget": budget}


@pytest.mark.parametrize("case", [str.upper, str.lower, str.title])
def test_only_sup_has_approvals_and_only_team_a_sum(case):
    described = [budget_descriptor(BUDGET, case(arm), 0) for arm in ("solo", "sup", "team")]
    assert [each.sup_auto_budget for each in described] == [None, 2, None]
    assert [each.team_worker_budget_sum_usd for each in described] == [None, None, 0]
    assert len(assert_budget_match([row(case("team"), total=0.31)])) == 1


def test_every_limit_is_under_limits_and_zero_is_an_override():
    limits = {"max_tokens": 1000, "max_cost_usd": 0.3, "max_turns": 10}
    assert leaf_budget_fields(BUDGET) == {"limits": limits}
    goal = GoalLoop("x", task_spec=leaf_task_spec(**leaf_budget_fields(BUDGET, 0)))
    assert (goal.task_spec.limits.max_cost_usd, goal.task_spec.limits.max_turns) == (0, 10)


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ({"max_tokens": 5, **leaf_budget_fields(BUDGET)}, "put it under limits"),
        ({"limits": {"max_token": 5}}, "did you mean 'max_tokens'"),
        ({}, "unbounded"),
    ],
)
def test_a_limit_in_the_wrong_place_is_refused(fields, message):
    with pytest.raises(ConfigError, match=message):
        leaf_task_spec(**fields)


@pytest.mark.parametrize("amount", [math.nan, math.inf, -1, True])
def test_what_is_no_amount_never_passes(amount):
    with pytest.raises(ConfigError):
        evolve(BUDGET, max_cost_usd=amount)
    with pytest.raises(ConfigError):
        leaf_budget_fields(BUDGET, amount)
    assert assert_budget_match([row("solo", max_cost_usd=amount)])
    assert assert_budget_match([row("team", total=amount)])


@pytest.mark.parametrize(
    "change",
    [
        {"model_id": "n"},
        {"max_tokens": 1001},
        {"max_cost_usd": 0.3001},
        {"max_turns": 9},
        {"max_rounds": 4},
    ],
)
def test_a_difference_within_a_task_is_named_once(change):
    (violation,) = assert_budget_match([row("solo"), *[row("sup", **change)] * 2])
    assert all(word in violation for word in ("'t'", "solo", "sup", *change))
    assert assert_budget_match([row("solo"), row("sup", "another task", **change)]) == []


def test_rounding_is_no_violation_and_a_budget_may_be_a_mapping():
    team = row("team", total=0.1 + 0.1 + 0.1)
    rows = [row("solo"), row("sup", max_cost_usd=0.1 + 0.2), team]
    assert assert_budget_match([{**each, "budget": asdict(each["budget"])} for each in rows]) == []
    assert len(assert_budget_match([{**team, "budget": {"model_id": "m"}}])) == 4


def test_a_row_with_no_budget_never_passes():
    assert "no usable max_tokens" in str(
        assert_budget_match([{"arm": "solo", "task_id": "t", "budget": None}])
    )
    with pytest.raises(ConfigError, match="no 'task_id'; its keys are arm, taskId"):
        assert_budget_match([{"arm": "solo", "taskId": "t", "budget": {}}])


def test_the_clock_is_the_engines():
    clock = make_bench_clock(1000)
    clock.advance_clock(3_600_000)
    assert isinstance(clock, VirtualClock)
    assert clock.now() == clock.now_ms() == 3_601_000
    with pytest.raises(ValueError, match="cannot advance"):
        clock.advance_clock(math.nan)


def test_one_folder_by_any_path_is_one_environment(tmp_path):
    work = tmp_path / "work"
    work.mkdir()
    (tmp_path / "link").symlink_to(work)
    for same in (
        work,
        f"{work}/../work/",
        tmp_path / "link",
        work / "in",
        tmp_path,
        SimpleNamespace(folder=work),
    ):
        with pytest.raises(ConfigError, match="distinct"):
            assert_distinct_envs(work, same)
    with pytest.raises(ConfigError, match="distinct"):
        assert_distinct_envs(env := object(), env)
    assert_distinct_envs(work, tmp_path / "work2")
    assert_distinct_envs({}, {})


def test_the_trace_is_off_until_it_is_set(capsys):
    trace("copy", "quiet")
    assert not s1_debug_git()
    set_s1_debug_git(True)
    trace("copy", "\x1b[2J")
    assert s1_debug_git()
    set_s1_debug_git(False)
    assert capsys.readouterr().err == "[copy] '\\x1b[2J'\n"
