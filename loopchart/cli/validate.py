"""`loopchart validate`"""

import os
from typing import Any

import click
from attrs import evolve

from loopchart.actors.recipe import Recipe
from loopchart.actors.secrets import Secrets
from loopchart.cli.limit_options import limit_options
from loopchart.cli.loop_command import LoopCommand
from loopchart.cli.options import (
    COMMAND,
    prompt_arguments,
    read_named_file,
    read_prompt,
    run_options,
    worktree_option,
)
from loopchart.cli.recipe_options import (
    agent_options,
    agent_settings,
    loop_settings,
    seconds_option,
    split_arguments,
)
from loopchart.cli.terminal import one_line
from loopchart.engine.errors import ConfigError
from loopchart.machines.validator import (
    DEFAULT_SUBAGENT_TIMEOUT_MS,
    VALIDATOR_RETRIES_AUDIT_FILE,
    ValidatorLoop,
)
from loopchart.runs.store import current_folder
from loopchart.workflow.criteria_file import parse_criteria


@click.command(cls=LoopCommand)
@prompt_arguments
@click.option(
    "--criteria",
    required=True,
    metavar="FILE",
    help="The acceptance criteria: Markdown, one to a line, Gherkin or prd.json.",
)
@agent_options
@click.option(
    "--validator",
    required=True,
    type=COMMAND,
    metavar="AGENT",
    help="The agent that judges, each time in a new conversation.",
)
@click.option("--validator-model", metavar="NAME", help="The validator's model.")
@click.option("--validator-args", metavar="ARGS", default="", help="More arguments for it.")
@click.option(
    "--validator-prices",
    metavar="IN,OUT",
    help="Its prices.  [default: --prices, if it is the worker's agent and model]",
)
@seconds_option("--validator-timeout", DEFAULT_SUBAGENT_TIMEOUT_MS / 1000, "For one validation.")
@click.option("--downgrade-model", metavar="NAME", help="Its model after running out of memory.")
@click.option("--suppress-audit", is_flag=True, help=f"Write no {VALIDATOR_RETRIES_AUDIT_FILE}.")
@limit_options(ValidatorLoop)
@worktree_option
@run_options
def validate(**options: Any) -> tuple[ValidatorLoop, Recipe]:
    """Have one agent work and another judge it against criteria.

    The worker (--agent) does PROMPT, and gets the findings of each rejection. Without a prompt,
    the work that is already there is judged first.
    """
    hide = Secrets().hide
    given = options["prompt"] is not None or options["prompt_file"] is not None
    task = read_prompt(options) if given else None
    written = hide(read_named_file(options["criteria"], "the criteria"))
    try:
        criteria = parse_criteria(written)
    except ConfigError as error:
        raise ConfigError(f"{options['criteria']}: {error}") from None
    worker = agent_settings(options)
    alike = (options["validator"], options["validator_model"]) == (worker.name, worker.model)
    validator = evolve(
        worker,
        name=options["validator"],
        model=options["validator_model"],
        args=split_arguments("--validator-args", options["validator_args"]),
        prices=options["validator_prices"] or (worker.prices if alike else None),
        timeout=options["validator_timeout"],
        fallback=None,
    )
    loop = ValidatorLoop(
        one_line(task or hide(options["criteria"])),
        project_root=current_folder(),
        suppress_audit=options["suppress_audit"],
        subagent_timeout_ms=round(validator.timeout * 1000),
        worker_timeout_ms=worker.deadline_ms,
        first_turn=task is not None and bool(criteria.items),
        **loop_settings(ValidatorLoop, options, worker, validator),
    )
    return loop, Recipe(
        agent=worker,
        validator=validator,
        criteria=criteria,
        criteria_file=options["criteria"] if os.path.isfile(options["criteria"]) else None,
        task=task,
        downgrade_model=options["downgrade_model"],
    )
