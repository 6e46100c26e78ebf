"""`loopchart goal`"""

from typing import Any

import click

from loopchart.actors.recipe import CheckSettings, Recipe
from loopchart.cli.commands import WholeNumber
from loopchart.cli.limit_options import limit_options
from loopchart.cli.loop_command import LoopCommand
from loopchart.cli.options import prompt_arguments, read_prompt, run_options, worktree_option
from loopchart.cli.recipe_options import (
    agent_options,
    agent_settings,
    check_options,
    check_settings,
    loop_settings,
)
from loopchart.machines.goal import GoalLoop, VerificationKind

stall_option = click.option(
    "--stall-limit",
    type=WholeNumber(),
    default=GoalLoop.example().stall_limit,
    show_default=True,
    help="Stop after this many iterations in a row with no progress; 0 never does.",
)


def goal_loop(objective: str, check: CheckSettings, stall_limit: int, **settings: Any) -> GoalLoop:
    return GoalLoop(
        objective,
        verification_kind=VerificationKind.MECHANICAL,
        judge=check.judge,
        stall_limit=stall_limit or None,
        **settings,
    )


@click.command(cls=LoopCommand)
@prompt_arguments
@agent_options
@check_options
@limit_options(GoalLoop)
@stall_option
@worktree_option
@run_options
def goal(stall_limit: int, **options: Any) -> tuple[GoalLoop, Recipe]:
    """Have an agent work until it says done and a check agrees.

    The agent's word alone never counts, and neither does a check that passes only with the agent's
    edits to the tests. A shell command says done by creating the file $LOOPCHART_DONE_FILE.
    """
    agent, check = agent_settings(options), check_settings(options)
    objective = read_prompt(options)
    loop = goal_loop(objective, check, stall_limit, **loop_settings(GoalLoop, options, agent))
    return loop, Recipe(agent=agent, check=check)
