"""The built-in machines are proved, and the figures are those of real runs."""

import gzip
import json
from pathlib import Path

import pytest
from attrs import evolve
from hypothesis import given, settings
from hypothesis import strategies as st

from loopchart import AutoLoop, GoalLoop, Graph, Node, ValidatorLoop, prove, run
from loopchart.machines.goal import TaskResult
from loopchart.machines.judge.values import JudgeConfig
from loopchart.machines.turns import TurnPolicy
from loopchart.machines.validator.faults import MAX_N_ROWS, BackoffStrategy
from loopchart.proving import bound_in_words, prove_node_chart
from loopchart.testing import Script, Slow, VirtualClock

RECORDED = Path(__file__).parent.parent / "validator/cases.jsonl.gz"


@pytest.mark.parametrize("cap", [1, 2, 3])
def test_the_validators_figures_are_the_worst_of_every_recorded_run(cap):
    cases = map(json.loads, gzip.decompress(RECORDED.read_bytes()).split())
    cases = [case for case in cases if case["max"] == cap]
    proof = prove(ValidatorLoop("T1", cap))
    assert proof.max_calls == {
        "spawn_validator": max(len(case["downgrades"]) for case in cases),
        "respawn_worker": max(len(case["respawns"]) for case in cases),
    }
    assert proof.max_backoff_ms == max(sum(case["sleeps"]) for case in cases)
    assert set(proof.endings) == {"cancelled", *(case["outcome"] for case in cases)}


@pytest.mark.proofs
def test_the_default_validator_has_no_dead_transition_and_a_worst_time():
    proof = prove(ValidatorLoop("T1"))
    settings = {"turn_policy": TurnPolicy(1), "fault_table": table_with(1, 1, 1)}
    full = ValidatorLoop("T1", 2, first_turn=True, total_timeout_ms=10**9, **settings)
    assert proof.verdict == "proved"
    assert not set(proof.never_fire) & set(prove(full).never_fire)
    assert proof.max_time_ms == 3 * 300_000 + 2 * 3_600_000
    assert proof.with_commands.calls["spawn_validator"] == 4


@pytest.mark.proofs
def test_history_does_not_multiply_the_validators_states():
    proof = prove(ValidatorLoop("T1", 10))
    assert (proof.max_calls["spawn_validator"], proof.max_backoff_ms) == (10, 75_000)
    assert proof.states < 6000


@pytest.mark.proofs
def test_a_long_goal_with_every_budget_is_proved():
    proof = prove(GoalLoop("x", 100, budget_tokens=1000, budget_cost_usd=5))
    assert proof.max_calls == {"runner": 700, "done_check": 100}
    assert proof.max_time_ms == 24 * 3_600_000
    judged = prove(GoalLoop("x", 2, budget_tokens=1000, judge=JudgeConfig(hidden_check=True)))
    assert judged.max_calls == {"runner": 14, "judge": 54}
    assert (
        "`achieved` is reached only on the very files that passed every check" in judged.invariants
    )
    assert set(proof.never_fire) & set(judged.never_fire) == {
        "first_check --checked [not has_hidden_check]--> recorded",
        # These take a second command after the approval, and the proof tries one.
        "approving --timed_out [time_budget_raised]--> deciding",
        "approving --cancel--> aborted",
        "approving --tell--> approving",
    }


def test_a_goal_that_ends_at_once_does_not_start_by_waiting():
    proof = prove(GoalLoop("x", 1, total_timeout_ms=0))
    assert (proof.starts_by_waiting, proof.max_calls["runner"]) == (False, 0)


def test_a_real_goal_can_take_as_much_as_its_proof_says():
    loop = GoalLoop("x", 2, max_limit_waits=2, max_limit_wait_ms=500, total_timeout_ms=None)
    limited = TaskResult("rate_limited", retry_after_ms=500)
    runner, clock = Script(*[limited, limited, TaskResult()] * 2), VirtualClock()
    assert run(loop, runner=runner, done_check=Script(), clock=clock).status == "max_iterations"
    proof = prove(loop)
    assert (proof.max_calls["runner"], proof.max_backoff_ms) == (len(runner.calls), clock.now_ms())


@pytest.mark.parametrize("cap", [1, 3, 200])
def test_the_auto_loop(cap):
    proof = prove(AutoLoop("x", cap))
    assert proof.max_calls == {"dispatcher": cap, "verifier": cap}
    assert (proof.max_backoff_ms, proof.max_time_ms) == (0, None)


@pytest.mark.proofs
def test_small_graphs_take_a_node_through_its_whole_chart():
    proof = prove_node_chart()
    assert proof.verdict == "proved"
    assert set(proof.never_fire) == {
        "node: running --woke [time_left]--> running",  # only after an interruption
        "node: pending --superseded--> cancelled",  # a revision supersedes only what has begun
        # These need worktrees or items together with a budget, a race or a reviewer, which makes
        # a graph too large to explore. tests/graph/test_fan_out.py takes them.
        "node: opening --escalate [cut_off]--> escalated",
        "node: merging --escalate [cut_off]--> escalated",
        "node: merging --escalate [not cut_off]--> escalated",
        "node: merging --finished [else]--> merging",
        *(
            f"node: {state} --{event}--> cancelled"
            for state in ("merging", "opening", "saving", "fanned_out")
            for event in ("unneeded", "superseded")
        ),
    }


