"""The node chart's guards and actions for a node that has a loop."""

from attrs import evolve

from loopchart.engine import (
    NESTED,
    SLEEP,
    Call,
    Finished,
    Nest,
    Rest,
    Resume,
    Send,
    StateKind,
    TimedOut,
    calls,
)
from loopchart.machines.graph import budget, shares
from loopchart.machines.graph.commands import Approve
from loopchart.machines.graph.config import NO_LIMIT
from loopchart.machines.graph.node_rules import request_for, revisions_left
from loopchart.machines.graph.review import FAILED, NEEDS_REVIEW, CommandReview
from loopchart.machines.graph.signals import Answer, Escalate, NeedApproval, ReviseNeeded
from loopchart.machines.graph.state import REVIEW, SUSPENDED, NodeContext
from loopchart.machines.graph.worktrees import merge_owed
from loopchart.machines.judge.prompts import dispute
from loopchart.machines.judge.values import ApproveTests
from loopchart.machines.turns.budget import least
from loopchart.machines.turns.context import TurnContext
from loopchart.machines.turns.rules import QUESTION, STALLED
from loopchart.machines.turns.values import Tell


def has_loop(ctx: NodeContext, payload: object) -> bool:
    return ctx.config.loop is not None


def loop_paused(ctx: NodeContext, payload: object) -> bool:
    """Under a turn policy, a question or a stall waits too, though either ends a loop alone."""
    nest = ctx.attempt.nest
    if nest is None or nest.rest is None:
        return False
    if nest.rest.kind is StateKind.PAUSE:
        return True
    if getattr(ctx.config.loop, "turn_policy", None) is None:
        return False
    return nest.rest.cause == QUESTION or (nest.rest.cause == STALLED and not _has_recourse(ctx))


def _has_recourse(ctx: NodeContext) -> bool:
    """Whether the graph says what follows a failure, so that no person is needed."""
    signals = [edge.signal for edge in ctx.declared.outputs]
    return ctx.config.max_retries > 0 or "escalate" in signals


def only_check_owed(ctx: NodeContext, payload: object) -> bool:
    """Its edits to tests are approved, so only its check is left."""
    is_approved = loop_paused(ctx, payload) and ctx.attempt.event is None
    return is_approved and isinstance(approval(ctx), ApproveTests)


def loop_succeeded(ctx: NodeContext, payload: object) -> bool:
    return _loop_rest(ctx).kind is StateKind.SUCCESS


def review_failed(ctx: NodeContext, payload: object) -> bool:
    return _reviews(ctx) and _loop_rest(ctx).status == FAILED


def first_dispute(ctx: NodeContext, payload: object) -> bool:
    """The work passes only with edited tests, and its agent can be told so before a person is."""
    if not _reviews(ctx) or ctx.config.gate or ctx.told_of_dispute:
        return False
    return _loop_rest(ctx).status == NEEDS_REVIEW and revisions_left(ctx, payload)


def _reviews(ctx: NodeContext) -> bool:
    return isinstance(ctx.config.loop, CommandReview)


def time_left(ctx: NodeContext, payload: object) -> bool:
    left_ms = _watchdog_ms(ctx)
    return left_ms is None or left_ms > 0


@calls(NESTED)
def start_loop(ctx: NodeContext, payload: object) -> Nest:
    assert ctx.config.loop is not None
    request = request_for(ctx)
    if ctx.graph.config.hard_limits:  # each turn gets a share, and the watchdog keeps the time
        request = evolve(request, share=NO_LIMIT)
    loop = CommandReview(request) if _reviews(ctx) else ctx.config.loop.briefed(request.brief)
    ctx.attempt.nest = nest = Nest(loop, continues=ctx.attempt.stopped_loop)
    ctx.attempt.stopped_loop = None
    return nest


def note_stopped_loop(ctx: NodeContext, payload: object) -> None:
    """It is to go on under a raised budget."""
    if has_loop(ctx, payload):
        ctx.attempt.stopped_loop = _nest(ctx).part


