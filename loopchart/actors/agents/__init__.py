"""Turns the name of an agent, as a user types it, into an `Agent`."""

from collections.abc import Sequence

from loopchart.actors.agent import Agent
from loopchart.actors.agents.claude import ClaudeAgent
from loopchart.actors.agents.codex import CodexAgent
from loopchart.actors.agents.command import CommandAgent
from loopchart.actors.usage import Prices
from loopchart.engine.errors import ConfigError


def agent_for(
    name: str,
    *,
    model: str | None = None,
    args: Sequence[str] = (),
    check: str | None = None,
    prices: Prices | None = None,
    read_only: bool = False,
    promises_cost: bool = False,
) -> Agent:
    """Make the agent `claude`, the agent `codex`, or an agent of any other shell command.

    Args:
        args: Further arguments for the program.
        check: A command that the agent must be permitted to run.
        prices: Gives a cost to the tokens of an agent that reports none.
        read_only: Keeps claude or codex from editing. Nothing restrains a shell command.
        promises_cost: The shell command reports its own cost.
    """
    if isinstance(args, str):
        raise ConfigError(f"the agent's arguments must be a list, such as {args.split()!r}")
    args = tuple(args)
    match name.strip():
        case "":
            raise ConfigError("the agent is empty: give claude, codex or a shell command")
        case "claude":
            return ClaudeAgent(
                model=model, args=args, check=check, prices=prices, read_only=read_only
            )
        case "codex":
            return CodexAgent(model=model, args=args, prices=prices, read_only=read_only)
    return CommandAgent(name, args, promises_cost, model=model, prices=prices)