def table_with(retries, first_ms, second_ms):
    backoff = BackoffStrategy("exponential", first_ms, second_ms)
    row = evolve(MAX_N_ROWS["timeout"], retry_count=retries, backoff=backoff)
    return {"timeout": row, "validator-partial": row}


small = st.integers(0, 2)
ms = st.sampled_from([1, 700, 90_000])
loops = st.one_of(
    st.builds(
        ValidatorLoop,
        st.just("T1"),
        st.integers(1, 4),
        worker_timeout_ms=ms,
        fault_table=st.builds(table_with, small, ms, ms),
    ),
    st.builds(
        GoalLoop,
        st.just("x"),
        st.integers(1, 2),
        max_limit_waits=st.integers(0, 1),
        max_limit_wait_ms=ms,
        total_timeout_ms=st.none() | ms | st.just(0),
        budget_tokens=st.none() | small,
        stall_limit=st.none() | st.integers(1, 2),
    ),
)


@settings(max_examples=20)
@given(loops)
def test_the_printed_bound_holds_and_its_calls_are_those_of_the_proof(loop):
    proof, bound = prove(loop), loop.bound()
    assert proof.verdict == "proved", proof.reason
    assert all(bound.calls[actor] >= count for actor, count in proof.max_calls.items())
    assert bound.backoff_ms >= proof.max_backoff_ms
    if isinstance(loop, ValidatorLoop):
        assert bound.calls == proof.max_calls


@pytest.mark.parametrize(
    "node",
    [
        Node("a", max_retries=2, timeout_ms=50, max_time_ms=60),
        Node("a", max_retries=1, max_cost_usd=1.0),
        pytest.param(
            Node("a", loop=ValidatorLoop("T1", 1), max_retries=1), marks=pytest.mark.proofs
        ),
    ],
)
def test_a_nodes_bound_is_checked_by_exploring_it(node):
    graph = Graph([node])
    proof = prove(graph)
    assert proof.verdict == "proved", proof.reason
    assert proof.max_calls == graph.bound().calls


def test_a_large_workflow_gets_the_bound_of_its_nodes_and_says_so():
    chain = [Node(f"n{n}", needs=[f"n{n - 1}"] * (n > 0), max_retries=1) for n in range(10_000)]
    review = Node("review", needs=["n9999"], revises="n9998", max_revisions=2)
    loops = [Node(f"l{n}", loop=AutoLoop(f"task {n}", 5), max_retries=1) for n in range(100)]
    graph = Graph([*chain, review, *loops])
    proof = prove(graph)
    assert (proof.verdict, proof.never_fire) == ("bounded", None)
    assert proof.max_calls == {"worker": 20_001 + 3 * 2, "dispatcher": 1000, "verifier": 1000}
    assert proof.max_backoff_ms == 10_100 * 1000
    assert bound_in_words(graph.bound()) == (
        "20,007 worker, 1,000 dispatcher and 1,000 verifier calls"
    )


@pytest.mark.proofs
def test_a_condition_on_a_loops_answer_goes_both_ways():
    graph = Graph([Node("a", loop=AutoLoop("x", 2)), Node("b", on_condition={"a": "truthy"})])
    proof = prove(graph)
    assert proof.verdict == "proved"
    assert proof.max_calls == {"dispatcher": 2, "verifier": 2, "worker": 1}
    assert "node: pending --inputs_resolved [no_way_in]--> skipped" not in proof.never_fire


def test_a_time_budget_bounds_a_large_graph_to_one_launch_past_it():
    nodes = [Node(f"n{n}", timeout_ms=100) for n in range(20)]
    graph, clock = Graph(nodes, max_parallel=1, max_time_ms=200), VirtualClock()
    run(graph, worker=Script(*[Slow(99, "work")] * 20), clock=clock)
    assert (clock.now_ms(), prove(graph).max_time_ms) == (297, 300)


def test_a_goal_neither_runs_nor_waits_past_its_graphs_time_budget():
    goal = Node("a", loop=GoalLoop("x", 2, max_limit_waits=1), max_retries=3, backoff_ms=0)
    graph, clock = Graph([goal], max_time_ms=1000), VirtualClock()
    runner = Script(TaskResult("rate_limited", retry_after_ms=900), Slow(5000, TaskResult()))
    run(graph, runner=runner, done_check=Script(), clock=clock)
    proof = prove(graph)
    assert clock.now_ms() == proof.max_time_ms == proof.max_backoff_ms == 1000


def test_the_line_never_rounds_a_time_down():
    assert "1d1h in all" in bound_in_words(GoalLoop("x", total_timeout_ms=86_400_001).bound())


@pytest.mark.proofs
@pytest.mark.parametrize(
    ("name", "calls"),
    [
        ("goal", "250 runner and 201 judge"),
        ("auto", "250 dispatcher and 201 judge"),
        ("validator", "75 spawn_validator and 75 respawn_worker"),
    ],
)
def test_a_loop_is_proved_with_every_retry_that_the_command_line_gives_it(sh, name, calls):
    holds = sh("prove", name, "--json").json["invariants"]
    assert f"on the command line, with every retry, {calls} calls, 1d in all" in holds


@pytest.mark.proofs
def test_a_loop_with_very_many_states_is_sent_no_command():
    proof = prove(AutoLoop("x", 15_000))
    assert proof.max_calls == {"dispatcher": 15_000, "verifier": 15_000}
    assert (proof.max_commands, proof.with_commands, proof.never_fire) == (0, None, None)
