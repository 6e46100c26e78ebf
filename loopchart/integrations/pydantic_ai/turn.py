"""One run of an agent within limits, and how it ended. Each kind of actor maps that to its own."""

import json
from collections.abc import Callable, Mapping, Sequence
from decimal import Decimal
from http import HTTPStatus
from inspect import signature
from typing import Any
from uuid import uuid4

from attrs import define, evolve, frozen
from pydantic_ai import (
    DeferredToolRequests,
    DeferredToolResults,
    FunctionToolset,
    Tool,
    UsageLimits,
    capture_run_messages,
    exceptions,
)
from pydantic_ai.agent import AbstractAgent, WrapperAgent
from pydantic_ai.messages import (
    ModelMessage,
    ModelMessagesTypeAdapter,
    ModelResponse,
    ToolReturnPart,
    repair_messages,
)
from pydantic_core import to_jsonable_python

from loopchart.engine import Spend, Usage
from loopchart.engine.active_call import CURRENT_CALL
from loopchart.engine.errors import ConfigError, RunInterrupted, describe_error, suggest
from loopchart.engine.machine import Share
from loopchart.integrations.pydantic_ai.meter import Meter
from loopchart.machines.goal import TaskLimits
from loopchart.machines.turns import TurnFailed, TurnFault
from loopchart.machines.turns.context import TurnContext
from loopchart.machines.turns.values import LASTING

AnyAgent = AbstractAgent[Any, Any]

_OPTIONS = signature(AbstractAgent.run).parameters.keys() - {
    *("self", "user_prompt", "output_type", "usage", "run_id", "deferred_tool_results"),
    *("message_history", "conversation"),
}
_CUT_SHORT = (
    exceptions.UsageLimitExceeded,
    exceptions.RunTimedOut,
    exceptions.OutputTokenLimitExceeded,
    exceptions.OutputRetriesExceeded,
    exceptions.ToolRetriesExceeded,
)
_RATE_LIMITS = (exceptions.ModelRateLimitError, exceptions.ModelQuotaExceededError)
_OUTAGES = (
    exceptions.ModelUnavailableError,
    exceptions.ModelServerError,
    exceptions.ModelConnectionError,
    exceptions.ModelRequestTimeout,
)


@define
class TurnResult:
    """What came of a run.

    Attributes:
        usage: With that of its delegates, which are the `nested_tokens`.
        messages: The new ones, as JSON.
        output: As JSON, unless it is `waiting`.
        cut_short: Why it stopped at a limit, or for want of a valid output.
    """

    usage: Usage
    nested_tokens: int
    messages: list[Any]
    output: Any = None
    waiting: DeferredToolRequests | None = None
    cut_short: str | None = None
    failed: TurnFailed | None = None

    @property
    def text(self) -> str:
        if self.output is None or isinstance(self.output, str):
            return self.output or ""
        return json.dumps(self.output, ensure_ascii=False)


@frozen
class AgentRunner:
    """An agent, and the options that the host wants passed to each `agent.run`."""

    agent: AnyAgent
    options: Mapping[str, Any]

    def __attrs_post_init__(self) -> None:
        if not isinstance(self.agent, AbstractAgent):
            raise ConfigError(f"expected a Pydantic AI Agent, not {self.agent!r:.80}")
        for name in self.options.keys() - _OPTIONS:
            raise ConfigError(f"{name!r} cannot be passed to agent.run{suggest(name, _OPTIONS)}")

    async def stateless_turn(
        self, prompt: str, limits: Share, conversation: str, **request: Any
    ) -> TurnResult:
        """For a loop that keeps no messages. A retry goes on with those of the failed tries.

        Args:
            conversation: The field of the loop's context that numbers this actor's.
        """
        call = CURRENT_CALL.get(None)
        if call is None or not isinstance(call.context, TurnContext) or call.context.policy is None:
            return await self.turn(prompt, limits, is_retried=False, **request)
        key = f"pydantic-ai:{call.part or ''}:{conversation} {getattr(call.context, conversation)}"
        history = call.recall(key) or []
        turn = await self.turn(prompt, limits, history=history, **request)
        if turn.failed is not None and turn.messages:
            call.remember(key, history + turn.messages)
        return turn

    async def turn(
        self,
        prompt: str,
        limits: TaskLimits | Share,
        *,
        history: Sequence[Any] = (),
        waiting: DeferredToolRequests | None = None,
        decide: Callable[[DeferredToolRequests], DeferredToolResults] | None = None,
        outputs: Sequence[Any] = (),
        tools: Sequence[Tool[Any]] = (),
        guidance: str | None = None,
        model: str | None = None,
        session_id: str | None = None,
        is_retried: bool = True,
    ) -> TurnResult:
        """Run the agent. An error with no field in the result is raised, once spend is counted.

        Args:
            waiting: The tool calls that the history ends in. `decide` answers them, in place of
                the prompt; without it they go on waiting.
            outputs: Replace the agent's own output type.
            is_retried: The loop tries a failed turn again. In any other, a rate limit interrupts
                the run.
        """
        meter, run_id = Meter(), uuid4().hex
        past = ModelMessagesTypeAdapter.validate_json(json.dumps([*history, *meter.messages]))
        options = {"conversation_id": session_id, **self.options}
        options |= _narrowed(self.options, limits, meter.earlier)
        options["toolsets"] = [*(options.get("toolsets") or ()), FunctionToolset(tools)]
        options["instructions"] = _joined(options.get("instructions"), guidance)
        options["model"] = model or options.get("model")
        if waiting is None or meter.messages:  # an interrupted try has acted on the verdicts
            options |= {"message_history": repair_messages(past), "user_prompt": prompt}
        elif decide is not None:
            options |= {"message_history": past, "deferred_tool_results": decide(waiting)}
        else:
            return TurnResult(meter.usage, 0, [], waiting=waiting)

        ending: dict[str, Any]
        with capture_run_messages() as captured:
            try:
                result = await self.agent.run(
                    output_type=self._output_type(outputs),
                    usage=meter.run_usage,
                    run_id=run_id,
                    infer_name=False,
                    **options,
                )
                ending = _ending(result.output)
            except _CUT_SHORT as error:
                ending = {"cut_short": describe_error(error)}
            except BaseException as error:
                failed = _failure_in(error)
                if failed is None or not is_retried:
                    meter.give_up(meter.messages + _as_json(_work_in(captured, run_id)))
                    if failed is None or failed.fault is not TurnFault.RATE_LIMIT:
                        raise
                    raise RunInterrupted(f"the model is rate limited: {failed.message}") from error
                ending = {"failed": evolve(failed, usage=meter.usage)}

        new, usage = _work_in(captured, run_id), meter.usage
        own = sum(each.usage.total_tokens for each in new if isinstance(each, ModelResponse))
        return TurnResult(
            usage, max(0, usage.tokens - own), meter.messages + _as_json(new), **ending
        )

    def _output_type(self, outputs: Sequence[Any]) -> Any:
        # The library refuses another output type for an agent with output validators.
        innermost = self.agent
        while isinstance(innermost, WrapperAgent):
            innermost = innermost.wrapped
        if not outputs and getattr(innermost, "_output_validators", None):
            return None
        return [*(outputs or [self.agent.output_type]), DeferredToolRequests]


