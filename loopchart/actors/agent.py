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

DEFAULT_TURN_SECONDS = 3600.0
DEFAULT_IDLE_SECONDS = 1800.0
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
    has_fallback: bool = False
    """Another agent takes the next turn."""


class AgentFailed(Exception):
    """The agent, or the check, broke down. That says nothing about the task."""


@attrs.frozen
class Denial:
    """Something that the agent was not permitted to do, and its arguments that would permit it."""

    action: str
    fix: str | None


def _ignore(*_: object) -> None:
    pass


@attrs.frozen
class Turn:
    """One request to an agent.

    Attributes:
        session: From the previous reply or from `on_session`, whichever came last.
        ask_done: Ask the agent to declare whether it is done or blocked.
        schema: Ask instead for an output that fits this JSON Schema. For codex, every object in
            it must require all its properties and forbid others.
        may_print: A shell command may leave out that output, and just print its answer.
        model: Replaces the agent's model for this turn.
        max_cost: Dollars left, for an agent that enforces a budget.
        max_tokens: Tokens left, for an agent that can keep to them.
        max_turns: Model requests allowed, for an agent that can limit them.
        env: Added to the agent's environment.
        on_output: Gets readable, masked progress.
        on_tree: Gets the identity for `stop_leftovers`.
        on_start: Gets the prompt just as it is sent, and the turn's temporary folder. Stored,
            that lets `Agent.recover` count what a turn had spent when its driver was killed.
        on_session: Gets a new session as soon as it exists. Stored, it lets the turn after a
            crash count what the lost turn spent.
        on_end: Gets the reply while the temporary folder is still there. If the turn's task is
            cancelled, it gets the usage and the session so far.
    """

    prompt: str
    folder: str | os.PathLike[str] = "."
    session: Session | None = None
    ask_done: bool = False
    schema: Schema | None = None
    model: str | None = None
    max_cost: float | None = None
    max_turns: int | None = None
    timeout: float | None = DEFAULT_TURN_SECONDS
    idle_timeout: float | None = DEFAULT_IDLE_SECONDS
    may_print: bool = False
    max_tokens: int | None = None
    env: Mapping[str, str] = attrs.Factory(dict)
    on_output: OnOutput = _ignore
    on_tree: OnTree = _ignore
    on_start: Callable[[str, Path], object] = _ignore
    on_session: Callable[[Session], object] = _ignore
    on_end: "Callable[[Reply], object]" = _ignore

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

    async def run(self, turn: Turn) -> Reply:
        """Take one turn. What goes wrong with the agent is the reply's fault, not an exception."""
        with tempfile.TemporaryDirectory(prefix=TEMP_PREFIX, ignore_cleanup_errors=True) as path:
            prompt = self._prompt(turn.prompt, Path(path))
            if turn.ask_done or turn.schema is not None:
                prompt += f"\n\n{self._guidance(turn)}\n"
            turn = attrs.evolve(turn, prompt=prompt, model=turn.model or self.model)
            turn.on_start(prompt, Path(path))
            reply = await self._run(turn, Path(path))
            turn.on_end(reply)
            return reply

    def recover(self, temp_folder: Path, session: Session | None) -> Reply:
        """The spend and the session of a turn whose driver was killed, from what it left."""
        return Reply(session=session, partial_usage=True, unknown_usage=True)

    @abstractmethod
    async def _run(self, turn: Turn, temp_folder: Path) -> Reply:
        """Take the turn. `temp_folder` is empty and private, and lasts as long as the turn."""

    @abstractmethod
    def _guidance(self, turn: Turn) -> str:
        """The words that tell the model how to declare done, or how to hand over its output."""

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
