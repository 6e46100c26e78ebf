"""What the prover is told about the auto-loop."""

from loopchart.engine.prover import Bound, Declaration, Invariant, at_most
from loopchart.machines.auto.config import AutoLoopConfig
from loopchart.machines.auto.values import AutoLoopStatus, Completed
from loopchart.machines.judge.chart import JUDGE, most_calls
from loopchart.machines.judge.proof import only_on_checked_files


def bound(loop: AutoLoopConfig) -> Bound:
    turns = loop.max_iterations
    checks = {JUDGE: most_calls(loop.judge, turns)} if loop.judge else {"verifier": turns}
    return Bound({"dispatcher": turns, **checks})


def declaration(loop: AutoLoopConfig) -> Declaration:
    by_verifier = Invariant(
        "only the verifier's word completes the loop",
        lambda step, _ctx, _memory: (
            step.target != AutoLoopStatus.COMPLETED or type(step.payload) is Completed
        ),
    )
    return Declaration(
        labels=("initial_prompt",),
        invariants=[
            at_most("max_iterations", calls_to="dispatcher"),
            only_on_checked_files(AutoLoopStatus.COMPLETED) if loop.judge else by_verifier,
        ],
    )
