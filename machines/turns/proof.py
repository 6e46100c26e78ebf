"""What the prover is told about the turn policy, in every loop."""

from typing import Any

from loopchart.engine import Step
from loopchart.engine.prover import Invariant
from loopchart.machines.turns.budget import BUDGETS
from loopchart.machines.turns.config import TurnConfig
from loopchart.machines.turns.policy import TurnPolicy
from loopchart.machines.turns.values import Question, Tell, TurnFailed

ONLY_SHORTEN = ("crashes", "waits", "waited_ms", "written_off")
"""Fields that can only end a run early, so the worst case needs no state for each value."""
DECIDING = ("retries", "call_time_budget_ms")
INSTRUCTIONS = (Tell("go on"), Tell("stop that", now=True))
"""The commands by which a proof steers an agent."""


def is_cut_short(step: Step, actor: str) -> bool:
    """Whether a person has ended that actor's turn, which is then given again."""
    return any(call.actor == actor for call in step.withdrawn)


def tries(policy: TurnPolicy | None) -> int:
    """The most calls that one turn takes."""
    return 1 if policy is None else 1 + policy.max_retries


def backoff_ms(policy: TurnPolicy | None) -> int:
    return 0 if policy is None else policy.max_backoff_ms


def turns_at_most(limit: str, *, calls_to: str, also: tuple[type, ...] = ()) -> Invariant:
    """Like `at_most`, where a turn that the chart takes back, to give it again, does not count.

    Args:
        also: The outcomes on which it does so without going straight to `deciding`.
    """

    def count(step: Step, ctx: Any, made: int) -> int:
        answered = step.answers is not None and step.answers.actor == calls_to
        is_repeated = step.transition.target.name == "deciding" or type(step.payload) in also
        taken_back = (answered and is_repeated) or is_cut_short(step, calls_to)
        return made + [call.actor for call in step.calls].count(calls_to) - taken_back

    def holds(step: Step, ctx: Any, made: int) -> object:
        return count(step, ctx, made) <= getattr(ctx.config, limit)

    return Invariant(f"{calls_to} is called at most {limit} times, retries apart", holds, count, 0)


def within_budget(loop: TurnConfig, *actors: str) -> list[Invariant]:
    def holds(step: Step, ctx: Any, _memory: None) -> bool:
        if not any(call.actor in actors for call in step.calls):
            return True
        loop, spent = ctx.config, ctx.spent
        return (
            (loop.budget_tokens is None or spent.tokens < loop.budget_tokens)
            and (loop.budget_cost_usd is None or spent.cost_usd < loop.budget_cost_usd)
            and (loop.budget_cost_usd is None or not spent.unpriced_tokens)
            and (loop.total_timeout_ms is None or ctx.elapsed_ms < loop.total_timeout_ms)
        )

    has_budget = any(getattr(loop, name) is not None for name in BUDGETS)
    return [Invariant("no turn starts on a spent budget", holds)] * has_budget


def assumptions(policy: TurnPolicy | None) -> list[Invariant]:
    name = "with no turn policy, no actor reports a failed turn or a question"
    return [Invariant(name, _is_no_turn_event)] * (policy is None)


def _is_no_turn_event(step: Step, _ctx: Any, _memory: None) -> bool:
    return type(step.payload) is not TurnFailed and type(step.payload) is not Question
