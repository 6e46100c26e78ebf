"""What a workflow file may hold. The reader and the JSON Schema both come from these classes.

A key that is left out is None, so that the file's default or the library's can take its place.
"""

from typing import Any, Literal

from attrs import Factory, frozen

from loopchart.machines.graph import Join
from loopchart.workflow.toml_file import Count, Dollars, Duration, key

Signal = Literal["answer", "escalate", "need_approval", "revise_needed", "timeout"]


@frozen(kw_only=True)
class Defaults:
    """The keys of a node that can also be set once, at the top."""

    folder: str | None = key("Where it runs, from the starting folder.", None)
    timeout: Duration | None = key("The longest that one launch may take.", None)
    max_retries: int | None = key("Automatic retries after a failure.", None, least=0)
    backoff: Duration | None = key("The wait before the first retry. It doubles.", None)
    max_revisions: int | None = key("How often a reviewer may send work back.", None, least=0)

    agent: str | None = key("claude, codex, or a shell command that reads a prompt.", None)
    model: str | None = key("The agent's model.", None)
    agent_args: tuple[str, ...] | None = key("More arguments for the agent.", None)
    prices: str | None = key("Dollars per million tokens, as IN,OUT; or `reported`.", None)
    idle_timeout: Duration | None = key("The longest that an agent may print nothing.", None)
    limit_wait: Duration | None = key("The longest to wait out a rate or usage limit.", None)
    agent_timeout: Duration | None = key("For one turn of the agent in a loop.", None)

    check: str | None = key("The shell command that judges a goal or auto loop.", None)
    check_timeout: Duration | None = key("A check that takes longer has not passed.", None)
    protect: tuple[str, ...] | None = key("Globs of more files that must not change.", None)
    allow: tuple[str, ...] | None = key("Globs of protected files that may change.", None)
    max_iterations: Count | None = key("The most turns in a goal or auto loop.", None)
    stall_limit: int | None = key("Turns in a row with no change; 0 is off.", None, least=0)

    validator: str | None = key("The agent that judges a validator loop.", None)
    validator_model: str | None = key("The validator's model.", None)
    validator_args: tuple[str, ...] | None = key("More arguments for the validator.", None)
    validator_prices: str | None = key("As `prices`, for the validator.", None)
    validator_timeout: Duration | None = key("For one validation.", None)
    max_attempts: Count | None = key("The most validations.", None)


@frozen(kw_only=True)
class Budgeted(Defaults):
    """A node's own budget, or at the top that of the whole run."""

    max_tokens: Count | None = key("A budget of tokens.", None)
    max_cost: Dollars | None = key("A budget in dollars.", None)
    max_time: Duration | None = key("A budget of running time.", None)


@frozen(kw_only=True)
class NodeTable(Budgeted):
    prompt: str | None = key("The task for its agent.", None)
    prompt_file: str | None = key("A file that holds the prompt, from this file's folder.", None)
    command: str | None = key("A shell command to run in place of an agent.", None)
    loop: Literal["goal", "auto", "validator"] | None = key("Run the agent in a loop.", None)
    criteria: tuple[str, ...] | str | None = key("A list, or the file that holds one.", None)
    output: Literal["text", "json"] | None = key("How its answer is read.", None)
    read_only: bool | None = key("Keep claude or codex from editing.", None)

    needs: tuple[str, ...] = key("The nodes that must complete first.", ())
    on_signal: dict[str, Signal] = key("Edges from nodes that end on a signal.", Factory(dict))
    on_condition: dict[str, str] = key("Edges from nodes whose answer passes.", Factory(dict))
    join: Join = key("How many of its edges must fire.", Join.ALL)
    quorum: int | None = key("That number, for a quorum.", None, least=1)
    revises: str | None = key("The earlier node that it can send round again.", None)
    gate: bool | str = key("Wait for a person's verdict: true, or the question to ask.", False)


@frozen(kw_only=True)
class ConditionTable:
    test: Literal[
        "truthy", "equals", "one_of", "contains", "above", "at_least", "below", "at_most"
    ] = key("How the answer is compared with the value.")
    value: Any = key("What it is compared with.", None)
    path: str = key("The dotted path to a part of a JSON answer.", "")


@frozen(kw_only=True)
class WorkflowFile(Budgeted):
    nodes: dict[str, NodeTable] = key("The nodes, by id.")
    conditions: dict[str, ConditionTable] = key("Named tests for on_condition.", Factory(dict))
    max_parallel: Count | None = key("How many nodes run at once.", None)
