"""What the prover is told about a graph."""

from collections.abc import Iterator
from functools import partial
from typing import Any

from loopchart.engine import Call, Cancel, Extend, Step, Usage
from loopchart.engine.prover import Declaration, Invariant, Slow
from loopchart.engine.prover.declaration import View, nothing
from loopchart.machines.graph.commands import Approve, CancelNode, RejectNode, Retry, SendBack
from loopchart.machines.graph.config import GraphConfig
from loopchart.machines.graph.signals import Answer, Escalate, NeedApproval, ReviseNeeded
from loopchart.machines.graph.state import (
    UNFINISHED,
    Attempt,
    Cause,
    GraphContext,
    NodeContext,
    NodeStatus,
)

_UNORDERED = ("running", "blocked", "failures", "cancelled")
_MOST_NODES_EXPLORED = 6
_MOST_STATES_EXPLORED = 4_000


def _has_budget(graph: GraphConfig, *names: str) -> bool:
    return any(getattr(each, name) is not None for each in (graph, *graph.nodes) for name in names)


def can_be_explored(graph: GraphConfig) -> bool:
    tests = {each.name for each in graph.plan.on_condition.values()}
    # Results that pass and fail a test of the user's own cannot be made up.
    own_tests = tests - {"truthy"} or tests & {*graph.conditions, *graph.tests}
    if own_tests or len(graph.nodes) > _MOST_NODES_EXPLORED:
        return False
    loops = [node.loop for node in graph.nodes if node.loop is not None]
    # A loop's declared outcomes know nothing of the graph's conditions and budgets.
    if loops and (tests or _has_budget(graph, "max_tokens", "max_cost_usd", "max_time_ms")):
        return False
    # Only a loop's own proof can hold its time against its budget.
    return all(loop.declaration().time_budget_ms is None for loop in loops)


def declaration(graph: GraphConfig) -> Declaration:
    if not can_be_explored(graph):
        return Declaration(explore_up_to=0)
    reads: dict[type, list[str]] = {
        GraphContext: [
            *("edges", "unfinished", "executing", "frontier", "refused", "outcome"),
            *("dispatch_held", "orders", "undecided", "losers", "plan"),
        ],
        NodeContext: [
            *("number", "quorum", "attempt", "status", "released"),
            *("retries_used", "revisions_used", "last_feedback"),
        ],
        Attempt: ["unresolved", "fired", "failed", "let_go", "lost", "cause", "last_signal"],
        Cause: ["node_id"],
        Answer: ["result"],
        NeedApproval: ["result"],
        ReviseNeeded: ["feedback"],
        **{verdict: ["node_id", "task_id"] for verdict in (RejectNode, SendBack)},
        Approve: ["node_id", "task_id", "event"],
        CancelNode: ["node_id"],
        Retry: ["node_id", "dispatch"],
    }
    views: dict[type, dict[str, View]] = {
        GraphContext: {
            "nodes": nothing,  # each is a part, with a state of its own
            **{name: partial(_members, name) for name in _UNORDERED},
        },
        NodeContext: {"graph": nothing},
        Attempt: {
            "task_id": lambda attempt: attempt.task_id is None,
            "result": (lambda attempt: bool(attempt.result))
            if graph.plan.on_condition
            else nothing,
            "nest": _loop_rest,
            "event": nothing,
        },
    }
    # A sum decides only if there is a budget to hold it against.
    spends = _has_budget(graph, "max_tokens", "max_cost_usd")
    timed = _has_budget(graph, "max_time_ms")
    for decides, kind, names in (
        (spends, GraphContext, ["spent"]),
        (spends, NodeContext, ["spent"]),
        (timed, GraphContext, ["elapsed_ms"]),
        (timed, NodeContext, ["elapsed_ms", "time_ms"]),
        (timed, Attempt, ["launched_at_ms"]),
    ):
        if decides:
            reads[kind] += names
        else:
            views[kind].update(dict.fromkeys(names, nothing))
    assumptions = ["a worker uses none of a budget, or all of it"] if spends or timed else []
    if any(node.loop and node.timeout_ms for node in graph.nodes):
        assumptions.append("a loop's watchdog wakes on time; only an interruption makes it early")
    return Declaration(
        outcomes={"worker": _signals},
        reads=reads,
        views=views,
        carries={
            GraphContext: ["history"],
            NodeContext: ["prompt", "retry_count", "traversal_count"],
            Attempt: ["feedback"],
            Cancel: ["reason"],
            CancelNode: ["reason"],
        },
        invariants=[
            Invariant("no node runs twice in one activation", _once, _launched, frozenset()),
            Invariant("no running or blocked node is reset by a retry", _resets_are_quiet),
            Invariant("no node is left behind, ready or unfinished", _no_deadlock),
        ],
        commands=_commands,
        max_commands=2 if len(graph.nodes) <= 2 else 1,
        explore_up_to=_MOST_STATES_EXPLORED,
        assumptions=assumptions,
    )


