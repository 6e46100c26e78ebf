"""What the prover is told about the auto-loop."""

from loopchart.engine.prover import Bound, Declaration, Invariant
from loopchart.machines.auto.chart import AutoLoopContext
from loopchart.machines.auto.config import AutoLoopConfig
from loopchart.machines.auto.values import AutoLoopStatus, Completed
from loopchart.machines.judge import proof as judge
from loopchart.machines.judge.chart import JUDGE, most_calls
from loopchart.machines.turns import proof as turn


def bound(loop: AutoLoopConfig) -> Bound:
    turns = loop.max_iterations
    checks = {JUDGE: most_calls(loop.judge, turns)} if loop.judge else {"verifier": turns}
    calls = {"dispatcher": turns * turn.tries(loop.turn_policy), **checks}
    # A verifier is not stopped by the time budget.
    time_ms = loop.total_timeout_ms if loop.judge else None
    return Bound(calls, turns * turn.backoff_ms(loop.turn_policy), time_ms)


def declaration(loop: AutoLoopConfig) -> Declaration:
    by_verifier = Invariant(
        "only the verifier's word completes the loop",
        lambda step, _ctx, _memory: (
            step.target != AutoLoopStatus.COMPLETED or type(step.payload) is Completed
        ),
    )
    return Declaration(
        labels=("initial_prompt",),
        time_budget_ms=loop.total_timeout_ms if loop.judge else None,
        assumptions=turn.assumptions(loop.turn_policy),
        reads={AutoLoopContext: ["iterations", "evidence", *turn.DECIDING, *judge.DECIDING]},
        ignores={AutoLoopContext: [*turn.ONLY_SHORTEN, *judge.ONLY_SHORTEN]},
        invariants=[
            turn.turns_at_most("max_iterations", calls_to="dispatcher"),
            judge.only_on_checked_files(AutoLoopStatus.COMPLETED) if loop.judge else by_verifier,
            *turn.within_budget(loop, "dispatcher"),
        ],
    )
