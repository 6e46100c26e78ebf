"""What a workflow file may hold. The reader and the JSON Schema both come from these classes.

A key that is left out is None, so that the file's default or the library's can take its place.
Each key's line under `Attributes` is its description in the schema.
"""

from typing import Any, Literal

from loopchart.machines.graph import Join
from loopchart.workflow.toml_file import (
    Count,
    Dollars,
    Duration,
    NonBlank,
    NonNegative,
    Positive,
    TomlTable,
)

Signal = Literal["answer", "escalate", "need_approval", "revise_needed", "timeout"]
Test = Literal["truthy", "equals", "one_of", "contains", "above", "at_least", "below", "at_most"]


AGENT_KEYS = {
    "agent": ("model", "agent_args", "prices"),
    "fallback_agent": ("fallback_model", "fallback_args", "fallback_prices"),
    "validator": ("validator_model", "validator_args", "validator_prices"),
}
"""What is set for one agent, and means nothing to another that takes its place."""


class LoopTable(TomlTable, frozen=True, kw_only=True):
    """The keys that `loopchart.toml` takes too.

    Attributes:
        worktree: Give it, or each of its items, a git worktree of its own.
        agent: claude, codex, gemini, opencode, acp:COMMAND, or a shell command that reads a prompt.
        model: The agent's model.
        agent_args: More arguments for the agent.
        prices: Dollars per million tokens, as IN,OUT; or `reported`.
        fallback_agent: Takes over when the agent meets a usage limit.
        fallback_model: The fallback agent's model.
        fallback_args: More arguments for the fallback agent.
        fallback_prices: As `prices`, for the fallback agent.
        idle_timeout: The longest that an agent may print nothing.
        limit_wait: The longest to wait out an outage or a usage limit.
        fresh_context: Start a new conversation for every turn of a loop.
        agent_timeout: For one turn of the agent in a loop.
        check: The shell command that judges a goal or auto loop.
        check_timeout: A check that takes longer has not passed.
        protect: Globs of more files that count as tests.
        allow: Globs of files that count as source, though they look like tests.
        max_iterations: The most turns in a goal or auto loop.
        stall_limit: Turns in a row with no change; 0 is off.
        validator: The agent that judges a validator loop.
        validator_model: The validator's model.
        validator_args: More arguments for the validator.
        validator_prices: As `prices`, for the validator.
        validator_timeout: For one validation.
        max_attempts: The most validations.
        max_tokens: A budget of tokens.
        max_cost: A budget in dollars.
        max_time: A budget of running time.
    """

    worktree: bool | None = None

    agent: NonBlank | None = None
    model: str | None = None
    agent_args: tuple[str, ...] | None = None
    prices: str | None = None
    fallback_agent: NonBlank | None = None
    fallback_model: str | None = None
    fallback_args: tuple[str, ...] | None = None
    fallback_prices: str | None = None
    idle_timeout: Duration | None = None
    limit_wait: Duration | None = None
    fresh_context: bool | None = None
    agent_timeout: Duration | None = None

    check: NonBlank | None = None
    check_timeout: Duration | None = None
    protect: tuple[str, ...] | None = None
    allow: tuple[str, ...] | None = None
    max_iterations: Count | None = None
    stall_limit: NonNegative | None = None

    validator: NonBlank | None = None
    validator_model: str | None = None
    validator_args: tuple[str, ...] | None = None
    validator_prices: str | None = None
    validator_timeout: Duration | None = None
    max_attempts: Count | None = None

    max_tokens: Count | None = None
    max_cost: Dollars | None = None
    max_time: Duration | None = None


class Defaults(LoopTable, frozen=True, kw_only=True):
    """The keys of a node that can also be set once, at the top. A budget there is the whole run's.

    Attributes:
        folder: Where it runs, from the starting folder.
        timeout: The longest that one launch may take.
        max_retries: Automatic retries after a failure.
        backoff: The wait before the first retry. It doubles.
        max_revisions: How often a reviewer may send work back.
        hidden_check: A second check, whose command and output the agent never gets.
    """

    folder: str | None = None
    timeout: Duration | None = None
    max_retries: NonNegative | None = None
    backoff: Duration | None = None
    max_revisions: NonNegative | None = None
    hidden_check: str | None = None


class NodeTable(Defaults, frozen=True, kw_only=True):
    """One node.

    Attributes:
        prompt: The task for its agent.
        prompt_file: A file that holds the prompt, from this file's folder.
        command: A shell command to run in place of an agent.
        loop: Run the agent in a loop.
        criteria: A list, or the file that holds one.
        output: How its answer is read.
        read_only: Keep the agent from editing, unless it is a shell command.
        needs: The nodes that must complete first.
        on_signal: Edges from nodes that end on a signal.
        on_condition: Edges from nodes whose answer passes.
        join: How many of its edges must fire.
        quorum: That number, for a quorum.
        revises: The earlier node that it can send round again.
        for_each: An input whose answer is a JSON list. The node runs once for each item.
        max_items: The longest list that it takes.
        gate: Wait for a person's verdict: true, or the question to ask.
    """

    prompt: NonBlank | None = None
    prompt_file: NonBlank | None = None
    command: NonBlank | None = None
    loop: Literal["goal", "auto", "validator"] | None = None
    criteria: tuple[str, ...] | NonBlank | None = None
    output: Literal["text", "json"] | None = None
    read_only: bool | None = None

    needs: tuple[str, ...] = ()
    on_signal: dict[str, Signal] = {}
    on_condition: dict[str, str] = {}
    join: Join = Join.ALL
    quorum: Positive | None = None
    revises: str | None = None
    gate: bool | str = False
    for_each: str | None = None
    max_items: Count | None = None


class ConditionTable(TomlTable, frozen=True):
    """A named test of a node's answer.

    Attributes:
        test: How the answer is compared with the value.
        value: What it is compared with.
        path: The dotted path to a part of a JSON answer.
    """

    test: Test
    value: Any = None
    path: str = ""


class WorkflowFile(Defaults, frozen=True, kw_only=True):
    """The top of the file.

    Attributes:
        nodes: The nodes, by id.
        conditions: Named tests for on_condition.
        max_parallel: How many nodes run at once.
        setup: A shell command that prepares each worktree.
    """

    nodes: dict[str, NodeTable]
    conditions: dict[str, ConditionTable] = {}
    max_parallel: Count | None = None
    setup: NonBlank | None = None
