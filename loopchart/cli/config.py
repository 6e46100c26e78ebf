"""`loopchart init` and `loopchart trust`"""

import json
import sys
from typing import Any

import click
import tomli_w

from loopchart.actors.recipe import CheckSettings
from loopchart.cli.exit_codes import ExitCode
from loopchart.cli.options import COMMAND
from loopchart.cli.terminal import at_a_terminal, facts, inert, say, styled, tell
from loopchart.engine.errors import ConfigError
from loopchart.runs.store import current_folder, state_folder
from loopchart.workflow.config_file import (
    CONFIG_FILE,
    ConfigFile,
    require_outside_runs,
    require_valid,
)


@click.command()
@click.option(
    "--agent",
    required=True,
    type=COMMAND,
    metavar="AGENT",
    help="The agent, such as claude, or a shell command.",
)
@click.option("--check", required=True, type=COMMAND, help="A shell command; exit 0 passes.")
@click.option("--max-iterations", type=int, metavar="COUNT", help="The most turns of the agent.")
@click.option("--max-cost", metavar="DOLLARS", help="Dollars in all, for each run.")
@click.option("--max-time", metavar="DURATION", help="Running time in all, such as 6h.")
@click.option("--worktree", is_flag=True, default=None, help="Work in a git worktree.")
def init(**options: Any) -> ExitCode:
    """Write this project's agent, check and limits to loopchart.toml.

    They become the defaults of goal, auto, validate and backlog, in this folder and below it.
    The file can hold most other flags of those commands too.
    """
    settings = {key: value for key, value in options.items() if value is not None}
    require_valid(settings)
    CheckSettings(settings["check"]).validated()
    require_outside_runs()
    folder = current_folder()
    try:
        with open(folder / CONFIG_FILE, "xb") as file:
            tomli_w.dump(settings, file)
    except FileExistsError:
        raise ConfigError(f"{CONFIG_FILE} exists; edit it, and run `loopchart trust`") from None
    ConfigFile.in_folder(folder, state_folder()).trust()
    say(f"wrote {CONFIG_FILE}")
    click.echo(facts([("next", 'loopchart goal "what you want done"')]))
    return ExitCode.SUCCESS


@click.command()
def trust() -> ExitCode:
    """Show what loopchart.toml says now, and let it be used.

    An agent can edit that file, so after any change no run starts until you have seen it.
    On a terminal this asks first.
    """
    config = ConfigFile.find(current_folder(), state_folder())
    if config is None:
        raise ConfigError(f"there is no {CONFIG_FILE} here or above; `loopchart init` writes one")
    click.echo(_described(config))
    if not config.is_trusted:
        if sys.stdin.isatty():
            _confirm()
        config.trust()
        say("trusted", fg="green", bold=True)
    return ExitCode.SUCCESS


def trusted_config() -> ConfigFile | None:
    """The file for this folder, if any. Raises unless it is trusted, or a person trusts it now."""
    config = ConfigFile.find(current_folder(), state_folder())
    if config is None or config.is_trusted:
        return config
    tell(_described(config))
    if not at_a_terminal():
        raise ConfigError(
            "nothing was run. If those are the settings that you want, run `loopchart trust`; "
            "--no-config does without them"
        )
    _confirm()
    config.trust()
    return trusted_config()  # if it was deleted, one further up may apply


def _confirm() -> None:
    if not click.confirm("Trust these settings, and their commands?", err=True):
        raise ConfigError("they were not trusted, and nothing was run")


def _described(config: ConfigFile) -> str:
    old, new = config.trusted or {}, config.settings or {}
    if config.is_trusted:
        standing = "is trusted"
    elif config.trusted is None:
        standing = "has not been trusted yet"
    else:
        standing = (
            f"has {'been deleted' if config.settings is None else 'changed'} since you trusted it"
        )
    lines = [styled(f"{config.path} {standing}", bold=True)]
    for key in {**old, **new}:
        if old.get(key) == new.get(key):
            lines.append(_line(" ", key, new[key]))
            continue
        if key in old:
            lines.append(click.style(_line("-", key, old[key]), fg="red"))
        if key in new:
            lines.append(click.style(_line("+", key, new[key]), fg="green"))
    return "\n".join(lines)


def _line(mark: str, key: str, value: object) -> str:
    """Whole and on one line. JSON spells out the escape codes that could hide a part of it."""
    return inert(f"{mark} {key} = {json.dumps(value, ensure_ascii=False)}")
