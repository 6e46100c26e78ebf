"""`loopchart resume`"""

from typing import Any

import click

from loopchart.cli.driving import continue_run
from loopchart.cli.exit_codes import ExitCode
from loopchart.cli.limit_options import limit_options
from loopchart.cli.lookup import find_log
from loopchart.cli.options import detach_option, json_option, notify_option, yes_option
from loopchart.engine.session import DEFAULT_MAX_REPEATS


@click.command()
@click.argument("run")
@limit_options()
@click.option(
    "--max-repeats",
    type=click.IntRange(min=0),
    metavar="N",
    default=DEFAULT_MAX_REPEATS,
    show_default=True,
    help="How often one interrupted call may be made again.",
)
@notify_option
@detach_option
@yes_option
@json_option
def resume(
    run: str,
    max_repeats: int,
    notify: str | None,
    detach: bool,
    yes: bool,
    as_json: bool,
    **limits: Any,
) -> ExitCode:
    """Go on with a run, in its own folder, with its own commands.

    No finished work is done again. A run that has ended only reports its result, unless it ended
    on a limit and you raise that limit.
    """
    return continue_run(
        find_log(run),
        limits=limits,
        as_json=as_json,
        yes=yes,
        max_repeats=max_repeats,
        notify=notify,
        detach=detach,
    )
