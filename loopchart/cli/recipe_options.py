"""The options that say which agent works and which check judges."""

import shlex
from collections.abc import Callable
from typing import Any

import click

from loopchart.actors.recipe import AgentSettings, CheckSettings
from loopchart.cli.limit_options import limits_given
from loopchart.cli.options import COMMAND, DURATION_SECONDS, F, together
from loopchart.engine import Machine
from loopchart.engine.amounts import format_duration
from loopchart.engine.errors import ConfigError
from loopchart.machines.turns.budget import DEFAULT_TIME_MS, TIME
from loopchart.runs.store import current_folder, real_path


def seconds_option(flag: str, default: float, help_text: str) -> Callable[[F], F]:
    shown = format_duration(default * 1000)
    return click.option(
        flag, type=DURATION_SECONDS, default=shown, show_default=True, help=help_text
    )


_AGENT, _CHECK = AgentSettings(""), CheckSettings("")

agent_options = together(
    click.option(
        "--agent",
        required=True,
        type=COMMAND,
        metavar="AGENT",
        help="claude, codex, gemini, opencode, acp:COMMAND, or a shell command, which gets its "
        "prompt on standard input.",
    ),
    click.option("--model", metavar="NAME", help="The agent's model."),
    click.option("--agent-args", metavar="ARGS", default="", help="More arguments, in one string."),
    click.option(
        "--prices",
        metavar="IN,OUT",
        help="Dollars per million tokens, for an agent that reports no cost; or `reported`, "
        "for a command that reports its own.",
    ),
    click.option(
        "--fallback-agent", type=COMMAND, metavar="AGENT", help="Takes over at a usage limit."
    ),
    click.option("--fallback-model", metavar="NAME", help="Its model."),
    click.option("--fallback-args", metavar="ARGS", default="", help="More arguments for it."),
    click.option("--fallback-prices", metavar="IN,OUT", help="Its prices."),
    seconds_option("--agent-timeout", _AGENT.timeout, "For one turn of the agent."),
    seconds_option("--idle-timeout", _AGENT.idle_timeout, "For an agent that prints nothing."),
    seconds_option(
        "--limit-wait", _AGENT.limit_wait, "The longest to wait out an outage or a usage limit."
    ),
    click.option("--fresh-context", is_flag=True, help="Start a new conversation for every turn."),
)
check_options = together(
    click.option("--check", required=True, type=COMMAND, help="A shell command; exit 0 passes."),
    click.option(
        "--hidden-check",
        type=COMMAND,
        help="A second check, whose command and output the agent never gets.",
    ),
    seconds_option("--check-timeout", _CHECK.timeout, "A check that takes longer has not passed."),
    click.option(
        "--protect", metavar="GLOB", multiple=True, help="Count these files as tests too."
    ),
    click.option(
        "--allow", metavar="GLOB", multiple=True, help="Count these files as source, not as tests."
    ),
)


def split_arguments(flag: str, text: str) -> tuple[str, ...]:
    try:
        return tuple(shlex.split(text))
    except ValueError as error:
        raise ConfigError(f"{flag}: {str(error).lower()}") from None


def agent_settings(options: dict[str, Any]) -> AgentSettings:
    return AgentSettings(
        options["agent"],
        options["model"],
        split_arguments("--agent-args", options["agent_args"]),
        options["prices"],
        options["agent_timeout"],
        options["idle_timeout"],
        options["limit_wait"],
        options["fresh_context"],
        _fallback_settings(options),
    )


def _fallback_settings(options: dict[str, Any]) -> AgentSettings | None:
    name, model, args, prices = (
        options[f"fallback_{key}"] for key in ("agent", "model", "args", "prices")
    )
    if name is not None:
        return AgentSettings(name, model, split_arguments("--fallback-args", args), prices)
    if model or args or prices:
        raise click.UsageError("The other --fallback options need --fallback-agent.")
    return None


def loop_settings(
    machine: type[Machine[Any]], options: dict[str, Any], *agents: AgentSettings
) -> dict[str, Any]:
    """The limits and the turn policy of a loop. Its first agent is the one that works."""
    if options["max_cost"] is not None:
        for agent in agents:
            agent.require_cost()
    defaults = {TIME: DEFAULT_TIME_MS, "turn_policy": agents[0].turn_policy}
    return defaults | limits_given(machine, options)


def check_settings(options: dict[str, Any]) -> CheckSettings:
    log = options["log"]
    if options["hidden_check"] and log and real_path(log).is_relative_to(current_folder()):
        raise ConfigError("the log names the hidden check, so --log must lie outside this folder")
    return CheckSettings(
        options["check"],
        options["check_timeout"],
        options["protect"],
        options["allow"],
        hidden=options["hidden_check"],
    ).validated()
