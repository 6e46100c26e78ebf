"""Starts part of a graph afresh, for a manual retry, a revision or a raised budget.

The work is in proportion to the nodes that are reset and the edges that leave them.
"""

from collections.abc import Iterable
from typing import NamedTuple

from loopchart.machines.graph import edges
from loopchart.machines.graph.commands import Force, Reset, Superseded
from loopchart.machines.graph.state import GraphContext, Messages, NodeContext, NodeStatus


class Scope(NamedTuple):
    """Some nodes and all that come after them; and the losers that those will need again."""

    downstream: list[NodeContext]
    reopened: list[NodeContext]

    @property
    def nodes(self) -> list[NodeContext]:
        return self.downstream + self.reopened


def scope_of(graph: GraphContext, targets: list[NodeContext]) -> Scope:
    downstream, seen = targets.copy(), {target.number for target in targets}
    for node in downstream:
        for edge in graph.plan.outputs[node.number]:
            if (after := graph.target_of(edge)).number not in seen:
                seen.add(after.number)
                downstream.append(after)
    # A join that ended without holding may have had its other inputs cancelled for it.
    unserved, reopened = downstream[len(targets) :], []
    for node in unserved:
        if node.attempt.let_go and not edges.holds(node):
            for loser in map(graph.source_of, node.attempt.let_go):
                if loser.attempt.lost and loser.number not in seen:
                    seen.add(loser.number)
                    reopened.append(loser)
                    unserved.append(loser)
    return Scope(downstream, reopened)


def in_flight(nodes: Iterable[NodeContext]) -> list[NodeContext]:
    return [
        node
        for node in nodes
        if node.status is NodeStatus.RUNNING or node.status is NodeStatus.BLOCKED
    ]


def retry(target: NodeContext, instruction: str | None) -> Messages:
    scope = scope_of(target.graph, [target])
    for node in scope.nodes:
        node.retries_used = node.revisions_used = 0
        node.last_feedback, node.written_off = None, node.spent.unknown_turns
    target.retry_count += 1
    block = f"{(instruction or '').strip()}\n\n"
    if block.strip() and not target.prompt.startswith(block):
        target.prompt = block + target.prompt
    yield from _reset(target.graph, scope)
    yield target.config.id, Force()


def revise(ancestor: NodeContext, feedback: str) -> Messages:
    graph = ancestor.graph
    scope = scope_of(graph, [ancestor])
    had_run = ancestor.attempt.task_id is not None
    for node in scope.downstream:
        node.traversal_count += node.attempt.task_id is not None
    yield from _supersede_and_reset(graph, scope)
    ancestor.attempt.feedback = feedback
    if had_run:
        yield ancestor.config.id, Force()
    else:  # the reviewer was reached by another way, so this one still needs its inputs
        graph.undecided.append(ancestor)


def readmit(graph: GraphContext) -> Messages:
    """Give the nodes that the graph's budget refused their turn, under a raised one."""
    refused = [graph.nodes[number] for number in graph.refused]
    scope, plan = scope_of(graph, refused), graph.plan
    later = {plan.targets[edge] for node in scope.downstream for edge in plan.outputs[node.number]}
    first = [(node, node.attempt.feedback) for node in refused if node.number not in later]
    yield from _supersede_and_reset(graph, scope)
    for node, feedback in first:
        node.attempt.feedback = feedback
        yield node.config.id, Force()


def _supersede_and_reset(graph: GraphContext, scope: Scope) -> Messages:
    for node in scope.downstream:
        if node.status in (NodeStatus.READY, NodeStatus.RUNNING, NodeStatus.BLOCKED):
            yield node.config.id, Superseded()
    yield from _reset(graph, scope)


def _reset(graph: GraphContext, scope: Scope) -> Messages:
    """A node after a target waits to hear from the new run, even if its kept inputs would do."""
    nodes = scope.nodes
    task_ids = (node.attempt.task_id for node in nodes)
    graph.history.superseded_task_ids = tuple(filter(None, task_ids))
    for node in nodes:
        yield node.config.id, Reset()
    graph.undecided += scope.reopened
