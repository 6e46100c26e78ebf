"""The guards and actions of the node chart."""

from typing import Any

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
from loopchart.machines.graph import budget, edges, ledger, resets
from loopchart.machines.graph.commands import Approve, CancelNode, RejectNode, SendBack
from loopchart.machines.graph.signals import (
    Answer,
    Escalate,
    NeedApproval,
    Request,
    ReviseNeeded,
)
from loopchart.machines.graph.state import Attempt, Cause, EdgeState, NodeContext
from loopchart.machines.judge.values import ApproveTests

MAX_BACKOFF_MS = 300_000
MAX_DOUBLINGS = 64


# Joins


def join_held(ctx: NodeContext, payload: object) -> bool:
    return edges.holds(ctx)


def join_failed(ctx: NodeContext, payload: object) -> bool:
    return bool(ctx.attempt.failed)


def no_way_in(ctx: NodeContext, payload: object) -> bool:
    return edges.is_decided(ctx)


def drop_losers(ctx: NodeContext, payload: object) -> None:
    if ctx.attempt.unresolved:
        edges.let_go(ctx, as_losers=ctx.quorum is not None)


def queue(ctx: NodeContext, payload: object) -> None:
    ctx.graph.frontier[ctx.number] = None


def pass_failure_on(ctx: NodeContext, payload: object) -> None:
    attempt = ctx.attempt
    assert attempt.failed is not None
    attempt.cause = cause = next(iter(attempt.failed.values()))
    attempt.reason = cause.reason
    edges.spread_failure(ctx)


def skip(ctx: NodeContext, payload: object) -> None:
    ctx.attempt.reason = "no way in was taken"
    edges.spread_nothing(ctx)


# Launches


def budget_spent(ctx: NodeContext, payload: object) -> bool:
    return (budget.node_refusal(ctx) or budget.graph_refusal(ctx.graph)) is not None


def refuse_launch(ctx: NodeContext, payload: object) -> None:
    reason = budget.node_refusal(ctx)
    if reason is None:
        ctx.graph.refused[ctx.number] = None
    ctx.attempt.last_signal = None
    ctx.attempt.reason = f"not launched, because {reason or budget.graph_refusal(ctx.graph)}"
    fail(ctx, payload)


@calls("worker")
def call_worker(ctx: NodeContext, payload: object) -> Call:
    return Call(_request(ctx), timeout_ms=ctx.config.timeout_ms)


def _begin_task(ctx: NodeContext) -> str:
    ctx.sessions_spawned += 1
    attempt = ctx.attempt
    attempt.result = attempt.reason = None
    attempt.task_id = task_id = f"{ctx.config.id}#{ctx.sessions_spawned}"
    return task_id


