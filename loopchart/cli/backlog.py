"""`loopchart backlog`"""

from typing import Any

import click

from loopchart.actors.recipe import Recipe
from loopchart.cli.goal import goal_loop, stall_option
from loopchart.cli.limit_options import limit_options, limits_given
from loopchart.cli.loop_command import LoopCommand
from loopchart.cli.options import COUNT, run_options
from loopchart.cli.recipe_options import (
    agent_options,
    agent_settings,
    check_options,
    check_settings,
)
from loopchart.cli.terminal import one_line, print_json, say
from loopchart.machines.goal import GoalLoop
from loopchart.machines.graph import Graph
from loopchart.workflow.backlog import DEFAULT_PARALLEL, load_backlog


@click.command(cls=LoopCommand)
@click.argument("file")
@agent_options
@check_options
@click.option(
    "--max-iterations",
    "turns",
    type=COUNT,
    default=GoalLoop.example().max_iterations,
    show_default=True,
    help="The most turns of the agent, for each ticket.",
)
@stall_option
@limit_options(Graph, max_parallel=DEFAULT_PARALLEL)
@run_options
def backlog(file: str, turns: int, stall_limit: int, **options: Any) -> tuple[Graph, Recipe] | None:
    """Work through a list of tickets, each on a branch of its own.

    FILE is a Markdown task list, a folder of Markdown tickets, a prd.json, or the JSON of
    `gh issue list`. Each open ticket gets a goal loop in a worktree, all under one budget.
    Your own files stay as they are until `loopchart merge`.
    """
    agent, check = agent_settings(options), check_settings(options)
    if options["max_cost"] is not None:
        agent.require_cost()
    goal = goal_loop("", check, stall_limit, max_iterations=turns, turn_policy=agent.turn_policy)
    workflow = load_backlog(file, goal, agent, check, **limits_given(Graph, options))
    if workflow is not None:
        return workflow.graph, workflow.recipe
    if options["as_json"]:
        print_json({"outcome": "succeeded", "tickets": []})
    else:
        say(f"nothing to do: every ticket in {one_line(file)} is ticked")
    return None
