"""The list of commands. Each is imported only when it is used, so that `--help` is quick."""

import gc
from collections.abc import Iterator
from contextlib import contextmanager
from importlib import import_module
from typing import Any

import click
from click.shell_completion import CompletionItem

from loopchart.engine.errors import LoopchartError, suggest

_TASKS = {
    "Start a run": {
        "goal": "Have an agent work until it says done and a check agrees.",
        "auto": "Run an agent, then a check, until the check passes.",
        "validate": "Have one agent work and another judge it against criteria.",
        "backlog": "Work through a list of tickets, each on a branch of its own.",
        "graph": "Run a workflow of agents, commands, loops and gates.",
        "compare": "Find out whether a supervisor or a team beats one agent.",
    },
    "See what happened": {
        "runs": "List this folder's runs.",
        "show": "Print a run's turns, with their changes, cost and verdict.",
        "diff": "Print what a run changed.",
        "report": "Write a run as one offline HTML page.",
        "ui": "Watch and command all runs from a browser.",
        "verify": "Judge a run's files again, with no agent.",
    },
    "Steer a run": {
        "resume": "Go on with a run that has stopped, or raise its limits.",
        "approve": "Accept an agent's edits to tests, or pass a gate.",
        "reject": "Fail a node that waits at a gate, or send its work back.",
        "retry": "Run a workflow's node again, and everything after it.",
        "tell": "Give the agent an instruction, or answer its question.",
        "cancel": "End a run, or one node of it.",
    },
    "Keep or undo the work": {
        "merge": "Merge a run's worktree into your files.",
        "rewind": "Put the files back as they were after a turn.",
        "fork": "Make a new run from an earlier turn or step.",
        "prune": "Free the space of old runs' snapshots.",
    },
    "Examine a loop": {
        "prove": "Show that a loop ends, and what its worst case costs.",
        "diagram": "Draw a machine, a workflow or a run.",
        "replay": "Check that today's code takes the steps that a log has.",
    },
    "Set up": {
        "init": "Write the project's agent, check and limits to a file.",
        "trust": "Look over that file after a change, and let it be used.",
        "completion": "Print the script that completes commands in your shell.",
    },
}
COMMANDS = {name: summary for group in _TASKS.values() for name, summary in group.items()}
# Every other command is in the module of its own name.
_MODULES = {
    **dict.fromkeys(["approve", "reject", "retry", "tell", "cancel"], "operate"),
    **dict.fromkeys(["init", "trust"], "config"),
}
_RUN = "RUN is a run's id, the start of one, `last`, or the path of a log."


class _RunName(click.types.StringParamType):
    def shell_complete(self, ctx: Any, param: Any, incomplete: str) -> list[CompletionItem]:
        from loopchart.runs.store import RunStore, current_folder

        try:
            runs = list(RunStore().entries(current_folder()))
        except LoopchartError:
            runs = []
        names = [
            name for name in ("last", *(each.run for each in runs)) if name.startswith(incomplete)
        ]
        return [CompletionItem(name) for name in names] or [CompletionItem(incomplete, "file")]


@contextmanager
def importing() -> Iterator[None]:
    """Imported code is never garbage, and searching it for some takes a quarter of a command."""
    gc.disable()
    try:
        yield
    finally:
        gc.freeze()
        gc.enable()


class WholeNumber(click.types.IntParamType):
    """Like `click.IntRange`, which would put a formula in the help."""

    name = "n"

    def __init__(self, least: int = 0, most: int | None = None) -> None:
        self._range = click.IntRange(least, most)

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> Any:
        return self._range.convert(value, param, ctx)


class CommandGroup(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(COMMANDS)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in COMMANDS:
            if ctx.resilient_parsing:
                return None
            ctx.fail(f"No such command {cmd_name!r}{suggest(cmd_name, COMMANDS) or '.'}")
        with importing():
            module = import_module(f"loopchart.cli.{_MODULES.get(cmd_name, cmd_name)}")
        command: click.Command = getattr(module, cmd_name)
        for param in command.params:
            if param.name in ("run", "runs"):
                param.type, command.epilog = _RunName(), command.epilog or _RUN
        return command

    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        width = max(map(len, COMMANDS))
        for task, group in _TASKS.items():
            with formatter.section(task):
                formatter.write_dl([(name.ljust(width), text) for name, text in group.items()])

    def shell_complete(self, ctx: click.Context, incomplete: str) -> list[CompletionItem]:
        names = [name for name in COMMANDS if name.startswith(incomplete)]
        options = click.Command.shell_complete(self, ctx, incomplete)
        return [*(CompletionItem(name, help=COMMANDS[name]) for name in names), *options]
