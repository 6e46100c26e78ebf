"""An agent as the goal loop's runner."""

from collections.abc import Awaitable, Callable
from functools import partial
from typing import Any
from uuid import uuid4

from attrs import evolve
from pydantic import TypeAdapter
from pydantic_ai import (
    DeferredToolRequests,
    DeferredToolResults,
    StructuredDict,
    Tool,
    ToolApproved,
    ToolCallPart,
    ToolDenied,
)

from loopchart.engine.errors import ConfigError
from loopchart.integrations.pydantic_ai.turn import (
    AgentRunner,
    AnyAgent,
    TurnResult,
    describe_calls,
)
from loopchart.machines.goal import (
    DECLARE_DONE_TOOL_NAME,
    GoalResult,
    TaskResult,
    TaskSpec,
    TaskStatus,
)
from loopchart.machines.turns import TurnFailed, TurnFault

Verdict = bool | ToolApproved | ToolDenied
Approver = Verdict | Callable[[ToolCallPart], Verdict]

_REQUESTS = TypeAdapter(DeferredToolRequests)


def goal_runner(
    agent: AnyAgent, *, approve: Approver | None = None, **run_options: Any
) -> Callable[[TaskSpec], Awaitable[TaskResult | TurnFailed]]:
    """The `runner` of a `GoalLoop`. It keeps no state: the conversation is in the run's log.

    Args:
        approve: The verdict on the tool calls that the goal has paused on, or a function that
            gives it for each. It is asked only on going on, so each new request pauses first.
        **run_options: For `agent.run`, such as `deps` and `model_settings`.
    """
    agent_runner = AgentRunner(agent, run_options)
    if not (approve is None or callable(approve) or isinstance(approve, Verdict)):
        raise ConfigError(f"approve must be a bool, ToolDenied or function, not {approve!r:.80}")

    async def run_task(spec: TaskSpec) -> TaskResult | TurnFailed:
        declarations: list[bool] = []
        schema = spec.output_schema
        turn = await agent_runner.turn(
            spec.objective,
            spec.limits,
            history=spec.messages,
            waiting=_waiting(spec.session_state),
            decide=None if approve is None else partial(_decide, approve),
            # Plain text stays possible, so that the agent can say what blocks it.
            outputs=() if schema is None else (StructuredDict(schema, validate=True), str),
            tools=_tools(spec, lambda: declarations.append(True)),
            guidance=spec.guidance,
            model=spec.model,
            session_id=spec.session_id,
        )
        if turn.failed is not None and turn.failed.fault is not TurnFault.RATE_LIMIT:
            return evolve(turn.failed, new_messages=tuple(turn.messages))
        return TaskResult(
            text=turn.text,
            declared_done=bool(declarations),
            output=None if schema is None or isinstance(turn.output, str) else turn.output,
            tokens=turn.usage.tokens - turn.nested_tokens,
            nested_tokens=turn.nested_tokens,
            cost_usd=turn.usage.cost_usd,
            new_messages=tuple(turn.messages),
            **_continuation(turn),
        )

    return run_task


def pending_approvals(result: GoalResult) -> list[ToolCallPart]:
    """The tool calls that a goal in `needs_review` is waiting for a verdict on."""
    waiting = result.result and _waiting(result.result.session_state)
    return waiting.approvals if waiting else []


def _tools(spec: TaskSpec, on_declared: Callable[[], None]) -> list[Tool[Any]]:
    async def declare_done(**_ignored: object) -> str:
        on_declared()
        return "Declared. Give your final answer; the check runs after it."

    for tool in spec.tools:
        if tool.name != DECLARE_DONE_TOOL_NAME:
            raise ConfigError(
                f"the task_spec's tool {tool.name!r} has no code to run: register it on the Agent"
            )
    return [
        Tool.from_schema(declare_done, tool.name, tool.description, tool.input_schema)
        for tool in spec.tools
    ]


def _continuation(turn: TurnResult) -> dict[str, Any]:
    if turn.waiting is not None:
        return _review(turn.waiting)
    # A turn that left no message has not acted on its verdicts, so those calls still wait.
    fields: dict[str, Any] = {"session_state": {} if turn.messages else None}
    if (limit := turn.failed) is None:
        return fields | {"reason": turn.cut_short}
    return fields | {
        "status": TaskStatus.RATE_LIMITED,
        "reason": limit.message,
        "retry_after_ms": limit.retry_after_ms,
    }


def _review(waiting: DeferredToolRequests) -> dict[str, Any]:
    return {
        "status": TaskStatus.NEEDS_REVIEW,
        "reason": f"approval is needed for {describe_calls(waiting)}",
        "checkpoint_token": uuid4().hex,
        "session_state": {"waiting": _REQUESTS.dump_python(waiting, mode="json")},
    }


def _waiting(session_state: Any) -> DeferredToolRequests | None:
    stored = session_state.get("waiting") if isinstance(session_state, dict) else None
    return None if stored is None else _REQUESTS.validate_python(stored)


def _decide(approve: Approver, waiting: DeferredToolRequests) -> DeferredToolResults:
    return waiting.build_results(
        approvals={
            call.tool_call_id: approve(call) if callable(approve) else approve
            for call in waiting.approvals
        }
    )
