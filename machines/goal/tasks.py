"""The runner protocol: a task spec goes in, and a task result comes out."""

from collections.abc import Awaitable
from typing import Any, Protocol

from attrs import field, frozen

from loopchart.engine import Usage, checks
from loopchart.engine.active_call import current_call
from loopchart.engine.cancel import CancelToken
from loopchart.machines.fields import (
    StrictEnum,
    amount_or_none,
    dict_or_none,
    of_type,
    positive_or_none,
    text_or_none,
    tuple_of,
)

DECLARE_DONE_TOOL_NAME = "DeclareDone"


@frozen
class Tool:
    """A tool for the runner to offer its model."""

    name: str = field(validator=checks.text)
    description: str = field(default="", validator=checks.text)
    input_schema: dict[str, Any] = field(factory=lambda: {"type": "object", "properties": {}})


DECLARE_DONE_TOOL = Tool(
    DECLARE_DONE_TOOL_NAME, "Declare that the goal is fully met. An independent check follows."
)


@frozen
class TaskLimits:
    """What one task may use. None is no limit."""

    max_tokens: int | None = field(default=None, validator=positive_or_none)
    max_cost_usd: float | None = field(default=None, validator=amount_or_none)
    max_turns: int | None = field(default=None, validator=positive_or_none)
    timeout_ms: int | None = field(default=None, validator=positive_or_none)


def _tools(value: tuple[Tool, ...] | list[Tool]) -> tuple[Tool, ...]:
    return tuple_of(Tool, "tools", value)


@frozen
class TaskSpec:
    """One iteration's task.

    A goal's `task_spec` is the template. The loop keeps its model, output schema and options,
    adds to its tools, narrows its limits, and fills in the rest.

    Attributes:
        objective: The goal and, after the first iteration, what to do about it now.
        guidance: How to declare done. It is the loop's own text, fit for a system prompt.
        options: The host's own JSON for the runner, such as a tool policy or an environment.
        session_state: The last one that a task of this goal returned.
        checkpoint_token: On going on from a pause, the token of the task that paused.
    """

    objective: str = ""
    guidance: str = ""
    session_id: str | None = field(default=None, validator=text_or_none)
    iteration: int = 0
    model: str | None = field(default=None, validator=text_or_none)
    tools: tuple[Tool, ...] = field(default=(), converter=_tools)
    output_schema: dict[str, Any] | None = field(default=None, validator=dict_or_none)
    limits: TaskLimits = field(default=TaskLimits(), validator=of_type(TaskLimits))
    options: dict[str, Any] | None = field(default=None, validator=dict_or_none)
    session_state: Any = None
    checkpoint_token: str | None = field(default=None, validator=text_or_none)
    # A log leaves private fields out of its record of a call, and so holds each message once.
    _messages: tuple[Any, ...] = field(default=(), repr=False)

    @property
    def messages(self) -> tuple[Any, ...]:
        """The `new_messages` of all earlier tasks, in order."""
        return self._messages

    @property
    def prompt(self) -> str:
        """The objective and the guidance, for a runner that takes one text."""
        return f"{self.objective}\n\n{self.guidance}"

    @property
    def signal(self) -> CancelToken:
        """Cancelled when the goal is cancelled or out of time. Read it while the task runs."""
        return current_call().signal


class TaskStatus(StrictEnum):
    COMPLETED = "completed"
    BLOCKED = "blocked"
    FAILED = "failed"
    ABORTED = "aborted"
    SUSPENDED = "suspended"
    NEEDS_REVIEW = "needs_review"
    RATE_LIMITED = "rate_limited"  # by a rate, usage or quota limit


def _messages(value: tuple[Any, ...] | list[Any]) -> tuple[Any, ...]:
    return tuple_of(object, "new_messages", value)


@frozen
class TaskResult:
    """What came of a task. One that stopped at its own limits has `completed`, undeclared.

    Attributes:
        declared_done: The model called `DeclareDone`. Never infer it from what the model wrote.
        output: What it submitted under the output schema, once the runner has validated it.
        nested_tokens: Those of the agents that it started, on top of its own `tokens`.
        cost_usd: Of both. None is unknown, which is not zero.
        reason: Why it did not complete.
        retry_after_ms: How long a rate limit lasts, if that is known.
        fingerprint: Of the workspace after the task, for stall detection.
        fingerprint_before: Lets the very first task count as one that changed nothing.
        session_state: JSON for the next task. None keeps the last.
        new_messages: JSON to add to the next task's `messages`.
    """

    status: TaskStatus = field(default=TaskStatus.COMPLETED, converter=TaskStatus)
    text: str = field(default="", validator=checks.text)
    declared_done: bool = field(default=False, kw_only=True, validator=checks.flag)
    output: Any = field(default=None, kw_only=True)
    tokens: int = field(default=0, kw_only=True, validator=checks.count)
    nested_tokens: int = field(default=0, kw_only=True, validator=checks.count)
    cost_usd: float | None = field(default=None, kw_only=True, validator=amount_or_none)
    reason: str | None = field(default=None, kw_only=True, validator=text_or_none)
    error_code: str | None = field(default=None, kw_only=True, validator=text_or_none)
    checkpoint_token: str | None = field(default=None, kw_only=True, validator=text_or_none)
    retry_after_ms: float | None = field(default=None, kw_only=True, validator=amount_or_none)
    fingerprint: str | None = field(default=None, kw_only=True, validator=text_or_none)
    fingerprint_before: str | None = field(default=None, kw_only=True, validator=text_or_none)
    session_state: Any = field(default=None, kw_only=True)
    new_messages: tuple[Any, ...] = field(default=(), kw_only=True, converter=_messages)

    @property
    def usage(self) -> Usage | None:
        tokens = self.tokens + self.nested_tokens
        return Usage(tokens, self.cost_usd) if tokens or self.cost_usd else None


class Runner(Protocol):
    """Runs tasks. A plain function of the spec, sync or async, does as well."""

    def run_task(self, spec: TaskSpec, /) -> TaskResult | Awaitable[TaskResult]: ...
