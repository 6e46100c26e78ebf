"""Budgets, cancellation, stalls, rate limits, and going on afterwards."""

import asyncio

import pytest
from support.drivers import each_driver
from support.goals import DECLARED, FAIL, PASS, WORKED, go_on, play
from support.logs import records

from loopchart import CancelToken, Extend, GoalLoop, Stepper, Usage, arun, current_call, run_goal
from loopchart.engine import Cancel, Resume
from loopchart.machines.goal import GoalVerdict, TaskLimits, TaskResult, TaskSpec
from loopchart.testing import Script, Slow, VirtualClock, assert_replays

MINUTE = 60_000
LIMITED = TaskResult("rate_limited", reason="quota")


@pytest.mark.parametrize("budget", ["budget_tokens", "budget_cost_usd", "total_timeout_ms"])
def test_no_first_task_starts_on_a_spent_budget(budget):
    played = play([], **{budget: 0})
    assert (played.ending, played.result.result) == (("budget", 0), None)


def test_own_nested_and_the_checks_tokens_all_count():
    task = TaskResult(declared_done=True, tokens=30, nested_tokens=15)
    played = play([task] * 2, [GoalVerdict(False, usage=Usage(5))] * 2, budget_tokens=100)
    assert (played.ending, played.result.cumulative_tokens) == (("budget", 2), 100)
    assert [state.cumulative_tokens for state in played.checked] == [45, 95]
    assert "100 of 100" in played.result.reason


def test_the_iteration_that_reaches_every_cap_can_achieve_the_goal():
    task = TaskResult(declared_done=True, tokens=500, cost_usd=9)
    played = play([task], [PASS], max_iterations=1, budget_tokens=1, budget_cost_usd=1)
    assert played.ending == ("achieved", 1)


def test_each_task_is_given_what_remains():
    played = play(
        [Slow(400, TaskResult(tokens=60, cost_usd=0.1))] * 3,
        budget_tokens=150,
        budget_cost_usd=0.3,
        total_timeout_ms=5000,
        task_spec=TaskSpec(limits=TaskLimits(max_tokens=100, max_turns=8)),
    )
    assert [spec.limits for spec in played.specs] == [
        TaskLimits(100, 0.3, 8, 5000),
        TaskLimits(90, 0.2, 8, 4600),
        TaskLimits(30, 0.1, 8, 4200),
    ]


def test_a_cost_budget_stops_at_spend_without_a_price(log):
    result = play([TaskResult(tokens=10)], budget_cost_usd=5, log=log).result
    assert (result.status, result.cost_usd) == ("budget", None)
    assert "10 tokens were reported with no cost" in result.reason
    lifted = Extend({"budget_cost_usd": None})
    assert go_on(log, [DECLARED], [PASS], command=lifted).ending == ("achieved", 2)


def test_a_raised_limit_reopens_the_run_unless_another_is_spent_too(log):
    spent = TaskResult(declared_done=True, tokens=10, cost_usd=1)
    played = play([spent], [FAIL], max_iterations=1, budget_cost_usd=1, log=log)
    assert played.ending == ("max_iterations", 1)
    assert go_on(log, [], command=Extend({"max_iterations": 2})).ending == ("budget", 1)
    played = go_on(log, [spent], [PASS], command=Extend({"budget_cost_usd": 2}))
    assert (played.ending, played.result.cost_usd) == (("achieved", 2), 2)
    assert "2 tests fail" in played.specs[0].objective
    assert assert_replays(log) == played.result


def test_the_time_budget_interrupts_a_task():
    clock = VirtualClock()
    played = play([Slow(600, WORKED), Slow(600, DECLARED)], total_timeout_ms=1000, clock=clock)
    assert (played.ending, clock.now_ms()) == (("budget", 2), 1000)


