"""`loopchart approve`, `reject`, `retry`, `cancel` and `tell`. Each works on a live run too."""

from pathlib import Path
from typing import Any

import click

from loopchart.actors.secrets import Secrets
from loopchart.audit.reader import LogReader
from loopchart.cli.driving import continue_run
from loopchart.cli.exit_codes import ExitCode
from loopchart.cli.lookup import find_log
from loopchart.cli.options import detach_option, json_option, reload_option, together, yes_option
from loopchart.engine import Cancel
from loopchart.engine.errors import ConfigError
from loopchart.machines.graph import Approve, CancelNode, Graph, RejectNode, Retry, SendBack
from loopchart.machines.judge.values import ApproveTests
from loopchart.machines.turns import Tell
from loopchart.runs.approving import only_waiting_node
from loopchart.runs.mending import Mend
from loopchart.runs.sending import new_sender

_run_and_node = together(click.argument("run"), click.argument("node"))
_launch_option = click.option(
    "--launch",
    metavar="ID",
    help="The launch that you judged, such as build#2. It is refused if another waits by now.",
)
_sending = together(
    click.option("--comment", metavar="TEXT", help="A remark to keep in the log."),
    click.option("--by", metavar="NAME", help="Who says so.  [default: your user name]"),
    detach_option,
    yes_option,
    json_option,
)


def _storable(_ctx: click.Context, _option: click.Parameter, text: str | None) -> str | None:
    if text is not None and not text.strip():
        raise click.BadParameter("it is empty")
    return text and Secrets().hide(text)


def _machine_of(log: Path) -> str:
    with LogReader(log) as reader:
        return reader.header.machine


def _send(log: Path, command: object, by: str | None, comment: str | None, **how: Any) -> ExitCode:
    return continue_run(log, command, sender=new_sender(by, comment), **how)


def _graph_log(run: str) -> Path:
    log = find_log(run)
    if (machine := _machine_of(log)) != Graph.name:
        raise ConfigError(
            f"this is a run of {machine}, which has no nodes; `loopchart resume` carries it on"
        )
    return log


@click.command()
@click.argument("run")
@click.argument("node", required=False)
@_launch_option
@click.option(
    "--snapshot",
    metavar="ID",
    callback=_storable,
    help="The files whose edits to tests you reviewed. It is refused if others wait by now.",
)
@_sending
def approve(
    run: str, node: str | None, launch: str | None, snapshot: str | None, **how: Any
) -> ExitCode:
    """Accept an agent's edits to tests, or pass a node's gate, and carry the run on.

    NODE may be left out if only one waits.
    """
    if node is None and launch is None and _machine_of(log := find_log(run)) != Graph.name:
        return _send(log, ApproveTests(snapshot), **how)
    log = _graph_log(run)
    if snapshot is not None:
        raise click.UsageError("A verdict on a node names what it judged with --launch.")
    return _send(log, Approve(node or only_waiting_node(log), task_id=launch), **how)


@click.command()
@_run_and_node
@click.option("--reason", callback=_storable, help="Why the node fails.")
@click.option("--feedback", callback=_storable, help="Send the work back with this, instead.")
@_launch_option
@_sending
def reject(
    run: str, node: str, reason: str | None, feedback: str | None, launch: str | None, **how: Any
) -> ExitCode:
    """Fail a node that waits at a gate, or send its work back."""
    if feedback is None:
        verdict = RejectNode(node, *filter(None, [reason]), task_id=launch)
        return _send(_graph_log(run), verdict, **how)
    if reason is not None:
        raise click.UsageError("Give --reason to fail the node, or --feedback to send it back.")
    return _send(_graph_log(run), SendBack(node, feedback, task_id=launch), **how)


@click.command()
@_run_and_node
@click.option(
    "--modify-prompt", callback=_storable, help="An instruction to put before its prompt."
)
@reload_option
@_sending
def retry(run: str, node: str, modify_prompt: str | None, reload: bool, **how: Any) -> ExitCode:
    """Run a node again, and then everything after it.

    The answers of all other nodes are kept. Only a node's own worktree is rewound.
    """
    return _send(_graph_log(run), Retry(node, modify_prompt), mend=Mend(reload=reload), **how)


@click.command()
@click.argument("run")
@click.argument("node", required=False)
@_sending
def cancel(run: str, node: str | None, **how: Any) -> ExitCode:
    """End a run, or one node of it, and stop whatever that has running."""
    if node is not None:
        return _send(_graph_log(run), CancelNode(node), **how)
    return _send(find_log(run), Cancel("cancelled by the operator"), **how)


@click.command()
@click.argument("run")
@click.argument("words", nargs=-1, required=True, metavar="[NODE] TEXT")
@click.option("--now", is_flag=True, help="End the turn under way first.")
@_sending
def tell(run: str, words: tuple[str, ...], now: bool, **how: Any) -> ExitCode:
    """Give the agent an instruction for its next turn, or answer its question.

    A run that waits for an answer is carried on. `loopchart show` says what was delivered.
    """
    *node, text = words
    log = find_log(run)
    if len(node) > (_machine_of(log) == Graph.name):
        raise click.UsageError("Put the text in quotes. Only a workflow takes a node before it.")
    if not text.strip():
        raise ConfigError("the text is empty")
    return _send(log, Tell(Secrets().hide(text), *node, now=now), **how)
