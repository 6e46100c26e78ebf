"""`loopchart report`"""

from pathlib import Path

import click

from loopchart.cli.terminal import say
from loopchart.drawing import write_report
from loopchart.runs.store import RunStore


@click.command()
@click.argument("run")
@click.option(
    "--output",
    "-o",
    type=click.Path(path_type=Path),
    metavar="FILE",
    help="Where to write the page.  [default: the log's name, with .report.html]",
)
def report(run: str, output: Path | None) -> None:
    """Write a run as one offline HTML page, to step through in a browser.

    The page holds the run's prompts and outputs, so only you can read the file.
    """
    log = RunStore().find_log(run)
    output = output or Path(f"{log.stem}.report.html")
    write_report(log, output)
    say(output)
