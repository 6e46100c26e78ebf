"""The guards and actions of the node chart."""

from typing import Any

from loopchart.engine import SLEEP, Call, Send, TimedOut, calls
from loopchart.machines.graph import budget, edges, resets, shares
from loopchart.machines.graph.commands import CancelNode, RejectNode, SendBack
from loopchart.machines.graph.signals import (
    Answer,
    Escalate,
    Feedback,
    NeedApproval,
    Request,
    ReviseNeeded,
)
from loopchart.machines.graph.state import GATE, SUSPENDED, Attempt, Cause, NodeContext
from loopchart.machines.turns.budget import in_words
from loopchart.machines.turns.rules import QUESTION, why_suspended
from loopchart.machines.turns.values import Question, Tell, TurnFailed

MAX_BACKOFF_MS = 300_000
MAX_DOUBLINGS = 64


# Joins


def join_held(ctx: NodeContext, payload: object) -> bool:
    """Enough of its edges have fired."""
    return edges.holds(ctx)


def join_failed(ctx: NodeContext, payload: object) -> bool:
    """One of its edges has failed."""
    return bool(ctx.failed)


def no_way_in(ctx: NodeContext, payload: object) -> bool:
    """Too few of its edges were taken."""
    return edges.is_decided(ctx)


def drop_losers(ctx: NodeContext, payload: object) -> None:
    if ctx.unresolved:
        edges.let_go(ctx, as_losers=ctx.config.race_quorum is not None)


def queue(ctx: NodeContext, payload: object) -> None:
    ctx.graph.frontier[ctx.id] = ctx


def pass_failure_on(ctx: NodeContext, payload: object) -> None:
    attempt = ctx.attempt
    assert ctx.failed is not None
    attempt.cause = cause = next(iter(ctx.failed.values()))
    attempt.reason = cause.reason
    edges.spread_failure(ctx)


def skip(ctx: NodeContext, payload: object) -> None:
    is_item = ctx.parent is not None
    ctx.attempt.reason = "its node's list does not have it" if is_item else "no way in was taken"
    edges.spread_nothing(ctx)


# Launches


def budget_spent(ctx: NodeContext, payload: object) -> bool:
    """Its budget or the graph's is spent."""
    return ctx.graph.config.has_budget and budget.launch_refusal(ctx) is not None


def all_set_aside(ctx: NodeContext, payload: object) -> bool:
    """Other nodes hold what is left of the budget."""
    return ctx.graph.config.has_budget and shares.all_set_aside(ctx)


def await_share(ctx: NodeContext, payload: object) -> None:
    ctx.graph.awaiting_share[ctx.id] = ctx.graph.frontier.pop(ctx.id)


def refuse_launch(ctx: NodeContext, payload: object) -> None:
    if budget.node_refusal(ctx) is None:
        ctx.graph.refused[ctx.id] = ctx
    ctx.attempt.last_signal = None
    verb = "stopped" if isinstance(payload, TurnFailed) else "not launched"
    ctx.attempt.reason = f"{verb}, because {budget.launch_refusal(ctx)}"
    fail(ctx, payload)


@calls("worker")
def call_worker(ctx: NodeContext, payload: object) -> Call:
    timeout_ms, budget_ms = ctx.graph.config.timeout_ms_of(ctx.config), budget.time_to_stop_ms(ctx)
    return Call(request_for(ctx), timeout_ms=timeout_ms, budget_ms=budget_ms)


def request_for(ctx: NodeContext) -> Request:
    declared, attempt = ctx.declared, ctx.attempt
    node, inputs, item, index = declared.config, edges.inputs_of(declared), None, None
    if node.for_each is not None:  # with the whole list in each request, a log would be quadratic
        del inputs[node.for_each]
        item, index = declared.attempt.values[ctx.index], ctx.index
    return Request(
        node.id,
        ctx.begin_task(),
        ctx.turn_prompt(ctx.prompt),
        inputs,
        None if attempt.feedback is None else attempt.feedback.text,
        attempt.last_error,
        shares.set_aside(ctx),
        node.data.copy(),
        item,
        index,
        feedback_from_person=attempt.feedback is not None and attempt.feedback.from_person,
    )


# Signals


def note_answer(ctx: NodeContext, payload: Answer) -> None:
    ctx.attempt.result = payload.result
    _note(ctx, "answer", payload.result, None)


