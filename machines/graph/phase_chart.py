"""The phases of a graph, and the operator's commands.

Every command comes here first, and is refused with what to do instead unless it can be carried
out in full. Only the operator reopens a complete graph.
"""

from statemachine import State, StateMachine

from loopchart.engine import SLEEP, Call, Cancel, Ended, Send, calls
from loopchart.engine.errors import EventRefused, suggest
from loopchart.machines.graph import budget, edges, instructions, resets
from loopchart.machines.graph.commands import Approve, CancelNode, RejectNode, Retry, SendBack
from loopchart.machines.graph.nested_loops import approval, loop_paused
from loopchart.machines.graph.state import (
    UNFINISHED,
    GraphContext,
    GraphOutcome,
    NodeContext,
    NodeStatus,
)
from loopchart.machines.turns.values import Tell

Verdict = Approve | RejectNode | SendBack


def _known_node(ctx: GraphContext, node_id: str) -> NodeContext:
    if not ctx.has_node(node_id):
        raise EventRefused(f"the graph has no node {node_id!r}{suggest(node_id, ctx.plan.numbers)}")
    return ctx.node(node_id)


def awaits_verdict(ctx: GraphContext, payload: Verdict) -> None:
    node = _known_node(ctx, payload.node_id)
    if node.status is not NodeStatus.BLOCKED:
        waiting = f"; waiting for one: {ctx.names_of(ctx.blocked)}" if ctx.blocked else ""
        raise EventRefused(
            f"node {payload.node_id!r} is {node.status}, so it takes no verdict{waiting}"
        )
    if payload.task_id not in (None, node.attempt.task_id):
        raise EventRefused(
            f"the verdict is for task {payload.task_id!r}, but node {payload.node_id!r} now waits "
            f"with task {node.attempt.task_id!r}; review that one"
        )


def can_go_on(ctx: GraphContext, payload: Approve) -> None:
    node = ctx.node(payload.node_id)
    nest = node.attempt.nest
    if nest is None or not loop_paused(node, payload):
        if payload.event is not None:
            raise EventRefused(f"node {payload.node_id!r} has no paused loop to take the event")
        return
    try:
        nest.check(approval(node) if payload.event is None else payload.event)
    except EventRefused as refusal:
        raise EventRefused(
            f"the loop of node {payload.node_id!r} cannot go on from its pause: {refusal}. Give "
            "it one with Approve(..., event=), send the node back to start again, or reject it"
        ) from None


def is_unfinished(ctx: GraphContext, payload: CancelNode) -> None:
    node = _known_node(ctx, payload.node_id)
    if node.status not in UNFINISHED:
        raise EventRefused(f"node {payload.node_id!r} has finished already, as {node.status}")


def _listener(ctx: GraphContext, payload: Tell) -> NodeContext:
    if payload.node_id is None:
        return instructions.only_listener(ctx)
    return _known_node(ctx, payload.node_id)


def has_listener(ctx: GraphContext, payload: Tell) -> None:
    instructions.require_listening(_listener(ctx, payload), payload)


def scope_is_quiet(ctx: GraphContext, payload: Retry) -> None:
    target = _known_node(ctx, payload.node_id)
    if (parent := target.declared) is not target and (parent.attempt.lost or not target.is_listed):
        raise EventRefused(
            f"{payload.node_id!r} is not among the items that node {parent.config.id!r} has now; "
            "retry that node"
        )
    scope = resets.scope_of(ctx, [target])
    obstacles = [
        f"{node.config.id!r} is {node.status} (cancel it, or wait for it to end)"
        if node.status is not NodeStatus.BLOCKED
        else f"{node.config.id!r} is blocked (approve, reject or cancel it)"
        for node in resets.in_flight(scope.downstream)
    ]
    if obstacles:
        raise EventRefused(f"node {payload.node_id!r} cannot be retried: {'; '.join(obstacles)}")


def dispatch_now(ctx: GraphContext, payload: Retry) -> bool:
    return payload.dispatch


def admits_refused(ctx: GraphContext, payload: object) -> bool:
    return bool(ctx.refused) and budget.graph_refusal(ctx, ctx.spent.unknown_turns) is None


def _stopped_nodes(ctx: GraphContext) -> list[NodeContext]:
    blocked = [ctx.nodes[number] for number in ctx.blocked]
    return [node for node in blocked if node.is_stopped]


