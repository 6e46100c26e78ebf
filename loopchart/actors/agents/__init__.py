"""Turns the name of an agent, as a user types it, into an `Agent`."""

from collections.abc import Sequence
from typing import Any

from loopchart.actors.agent import Agent
from loopchart.actors.agents.acp import AcpAgent, GeminiAgent, OpencodeAgent
from loopchart.actors.agents.claude import ClaudeAgent
from loopchart.actors.agents.codex import CodexAgent
from loopchart.actors.agents.command import CommandAgent
from loopchart.actors.usage import Prices
from loopchart.engine.errors import ConfigError

_PROGRAMS = {each.kind: each for each in (ClaudeAgent, CodexAgent, GeminiAgent, OpencodeAgent)}
_ACP = "acp:"


def agent_for(
    name: str,
    *,
    model: str | None = None,
    args: Sequence[str] = (),
    check: str | None = None,
    prices: Prices | None = None,
    read_only: bool = False,
    judges: bool = False,
    promises_cost: bool = False,
) -> Agent:
    """Make `claude`, `codex`, `gemini`, `opencode`, `acp:COMMAND`, or any other shell command.

    Args:
        args: Further arguments for the program.
        check: A command that the agent must be permitted to run.
        prices: Gives a cost to the tokens of an agent that reports none.
        read_only: Keeps the agent from editing. Nothing restrains a shell command.
        judges: It is read-only, and loads no instructions or memory that a worker could write.
        promises_cost: The command reports its own cost.
    """
    if isinstance(args, str):
        raise ConfigError(f"the agent's arguments must be a list, such as {args.split()!r}")
    if not (kind := name.strip()):
        raise ConfigError(f"the agent is empty: give {', '.join(_PROGRAMS)} or a shell command")
    settings: dict[str, Any] = {"model": model, "args": tuple(args), "prices": prices}
    role: dict[str, Any] = {"check": check, "read_only": read_only or judges, "judges": judges}
    if kind in _PROGRAMS:
        agent: Agent = _PROGRAMS[kind](**settings, **role)
        return agent
    if kind.startswith(_ACP):
        command = kind.removeprefix(_ACP)
        return AcpAgent(program=command, promises_cost=promises_cost, **settings, **role)
    return CommandAgent(name, promises_cost=promises_cost, **settings)
