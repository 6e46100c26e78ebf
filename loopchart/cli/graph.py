"""`loopchart graph run`"""

import shlex
from typing import Any

import click

from loopchart.cli.driving import start_run
from loopchart.cli.exit_codes import ExitCode
from loopchart.cli.limit_options import limit_options, limits_given
from loopchart.cli.lookup import is_workflow_file
from loopchart.cli.options import run_options, worktree_option
from loopchart.machines.graph import Graph
from loopchart.workflow import load_workflow


class _GraphGroup(click.Group):
    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if is_workflow_file(cmd_name):
            ctx.fail(f"To run a workflow: loopchart graph run {shlex.quote(cmd_name)}")
        return super().get_command(ctx, cmd_name)


@click.group(cls=_GraphGroup)
def graph() -> None:
    """Run a workflow of agents, commands, loops and gates."""


@graph.command()
@click.argument("file")
@limit_options(Graph)
@worktree_option
@run_options
def run(file: str, **options: Any) -> ExitCode:
    """Run the workflow in a TOML file, from this folder.

    A limit given here replaces the file's. At a terminal, gates are answered on the spot.
    Elsewhere the run stops at them, until `loopchart approve` or `reject`.
    """
    workflow = load_workflow(file, **limits_given(Graph, options))
    workflow.require_folders()
    return start_run(workflow.graph, workflow.recipe, options)