def has_stopped_nodes(ctx: GraphContext, payload: object) -> bool:
    return bool(_stopped_nodes(ctx))


def was_edited(ctx: GraphContext, payload: object) -> bool:
    return bool(ctx.edited)


def all_finished(ctx: GraphContext, payload: object) -> bool:
    return not ctx.unfinished


def failure_stands(ctx: GraphContext, payload: object) -> bool:
    return edges.standing_failure(ctx) is not None


def operator_cancelled(ctx: GraphContext, payload: object) -> bool:
    return bool(ctx.cancelled)


def begin(ctx: GraphContext, payload: object) -> None:
    reopen(ctx)
    ctx.undecided = [node for node in ctx.nodes if not node.attempt.unresolved]


def tell_node(ctx: GraphContext, payload: Verdict | CancelNode) -> Send:
    return Send(payload.node_id, payload)


def tell_agent(ctx: GraphContext, payload: Tell) -> Send:
    return Send(_listener(ctx, payload).config.id, payload)


def cancel_all(ctx: GraphContext, payload: Cancel) -> None:
    reopen(ctx)
    node_ids = [node.config.id for node in ctx.nodes if node.status in UNFINISHED]
    ctx.orders.append((each, CancelNode(each, payload.reason)) for each in node_ids)


def reset_scope(ctx: GraphContext, payload: Retry) -> None:
    reopen(ctx)
    ctx.orders.append(resets.retry(ctx.node(payload.node_id), payload.modify_prompt))


@calls(SLEEP)
def hold_dispatch(ctx: GraphContext, payload: Retry) -> Call:
    """The empty wait gives whoever drives the run next a step in which to launch."""
    ctx.dispatch_held = True
    return Call(0)


def readmit(ctx: GraphContext, payload: object) -> None:
    reopen(ctx)
    ctx.written_off = ctx.spent.unknown_turns
    ctx.orders.append(resets.readmit(ctx))


def restart_stopped_nodes(ctx: GraphContext, payload: object) -> list[Send]:
    return [Send(node.config.id, Approve(node.config.id)) for node in _stopped_nodes(ctx)]


def reopen(ctx: GraphContext, payload: object = None) -> None:
    ctx.executing, ctx.outcome, ctx.reason = True, None, None


def end_failed(ctx: GraphContext, payload: object) -> None:
    cause = edges.standing_failure(ctx)
    assert cause is not None
    _end(ctx, GraphOutcome.FAILED, cause.reason)


def end_cancelled(ctx: GraphContext, payload: object) -> None:
    _end(ctx, GraphOutcome.CANCELLED, f"the operator cancelled {ctx.names_of(ctx.cancelled)}")


def end_succeeded(ctx: GraphContext, payload: object) -> None:
    _end(ctx, GraphOutcome.SUCCEEDED, None)


def _end(ctx: GraphContext, outcome: GraphOutcome, reason: str | None) -> None:
    ctx.executing, ctx.outcome, ctx.reason = False, outcome, reason


class PhaseChart(StateMachine):
    idle = State(initial=True)
    executing = State()
    complete = Ended(final=False)

    start = idle.to(executing, on=begin)
    drained = (
        executing.to(complete, cond=[all_finished, failure_stands], on=end_failed)
        | executing.to(complete, cond=[all_finished, operator_cancelled], on=end_cancelled)
        | executing.to(complete, cond=all_finished, on=end_succeeded)
    )

    approve = executing.to(executing, validators=[awaits_verdict, can_go_on], on=tell_node)
    reject = executing.to(executing, validators=awaits_verdict, on=tell_node)
    send_back = executing.to(executing, validators=awaits_verdict, on=tell_node)
    cancel_node = executing.to(executing, validators=is_unfinished, on=tell_node)
    tell = executing.to(executing, validators=has_listener, on=tell_agent)
    cancel = executing.from_(idle, executing, on=cancel_all)

    retry = executing.from_(
        executing, complete, validators=scope_is_quiet, cond=dispatch_now, on=reset_scope
    ) | executing.from_(executing, complete, on=[reset_scope, hold_dispatch])
    resume = executing.to(
        executing, cond=has_stopped_nodes, on=restart_stopped_nodes
    ) | executing.from_(executing, complete, cond=was_edited, on=reopen)
    woke = executing.to(executing)
    extend = executing.from_(executing, complete, cond=admits_refused, on=readmit) | complete.to(
        complete
    )