def note_paused_loop(ctx: NodeContext, payload: object) -> None:
    """It is to have its answer under a raised budget, unless it has spent its only share."""
    if loop_paused(ctx, payload) and not merge_owed(ctx, payload):
        loop = _nest(ctx).context
        is_spent = isinstance(loop, TurnContext) and loop.spent_budget() is not None
        ctx.attempt.keeps_loop = ctx.graph.config.hard_limits or not is_spent


def keep_event(ctx: NodeContext, payload: Approve | Tell) -> None:
    ctx.attempt.event = payload.event if isinstance(payload, Approve) else payload


def pass_on(ctx: NodeContext, payload: Tell) -> Send:
    return Send(_nest(ctx).part, payload)


def resume_loop(ctx: NodeContext, payload: object) -> Send:
    ctx.begin_task()
    shares.set_aside(ctx)
    event, ctx.attempt.event = ctx.attempt.event, None
    event = approval(ctx) if event is None else event
    _nest(ctx).rest = None  # or a loop that is stopped from now on would pass for paused
    return Send(_nest(ctx).part, event)


def approval(ctx: NodeContext) -> object:
    """What its paused loop is sent when a person approves with no event of their own."""
    has_judge = getattr(ctx.config.loop, "judge", None) is not None
    return ApproveTests() if has_judge and _loop_rest(ctx).status == NEEDS_REVIEW else Resume()


@calls(SLEEP)
def watch_loop(ctx: NodeContext, payload: object) -> Call | None:
    left_ms = _watchdog_ms(ctx)
    return None if left_ms is None else Call(max(0, left_ms))


def _watchdog_ms(ctx: NodeContext) -> float | None:
    """In running time: a sleep's deadline passes while no process holds the run, but not this."""
    timeout_ms = ctx.config.timeout_ms
    left_ms = None if timeout_ms is None else timeout_ms + ctx.attempt.waited_ms - ctx.running_ms
    return least(left_ms, budget.time_to_stop_ms(ctx))


def signal_answer(ctx: NodeContext, payload: Finished) -> Send:
    assert ctx.config.loop is not None
    return Send(ctx.id, Answer(ctx.config.loop.answer(payload.result)))


def signal_revise_needed(ctx: NodeContext, payload: Finished) -> Send:
    return Send(ctx.id, ReviseNeeded(payload.result))


def signal_dispute(ctx: NodeContext, payload: Finished) -> Send:
    ctx.told_of_dispute = True
    return Send(ctx.id, ReviseNeeded(dispute(payload.result)))


def signal_need_approval(ctx: NodeContext, payload: Finished) -> Send:
    rest = _loop_rest(ctx)
    ctx.attempt.waits_for = rest.cause or (SUSPENDED if rest.status == SUSPENDED else REVIEW)
    return Send(ctx.id, NeedApproval(question=_loop_account(ctx, "paused")))


def signal_escalate(ctx: NodeContext, payload: Finished) -> Send:
    return Send(ctx.id, Escalate(_loop_account(ctx, "ended")))


def signal_timeout(ctx: NodeContext, payload: object) -> Send:
    return Send(ctx.id, TimedOut())


def _nest(ctx: NodeContext) -> Nest:
    assert ctx.attempt.nest is not None
    return ctx.attempt.nest


def _loop_rest(ctx: NodeContext) -> Rest:
    rest = _nest(ctx).rest
    assert rest is not None
    return rest


def _loop_account(ctx: NodeContext, verb: str) -> str:
    rest = _loop_rest(ctx)
    if _reviews(ctx) or (rest.cause in (QUESTION, STALLED) and loop_paused(ctx, rest)):
        return (rest.reason or "").removeprefix(f"{STALLED}: ")
    return f"its loop {verb} as {rest.status}" + (f": {rest.reason}" if rest.reason else "")
