"""Starts part of a graph afresh, for a manual retry, a revision, a raised budget or an edit.

The work is in proportion to the nodes that are reset and the edges that leave them.
"""

from collections.abc import Iterable
from typing import NamedTuple

from attrs import evolve

from loopchart.machines.graph import edges
from loopchart.machines.graph.commands import Force, ItemReset, Reset, Superseded
from loopchart.machines.graph.signals import Feedback
from loopchart.machines.graph.state import (
    AT_WORK,
    LIVE,
    GraphContext,
    Messages,
    NodeContext,
    NodeStatus,
)


class Scope(NamedTuple):
    """What starts afresh.

    Attributes:
        downstream: Some nodes, all that come after them, and the items of all these.
        reopened: The losers that those will need again.
        waiting_again: The finished nodes that are not reset, though an item of theirs is.
    """

    downstream: list[NodeContext]
    reopened: list[NodeContext]
    waiting_again: list[NodeContext]

    @property
    def nodes(self) -> list[NodeContext]:
        return self.downstream + self.reopened


def scope_of(graph: GraphContext, targets: list[NodeContext]) -> Scope:
    downstream, seen = targets.copy(), {target.id for target in targets}
    parents = {each.parent.id: each.parent for each in targets if each.parent is not None}
    finished = [each for each in parents.values() if each.status is not NodeStatus.FANNED_OUT]

    def reach(nodes: list[NodeContext], found: list[NodeContext]) -> None:
        for node in nodes:
            if node.id not in seen:
                seen.add(node.id)
                found.append(node)

    for parent in finished:
        reach(_successors(parent), downstream)
    for node in downstream:
        reach([*node.items, *_successors(node)], downstream)
    # A join that ended without holding may have had its other inputs cancelled for it.
    unserved = downstream[len(targets) :]
    for node in unserved:
        if not edges.holds(node):
            sources = [graph.nodes[edge.source] for edge in node.attempt.let_go]
            reach([each for each in sources if each.attempt.lost], unserved)
    reopened = unserved[len(downstream) - len(targets) :]
    return Scope(downstream, reopened, [each for each in finished if each.id not in seen])


def _successors(node: NodeContext) -> list[NodeContext]:
    return [node.graph.nodes[edge.target] for edge in node.outputs]


def in_flight(nodes: Iterable[NodeContext]) -> list[NodeContext]:
    return [
        node for node in nodes if node.status in (*AT_WORK, NodeStatus.SAVING, NodeStatus.BLOCKED)
    ]


def retry(target: NodeContext, instruction: str | None) -> Messages:
    scope = scope_of(target.graph, [target])
    for node in scope.nodes:
        node.retries_used = node.revisions_used = 0
        node.told_of_dispute = False
        node.last_feedback, node.written_off = None, node.spent.unknown_turns
    target.retry_count += 1
    block = f"{(instruction or '').strip()}\n\n"
    if block.strip() and not target.prompt.startswith(block):
        target.prompt = block + target.prompt
    yield from _reset(target.graph, scope)
    if target.id not in target.graph.edited:  # or else it waits for its new inputs
        yield target.id, Force()


def revise(ancestor: NodeContext, feedback: Feedback) -> Messages:
    graph = ancestor.graph
    scope = scope_of(graph, [ancestor])
    had_run = ancestor.attempt.task_id is not None
    for node in scope.downstream:
        node.traversal_count += node.attempt.task_id is not None
    yield from _supersede_and_reset(graph, scope)
    ancestor.attempt.feedback = feedback
    if had_run:
        yield ancestor.id, Force()
    else:  # the reviewer was reached by another way, so this one still needs its inputs
        graph.undecided.append(ancestor)


def readmit(graph: GraphContext) -> Messages:
    """Give the nodes that the graph's budget refused their turn, under a raised one."""
    refused = list(graph.refused.values())
    scope = scope_of(graph, refused)
    sources = (*scope.downstream, *scope.waiting_again)
    later = {edge.target for node in sources for edge in node.outputs}
    later |= {item.id for node in scope.downstream for item in node.items}
    first = [(node, node.attempt) for node in refused if node.id not in later]
    for node, stopped in first:
        if stopped.keeps_loop:  # which holds what it was told, so the reset need not pass that on
            node.attempt = evolve(stopped, nest=None, event=None)
    yield from _supersede_and_reset(graph, scope)
    for node, stopped in first:  # what it has done, in its worktree and its loop, is paid for
        attempt = node.attempt
        attempt.feedback, attempt.last_error = stopped.feedback, stopped.last_error
        attempt.is_open, attempt.stopped_loop = stopped.is_open, stopped.stopped_loop
        if stopped.keeps_loop:
            attempt.nest, attempt.event = stopped.nest, stopped.event
            attempt.is_merged = stopped.is_merged
        yield node.id, Force()


def edited_scope(graph: GraphContext) -> Scope:
    return scope_of(graph, [graph.nodes[each] for each in graph.edited if each in graph.nodes])


def after_edit(graph: GraphContext) -> Messages:
    scope = edited_scope(graph)
    graph.edited = {}
    yield from _supersede_and_reset(graph, scope)
    graph.undecided += scope.downstream


def _supersede_and_reset(graph: GraphContext, scope: Scope) -> Messages:
    for node in scope.downstream:
        if node.status in LIVE:
            yield node.id, Superseded()
    yield from _reset(graph, scope)


def _reset(graph: GraphContext, scope: Scope) -> Messages:
    """A node after a target waits to hear from the new run, even if its kept inputs would do."""
    nodes = scope.nodes
    task_ids = (node.attempt.task_id for node in nodes)
    graph.history.superseded_task_ids = tuple(filter(None, task_ids))
    for node in scope.waiting_again:
        yield node.id, ItemReset()
    for node in nodes:
        yield node.id, Reset()
    graph.undecided += scope.reopened
    graph.undecided += [node for node in nodes if node.parent is not None]
