"""Says whose turn it is, by two tables of rules.

A rule only sends an event. The chart that takes it decides what becomes of the node, and `legend`
reads both, so the drawn table is the one that runs.
"""

from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

from loopchart.engine import Call, Legend, Woke
from loopchart.engine.table import Table, Transition
from loopchart.machines.graph import budget, edges, resets, shares
from loopchart.machines.graph.commands import (
    Drained,
    InputsResolved,
    ItemsFinished,
    Launch,
    Unneeded,
)
from loopchart.machines.graph.signals import Escalate
from loopchart.machines.graph.state import GraphContext, Messages, NodeContext, NodeStatus
from loopchart.machines.turns.values import TurnFailed, TurnFault

_ALL_HELD = "other nodes hold what is left of the budget"


class CallRule(NamedTuple):
    """Meets a call that a node's loop has asked for, before it is made."""

    condition: str
    outcome: str
    applies: Callable[[NodeContext, Call], object]
    message: Callable[[NodeContext, Call], tuple[str | None, object]]


class NodeRule(NamedTuple):
    """`cases` has, for each event that it sends, when it does so, and to a node in which status."""

    is_due: Callable[[GraphContext], object]
    messages: Callable[[GraphContext], Messages]
    cases: dict[str, tuple[str, NodeStatus]]


def _wake_watchdog(node: NodeContext, call: Call) -> tuple[str, Woke]:
    return node.id, Woke()


def _stop_loop(node: NodeContext, call: Call) -> tuple[str, Escalate]:
    why = budget.call_refusal(node, call) or _ALL_HELD
    return node.id, Escalate(f"its loop was stopped, because {why}")


def _put_off_turn(node: NodeContext, call: Call) -> tuple[str, TurnFailed]:
    return call.part.name, TurnFailed(TurnFault.RATE_LIMIT, _ALL_HELD)


def _decide(graph: GraphContext) -> Messages:
    batch, graph.undecided = graph.undecided, []
    for node in batch:
        if node.status is NodeStatus.PENDING and edges.is_decided(node):
            yield node.id, InputsResolved()
        elif node.status is NodeStatus.FANNED_OUT and not node.unfinished_items:
            yield node.id, ItemsFinished()


def _drop_loser(graph: GraphContext) -> Messages:
    if edges.has_lost(node := graph.losers.pop()):
        yield node.id, Unneeded()


def _can_launch(graph: GraphContext) -> object:
    has_slot = graph.frontier and len(graph.running) < graph.config.max_parallel
    return has_slot and not graph.dispatch_held


CALL_RULES = (
    CallRule("its time is up", "is stopped, as during a call", budget.is_time_up, _wake_watchdog),
    CallRule("a budget is spent", "escalates", budget.call_refusal, _stop_loop),
    CallRule(_ALL_HELD, "waits, as at a rate limit", shares.turn_must_wait, _put_off_turn),
    CallRule("likewise, with no turn policy", "escalates", shares.lacks_share, _stop_loop),
)
"""The first that applies is followed. If none does, the call is made."""

NODE_RULES = (
    NodeRule(
        lambda graph: graph.orders,
        lambda graph: graph.orders.pop(),
        {
            "superseded": ("it is live, and is about to be reset", NodeStatus.RUNNING),
            "item_reset": ("one of its items is to run again", NodeStatus.COMPLETED),
            "reset": ("it or an earlier node is to run again", NodeStatus.COMPLETED),
            "force": ("it is the first of those to run again", NodeStatus.PENDING),
        },
    ),
    NodeRule(
        lambda graph: graph.edited and graph.outcome is None,
        resets.after_edit,
        {"reset": ("an edit has rewired it or an earlier node", NodeStatus.SKIPPED)},
    ),
    NodeRule(
        lambda graph: graph.undecided,
        _decide,
        {
            "inputs_resolved": ("its join is decided", NodeStatus.PENDING),
            "items_finished": ("all its items have finished", NodeStatus.FANNED_OUT),
        },
    ),
    NodeRule(
        lambda graph: graph.losers,
        _drop_loser,
        {"unneeded": ("it has lost a race, and no node needs it", NodeStatus.RUNNING)},
    ),
    NodeRule(
        _can_launch,
        lambda graph: [(next(iter(graph.frontier)), Launch())],
        {"launch": ("it is first in line, and a slot is free", NodeStatus.READY)},
    ),
)
"""The first that is due is followed, until none is. So no step launches a node that it cancels."""


def follow_ups(graph: GraphContext, asked: Sequence[Call]) -> Messages:
    for call in tuple(asked):
        if call.part.nested and call in call.part.calls and not call.spec.is_check:
            yield from _meet_call(call.part.parent.context, call)
    while (rule := _first_due(graph)) is not None:
        yield from rule.messages(graph)
    graph.dispatch_held = False
    if graph.outcome is None and not graph.unfinished:
        yield None, Drained()


def _meet_call(node: NodeContext, call: Call) -> Messages:
    for rule in CALL_RULES:
        if rule.applies(node, call):
            yield rule.message(node, call)
            return
    shares.renew_share(node)


def _first_due(graph: GraphContext) -> NodeRule | None:
    for rule in NODE_RULES:
        if rule.is_due(graph):
            return rule
    return None


def legend(node_chart: Table) -> Legend:
    rows = [("its loop asks for a call", each.condition, each.outcome) for each in CALL_RULES]
    for rule in NODE_RULES:
        for event, (case, status) in rule.cases.items():
            choices = node_chart.states[status].transitions[event]
            rows += [(case, *words) for words in _in_words(choices)]
    shown = [
        ("" if at and case == rows[at - 1][0] else case, condition, outcome)
        for at, (case, condition, outcome) in enumerate(rows)
    ]
    title = "Scheduling: each step follows these rules from the top down, until none applies"
    return Legend(title, ("when", "and", "the node"), tuple(shown))


def _in_words(choices: Sequence[Transition]) -> Iterator[tuple[str, str]]:
    """A guard's docstring says what it asks. The last of several ways to one status covers all."""
    for at, choice in enumerate(choices, 1):
        if at == len(choices) or choices[at].target is not choice.target:
            asked = [guard.__doc__ or guard.__name__ for guard, _ in choice.guards]
            words = ", and ".join(each[0].lower() + each[1:].rstrip(".") for each in asked)
            verb = "stays" if choice.target is choice.source else "is"
            yield words or "otherwise" * (at > 1), f"{verb} {choice.target.name}"