def note_question(ctx: NodeContext, payload: NeedApproval) -> None:
    ctx.attempt.result = payload.result
    _note(ctx, "need_approval", payload.question, payload.question)


def note_feedback(ctx: NodeContext, payload: ReviseNeeded) -> None:
    _note(ctx, "revise_needed", payload.feedback, f"a revision was asked for: {payload.feedback}")


def note_escalation(ctx: NodeContext, payload: Escalate) -> None:
    _note(ctx, "escalate", payload.reason, payload.reason)


def note_timeout(ctx: NodeContext, payload: TimedOut) -> None:
    reason = f"no outcome within its timeout of {in_words(ctx.config.timeout_ms or 0)}"
    _note(ctx, "timeout", reason, reason)


def _note(ctx: NodeContext, signal: str, payload: Any, reason: str | None) -> None:
    if ctx.config.turn_policy is not None or ctx.instructions:
        ctx.start_conversation()
    ctx.attempt.last_signal = signal
    ctx.attempt.reason = reason
    ctx.record(signal, payload, ctx.now_ms)


# Endings


def succeed(ctx: NodeContext, payload: object) -> None:
    ctx.attempt.reason = ctx.last_feedback = None
    edges.spread_success(ctx)


def fail(ctx: NodeContext, payload: object) -> None:
    ctx.graph.failures[ctx.id] = ctx
    _be_the_cause(ctx)


def cancel(ctx: NodeContext, payload: CancelNode) -> None:
    ctx.graph.cancelled[ctx.id] = ctx
    ctx.attempt.reason = payload.reason
    edges.let_go(ctx, as_losers=False)
    _be_the_cause(ctx)


def _be_the_cause(ctx: NodeContext) -> None:
    ctx.attempt.cause = Cause(ctx.id, f"node {ctx.id!r} ended {ctx.status}: {ctx.attempt.reason}")
    edges.spread_failure(ctx)


def bow_out(ctx: NodeContext, payload: object) -> None:
    ctx.attempt.lost = True
    ctx.attempt.reason = "no unfinished node needs it any more"
    edges.let_go(ctx, as_losers=True)
    edges.spread_nothing(ctx)


def start_afresh(ctx: NodeContext, payload: object) -> None:
    edges.retract(ctx)
    old, ctx.attempt = ctx.attempt, Attempt()
    # What a person told its old loop, and no turn has had, is for the new one.
    ctx.undelivered += getattr(old.nest and old.nest.context, "undelivered", ())
    if isinstance(old.event, Tell):
        ctx.undelivered += (old.event.text,)
    if ctx.config.turn_policy is not None:
        ctx.start_conversation()
    ctx.touch()


# Hard limits


def out_of_time(ctx: NodeContext, payload: object) -> bool:
    left_ms = ctx.time_left_ms()
    return left_ms is not None and left_ms <= 0


def own_time_spent(ctx: NodeContext, payload: object) -> bool:
    left_ms = ctx.own_time_left_ms()
    return left_ms is not None and left_ms <= 0


def time_limit_raised(ctx: NodeContext, payload: object) -> bool:
    """Since its worker was called, with the old deadline."""
    config = ctx.graph.config
    is_raised = config.hard_limits and ctx.attempt.time_limit_ms != config.max_time_ms
    return is_raised and ctx.config.loop is None


def cut_off(ctx: NodeContext, payload: object) -> bool:
    """Whether it is the graph's budget that has ended the launch."""
    if not ctx.graph.config.hard_limits or budget.node_refusal(ctx) or not ctx.config.spends:
        return False
    return budget.graph_refusal(ctx.graph) is not None or shares.share_is_spent(ctx)


def note_time_limit(ctx: NodeContext, payload: TimedOut) -> None:
    _note_time_spent(ctx, "the graph's", ctx.graph.config.max_time_ms)


def note_own_time_limit(ctx: NodeContext, payload: TimedOut) -> None:
    _note_time_spent(ctx, "its", ctx.config.max_time_ms)


def _note_time_spent(ctx: NodeContext, whose: str, limit_ms: int | None) -> None:
    reason = f"stopped, because {whose} time budget is spent after {in_words(limit_ms or 0)}"
    _note(ctx, "timeout", reason, reason)