def _members(name: str, graph: GraphContext) -> frozenset[int]:
    return frozenset(getattr(graph, name))


def _loop_rest(attempt: Attempt) -> object:
    nest = attempt.nest
    return nest and (nest.rest and nest.rest.kind, nest.resumable)


def _signals(ctx: NodeContext, _call: Call) -> list[object]:
    graph, node = ctx.graph, ctx.config
    is_tested = any(edge in graph.plan.on_condition for edge in graph.plan.outputs[ctx.number])
    results = ["work", ""] if is_tested else ["work"]
    signals: list[object] = [*map(Answer, results), *map(NeedApproval, results)]
    signals += [Escalate("failed"), ReviseNeeded("this")]
    if node.revises is not None:
        signals.append(ReviseNeeded("that"))
    budgets: list[tuple[Any, Any, int]] = [
        (graph.config, graph.spent, graph.elapsed_ms),
        (node, ctx.spent, ctx.time_ms),
    ]
    for limits, spent, used_ms in budgets:
        usages = []
        if limits.max_tokens is not None and spent.tokens < limits.max_tokens:
            usages.append(Usage(limits.max_tokens - spent.tokens, 0.0))
        if limits.max_cost_usd is not None and not (spent.cost_usd or spent.unpriced_tokens):
            usages += [Usage(0, limits.max_cost_usd), Usage(1, None)]
        for usage in usages:
            signals += [Answer("work", usage), Escalate("failed", usage)]
        if limits.max_time_ms is not None and (left_ms := limits.max_time_ms - used_ms) > 0:
            signals += [Slow(left_ms, Answer("work")), Slow(left_ms, Escalate("failed"))]
    return signals


def _commands(ctx: GraphContext, state: str) -> list[object]:
    commands: list[object] = [Cancel()]
    if state == "idle":
        return commands
    for node in ctx.config.nodes:
        name = node.id
        commands += [Approve(name), RejectNode(name), SendBack(name, "again"), CancelNode(name)]
        commands += [Retry(name), Retry(name, dispatch=False)]
    if not ctx.running or ctx.frontier or ctx.refused:
        limits = ((name, getattr(ctx.config, name)) for name in ctx.config.limits)
        commands += [
            Extend({name: limit + 1})
            for name, limit in limits
            if limit is not None and (name != "max_parallel" or limit < len(ctx.nodes))
        ]
    return commands


def _node_moves(step: Step) -> Iterator[tuple[str, str, str, str]]:
    """The part, event, source and target of each transition but the graph's own."""
    for part, taken in ((step.part, step.transition), *step.moves):
        if part is not None:
            yield part, taken.event, taken.source.name, taken.target.name


def _launches(step: Step, launched: frozenset[str]) -> tuple[frozenset[str], bool]:
    """The nodes that have run in their present activation, and whether one did so twice."""
    twice = False
    for node, event, source, target in _node_moves(step):
        if event == "launch" and target == NodeStatus.RUNNING:
            twice |= node in launched
            launched |= {node}
        elif event == "reset" or (
            target == NodeStatus.READY and source in (NodeStatus.RUNNING, NodeStatus.BLOCKED)
        ):
            launched -= {node}  # a reset, a retry or a person's word
    return launched, twice


def _launched(step: Step, _ctx: GraphContext, launched: frozenset[str]) -> frozenset[str]:
    return _launches(step, launched)[0]


def _once(step: Step, _ctx: GraphContext, launched: frozenset[str]) -> bool:
    asked = [call for call in step.calls if call.actor == "worker" and not call.part.nested]
    overlaps = any([each.actor for each in call.part.calls].count("worker") > 1 for call in asked)
    return not (overlaps or _launches(step, launched)[1])


def _resets_are_quiet(step: Step, _ctx: GraphContext, _memory: None) -> bool:
    """A revision or a raised budget may supersede a live node. An operator's retry may not."""
    forbidden = ("reset", "superseded") if type(step.payload) is Retry else ("reset",)
    return not any(
        event in forbidden and source in (NodeStatus.RUNNING, NodeStatus.BLOCKED)
        for _, event, source, _ in _node_moves(step)
    )


def _no_deadlock(step: Step, ctx: GraphContext, _memory: None) -> bool:
    """The search itself finds a graph that stops with nobody to wait for."""
    statuses = [node.status for node in ctx.nodes]
    if ctx.outcome is not None:
        return not any(status in UNFINISHED for status in statuses)
    is_held = type(step.payload) is Retry and not step.payload.dispatch
    return (
        is_held or not ctx.frontier or statuses.count(NodeStatus.RUNNING) >= ctx.config.max_parallel
    )
