"""`loopchart approve`, `reject`, `retry` and `cancel`"""

from pathlib import Path

import click

from loopchart.actors.secrets import Secrets
from loopchart.audit.reader import LogReader
from loopchart.cli.driving import continue_run
from loopchart.cli.exit_codes import ExitCode
from loopchart.cli.lookup import find_log
from loopchart.cli.options import json_option, together, yes_option
from loopchart.engine import Cancel
from loopchart.engine.errors import ConfigError
from loopchart.machines.graph import Approve, CancelNode, Graph, RejectNode, Retry, SendBack
from loopchart.machines.judge.values import ApproveTests
from loopchart.runs.approving import only_waiting_node

_run_and_node = together(click.argument("run"), click.argument("node"))
_carrying_on = together(yes_option, json_option)


def _storable(_ctx: click.Context, _option: click.Parameter, text: str | None) -> str | None:
    if text is not None and not text.strip():
        raise click.BadParameter("it is empty")
    return text and Secrets().hide(text)


def _machine_of(log: Path) -> str:
    with LogReader(log) as reader:
        return reader.header.machine


def _tell_graph(run: str, command: object, yes: bool, as_json: bool) -> ExitCode:
    log = find_log(run)
    if (machine := _machine_of(log)) != Graph.name:
        raise ConfigError(
            f"this is a run of {machine}, which has no nodes; `loopchart resume` carries it on"
        )
    return continue_run(log, command, as_json=as_json, yes=yes)


@click.command()
@click.argument("run")
@click.argument("node", required=False)
@_carrying_on
def approve(run: str, node: str | None, yes: bool, as_json: bool) -> ExitCode:
    """Accept an agent's edits to tests, or pass a node's gate, and carry the run on.

    NODE may be left out if only one waits.
    """
    log = find_log(run)
    if node is None and _machine_of(log) != Graph.name:
        return continue_run(log, ApproveTests(), as_json=as_json, yes=yes)
    return _tell_graph(run, Approve(node or only_waiting_node(log)), yes, as_json)


@click.command()
@_run_and_node
@click.option("--reason", callback=_storable, help="Why the node fails.")
@click.option("--feedback", callback=_storable, help="Send the work back with this, instead.")
@_carrying_on
def reject(
    run: str, node: str, reason: str | None, feedback: str | None, yes: bool, as_json: bool
) -> ExitCode:
    """Fail a node that waits at a gate, or send its work back."""
    if feedback is None:
        return _tell_graph(run, RejectNode(node, *filter(None, [reason])), yes, as_json)
    if reason is not None:
        raise click.UsageError("Give --reason to fail the node, or --feedback to send it back.")
    return _tell_graph(run, SendBack(node, feedback), yes, as_json)


@click.command()
@_run_and_node
@click.option(
    "--modify-prompt", callback=_storable, help="An instruction to put before its prompt."
)
@_carrying_on
def retry(run: str, node: str, modify_prompt: str | None, yes: bool, as_json: bool) -> ExitCode:
    """Run a node again, and then everything after it.

    The answers of all other nodes are kept. Files are not rewound.
    """
    return _tell_graph(run, Retry(node, modify_prompt), yes, as_json)


@click.command()
@click.argument("run")
@click.argument("node", required=False)
@_carrying_on
def cancel(run: str, node: str | None, yes: bool, as_json: bool) -> ExitCode:
    """End a waiting or interrupted run, or one node of it.

    Whatever a killed run left running is stopped.
    """
    if node is not None:
        return _tell_graph(run, CancelNode(node), yes, as_json)
    return continue_run(
        find_log(run), Cancel("cancelled by the operator"), as_json=as_json, yes=yes
    )
