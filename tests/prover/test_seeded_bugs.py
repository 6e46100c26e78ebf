"""The prover can fail: each of these bugs is caught, by the shortest run that shows it."""

import pytest
from support.pollers import swap

from loopchart import AutoLoop, GoalLoop, Graph, Node, ValidatorLoop, prove, replay
from loopchart.machines.auto import chart as auto
from loopchart.machines.goal import guards as goal
from loopchart.machines.graph import edges, node_rules, phase_chart
from loopchart.machines.turns import rules as turn
from loopchart.machines.validator import rules as validator

VALIDATOR = ValidatorLoop("T1")
GOAL = GoalLoop("x", 2, budget_tokens=100, max_limit_waits=1)
CHAIN = Graph([Node("a", max_retries=1), Node("b", needs=["a"])])


def a_counter_for_each_family(ctx, payload):
    table = ctx.config.fault_table
    infra = sum(count for kind, count in ctx.faults if table[kind].family == "infra")
    return max(infra, ctx.attempt - infra) >= ctx.config.validator_retry_max


BUGS = {
    "a counter for each fault family": (
        *(VALIDATOR, validator.shared_cap_reached, a_counter_for_each_family),
        *("at most validator_retry_max", 4),
    ),
    "the shared cap is off by one": (
        *(VALIDATOR, validator.shared_cap_reached),
        lambda ctx, payload: ctx.attempt > ctx.config.validator_retry_max,
        *("validator_retry_max", 4),
    ),
    "a permanent fault is only escalated": (
        *(VALIDATOR, validator.row_is_permanent, lambda ctx, payload: False),
        *("nothing follows a permanent fault", 2),
    ),
    "a row's retries are not counted": (
        *(VALIDATOR, validator.row_retries_spent, lambda ctx, payload: False),
        *("past its row's count", 3),
    ),
    "an attestation's findings are ignored": (
        *(VALIDATOR, validator.every_finding_passed, lambda ctx, payload: True),
        *("findings all pass", 2),
    ),
    "the auto-loop's cap is off by one": (
        *(AutoLoop("x", 3), auto.attempts_left),
        lambda ctx, payload: ctx.iterations <= ctx.config.max_iterations,
        *("at most max_iterations", 7),
    ),
    "the check's gate is missing": (
        *(GOAL, goal.check_passed, lambda ctx, payload: True),
        *("achieve the goal", 3),
    ),
    "the declaration's gate is missing": (
        *(GOAL, goal.declared_done, lambda ctx, payload: payload.status == "completed"),
        *("achieve the goal", 3),
    ),
    "changed tests are overlooked": (
        *(GOAL, goal.protected_files_changed, lambda ctx, payload: False),
        *("achieve the goal", 3),
    ),
    "a budget that is just spent allows a task": (
        *(GoalLoop("x", 2, budget_cost_usd=1, total_timeout_ms=None), turn.budget_spent),
        lambda ctx, payload: ctx.spent.cost_usd > 1 or ctx.spent.unpriced_tokens,
        *("spent budget", 2),
    ),
    "rate limits are waited out for free": (
        *(GoalLoop("x", 1, total_timeout_ms=None), turn.wait_to_retry),
        lambda ctx, payload: Call(1000),  # noqa: F821
        *("for ever", 3),
    ),
    "a wait can outlast the time budget": (
        *(GoalLoop("x", 1, total_timeout_ms=1000), turn.wait_to_retry),
        lambda ctx, payload: Call(60_000),  # noqa: F821
        *("outlast the time budget", 2),
    ),
    "a node retries once too often": (
        *(Graph([Node("a", max_retries=1)]), node_rules.retries_left),
        lambda ctx, payload: ctx.retries_used <= ctx.config.max_retries,
        *("own bound of 2 calls to worker", 5),
    ),
    "a failure never reaches the next node": (
        *(CHAIN, edges.spread_failure, lambda node: None),
        *("stuck", 2),
    ),
    "a retry resets a running node": (
        *(CHAIN, phase_chart.scope_is_quiet, lambda ctx, payload: None),
        *("'reset' is not allowed in state 'running'", 2),
    ),
    "a launch calls the worker twice": (
        *(CHAIN, node_rules.call_worker),
        lambda ctx, payload: [Call(request_for(ctx)), Call(request_for(ctx))],  # noqa: F821
        *("twice in one activation", 1),
    ),
}


def breaks(reason):
    passes_bound = any(words in reason for words in ("_max", "max_iterations", "own bound"))
    return passes_bound or "stuck" in reason or "not allowed" in reason


@pytest.mark.parametrize(("machine", "rule", "bug", "reason", "steps"), BUGS.values(), ids=BUGS)
def test_it_is_caught(machine, rule, bug, reason, steps, monkeypatch, log, tmp_path):
    monkeypatch.chdir(tmp_path)
    swap(monkeypatch, rule, bug)
    proof = prove(machine, log=log)
    assert (proof.verdict, proof.max_calls) == ("violated", None)
    assert reason in proof.reason
    assert len(proof.counterexample.steps) == steps
    # As in a real run, a step that breaks the chart or passes the bound is never recorded.
    assert replay(log).steps == steps - breaks(reason)
    assert list(tmp_path.iterdir()) == [log]


def test_a_bug_in_a_nested_loop_names_its_node(monkeypatch):
    swap(monkeypatch, goal.check_passed, lambda ctx, payload: True)
    proof = prove(Graph([Node("build", loop=GOAL)]))
    assert proof.verdict == "violated"
    assert proof.counterexample.node == "build"
