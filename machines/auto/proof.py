"""What the prover is told about the auto-loop."""

from loopchart.engine.prover import Bound, Declaration, Invariant, at_most
from loopchart.machines.auto.config import AutoLoopConfig
from loopchart.machines.auto.values import AutoLoopStatus, Completed


def bound(loop: AutoLoopConfig) -> Bound:
    return Bound({"dispatcher": loop.max_iterations, "verifier": loop.max_iterations})


def declaration(_loop: AutoLoopConfig) -> Declaration:
    return Declaration(
        labels=("initial_prompt",),
        invariants=[
            at_most("max_iterations", calls_to="dispatcher"),
            Invariant(
                "only the verifier's word completes the loop",
                lambda step, _ctx, _memory: (
                    step.target != AutoLoopStatus.COMPLETED or type(step.payload) is Completed
                ),
            ),
        ],
    )
