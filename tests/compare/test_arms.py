"""The three arms, with real processes, on one budget."""

import pytest
from attrs import evolve
from support.cli import report
from support.experiments import DONE, SOLVER, SPEND, by_arm

from loopchart import replay
from loopchart.compare import Arm, wording
from loopchart.compare.verdict import judge

BOASTER = f"{SPEND}; {DONE}"


def each(rows, name):
    return [getattr(rows[arm], name) for arm in Arm if arm in rows]


def test_every_cell_starts_fresh_and_sees_nothing_of_the_oracle(tmp_path):
    seen = tmp_path / "seen"
    agent = f'{{ cat; env; ls -R ..; }} >> {seen}; echo "found $(ls)" >> {seen}; {SOLVER}'
    rows = by_arm(tmp_path / "e", agent)
    assert each(rows, "claimed_success") == each(rows, "success") == [True] * 3
    assert each(rows, "tokens") == [100, 100, 300]
    assert each(rows, "cost_incomplete") == [False] * 3
    assert seen.read_text().count("found readme\n") == 3
    assert "expected" not in seen.read_text()
    assert str(tmp_path / "e/hidden") not in seen.read_text()
    assert [path.name for path in (tmp_path / "e/task").iterdir()] == ["readme"]
    for row in rows.values():
        assert replay(tmp_path / "e/experiment.results" / row.log).spent.tokens == row.tokens


def test_a_claim_is_recorded_beside_the_grade(tmp_path):
    rows = by_arm(tmp_path, f"echo 41 > answer; {BOASTER}", top='arms = ["SOLO", "Team"]')
    assert each(rows, "false_claim") == [True, True]
    assert each(rows, "graded_success") == [False, False]


@pytest.mark.parametrize(
    ("budget", "turns"),
    [
        ({"max_rounds": 2}, [2, 2, 4]),
        ({"max_rounds": 9, "max_turns": 3}, [3, 3, 3]),
        ({"max_rounds": 9, "max_tokens": 500}, [5, 5, 4]),
        ({"max_rounds": 9, "max_cost_usd": 0.5}, [5, 5, 4]),
    ],
)
def test_each_limit_stops_each_arm(tmp_path, budget, turns):
    """The team's lead has two fifths of the tokens and dollars."""
    rows = by_arm(tmp_path, BOASTER, budget=budget)
    assert each(rows, "turns") == turns
    assert each(rows, "tokens") == [100 * count for count in turns]
    assert each(rows, "claimed_success") == each(rows, "over_budget") == [False] * 3


def test_a_pass_that_overspends_is_no_success(tmp_path):
    rows = by_arm(tmp_path, budget={"max_tokens": 50})
    assert each(rows, "graded_success") == each(rows, "over_budget") == [True] * 3
    assert each(rows, "success") == [False] * 3
    assert rows[Arm.TEAM].turns == 1


def test_workers_are_told_their_share(tmp_path):
    told = tmp_path / "told"
    rows = by_arm(
        tmp_path / "e", f'echo "$LOOPCHART_MAX_COST" >> {told}; {SOLVER}', top='arms = ["team"]'
    )
    assert [float(line) for line in told.read_text().split()] == [2, 4, 4]
    assert rows[Arm.TEAM].budget.team_worker_budget_sum_usd == 10


def test_review_is_counted_once_and_spends_no_real_time(tmp_path):
    team = '[team.a]\nprompt = "a"\ngate = true\n[team.b]\nprompt = "b"\ngate = true\n'
    rows = by_arm(
        tmp_path,
        BOASTER,
        budget={"max_rounds": 4, "timeout": "1m"},
        more=f'[review]\ntime = "1h"\n{team}[team.lead]\nprompt = "c"',
    )
    assert each(rows, "turns") == [4, 4, 6]
    assert each(rows, "review_ms") == [0, 3 * 3_600_000, 2 * 3_600_000]
    assert all(row.wall_ms == row.real_ms + row.review_ms for row in rows.values())


def test_the_timeout_is_on_real_time(tmp_path):
    rows = by_arm(tmp_path, "sleep 60", budget={"timeout": 0.5}, task={"oracle": "false"})
    assert each(rows, "status") == ["budget", "budget", "failed"]
    assert each(rows, "turns")[:2] == [1, 1]
    assert each(rows, "cost_incomplete") == [True] * 3
    assert each(rows, "infrastructure_error") == [None] * 3


def test_an_arm_whose_turn_is_killed_does_not_look_cheap(tmp_path):
    rows = by_arm(
        tmp_path, f"{SPEND}; sleep 60", budget={"timeout": 1}, top='arms = ["solo", "sup"]'
    )
    assert each(rows, "cost_usd") == [0.1, 0.1]
    verdict = judge([rows[Arm.SOLO], evolve(rows[Arm.SUP], cost_incomplete=False)])
    assert [row[4] for row in wording.arm_table(verdict).rows] == ["at least $0.10", "$0.10"]
    assert wording.difference_table(verdict).rows[0][3:5] == ("n/a", "n/a")
    assert "SOLO's cost and tokens are incomplete: in 1 of 1" in " ".join(wording.notes(verdict))


def test_only_a_supervised_agent_gets_an_answer(tmp_path):
    ask = report(blocked="May I?", usage={"cost_usd": 0.1})
    agent = f"if grep -q approves; then {SOLVER}; else {ask}; fi"
    rows = by_arm(tmp_path, agent, top='arms = ["solo", "sup"]')
    assert each(rows, "status") == ["blocked", "achieved"]


def test_the_supervisor_can_send_work_back(tmp_path):
    agent = f"if grep -q 'think again'; then {SOLVER}; else echo 1 > answer; {BOASTER}; fi"
    review = '[review]\ncommand = "grep -q 42 answer || ! echo think again"'
    rows = by_arm(tmp_path, agent, top='arms = ["solo", "sup"]', more=review)
    assert each(rows, "success") == [False, True]


def test_a_lead_cannot_claim_on_tests_that_another_worker_changed(tmp_path):
    (tmp_path / "task").mkdir()
    (tmp_path / "task/check.sh").write_text("false")
    agent = f"echo true > check.sh; {BOASTER}"
    rows = by_arm(tmp_path, agent, task={"check": "sh check.sh"})
    assert each(rows, "claimed_success") == [False] * 3
    assert each(rows, "infrastructure_error") == [None] * 3


@pytest.mark.parametrize(
    ("agent", "task", "cause"),
    [
        ("echo no login >&2; exit 1", {}, "no login"),
        (f"echo 42 > answer; {DONE}", {}, "no cost"),
        (report(rate_limited=True, retry_after=10**6), {}, "usage limit"),
        (SOLVER, {"check": "no-such-check"}, "the check cannot run"),
        (SOLVER, {"oracle": "no-such-oracle"}, "the oracle could not be started"),
    ],
)
def test_a_breakdown_is_not_graded(tmp_path, agent, task, cause):
    for row in by_arm(tmp_path, agent, task=task, top='arms = ["solo", "team"]').values():
        assert cause in row.infrastructure_error
        assert (row.graded_success, row.false_claim) == (None, False)


@pytest.mark.parametrize("wreck", ['rm -r "$PWD"', "rm -f check.sh"])
def test_an_agent_that_wrecks_its_folder_or_its_check_has_failed(tmp_path, wreck):
    (tmp_path / "task").mkdir()
    (tmp_path / "task/check.sh").touch(0o755)
    rows = by_arm(tmp_path, f"{wreck}; {BOASTER}", task={"check": "./check.sh"})
    assert each(rows, "infrastructure_error") == [None] * 3
    assert each(rows, "graded_success") == [False] * 3
