"""The guards and actions by which every chart follows the turn policy.

A turn that fails is no iteration. The chart looks at its budgets, waits, and gives the same turn
again. A rate limit or an outage is waited out with backoff, up to the policy's limit. A crash gets
two quick retries, and a refusal none. A conversation is replaced once it is lost, or if the turn
keeps failing in it. At a long limit, an agent and its fallback take over from each other.
When no retry is left the loop is suspended, and going on starts them afresh.
"""

from math import ceil
from typing import Any

from loopchart.engine import SLEEP, Call, Cancel, calls
from loopchart.machines.turns.context import TurnContext
from loopchart.machines.turns.policy import QUICK_RETRIES
from loopchart.machines.turns.values import LASTING, TurnFailed, TurnFault

Ctx = TurnContext[Any]

QUESTION, STALLED, INTERRUPTED = "question", "stalled", "interrupted"
"""Causes of a `Rest`."""

_OUTAGES_IN_A_CONVERSATION = 6


def _failure(ctx: Ctx, payload: object) -> TurnFailed:
    failed = ctx.failure_in(payload)
    assert failed is not None
    return failed


# Guards


def turn_failed(ctx: Ctx, payload: object) -> bool:
    return ctx.failure_in(payload) is not None


def may_retry(ctx: Ctx, payload: object) -> bool:
    failed = ctx.failure_in(payload)
    if failed is None or (wait_ms := ctx.retry_wait_ms(failed)) is None:
        return False
    left_ms = ctx.time_left_ms()
    return left_ms is None or wait_ms < left_ms


def may_lift(ctx: Ctx, payload: object) -> bool:
    """Whether time alone can mend the fault."""
    return _failure(ctx, payload).fault in LASTING


def was_refused(ctx: Ctx, payload: object) -> bool:
    return _failure(ctx, payload).fault is TurnFault.REFUSED


def budget_spent(ctx: Ctx, payload: object) -> bool:
    return ctx.spent_budget() is not None


def time_budget_raised(ctx: Ctx, payload: object) -> bool:
    """Since the call was made, which was stopped at the old deadline."""
    return ctx.limits.time_ms != ctx.call_time_budget_ms


# Actions


@calls(SLEEP)
def wait_to_retry(ctx: Ctx, payload: object) -> Call:
    failed = _keep_failure(ctx, payload)
    wait_ms, fault = int(ctx.retry_wait_ms(failed) or 0), failed.fault
    # These caps change no wait that `may_retry` allows. They show a proof how long one can be.
    left_ms, most_ms = ctx.time_left_ms(), ctx.longest_wait_ms
    wait_ms = min(wait_ms, most_ms)
    if left_ms is not None:
        wait_ms = min(wait_ms, min(left_ms, most_ms))
    ctx.retries += 1
    if fault is TurnFault.CRASH or fault is TurnFault.LOST_CONVERSATION:
        ctx.crashes += 1
    elif fault is not TurnFault.INTERRUPTED:
        ctx.waits += 1
        ctx.waited_ms += wait_ms
    if (
        fault is TurnFault.LOST_CONVERSATION
        or (fault is TurnFault.CRASH and ctx.crashes == QUICK_RETRIES)
        or (fault is TurnFault.OUTAGE and ctx.waits == _OUTAGES_IN_A_CONVERSATION)
    ):
        ctx.replace_conversation()
    return Call(wait_ms)


def give_up_retrying(ctx: Ctx, payload: object) -> None:
    _keep_failure(ctx, payload)
    ctx.forget_retries()


def _keep_failure(ctx: Ctx, payload: object) -> TurnFailed:
    ctx.failure = failed = _failure(ctx, payload)
    if failed.hands_over:
        ctx.on_fallback = not ctx.on_fallback
        ctx.replace_conversation()
    return failed


def write_off_unknown_spend(ctx: Ctx, payload: object) -> None:
    ctx.written_off = ctx.spent.unknown_turns


def keep_cancel_reason(ctx: Ctx, payload: Cancel) -> None:
    ctx.reason = payload.reason


# What a loop says where it rests. Every chart has these states under the same names.


def why_suspended(failed: TurnFailed) -> str:
    said = f" ({failed.message})" if failed.message else ""
    if failed.fault is TurnFault.OUTAGE:
        return f"the agent's server has been failing too long to wait out{said}; resume later"
    if failed.fault is TurnFault.RATE_LIMIT:
        after_ms = failed.retry_after_ms
        left = "" if after_ms is None else f" in {ceil(after_ms / 1000)} s"
        return f"a rate or usage limit lasts too long to wait out{said}; resume when it lifts{left}"
    return failed.message or f"the turn failed: {failed.fault}"


def why_stopped(state: str, ctx: Ctx) -> str | None:
    if state == "budget":
        return ctx.why_out_of_budget()
    if state == "suspended" and ctx.failure is not None:
        return why_suspended(ctx.failure)
    return ctx.question if state == "blocked" else ctx.reason


def cause_of(state: str, ctx: Ctx) -> str | None:
    """An agent that is broken, and not just waited for, has interrupted its run."""
    if state == "suspended" and ctx.failure is not None and ctx.failure.fault not in LASTING:
        return INTERRUPTED
    return QUESTION if state == "blocked" else None