def describe_calls(requests: DeferredToolRequests) -> str:
    return ", ".join(f"{each.tool_name}({each.args_as_json_str()})" for each in requests.approvals)


def _narrowed(options: Mapping[str, Any], limits: TaskLimits | Share, used: Spend) -> Any:
    """The host's own limits, lowered to what the loop has left for this call."""
    own = options.get("usage_limits") or UsageLimits()
    requests = own.request_limit
    if isinstance(limits, TaskLimits):
        if limits.max_turns is not None:  # it replaces the library's default, even if higher
            mine = requests if "usage_limits" in options else None
            requests = min(limits.max_turns, mine or limits.max_turns)
        limits = Share(limits.max_tokens, limits.max_cost_usd, limits.timeout_ms)
    left = Share(
        None if limits.tokens is None else limits.tokens - used.tokens,
        None if limits.cost_usd is None else limits.cost_usd - used.cost_usd,
        limits.time_ms,
    )
    cost = left.cap("cost_usd", None if own.cost_limit is None else float(own.cost_limit))
    seconds = options.get("timeout")
    time_ms = left.cap("time_ms", None if seconds is None else seconds * 1000)
    narrowed = {
        "request_limit": requests,
        "total_tokens_limit": left.cap("tokens", own.total_tokens_limit),
        "cost_limit": None if cost is None else Decimal(str(cost)),
    }
    return {
        "usage_limits": UsageLimits(**{**vars(own), **narrowed}),
        "timeout": None if time_ms is None else max(time_ms, 1) / 1000,
    }


def _joined(instructions: Any, guidance: str | None) -> list[Any]:
    given = instructions if isinstance(instructions, list | tuple) else [instructions]
    return [each for each in (*given, guidance) if each is not None]


def _ending(output: Any) -> dict[str, Any]:
    if not isinstance(output, DeferredToolRequests):
        return {"output": to_jsonable_python(output, bytes_mode="base64")}
    if output.calls:
        raise ConfigError(
            f"the tool {output.calls[0].tool_name!r} is executed outside the agent, which no loop "
            "does: give the agent a HandleDeferredToolCalls capability that answers it"
        )
    return {"waiting": output}


def _failure_in(error: BaseException) -> TurnFailed | None:
    """The provider's fault: from the error's class or status code, never from its text."""
    if isinstance(error, exceptions.FallbackExceptionGroup):
        found = [failed for each in error.exceptions if (failed := _failure_in(each))]
        found = [each for each in found if each.fault in LASTING] or found
        return min(found, key=lambda each: each.retry_after_ms or float("inf"), default=None)
    if type(error) in (exceptions.ModelAPIError, exceptions.UnexpectedModelBehavior):
        return TurnFailed(TurnFault.CRASH, describe_error(error))
    if not isinstance(error, exceptions.ModelAPIError):
        return None
    status = error.status_code if isinstance(error, exceptions.ModelHTTPError) else 0
    if isinstance(error, _RATE_LIMITS) or status == HTTPStatus.TOO_MANY_REQUESTS:
        fault = TurnFault.RATE_LIMIT
    elif isinstance(error, exceptions.ModelContextWindowExceededError):
        fault = TurnFault.LOST_CONVERSATION
    elif isinstance(error, _OUTAGES) or status >= 500 or status == HTTPStatus.REQUEST_TIMEOUT:
        fault = TurnFault.OUTAGE
    elif status in (HTTPStatus.UNAUTHORIZED, HTTPStatus.FORBIDDEN):
        fault = TurnFault.REFUSED
    else:
        return None
    after = error.retry_after
    return TurnFailed(fault, str(error), None if after is None else after * 1000)


def _work_in(captured: list[ModelMessage], run_id: str) -> list[ModelMessage]:
    """This run's messages, or none if it got no further than its prompt, which is given again."""
    new = [message for message in captured if message.run_id == run_id]
    worked = any(
        isinstance(message, ModelResponse)
        or any(isinstance(part, ToolReturnPart) for part in message.parts)
        for message in new
    )
    return new if worked else []


def _as_json(messages: list[ModelMessage]) -> list[Any]:
    dumped: list[Any] = json.loads(ModelMessagesTypeAdapter.dump_json(messages))
    return dumped
