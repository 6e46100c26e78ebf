"""`loopchart auto`"""

from typing import Any

import click

from loopchart.actors.recipe import Recipe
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
from loopchart.machines.auto import AutoLoop


@click.command(cls=LoopCommand)
@prompt_arguments
@agent_options
@check_options
@limit_options(AutoLoop)
@worktree_option
@run_options
def auto(**options: Any) -> tuple[AutoLoop, Recipe]:
    """Run an agent, then a check, until the check passes.

    While the check fails, its output goes back to the agent with the prompt.
    """
    task = read_prompt(options)
    agent, check = agent_settings(options), check_settings(options)
    loop = AutoLoop(task, judge=check.judge, **loop_settings(AutoLoop, options, agent))
    return loop, Recipe(agent=agent, check=check)
