"""The one interface to a coding agent: a turn goes in, a reply comes out."""

import os
import tempfile
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from enum import StrEnum
from pathlib import Path
from typing import Any, ClassVar

import attrs

from loopchart.actors.process.command import CommandResult, Ending, OnOutput, OnTree
from loopchart.actors.process.output import cap
from loopchart.actors.structured import Schema
from loopchart.actors.usage import Prices, TokenUsage
from loopchart.engine.errors import ConfigError

TEMP_PREFIX = "loopchart-turn-"

Session = Mapping[str, Any]
"""Opaque JSON: which conversation to continue, and how much of its spend is already counted."""


class AgentFaultKind(StrEnum):
    RATE_LIMIT = "rate_limit"
    """A rate, usage or quota limit: worth waiting for."""
    OUTAGE = "outage"
    """A server error, an overload or a lost connection."""
    AUTH = "auth"
    BUDGET = "budget"
    MAX_TURNS = "max_turns"
    TIMEOUT = "timeout"
    IDLE = "idle"
    MISSING_PROGRAM = "missing_program"
    OUT_OF_MEMORY = "out_of_memory"
    UNKNOWN_SESSION = "unknown_session"
    SESSION_FULL = "session_full"
    BAD_OUTPUT = "bad_output"
    INTERRUPTED = "interrupted"
    """The run was stopped during the turn."""
    VOID_VERDICT = "void_verdict"
    """A judge changed the files."""
    EXIT = "exit"


@attrs.frozen
class AgentFault:
    """Why a turn gave no answer. It is never inferred from what the model wrote."""

    kind: AgentFaultKind
    message: str
    retry_after: float | None = None
    """Seconds, when the agent said."""
    hands_over: bool = False
    """Another agent takes the next turn."""


class AgentFailed(Exception):
    """The agent, or the check, broke down. That says nothing about the task."""


@attrs.frozen
class Denial:
    """Something that the agent was not permitted to do, and its arguments that would permit it."""

    action: str
    fix: str | None


@attrs.frozen
class Turn:
    """One request to an agent.

    Attributes:
        session: From the previous reply or from `on_session`, whichever came last.
        ask_done: Ask the agent to declare whether it is done or blocked.
        schema: Ask instead for an output that fits this JSON Schema. For codex, every object in
            it must require all its properties and forbid others.
        model: Replaces the agent's model for this turn.
        max_cost: Dollars left, for an agent that enforces a budget.
        max_tokens: Tokens left, for an agent that can keep to them.
        max_turns: Model requests allowed, for an agent that can limit them.
        env: Added to the agent's environment.
        on_output: Gets readable, masked progress.
        on_prompt: Gets the prompt just as it is sent.
        on_tree: Gets the identity for `stop_leftovers`.
        on_session: Gets a new session as soon as it exists. Stored, it lets the turn after a
            crash count what the lost turn spent.
        on_start: Gets the turn's temporary folder. Stored, it lets `Agent.recover` count what a
            turn had spent when its driver was killed.
        on_cancel: Gets the usage and the session so far, if the turn's task is cancelled.
        on_end: Gets the reply while the temporary folder still holds what the turn has spent.
    """

    prompt: str
    folder: str | os.PathLike[str] = "."
    session: Session | None = None
    ask_done: bool = False
    schema: Schema | None = None
    model: str | None = None
    max_cost: float | None = None
    max_turns: int | None = None
    timeout: float | None = 3600.0
    idle_timeout: float | None = 1800.0
    on_output: OnOutput | None = None
    on_tree: OnTree | None = None
    on_session: Callable[[Session], object] | None = None
    on_cancel: "Callable[[Reply], object] | None" = None
    max_tokens: int | None = attrs.field(default=None, kw_only=True)
    on_prompt: Callable[[str], object] | None = attrs.field(default=None, kw_only=True)
    on_start: Callable[[Path], object] | None = attrs.field(default=None, kw_only=True)
    on_end: "Callable[[Reply], object] | None" = attrs.field(default=None, kw_only=True)
    env: Mapping[str, str] = attrs.field(factory=dict, kw_only=True)

    def __attrs_post_init__(self) -> None:
        if self.ask_done and self.schema is not None:
            raise ConfigError("a turn takes either ask_done or a schema, not both")


