"""`loopchart approve`, `reject`, `retry`, `cancel` and `tell`. Each works on a live run too."""

from typing import Any

import click

from loopchart.actors.secrets import Secrets
from loopchart.cli.driving import continue_run
from loopchart.cli.exit_codes import ExitCode
from loopchart.cli.options import detach_option, json_option, reload_option, together, yes_option
from loopchart.engine.errors import ConfigError
from loopchart.machines.graph import Approve, CancelNode, Graph, Retry
from loopchart.machines.judge.values import ApproveTests
from loopchart.machines.turns import Tell
from loopchart.runs.choices import Choice, ChoiceKind
from loopchart.runs.listing import read_listed
from loopchart.runs.mending import Mend
from loopchart.runs.sending import new_sender
from loopchart.runs.stored_run import StoredRun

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


def _send(
    stored: StoredRun, command: object, by: str | None, comment: str | None, **how: Any
) -> ExitCode:
    if getattr(command, "node_id", None) is not None and stored.header.machine != Graph.name:
        raise ConfigError(f"this is a run of {stored.header.machine}, which has no nodes")
    return continue_run(stored, command, sender=new_sender(by, comment), **how)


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
    stored = StoredRun.find(run)
    if node is None and stored.header.machine == Graph.name:
        waiting = read_listed(stored.log).waiting
        if len(waiting) != 1:
            raise ConfigError(f"name one of: {', '.join(waiting)}" if waiting else "no node waits")
        (node,) = waiting
    if (launch if node is None else snapshot) is not None:
        raise click.UsageError("--launch is for a workflow's node, and --snapshot for a loop.")
    verdict = ApproveTests(snapshot) if node is None else Approve(node, task_id=launch)
    return _send(stored, verdict, **how)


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
    if reason is not None and feedback is not None:
        raise click.UsageError("Give --reason to fail the node, or --feedback to send it back.")
    choice = Choice(ChoiceKind.SEND_BACK if feedback else ChoiceKind.REJECT, node, launch)
    return _send(StoredRun.find(run), choice.event(feedback or reason or ""), **how)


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
    return _send(StoredRun.find(run), Retry(node, modify_prompt), mend=Mend(reload=reload), **how)


@click.command()
@click.argument("run")
@click.argument("node", required=False)
@_sending
def cancel(run: str, node: str | None, **how: Any) -> ExitCode:
    """End a run, or one node of it, and stop whatever that has running."""
    command = Choice(ChoiceKind.CANCEL).event() if node is None else CancelNode(node)
    return _send(StoredRun.find(run), command, **how)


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
    stored = StoredRun.find(run)
    if len(node) > (stored.header.machine == Graph.name):
        raise click.UsageError("Put the text in quotes. Only a workflow takes a node before it.")
    if not text.strip():
        raise ConfigError("the text is empty")
    return _send(stored, Tell(Secrets().hide(text), *node, now=now), **how)