def stop_for_budget(ctx: NodeContext, payload: object) -> None:
    """No handler runs, and a raised budget gives the node another launch."""
    ctx.graph.refused[ctx.id] = ctx
    ctx.attempt.last_signal = None
    fail(ctx, payload)


# Failed turns and questions


def turn_owed(ctx: NodeContext, payload: object) -> bool:
    """It is blocked with no answer to approve."""
    return ctx.attempt.waits_for != GATE


def note_failed_turn(ctx: NodeContext, payload: TurnFailed) -> None:
    ctx.graph.retrying[ctx.id] = ctx
    ctx.attempt.reason = payload.message
    ctx.attempt.retry_at_ms = ctx.now_ms + (ctx.retry_wait_ms(payload) or 0)


def suspend(ctx: NodeContext, payload: TurnFailed) -> None:
    ctx.attempt.reason, ctx.attempt.waits_for = why_suspended(payload), SUSPENDED


def hold_for_answer(ctx: NodeContext, payload: Question) -> None:
    ctx.forget_retries()
    ctx.attempt.reason, ctx.attempt.waits_for = payload.text, QUESTION


def note_refusal(ctx: NodeContext, payload: TurnFailed) -> None:
    _note(ctx, "escalate", payload.message, payload.message)


def signal_crash(ctx: NodeContext, payload: TurnFailed) -> Send:
    return Send(ctx.id, Escalate(payload.message))


# Automatic retries


def retries_left(ctx: NodeContext, payload: object) -> bool:
    return ctx.retries_used < ctx.config.max_retries


def retry_wait_ms(first_ms: float, retries_used: int) -> int:
    doubled_ms = first_ms * 2 ** min(retries_used, MAX_DOUBLINGS)
    return int(max(first_ms, min(doubled_ms, MAX_BACKOFF_MS)))


@calls(SLEEP)
def back_off(ctx: NodeContext, payload: object) -> Call:
    wait_ms, attempt = retry_wait_ms(ctx.config.backoff_ms, ctx.retries_used), ctx.attempt
    if (left_ms := ctx.time_left_ms()) is not None:
        wait_ms = min(wait_ms, max(0, left_ms))
    ctx.retries_used += 1
    ctx.graph.retrying[ctx.id] = ctx
    attempt.last_error, attempt.is_open = attempt.reason, False
    attempt.retry_at_ms = ctx.now_ms + wait_ms
    return Call(wait_ms)


def end_backoff(ctx: NodeContext, payload: object) -> None:
    ctx.attempt.retry_at_ms = None
    ctx.touch()


# Revisions


def revises_nothing(ctx: NodeContext, payload: object) -> bool:
    return ctx.config.revises is None


def same_feedback(ctx: NodeContext, payload: ReviseNeeded) -> bool:
    return payload.feedback.strip() == ctx.last_feedback


def revisions_left(ctx: NodeContext, payload: object) -> bool:
    return ctx.revisions_used < ctx.config.max_revisions


def send_for_revision(ctx: NodeContext, payload: ReviseNeeded) -> None:
    assert ctx.config.revises is not None
    ctx.revisions_used += 1
    ctx.last_feedback = payload.feedback.strip()
    given = ctx.attempt.feedback  # a gate passes on a person's words unchanged
    feedback = given if given and given.text == payload.feedback else Feedback(payload.feedback)
    ctx.graph.orders.append(resets.revise(ctx.graph.nodes[ctx.config.revises], feedback))


def give_up_on_repeat(ctx: NodeContext, payload: ReviseNeeded) -> None:
    ctx.attempt.reason = f"gave up on the same feedback twice in a row: {payload.feedback}"
    fail(ctx, payload)


def give_up_at_cap(ctx: NodeContext, payload: ReviseNeeded) -> None:
    ctx.attempt.reason = f"gave up at max_revisions={ctx.config.max_revisions}: {payload.feedback}"
    fail(ctx, payload)


# Gates


def is_gate(ctx: NodeContext, payload: object) -> bool:
    return ctx.config.gate


def note_rejection(ctx: NodeContext, payload: RejectNode) -> None:
    ctx.attempt.last_signal = None
    ctx.attempt.reason = f"rejected: {payload.reason}"


def take_feedback(ctx: NodeContext, payload: SendBack) -> None:
    attempt = ctx.attempt
    attempt.feedback = Feedback(payload.feedback, from_person=True)
    attempt.nest = attempt.reason = attempt.last_error = None
