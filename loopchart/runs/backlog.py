"""A backlog's tickets as plain data, for every view that lists them."""

from typing import Any

from attrs import field, frozen

from loopchart.actors.graph import TICKETS
from loopchart.actors.workspace.turn_recorder import WORKTREE_KEY
from loopchart.engine import Spend
from loopchart.engine.execution import Execution
from loopchart.engine.part import item_name
from loopchart.machines.graph import NodeStatus
from loopchart.machines.graph.state import AT_WORK, UNFINISHED, GraphContext, NodeContext
from loopchart.machines.judge.values import Evidence
from loopchart.machines.turns.rules import QUESTION, STALLED
from loopchart.runs.branches import ending_of, finished_merges, is_merged
from loopchart.runs.choices import Choice, ChoiceKind
from loopchart.runs.stored_run import StoredRun
from loopchart.workflow.backlog import BASELINE, TICKET


@frozen
class TicketRow:
    """One ticket of a backlog.

    Attributes:
        id, title: As its file has them.
        node: What commands call it, such as `ticket[3]`.
        ending: One word: `achieved`, `question`, `max_iterations`, `running` and so on.
        reason: The question that it asks, or why it waits or has failed.
        evidence: What the check has shown, once it is achieved.
        branch: None until it has one, and again once it is merged.
        lines_added, lines_removed: None until it is achieved.
    """

    id: str
    title: str
    node: str
    ending: str = "not started"
    reason: str | None = None
    evidence: Evidence | None = None
    branch: str | None = None
    lines_added: int | None = None
    lines_removed: int | None = None
    spent: Spend = field(factory=Spend)
    merged: bool = False
    next_command: str | None = None


def ticket_rows(stored: StoredRun, run: Execution[Any], *, is_live: bool) -> list[TicketRow]:
    """In the order of the file. There are none unless the run is a backlog."""
    if (kept := stored.worktree) is None or not stored.recipe().is_backlog:
        return []
    graph = run.root.context
    assert isinstance(graph, GraphContext)
    rows, merges, name = [], finished_merges(stored), stored.name
    for index, ticket in enumerate(graph.nodes[BASELINE].config.data[TICKETS]):
        names = ticket["id"], ticket["title"], (node_id := item_name(TICKET, index))
        if node_id not in graph.nodes:
            rows.append(TicketRow(*names))
            continue
        node, tree = graph.nodes[node_id], kept.tree.of_node(node_id)
        nest, merged = node.attempt.nest, is_merged(tree, merges)
        choice = None if stored.lost_worktree else _next_choice(node)
        saved = node.saved if node.status is NodeStatus.COMPLETED else None
        rows.append(
            TicketRow(
                *names,
                ending="interrupted" if node.status in AT_WORK and not is_live else ending_of(node),
                reason=node.attempt.reason,
                evidence=nest.context.evidence if saved and nest else None,
                branch=tree.branch if WORKTREE_KEY + node_id in run.memos and not merged else None,
                lines_added=saved.lines_added if saved else None,
                lines_removed=saved.lines_removed if saved else None,
                spent=node.spent,
                merged=merged,
                next_command=choice.command(name) if choice and not merged else None,
            )
        )
    return rows


def _next_choice(node: NodeContext) -> Choice | None:
    """None for one that goes on by itself, or once the run's budget is raised."""
    if node.status is NodeStatus.COMPLETED:
        return Choice(ChoiceKind.MERGE)
    if node.status is not NodeStatus.BLOCKED:
        goes_on = node.status in UNFINISHED or node.id in node.graph.refused
        return None if goes_on else Choice(ChoiceKind.RETRY, node.config.id)
    if node.attempt.waits_for in (QUESTION, STALLED):
        return Choice(ChoiceKind.TELL, node.config.id)
    return Choice(ChoiceKind.APPROVE, node.config.id, node.attempt.task_id)
