"""The arguments and options that several commands share."""

import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar

import click

from loopchart.actors.secrets import Secrets
from loopchart.engine.errors import ConfigError
from loopchart.workflow.amounts import parse_count, parse_dollars, parse_duration_ms
from loopchart.workflow.text_file import read_text

F = TypeVar("F", bound=Callable[..., Any])


class _Typed(click.ParamType):  # type: ignore[type-arg]
    def __init__(self, name: str, parse: Callable[[str], object]) -> None:
        self.name = name
        self._parse = parse

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> Any:
        try:
            return self._parse(value) if isinstance(value, str) else value
        except ConfigError as error:
            self.fail(str(error), param, ctx)


def _command(text: str) -> str:
    if not text.strip():
        raise ConfigError("it is empty")
    return text


DURATION_MS = _Typed("duration", parse_duration_ms)
DURATION_SECONDS = _Typed("duration", lambda text: parse_duration_ms(text) / 1000)
COUNT = _Typed("count", parse_count)
DOLLARS = _Typed("dollars", parse_dollars)
COMMAND = _Typed("cmd", _command)


def together(*options: Callable[[Any], Any]) -> Callable[[F], F]:
    def decorate(command: F) -> F:
        for option in reversed(options):
            command = option(command)
        return command

    return decorate


json_option = click.option(
    "--json", "as_json", is_flag=True, help="Print the result as one JSON object."
)
yes_option = click.option(
    "--yes", "-y", is_flag=True, help="Run the commands of a log from elsewhere without asking."
)
detach_option = click.option(
    "--detach", is_flag=True, help="Drive the run in the background, and print its id."
)
notify_option = click.option(
    "--notify",
    type=COMMAND,
    help="A shell command that gets one JSON object when the run ends, needs a person or starts "
    "a long wait.  [default: $LOOPCHART_NOTIFY]",
)
reload_option = click.option(
    "--reload", is_flag=True, help="Take the edits to the run's workflow or criteria file."
)
worktree_option = click.option(
    "--worktree/--no-worktree",
    help="Work in a git worktree, and leave this folder alone until `loopchart merge`.",
)
run_options = together(
    click.option(
        "--log",
        type=click.Path(path_type=Path),
        metavar="FILE",
        help="Where to write the log.  [default: in your state folder]",
    ),
    click.option("--setup", type=COMMAND, help="A shell command that prepares each worktree."),
    notify_option,
    detach_option,
    json_option,
    click.option("--dry-run", is_flag=True, help="Print the limits and worst case, and stop."),
)
prompt_arguments = together(
    click.argument("prompt", required=False),
    click.option(
        "--prompt-file",
        metavar="FILE",
        help="Read the prompt from a file. As the file or as PROMPT, - is standard input.",
    ),
)


def read_named_file(name: str, what: str) -> str:
    """`-` is standard input."""
    try:
        return read_text(sys.stdin.fileno() if name == "-" else name)
    except ConfigError as error:
        raise ConfigError(
            f"{'standard input' if name == '-' else name}, for {what}, {error}"
        ) from None


def read_prompt(options: dict[str, Any]) -> str:
    """From `prompt_arguments`, with placeholders for its secrets."""
    prompt, prompt_file = options["prompt"], options["prompt_file"]
    if prompt is None and prompt_file is None:
        raise click.UsageError("Missing the prompt: give PROMPT, or --prompt-file.")
    if prompt is not None and prompt_file is not None:
        raise click.UsageError("Give the prompt once: as PROMPT, or with --prompt-file.")
    if prompt is None or prompt == "-":
        prompt = read_named_file(prompt_file or "-", "the prompt").strip()
    if not prompt.strip():
        raise ConfigError("the prompt is empty")
    return Secrets().hide(prompt)
