"""What the prover is told about a graph."""

from collections.abc import Iterator

from loopchart.engine import Cancel, Extend, Step
from loopchart.engine.prover import Declaration, Invariant
from loopchart.machines.graph.commands import Approve, CancelNode, RejectNode, Retry, SendBack
from loopchart.machines.graph.config import GraphConfig
from loopchart.machines.graph.state import (
    AT_WORK,
    UNFINISHED,
    Attempt,
    Cause,
    GraphContext,
    NodeContext,
    NodeStatus,
)
from loopchart.machines.turns import proof as turn
from loopchart.machines.turns.values import Tell

_MOST_NODES_EXPLORED = 6
_MOST_RETRIES_EXPLORED = 3
_MOST_STATES_EXPLORED = 4_000


def _has_budget(graph: GraphConfig, *names: str) -> bool:
    return any(getattr(each, name) is not None for each in (graph, *graph.nodes) for name in names)


def can_be_explored(graph: GraphConfig) -> bool:
    items = sum(node.max_items for node in graph.nodes if node.for_each is not None)
    if len(graph.nodes) + items > _MOST_NODES_EXPLORED:
        return False
    policies = [getattr(node.loop or node, "turn_policy", None) for node in graph.nodes]
    if any(each and each.max_retries > _MOST_RETRIES_EXPLORED for each in policies):
        return False  # the retries of one node would be multiplied by those of the next
    side_by_side = graph.max_parallel > 1 and sum(not node.input_count for node in graph.nodes) > 1
    if side_by_side and (graph.max_tokens is not None or graph.max_cost_usd is not None):
        return False  # each share depends on all the others
    loops = [node.loop for node in graph.nodes if node.loop is not None]
    if loops and _has_budget(graph, "max_tokens", "max_cost_usd", "max_time_ms"):
        return False  # a loop's share of a budget could be anything
    # Only a loop's own proof can hold its time against its budget.
    return all(loop.declaration().time_budget_ms is None for loop in loops)


def declaration(graph: GraphConfig) -> Declaration:
    if not can_be_explored(graph):
        return Declaration(explore_up_to=0)
    policy = next((node.turn_policy for node in graph.nodes if node.turn_policy), None)
    is_watched = any(node.loop and node.timeout_ms for node in graph.nodes)
    on_time = "a loop's watchdog wakes on time; only an interruption makes it early"
    return Declaration(
        # Only commands decide on these, so finding them would start a long search again.
        reads={
            GraphContext: ["cancelled", "refused", "blocked"],
            NodeContext: ["released", "items"],
            Attempt: ["let_go", "nest", "cause", "waits_for"],
            Cause: ["node_id"],
        },
        ignores={
            GraphContext: ["written_off"],
            NodeContext: turn.ONLY_SHORTEN,
            Attempt: ["task_id", "signals"],
        },
        invariants=[
            Invariant("no node runs twice in one activation", _once, _launched, frozenset()),
            Invariant("no running or blocked node is reset by a retry", _resets_are_quiet),
            Invariant("no node is left behind, ready or unfinished", _no_deadlock),
        ],
        commands=_commands,
        max_commands=2 if len(graph.nodes) <= 2 else 1,
        explore_up_to=_MOST_STATES_EXPLORED,
        assumptions=[Invariant(on_time, _wakes_on_time)] * is_watched + turn.assumptions(policy),
    )


def _wakes_on_time(step: Step, _ctx: GraphContext, _memory: None) -> bool:
    return step.guard != "time_left"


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
