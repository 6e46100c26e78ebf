"""What the prover is told about a graph."""

from collections.abc import Iterator

from loopchart.engine import Brief, Cancel, Extend, Rest, Step
from loopchart.engine.prover import Declaration, Invariant
from loopchart.machines.graph import budget
from loopchart.machines.graph.bound import bound
from loopchart.machines.graph.commands import Approve, CancelNode, RejectNode, Retry, SendBack
from loopchart.machines.graph.config import GraphConfig
from loopchart.machines.graph.node import Node
from loopchart.machines.graph.signals import Request
from loopchart.machines.graph.state import (
    AT_WORK,
    GATE,
    NO_LIMIT,
    UNFINISHED,
    Attempt,
    Cause,
    GraphContext,
    NodeContext,
    NodeStatus,
)
from loopchart.machines.turns import proof as turn
from loopchart.machines.turns.values import Tell

_MOST_NODES_EXPLORED = 20
_MOST_STATES_EXPLORED = 40_000
_MOST_NODES_COMMANDED = 4


def _has_budget(config: GraphConfig | Node) -> bool:
    return budget.limits_of(config) != NO_LIMIT


def declaration(graph: GraphConfig) -> Declaration:
    size = sum(1 + (node.for_each is not None) * node.max_items for node in graph.nodes)
    if size > _MOST_NODES_EXPLORED:
        return Declaration(explore_up_to=0)
    policy = next((node.turn_policy for node in graph.nodes if node.turn_policy), None)
    has_loops = any(node.loop for node in graph.nodes)
    is_watched = any(node.loop and (node.timeout_ms or graph.hard_limits) for node in graph.nodes)
    on_time = "a loop's watchdog wakes on time; only an interruption makes it early"
    most = None if graph.max_time_ms is None else bound(graph)
    is_small = size <= _MOST_NODES_COMMANDED and not graph.hard_limits
    return Declaration(
        reads={
            GraphContext: [
                *("awaiting_share", "blocked", "cancelled", "dispatch_held", "edges", "executing"),
                *("failures", "frontier", "history", "losers", "nodes", "orders", "outcome"),
                *("plan", "refused", "retrying", "running", "undecided", "unfinished"),
                *("edited", "item_numbers"),
            ],
            NodeContext: [
                *("attempt", "graph", "index", "items", "number", "parent_number", "quorum"),
                *("released", "retries", "retries_used", "revisions_used", "status"),
                *("instructions", "undelivered", "unfinished_items"),
            ],
            Attempt: [
                *("cause", "failed", "fired", "is_merged", "is_open", "item_count", "last_signal"),
                *("let_go", "lost", "nest", "time_limit_ms", "unresolved", "waits_for"),
            ],
            Cause: ["node_id"],
            Rest: ["kind", "cause"],
        },
        ignores={
            GraphContext: ["written_off"],
            NodeContext: [*turn.ONLY_SHORTEN, "time_ms", "last_feedback"],
            Attempt: [
                *("task_id", "signals", "share", "spent_before_share"),
                *("launched_at_ms", "graph_ms_at_launch"),
            ],
        },
        forgets={
            NodeContext: ["retries"] * (not is_small and not any(n.revises for n in graph.nodes)),
            Attempt: ["nest", "waits_for", "time_limit_ms", "is_merged"],
        },
        # A budget may be spent at any step, and the shares that are out may be of any size.
        opaque=[
            *(
                Brief.around,
                Request._material,
                NodeContext.turn_prompt,
                budget._committed,
                budget.share_is_spent,
            ),
            *[budget.graph_refusal] * _has_budget(graph),
            *[budget._refusal] * any(map(_has_budget, graph.nodes)),
        ],
        invariants=[
            Invariant("no node runs twice in one activation", _once, _launched, frozenset()),
            Invariant("no running or blocked node is reset by a retry", _resets_are_quiet),
            Invariant("no node is left behind, ready or unfinished", _no_deadlock),
        ],
        commands=_commands if is_small else _approvals,
        max_commands=(2 if size <= 2 and not has_loops else 1)
        if is_small
        else max(1, sum(node.gate for node in graph.nodes)),
        time_budget_ms=most and most.time_ms,
        explore_up_to=_MOST_STATES_EXPLORED,
        assumptions=[Invariant(on_time, _wakes_on_time)] * is_watched + turn.assumptions(policy),
    )


def _wakes_on_time(step: Step, _ctx: GraphContext, _memory: None) -> bool:
    return step.guard != "time_left"


def _approvals(ctx: GraphContext, _state: str) -> list[object]:
    blocked = [ctx.nodes[number] for number in ctx.blocked]
    return [Approve(node.config.id) for node in blocked if node.attempt.waits_for == GATE]


def _commands(ctx: GraphContext, state: str) -> list[object]:
    commands: list[object] = [Cancel()]
    if state == "idle":
        return commands
    for node in ctx.nodes:
        name = node.config.id
        commands += [Approve(name), RejectNode(name), SendBack(name, "again"), CancelNode(name)]
        commands += [Retry(name), Retry(name, dispatch=False)]
        commands += [Tell("go on", name), Tell("stop that", name, now=True)]
    if not ctx.running or ctx.frontier or ctx.refused or ctx.config.hard_limits:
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
        is_held or not ctx.frontier or sum(map(statuses.count, AT_WORK)) >= ctx.config.max_parallel
    )