@attrs.frozen
class Reply:
    """What came of a turn, masked and fit to store.

    With a fault there is no verdict (`done`, `blocked`, `output`), but `usage` still has to be
    counted and `session` still has to be passed on.

    Attributes:
        partial_usage: The turn was cut off, and may have spent more than `usage`.
        unknown_usage: What `usage` leaves out could be anything, so no budget can rely on it.
        settled_turns: How many earlier turns with partial usage this `usage` makes up for.
    """

    text: str = ""
    output: Any = None
    done: bool = False
    blocked: str | None = None
    usage: TokenUsage = attrs.Factory(TokenUsage)
    session: Session | None = None
    denials: tuple[Denial, ...] = ()
    fault: AgentFault | None = None
    partial_usage: bool = False
    settled_turns: int = 0
    unknown_usage: bool = False


@attrs.frozen(kw_only=True)
class Agent(ABC):
    """A coding agent. It keeps no state, so one can serve many conversations at once.

    Attributes:
        enforces_budget: It stops by itself at `Turn.max_cost`. If not, a turn may overshoot.
        promises_cost: It reports what a turn cost, so no prices are needed.
    """

    kind: ClassVar[str] = "command"
    enforces_budget: ClassVar[bool] = False
    model: str | None = None
    prices: Prices | None = None
    promises_cost: bool = False

    @property
    def reports_cost(self) -> bool:
        """Whether a dollar budget can be counted against this agent's replies."""
        return self.promises_cost or self.prices is not None

    @abstractmethod
    def guidance(self, *, ask_done: bool = False, schema: Schema | None = None) -> str:
        """The words that tell the model how to declare done, or how to hand over its output."""

    async def run(self, turn: Turn) -> Reply:
        """Take one turn, adding the guidance to a prompt that lacks it.

        Whatever goes wrong with the agent is the reply's fault, not an exception.
        """
        guidance = self.guidance(ask_done=turn.ask_done, schema=turn.schema)
        with tempfile.TemporaryDirectory(prefix=TEMP_PREFIX, ignore_cleanup_errors=True) as path:
            prompt = self._prompt(turn.prompt, Path(path))
            prompt = prompt if guidance in prompt else f"{prompt}\n\n{guidance}\n"
            turn = attrs.evolve(turn, prompt=prompt, model=turn.model or self.model)
            if turn.on_prompt:
                turn.on_prompt(prompt)
            if turn.on_start:
                turn.on_start(Path(path))
            reply = await self._run(turn, Path(path))
            if turn.on_end:
                turn.on_end(reply)
            return reply

    def recover(self, temp_folder: Path, session: Session | None) -> Reply:
        """The spend and the session of a turn whose driver was killed, from what it left."""
        return Reply(session=session, partial_usage=True, unknown_usage=True)

    @abstractmethod
    async def _run(self, turn: Turn, temp_folder: Path) -> Reply:
        """Take the turn. `temp_folder` is empty and private, and lasts as long as the turn."""

    def _prompt(self, prompt: str, temp_folder: Path) -> str:
        """With what this kind of agent must be told besides."""
        return prompt

    def _priced(self, usage: TokenUsage) -> TokenUsage:
        if usage.cost_usd is None and self.prices:
            return attrs.evolve(usage, cost_usd=self.prices.cost_of(usage))
        return usage


_FAULT_OF_ENDING = {
    Ending.NOT_STARTED: AgentFaultKind.MISSING_PROGRAM,
    Ending.OUT_OF_MEMORY: AgentFaultKind.OUT_OF_MEMORY,
    Ending.TIMEOUT: AgentFaultKind.TIMEOUT,
    Ending.IDLE: AgentFaultKind.IDLE,
}


def process_fault(result: CommandResult) -> AgentFault | None:
    """The fault that shows in how the agent's process ended, with its error output."""
    if result.ok:
        return None
    message = f"the agent {result.description}\n{cap(result.stderr, 2000)}".strip()
    return AgentFault(_FAULT_OF_ENDING.get(result.ending, AgentFaultKind.EXIT), message)
