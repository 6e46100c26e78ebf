"""A list of tickets as a workflow: one baseline, and then a goal in a worktree for each ticket."""

import os
from typing import Any

from loopchart.actors.graph import TICKETS
from loopchart.actors.recipe import JOB, AgentSettings, CheckSettings, Recipe
from loopchart.actors.secrets import Secrets
from loopchart.engine.errors import ConfigError
from loopchart.machines.goal import GoalLoop
from loopchart.machines.graph import Graph, Node
from loopchart.machines.turns.budget import DEFAULT_TIME_MS
from loopchart.workflow.loading import Workflow
from loopchart.workflow.tickets import read_tickets

BASELINE, TICKET = "baseline", "ticket"
DEFAULT_PARALLEL = 3
_TASK = (
    "Carry out the ticket that is given below as your item, and only that ticket. Other tickets "
    "are worked on elsewhere."
)


def load_backlog(
    path: str | os.PathLike[str],
    goal: GoalLoop,
    agent: AgentSettings,
    check: CheckSettings,
    **limits: Any,
) -> Workflow | None:
    """None if every ticket is ticked already.

    Args:
        goal: The loop for each ticket.
        **limits: Settings of `Graph`, which hold for all the tickets together.
    """
    found, secrets = read_tickets(path), Secrets()
    secrets.note_tokens("\n".join(each.text for each in found.tickets))
    hide = secrets.hide
    if not found.tickets:
        raise ConfigError(f"{os.fspath(path)} holds no ticket; write each as `- [ ] TEXT`")
    tickets = [
        {"id": hide(each.id), "title": hide(each.title), "text": hide(each.text)}
        for each in found.tickets
        if not each.done
    ]
    if not tickets:
        return None
    shared = f"\n\nThis holds for every ticket:\n\n{hide(found.prose)}" if found.prose else ""
    nodes = [
        Node(BASELINE, data={JOB: 0, TICKETS: tickets}, spends=False),
        Node(
            TICKET,
            _TASK + shared,
            [BASELINE],
            for_each=BASELINE,
            max_items=len(tickets),
            worktree=True,
            loop=goal,
            data={JOB: 1},
        ),
    ]
    limits = {"max_parallel": DEFAULT_PARALLEL, "max_time_ms": DEFAULT_TIME_MS} | limits
    jobs = Recipe(check=check), Recipe(agent=agent, check=check)
    return Workflow(
        Graph(nodes, hard_limits=True, **limits),
        Recipe(file=os.fspath(path), jobs=jobs, node_worktrees=True, is_backlog=True),
    )
