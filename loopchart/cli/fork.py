"""`loopchart fork`"""

from pathlib import Path

import click

from loopchart.audit.forking import fork_log
from loopchart.audit.reader import LogReader
from loopchart.cli import store
from loopchart.cli.lookup import find_log
from loopchart.cli.terminal import facts, print_json, say
from loopchart.engine.clock import SYSTEM_CLOCK
from loopchart.sessions import new_run_id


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
    source, run_id, now_ms = find_log(run), new_run_id(), SYSTEM_CLOCK.now_ms()
    with LogReader(source) as parent:
        trusted = store.was_written_here(parent.header.run, parent.header.hash)
    log = store.real_path(log or store.default_log(store.current_folder(), run_id))
    fork_log(source, step, log, run_id, now_ms)
    with LogReader(log) as child:
        vouched = child.header.hash if trusted else None
    store.register(store.current_folder(), store.Entry(run_id, str(log), now_ms, vouched))
    if as_json:
        print_json({"run_id": run_id, "log": str(log)})
    else:
        say(f"Forked run {parent.header.run} at step {step}. The workspace was not rewound.")
        has_commands = "launch" in parent.header.meta
        how = f"loopchart resume {run_id}" if has_commands else "in Python, resume(log, **actors)"
        click.echo(facts([("run", run_id), ("log", log), ("next", how)]))