def _request(ctx: NodeContext) -> Request:
    graph, node, attempt = ctx.graph, ctx.config, ctx.attempt
    nodes, states, sources = graph.nodes, graph.edges, graph.plan.sources
    inputs: dict[str, Any] = {}
    for edge in graph.plan.inputs(ctx.number):
        if states[edge] is EdgeState.FIRED:
            source = nodes[sources[edge]]
            cause = source.attempt.cause
            inputs[source.config.id] = source.attempt.result if cause is None else cause.reason
    return Request(
        node.id,
        _begin_task(ctx),
        ctx.prompt,
        inputs,
        attempt.feedback,
        attempt.last_error,
        budget.share_of(ctx),
        node.data.copy(),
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
    reason = f"no outcome within timeout_ms={ctx.config.timeout_ms}"
    _note(ctx, "timeout", reason, reason)


def _note(ctx: NodeContext, signal: str, payload: Any, reason: str | None) -> None:
    ctx.attempt.last_signal = signal
    ctx.attempt.reason = reason
    ledger.record(ctx, signal, payload, ctx.now_ms)


# Endings


def succeed(ctx: NodeContext, payload: object) -> None:
    ctx.attempt.reason = ctx.last_feedback = None
    edges.spread_success(ctx)


def fail(ctx: NodeContext, payload: object) -> None:
    ctx.graph.failures[ctx.number] = None
    _be_the_cause(ctx)


def cancel(ctx: NodeContext, payload: CancelNode) -> None:
    ctx.graph.cancelled[ctx.number] = None
    ctx.attempt.reason = payload.reason
    edges.let_go(ctx, as_losers=False)
    _be_the_cause(ctx)


def _be_the_cause(ctx: NodeContext) -> None:
    node_id, attempt = ctx.config.id, ctx.attempt
    attempt.cause = Cause(node_id, f"node {node_id!r} ended {ctx.status}: {attempt.reason}")
    edges.spread_failure(ctx)


def bow_out(ctx: NodeContext, payload: object) -> None:
    ctx.attempt.lost = True
    ctx.attempt.reason = "no unfinished node needs it any more"
    edges.let_go(ctx, as_losers=True)
    edges.spread_nothing(ctx)


def start_afresh(ctx: NodeContext, payload: object) -> None:
    edges.retract(ctx)
    graph, old = ctx.graph, ctx.attempt
    # The join keeps the edges from outside the reset; each source inside takes its own back.
    ctx.attempt = Attempt(old.unresolved, old.fired, old.failed)
    for tally in (graph.failures, graph.cancelled, graph.refused):
        tally.pop(ctx.number, None)
    ledger.touch(ctx)


# Automatic retries


def retries_left(ctx: NodeContext, payload: object) -> bool:
    return ctx.retries_used < ctx.config.max_retries


def retry_wait_ms(first_ms: float, retries_used: int) -> int:
    doubled_ms = first_ms * 2 ** min(retries_used, MAX_DOUBLINGS)
    return int(max(first_ms, min(doubled_ms, MAX_BACKOFF_MS)))


@calls(SLEEP)
def back_off(ctx: NodeContext, payload: object) -> Call:
    wait_ms, attempt = retry_wait_ms(ctx.config.backoff_ms, ctx.retries_used), ctx.attempt
    ctx.retries_used += 1
    attempt.last_error = attempt.reason
    attempt.retry_at_ms = ctx.now_ms + wait_ms
    return Call(wait_ms)


def end_backoff(ctx: NodeContext, payload: object) -> None:
    ctx.attempt.retry_at_ms = None
    ledger.touch(ctx)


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
    ctx.graph.orders.append(resets.revise(ctx.graph.node(ctx.config.revises), payload.feedback))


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
    attempt.feedback = payload.feedback
    attempt.nest = attempt.reason = attempt.last_error = None


# Nested loops


def has_loop(ctx: NodeContext, payload: object) -> bool:
    return ctx.config.loop is not None


def loop_paused(ctx: NodeContext, payload: object) -> bool:
    nest = ctx.attempt.nest
    return nest is not None and nest.rest is not None and nest.rest.kind is StateKind.PAUSE


def loop_succeeded(ctx: NodeContext, payload: object) -> bool:
    return _loop_rest(ctx).kind is StateKind.SUCCESS


def time_left(ctx: NodeContext, payload: object) -> bool:
    return _watchdog_ms(ctx) > 0


@calls(NESTED)
def start_loop(ctx: NodeContext, payload: object) -> Nest:
    assert ctx.config.loop is not None
    ctx.attempt.nest = nest = Nest(ctx.config.loop.briefed(_request(ctx).brief))
    return nest


def keep_event(ctx: NodeContext, payload: Approve) -> None:
    ctx.attempt.event = payload.event


def resume_loop(ctx: NodeContext, payload: object) -> Send:
    assert ctx.attempt.nest is not None
    _begin_task(ctx)
    event, ctx.attempt.event = ctx.attempt.event, None
    return Send(ctx.attempt.nest.part, _approval(ctx) if event is None else event)


def _approval(ctx: NodeContext) -> object:
    has_judge = getattr(ctx.config.loop, "judge", None) is not None
    return ApproveTests() if has_judge and _loop_rest(ctx).status == "needs_review" else Resume()


@calls(SLEEP)
def watch_loop(ctx: NodeContext, payload: object) -> Call | None:
    return None if ctx.config.timeout_ms is None else Call(_watchdog_ms(ctx))


def _watchdog_ms(ctx: NodeContext) -> float:
    """In running time: a sleep's deadline passes while no process holds the run, but not this."""
    return (ctx.config.timeout_ms or 0) - (ctx.elapsed_ms - ctx.attempt.launched_at_ms)


def signal_answer(ctx: NodeContext, payload: Finished) -> Send:
    assert ctx.config.loop is not None
    return Send(ctx.config.id, Answer(ctx.config.loop.answer(payload.result)))


def signal_need_approval(ctx: NodeContext, payload: Finished) -> Send:
    return Send(ctx.config.id, NeedApproval(question=_loop_account(ctx, "paused")))


def signal_escalate(ctx: NodeContext, payload: Finished) -> Send:
    return Send(ctx.config.id, Escalate(_loop_account(ctx, "ended")))


def signal_timeout(ctx: NodeContext, payload: object) -> Send:
    ctx.attempt.nest = None
    return Send(ctx.config.id, TimedOut())


def _loop_rest(ctx: NodeContext) -> Rest:
    nest = ctx.attempt.nest
    assert nest is not None
    assert nest.rest is not None
    return nest.rest


def _loop_account(ctx: NodeContext, verb: str) -> str:
    rest = _loop_rest(ctx)
    return f"its loop {verb} as {rest.status}" + (f": {rest.reason}" if rest.reason else "")
