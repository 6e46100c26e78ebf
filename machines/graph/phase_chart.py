"""The phases of a graph, and the operator's commands.

Every command comes here first, and is refused with what to do instead unless it can be carried
out in full. Only the operator reopens a complete graph.
"""

from statemachine import State, StateMachine

from loopchart.engine import SLEEP, Call, Cancel, Ended, Send, calls
from loopchart.engine.errors import EventRefused, suggest
from loopchart.machines.graph import budget, edges, resets
from loopchart.machines.graph.commands import Approve, CancelNode, RejectNode, Retry, SendBack
from loopchart.machines.graph.nested_loops import approval, loop_paused
from loopchart.machines.graph.state import (
    UNFINISHED,
    GraphContext,
    GraphOutcome,
    NodeContext,
    NodeStatus,
    names_of,
)
from loopchart.machines.turns.values import Tell

Verdict = Approve | RejectNode | SendBack


def _known_node(ctx: GraphContext, node_id: str) -> NodeContext:
    if node_id not in ctx.nodes:
        raise EventRefused(f"the graph has no node {node_id!r}{suggest(node_id, ctx.plan.nodes)}")
    return ctx.nodes[node_id]


def awaits_verdict(ctx: GraphContext, payload: Verdict) -> None:
    node = _known_node(ctx, payload.node_id)
    if node.status is not NodeStatus.BLOCKED:
        waiting = f"; waiting for one: {names_of(ctx.blocked)}" if ctx.blocked else ""
        raise EventRefused(
            f"node {payload.node_id!r} is {node.status}, so it takes no verdict{waiting}"
        )
    if payload.task_id not in (None, node.attempt.task_id):
        raise EventRefused(
            f"the verdict is for task {payload.task_id!r}, but node {payload.node_id!r} now waits "
            f"with task {node.attempt.task_id!r}; review that one"
        )


def can_go_on(ctx: GraphContext, payload: Approve) -> None:
    node = ctx.nodes[payload.node_id]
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
    """An instruction that names no node is for the one that asks, or else the one at work."""
    if payload.node_id is not None:
        return _known_node(ctx, payload.node_id)
    found = _stopped_nodes(ctx) or [each.id for each in ctx.running.values() if each.config.spends]
    if len(found) != 1:
        raise EventRefused(f"name {f'one of {names_of(found)}' if found else 'a node'} to tell")
    return ctx.nodes[found[0]]


def has_listener(ctx: GraphContext, payload: Tell) -> None:
    if why := _why_deaf(node := _listener(ctx, payload), payload):
        raise EventRefused(f"node {node.id!r} {why}")


def _why_deaf(node: NodeContext, payload: Tell) -> str | None:
    config, status, nest = node.config, node.status, node.attempt.nest
    if status not in UNFINISHED:
        return f"has finished already, as {status}; retry it with a modified prompt"
    if status is NodeStatus.BLOCKED and not node.is_stopped:
        return "waits for a verdict; approve it, or send it back with feedback"
    if config.for_each is not None:
        return "only hands out items; name one of those"
    if not config.spends:
        return "has no agent"
    if nest is None or not (status is NodeStatus.RUNNING or loop_paused(node, payload)):
        return None
    if status is NodeStatus.READY:
        return "is about to go on; tell it once it runs"
    if status is NodeStatus.RUNNING:  # in any state, since the graph cannot see which it is in
        states = nest.machine.compiled.table.states.values()
        is_heard = all("tell" in s.transitions or s.resting or s.may_move_on for s in states)
    else:
        is_heard = nest.state is not None and "tell" in nest.state.transitions
    return None if is_heard else "is in a loop that takes no instructions"


def scope_is_quiet(ctx: GraphContext, payload: Retry) -> None:
    target = _known_node(ctx, payload.node_id)
    if (parent := target.declared) is not target and (parent.attempt.lost or not target.is_listed):
        raise EventRefused(
            f"{payload.node_id!r} is not among the items that node {parent.id!r} has now; "
            "retry that node"
        )
    scope = resets.scope_of(ctx, [target])
    obstacles = [
        f"{node.id!r} is {node.status} (cancel it, or wait for it to end)"
        if node.status is not NodeStatus.BLOCKED
        else f"{node.id!r} is blocked (approve, reject or cancel it)"
        for node in resets.in_flight(scope.downstream)
    ]
    if obstacles:
        raise EventRefused(f"node {payload.node_id!r} cannot be retried: {'; '.join(obstacles)}")


def dispatch_now(ctx: GraphContext, payload: Retry) -> bool:
    return payload.dispatch


def admits_refused(ctx: GraphContext, payload: object) -> bool:
    return bool(ctx.refused) and budget.graph_refusal(ctx, ctx.spent.unknown_turns) is None


def _stopped_nodes(ctx: GraphContext) -> list[str]:
    return [node.id for node in ctx.blocked.values() if node.is_stopped]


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
    ctx.undecided = [node for node in ctx.nodes.values() if not node.unresolved]


def tell_node(ctx: GraphContext, payload: Verdict | CancelNode) -> Send:
    return Send(payload.node_id, payload)


def tell_agent(ctx: GraphContext, payload: Tell) -> Send:
    return Send(_listener(ctx, payload).id, payload)


def cancel_all(ctx: GraphContext, payload: Cancel) -> None:
    reopen(ctx)
    node_ids = [node.id for node in ctx.nodes.values() if node.status in UNFINISHED]
    ctx.orders.append((each, CancelNode(each, payload.reason)) for each in node_ids)


def reset_scope(ctx: GraphContext, payload: Retry) -> None:
    reopen(ctx)
    ctx.orders.append(resets.retry(ctx.nodes[payload.node_id], payload.modify_prompt))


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
    return [Send(node_id, Approve(node_id)) for node_id in _stopped_nodes(ctx)]


def reopen(ctx: GraphContext, payload: object = None) -> None:
    ctx.outcome = ctx.reason = None


def end_failed(ctx: GraphContext, payload: object) -> None:
    cause = edges.standing_failure(ctx)
    assert cause is not None
    ctx.outcome, ctx.reason = GraphOutcome.FAILED, cause.reason


def end_cancelled(ctx: GraphContext, payload: object) -> None:
    ctx.outcome = GraphOutcome.CANCELLED
    ctx.reason = f"the operator cancelled {names_of(ctx.cancelled)}"


def end_succeeded(ctx: GraphContext, payload: object) -> None:
    ctx.outcome = GraphOutcome.SUCCEEDED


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
