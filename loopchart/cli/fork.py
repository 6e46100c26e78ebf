"""`loopchart fork`"""

from pathlib import Path

import click

from loopchart.cli.commands import WholeNumber
from loopchart.cli.exit_codes import ExitCode
from loopchart.cli.files import confirm, dont_ask_option
from loopchart.cli.rewind import rewound_facts
from loopchart.cli.terminal import facts, print_json, say
from loopchart.runs.stored_run import StoredRun
from loopchart.runs.workspace import RunWorkspace


@click.command()
@click.argument("run")
@click.option(
    "--turn", type=WholeNumber(), help="The last turn to keep. The files are rewound to it."
)
@click.option(
    "--step", type=WholeNumber(), help="The last step to keep. The files are left as they are."
)
@click.option(
    "--log", type=click.Path(path_type=Path), metavar="FILE", help="Where to write the new log."
)
@dont_ask_option
@click.option("--json", "as_json", is_flag=True, help="Print the new run's id and log as JSON.")
def fork(
    run: str, turn: int | None, step: int | None, log: Path | None, yes: bool, as_json: bool
) -> ExitCode:
    """Copy a run up to a turn or a step into a new run, ready to resume.

    The original's log and snapshots are left as they are.
    """
    parent, rewound = StoredRun.find(run), None
    if step is not None and turn is None:
        child, done = parent.fork(step, log), f"step {step}. The workspace was not rewound"
    elif turn is not None and step is None:
        workspace = RunWorkspace(parent, trust=yes)
        confirm("Forking", lambda: workspace.preview(turn), yes)
        child, rewound = workspace.fork(turn, log)
        done = f"turn {turn}, with that turn's files"
    else:
        raise click.UsageError("Give either --turn N or --step N.")
    run_id = child.header.run
    if as_json:
        print_json(
            {"run_id": run_id, "log": str(child.log), **({"rewind": rewound} if rewound else {})}
        )
    else:
        say(f"Forked run {parent.header.run} at {done}.")
        how = (
            f"loopchart resume {run_id}" if child.has_recipe else "in Python, resume(log, **actors)"
        )
        files = rewound_facts(rewound, run_id) if rewound else []
        click.echo(facts([("run", run_id), ("log", child.log), *files, ("next", how)]))
    return ExitCode.FAILED if rewound and rewound.not_restored else ExitCode.SUCCESS
