"""`loopchart resume`"""

from typing import Any

import click

from loopchart.catalog import machine_finder
from loopchart.cli.commands import WholeNumber
from loopchart.cli.driving import continue_run
from loopchart.cli.exit_codes import ExitCode
from loopchart.cli.limit_options import limit_options, limits_given
from loopchart.cli.options import (
    COMMAND,
    detach_option,
    json_option,
    notify_option,
    reload_option,
    yes_option,
)
from loopchart.cli.recipe_options import split_arguments
from loopchart.engine import Extend
from loopchart.engine.session import DEFAULT_MAX_REPEATS
from loopchart.runs.limits import LIMIT_FIELDS
from loopchart.runs.mending import Mend
from loopchart.runs.stored_run import StoredRun


@click.command()
@click.argument("run")
@limit_options()
@click.option(
    "--max-repeats",
    type=WholeNumber(),
    default=DEFAULT_MAX_REPEATS,
    show_default=True,
    help="How often one interrupted call may be made again.",
)
@click.option(
    "--agent", type=COMMAND, metavar="AGENT", help="Another agent, for the rest of the run."
)
@click.option("--model", metavar="NAME", help="Another model for the agent.")
@click.option("--agent-args", metavar="ARGS", help="Other arguments for it, in one string.")
@click.option("--prices", metavar="IN,OUT", help="Its dollars per million tokens, or `reported`.")
@reload_option
@click.option("--recover", is_flag=True, hidden=True)  # as `Runs` does, which passes no pause
@notify_option
@detach_option
@yes_option
@json_option
def resume(run: str, recover: bool, reload: bool, **options: Any) -> ExitCode:
    """Go on with a run, in its own folder, with its own commands.

    No finished work is done again. A run that has ended only reports its result, unless it ended
    on a limit and you raise that limit.
    """
    stored, command = StoredRun.find(run), None
    limits = {name: options.pop(name) for name in LIMIT_FIELDS}
    if any(each is not None for each in limits.values()):
        command = Extend(limits_given(machine_finder(None)(stored.header.machine), limits))
    args = options.pop("agent_args")
    mend = Mend(
        agent=options.pop("agent"),
        model=options.pop("model"),
        args=None if args is None else split_arguments("--agent-args", args),
        prices=options.pop("prices"),
        reload=reload,
    )
    return continue_run(stored, command, mend=mend, passes_pauses=not recover, **options)
