"""`loopchart merge`"""

import click

from loopchart.cli.exit_codes import ExitCode
from loopchart.cli.files import at_a_terminal, change_lines, confirm, dont_ask_option, reason_facts
from loopchart.cli.options import json_option
from loopchart.cli.terminal import Fact, excerpt, facts, print_json, say
from loopchart.runs.merge import Merge
from loopchart.runs.workspace import RunWorkspace

_HEADINGS = {
    "merged": "merged",
    "conflict": "not merged: there are conflicts, and nothing was changed",
    "check_failed": "not merged: the merged files fail the check, and nothing was changed",
}


@click.command()
@click.argument("run")
@dont_ask_option
@json_option
def merge(run: str, yes: bool, as_json: bool) -> ExitCode:
    """Merge a run's worktree into your files, and remove it.

    Nothing changes if there is a conflict, or if the merged files fail the run's check. Your own
    staged and uncommitted edits stay as they are.
    """
    workspace = RunWorkspace(run, trust=yes)
    merging = Merge(workspace)
    if at_a_terminal() and not yes:
        confirm("Merging", merging.preview())
    result = merging.apply()
    merged = result.status == "merged"
    rows: list[Fact] = reason_facts("conflicts", result.conflicts)
    if merged:
        rows += [
            ("changed", change_lines(result.changes)),
            ("check", "none: the run has no check" if result.report is None else "passed"),
            ("commit", f"none: {result.uncommitted}" if result.uncommitted else result.commit),
            ("branch", result.branch and f"{result.branch} stays, with the agent's commits"),
        ]
    else:
        again = f"loopchart merge {workspace.stored.name}"
        rows += [
            ("check", result.report and excerpt(result.report)),
            ("worktree", workspace.stored.folder),
            ("next", f"put it right there or in your own files, then {again}"),
        ]
    if as_json:
        print_json(result)
    else:
        say(_HEADINGS[result.status], fg="green" if merged else "red", bold=True)
        click.echo(facts(row for row in rows if row[1]))
    return ExitCode.SUCCESS if merged else ExitCode.FAILED