def test_a_check_that_ran_out_of_time_is_run_again_under_more(log):
    played = play([DECLARED], [Slow(2000, PASS)], max_iterations=1, total_timeout_ms=1000, log=log)
    assert (played.ending, played.result.error_code) == (("budget", 1), None)
    assert go_on(log, [], [PASS], command=Extend({"total_timeout_ms": 5000})).ending == (
        "achieved",
        1,
    )


@pytest.mark.parametrize("slow_actor", ["runner", "done_check"])
def test_time_raised_during_a_call_outlives_the_old_deadline(slow_actor):
    stepper = Stepper(GoalLoop("go", 1, total_timeout_ms=1000), clock=VirtualClock())
    outcomes = {"runner": DECLARED, "done_check": PASS}

    async def slow(*_args):
        if stepper.machine.total_timeout_ms == 1000:
            stepper.send(Extend({"total_timeout_ms": 9000}))
        await current_call().clock.sleep(2000)
        return outcomes[slow_actor]

    actors = {name: Script(outcome) for name, outcome in outcomes.items()} | {slow_actor: slow}
    result = asyncio.run(arun(stepper, **actors))
    assert (result.status, result.iterations) == ("achieved", 1)


@pytest.mark.parametrize("status", ["suspended", "needs_review"])
def test_a_pause_hands_back_its_checkpoint_and_costs_no_time(status, log):
    paused = TaskResult(status, checkpoint_token="c1", tokens=5, session_state={"id": "s"})
    first = play([Slow(300, paused)], total_timeout_ms=1000, log=log)
    later = go_on(log, [WORKED, DECLARED], [PASS], command=Resume(), clock=VirtualClock(10**9))
    assert (later.ending, later.result.cumulative_tokens) == (("achieved", 3), 5)
    assert [spec.checkpoint_token for spec in later.specs] == ["c1", None]
    assert [spec.session_state for spec in later.specs] == [{"id": "s"}] * 2
    assert later.specs[0].session_id == first.specs[0].session_id
    assert later.specs[0].limits.timeout_ms == 700


def test_message_history_survives_a_resume_and_is_logged_once(log):
    tasks = [TaskResult(new_messages=[{"said": f"message {n}."}]) for n in range(20)]
    play(tasks, max_iterations=20, log=log)
    spec = go_on(log, [DECLARED], [PASS], command=Extend({"max_iterations": 21})).specs[0]
    assert spec.messages == tuple(task.new_messages[0] for task in tasks)
    assert log.read_text().count("message 0.") == 1


def test_a_stopped_tasks_spend_and_session_are_kept(log):
    async def runner(spec):
        try:
            await current_call().clock.sleep(5000)
        except asyncio.CancelledError:
            return TaskResult("aborted", tokens=9, session_state={"counted": 9})

    goal = GoalLoop("go", total_timeout_ms=1000)
    result = asyncio.run(run_goal(runner, goal, done_check=Script(), log=log, clock=VirtualClock()))
    assert (result.status, result.cumulative_tokens) == ("budget", 9)
    played = go_on(log, [DECLARED], [PASS], command=Extend({"total_timeout_ms": 2000}))
    assert played.specs[0].session_state == {"counted": 9}


def test_a_goal_cancelled_beforehand_runs_nothing():
    token = CancelToken()
    token.cancel("never mind")
    goal = GoalLoop("go", budget_tokens=0)
    result = asyncio.run(run_goal(Script(), goal, done_check=Script(), signal=token))
    assert (result.status, result.iterations, result.reason) == ("aborted", 0, "never mind")


@each_driver
@pytest.mark.parametrize("during", ["task", "check"])
def test_cancelling_reaches_the_running_actor(drive, during):
    token, heard = CancelToken(), []

    def act(name, signal, outcome):
        if name == during:
            token.cancel()
            heard.append(signal.wait(5))
        return outcome

    result = drive(
        GoalLoop("go"),
        runner=lambda spec: act("task", spec.signal, DECLARED),
        done_check=lambda state, signal: act("check", signal, PASS),
        cancel=token,
    )
    assert (result.status, heard) == ("aborted", [True])


