"""`loopchart fork`"""

from pathlib import Path

import click

from loopchart.cli.lookup import find_log
from loopchart.cli.terminal import facts, print_json, say
from loopchart.runs.store import RunStore
from loopchart.runs.stored_run import StoredRun


@click.command()
@click.argument("run")
@click.option(
    "--step",
    required=True,
    type=click.IntRange(min=0),
    metavar="N",
    help="The last step to keep, as `loopchart show` numbers them.",
)
@click.option(
    "--log", type=click.Path(path_type=Path), metavar="FILE", help="Where to write the new log."
)
@click.option("--json", "as_json", is_flag=True, help="Print the new run's id and log as JSON.")
def fork(run: str, step: int, log: Path | None, as_json: bool) -> None:
    """Copy a run up to a step into a new run, ready to resume.

    The original is left as it is. So is the workspace: files are not rewound.
    """
    parent = StoredRun.read(RunStore(), find_log(run))
    child = parent.fork(step, log)
    run_id = child.header.run
    if as_json:
        print_json({"run_id": run_id, "log": str(child.log)})
    else:
        say(f"Forked run {parent.header.run} at step {step}. The workspace was not rewound.")
        how = (
            f"loopchart resume {run_id}" if child.has_recipe else "in Python, resume(log, **actors)"
        )
        click.echo(facts([("run", run_id), ("log", child.log), ("next", how)]))
