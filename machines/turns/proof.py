"""What the prover is told about the turn policy, in every loop."""

from typing import Any

from loopchart.engine import Step
from loopchart.engine.prover import Invariant
from loopchart.machines.turns.policy import TurnPolicy
from loopchart.machines.turns.values import Question, TurnFailed

ONLY_SHORTEN = ("crashes", "waited_ms")
"""Fields that can only end the retries early, so the worst case needs no state for each value."""


def tries(policy: TurnPolicy | None) -> int:
    """The most calls that one turn takes."""
    return 1 if policy is None else 1 + policy.max_retries


def backoff_ms(policy: TurnPolicy | None) -> int:
    return 0 if policy is None else policy.max_backoff_ms


def assumptions(policy: TurnPolicy | None) -> list[Invariant]:
    name = "with no turn policy, no actor reports a failed turn or a question"
    return [Invariant(name, _is_no_turn_event)] * (policy is None)


def _is_no_turn_event(step: Step, _ctx: Any, _memory: None) -> bool:
    return type(step.payload) is not TurnFailed and type(step.payload) is not Question
