"""What the prover is told about a graph."""

from collections import defaultdict
from collections.abc import Iterator

from loopchart.engine import Brief, Cancel, Extend, Rest, Step
from loopchart.engine.prover import Declaration, Invariant
from loopchart.machines.graph import budget, shares
from loopchart.machines.graph.bound import bound
from loopchart.machines.graph.commands import Approve, CancelNode, RejectNode, Retry, SendBack
from loopchart.machines.graph.config import GraphConfig
from loopchart.machines.graph.signals import Request
from loopchart.machines.graph.state import (
    AT_WORK,
    GATE,
    UNFINISHED,
    Attempt,
    Cause,
    GraphContext,
    NodeContext,
    NodeStatus,
)
from loopchart.machines.turns import proof as turn
from loopchart.machines.turns.values import Tell

_MOST_NODES, _MOST_SIDE_BY_SIDE, _MOST_STATES = 16, 3, 40_000
"""Nodes that can run side by side multiply the states, and more so with retries or worktrees."""
_MOST_NODES_COMMANDED = 4
_KEEPS_TIME = "past its time budget, a run only saves its work or, with soft limits, ends a launch"
_ON_TIME = "a loop's watchdog wakes on time; only an interruption makes it early"
_DECIDING: dict[type, list[str]] = {
    GraphContext: [
        *("awaiting_share", "blocked", "cancelled", "dispatch_held", "edges", "edited"),
        *("failures", "frontier", "history", "losers", "nodes"),
        *("orders", "outcome", "plan", "refused", "retrying", "running", "undecided", "unfinished"),
    ],
    NodeContext: [
        *("attempt", "failed", "fired", "graph", "id", "index", "instructions", "items", "parent"),
        *("released", "retries", "retries_used", "revisions_used", "status"),
        *("undelivered", "unfinished_items", "unresolved"),
    ],
    Attempt: [
        *("cause", "event", "is_merged", "is_open", "item_count", "keeps_loop"),
        *("last_signal", "let_go", "lost", "nest", "time_limit_ms", "waits_for"),
    ],
    Cause: ["node_id"],
    Rest: ["kind", "cause"],
}
_IGNORED: dict[type, list[str]] = {
    GraphContext: ["written_off"],
    NodeContext: [*turn.ONLY_SHORTEN, "time_ms", "last_feedback", "told_of_dispute"],
    Attempt: [
        *("task_id", "signals", "share", "spent_before_share"),
        *("launched_at_ms", "waited_ms", "graph_ms_at_launch", "retry_at_ms"),
    ],
}


def _is_too_large(graph: GraphConfig) -> bool:
    if len(graph.nodes) > _MOST_NODES:
        return True
    plan, depths, widths = graph.plan, dict[str, int](), defaultdict[int, float](float)
    for node in map(plan.nodes.__getitem__, plan.order):
        before = (depths[edge.source] for edge in plan.inputs[node.id])
        depths[node.id] = depth = 1 + max(before, default=0)
        widths[depth] += node.most_items * (1.5 if node.turn_policy or node.worktree else 1)
    return max(widths.values()) > _MOST_SIDE_BY_SIDE


def _is_plain(graph: GraphConfig) -> bool:
    return (
        len(graph.nodes) <= _MOST_NODES_COMMANDED
        and not any(
            node.loop or node.turn_policy or node.worktree or node.for_each for node in graph.nodes
        )
        and not graph.has_budget
    )


def declaration(graph: GraphConfig, is_commanded: bool = False) -> Declaration:
    """A graph that is not sent every command is only taken through its gates."""
    if _is_too_large(graph):
        return Declaration(explore_up_to=0)
    nodes = graph.nodes
    policy = next((node.turn_policy for node in nodes if node.turn_policy), None)
    calls_an_agent = any(node.spends and not node.loop for node in nodes)
    is_watched = any(
        node.loop and (graph.timeout_ms_of(node) or graph.hard_limits) for node in nodes
    )
    most = None if graph.max_time_ms is None else bound(graph)
    is_commanded = is_commanded or len(nodes) == 1 or _is_plain(graph)
    commands = 1 + (len(nodes) <= 2 and not any(node.loop for node in nodes))
    can_be_reset = is_commanded or any(node.revises for node in nodes)
    # Where these decide nothing, they would only multiply the states.
    sometimes_read = ["feedback"] * graph.has_worktrees
    sometimes_read += ["result"] * any(node.for_each or node.on_condition for node in nodes)
    return Declaration(
        reads=_DECIDING | {Attempt: [*_DECIDING[Attempt], *sometimes_read]},
        ignores=_IGNORED,
        forgets={
            NodeContext: [] if can_be_reset else ["retries"],
            Attempt: ["time_limit_ms", "is_merged", *([] if can_be_reset else ["nest"])],
        },
        # Prompts decide nothing, a budget may be spent at any step, and a share may be of any size.
        opaque=[
            *(Brief.around, Request._material, NodeContext.turn_prompt),
            *(shares._committed, shares.share_is_spent),
            *(budget._refusal, budget._leeway),
        ],
        invariants=[
            Invariant("no node runs twice in one activation", _once, _launched, frozenset()),
            Invariant("no running or blocked node is reset by a retry", _resets_are_quiet),
            Invariant("no node is left behind, ready or unfinished", _no_deadlock),
        ],
        commands=_commands if is_commanded else _approvals,
        max_commands=commands if is_commanded else max(1, sum(node.gate for node in nodes)),
        time_budget_ms=most and most.time_ms,
        explore_up_to=_MOST_STATES,
        assumptions=[
            *[Invariant(_ON_TIME, _wakes_on_time)] * is_watched,
            *[_KEEPS_TIME] * (most is not None),
            *turn.assumptions(policy) * calls_an_agent,
        ],
    )


def _wakes_on_time(step: Step, _ctx: GraphContext, _memory: None) -> bool:
    return step.guard != "time_left"


def _approvals(ctx: GraphContext, _state: str) -> list[object]:
    return [Approve(node.id) for node in ctx.blocked.values() if node.attempt.waits_for == GATE]


def _commands(ctx: GraphContext, state: str) -> list[object]:
    commands: list[object] = [Cancel()]
    if state == "idle":
        return commands
    for name in ctx.nodes:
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
    statuses = [node.status for node in ctx.nodes.values()]
    if ctx.outcome is not None:
        return not any(status in UNFINISHED for status in statuses)
    is_held = type(step.payload) is Retry and not step.payload.dispatch
    return (
        is_held or not ctx.frontier or sum(map(statuses.count, AT_WORK)) >= ctx.config.max_parallel
    )