@pytest.mark.parametrize("task", [LIMITED, TaskResult("suspended"), TaskResult("needs_review")])
def test_a_waiting_or_paused_goal_can_be_cancelled(task):
    stepper = Stepper(GoalLoop("go"))
    stepper.start()
    stepper.send(task)
    stepper.send(Cancel())
    assert stepper.result.status == "aborted"


def leaving(fingerprints, **fields):
    return [TaskResult(text="same", fingerprint=each, **fields) for each in fingerprints]


@pytest.mark.parametrize(
    ("tasks", "config", "ending"),
    [
        (leaving("aaaa"), {}, ("blocked", 4)),
        (leaving("aaa", fingerprint_before="a"), {}, ("blocked", 3)),
        (leaving("aaaa", declared_done=True), {}, ("blocked", 4)),
        (leaving("aaabbbb"), {}, ("blocked", 7)),
        (leaving("aa"), {"stall_limit": 1}, ("blocked", 2)),
        (leaving("abcdefghij"), {}, ("max_iterations", 10)),
        (leaving("a" * 10), {"stall_limit": None}, ("max_iterations", 10)),
        (leaving([None] * 10), {}, ("max_iterations", 10)),
    ],
)
def test_only_an_unchanged_workspace_is_a_stall(tasks, config, ending):
    played = play(tasks, [GoalVerdict(False, f"took {n} s") for n in range(10)], **config)
    assert played.ending == ending
    assert ("unchanged" in played.result.reason) == (ending[0] == "blocked")


def test_a_passing_check_beats_a_stall():
    tasks = leaving("aaa") + leaving("a", declared_done=True)
    assert play(tasks, [PASS]).ending == ("achieved", 4)


def test_a_rate_limit_is_waited_out_and_costs_no_iteration():
    clock, told = VirtualClock(), TaskResult("rate_limited", retry_after_ms=1500, tokens=3)
    played = play([DECLARED, LIMITED, told, DECLARED], [FAIL, PASS], max_iterations=2, clock=clock)
    assert (played.ending, played.result.cumulative_tokens) == (("achieved", 2), 3)
    assert clock.now_ms() == MINUTE + 1500
    assert len({(spec.iteration, spec.objective) for spec in played.specs[1:]}) == 1


def test_a_limit_that_lasts_suspends_the_run_until_it_is_resumed(log):
    clock = VirtualClock()
    played = play([LIMITED] * 7, max_iterations=1, log=log, clock=clock)
    assert (played.ending, clock.now_ms()) == (("suspended", 0), 364 * MINUTE)
    assert "quota" in played.result.reason
    assert go_on(log, [LIMITED, DECLARED], [PASS], clock=clock).ending == ("achieved", 1)


@pytest.mark.parametrize("config", [{"total_timeout_ms": MINUTE}, {"max_limit_wait_ms": MINUTE}])
def test_a_wait_that_does_not_fit_is_not_begun(config):
    clock = VirtualClock()
    played = play([TaskResult("rate_limited", retry_after_ms=2 * MINUTE)], clock=clock, **config)
    assert (played.ending, clock.now_ms()) == (("suspended", 0), 0)


def test_a_run_stopped_after_any_record_ends_as_the_whole_one_does(log, tmp_path):
    tasks = [TaskResult(tokens=5, new_messages=["a"]), LIMITED, DECLARED, DECLARED]
    verdicts = [FAIL, PASS]
    whole = play(tasks, verdicts, log=log).result
    lines = log.read_text().splitlines(keepends=True)
    for kept in range(2, len(lines)):
        cut = tmp_path / f"{kept}.jsonl"
        cut.write_text("".join(lines[:kept]))
        events = [record["event"] for record in records(cut)]
        to_come = tasks[events.count("task_ended") :], verdicts[events.count("verdict") :]
        assert go_on(cut, *to_come).result == whole
