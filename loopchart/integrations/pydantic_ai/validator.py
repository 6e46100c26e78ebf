"""An agent as the validator loop's judge."""

from collections.abc import Awaitable, Callable
from typing import Any

from pydantic import BaseModel, create_model
from pydantic_ai.exceptions import FallbackExceptionGroup, ModelAPIError

from loopchart.engine.active_call import CURRENT_CALL
from loopchart.engine.errors import ConfigError, describe_error
from loopchart.engine.machine import Share
from loopchart.integrations.pydantic_ai.actor import RetriedActor
from loopchart.integrations.pydantic_ai.turn import AgentRunner, AnyAgent, describe_calls
from loopchart.machines.turns import TurnFailed, TurnFault
from loopchart.machines.validator import Attest, Fault, Finding, FindingStatus, Reject, SpawnRequest
from loopchart.workflow.criteria_file import parse_criteria


class Judgement(BaseModel):
    reasoning: str
    evidence: str
    status: FindingStatus


def _share() -> Share:
    call = CURRENT_CALL.get(None)
    return Share() if call is None else call.context.turn_share()


def validator(
    agent: AnyAgent, criteria: str, **run_options: Any
) -> Callable[[SpawnRequest], Awaitable[Attest | Reject | Fault | TurnFailed]]:
    """The `spawn_validator` of a `ValidatorLoop`. Each spawn is a fresh conversation.

    Args:
        criteria: The text of a criteria file, such as a Markdown list. Each must get a finding.
        **run_options: For `agent.run`, such as `deps` and `model_settings`.
    """
    agent_runner, wanted = AgentRunner(agent, run_options), parse_criteria(criteria)
    if not wanted.items:
        raise ConfigError("a validator needs at least one acceptance criterion")
    each_criterion: dict[str, Any] = dict.fromkeys(wanted.items, Judgement)
    verdict_type = create_model(
        "Verdict",
        findings=create_model("Findings", **each_criterion),
        summary=str,
        remediation_hints=(list[str], []),
    )

    async def spawn(request: SpawnRequest) -> Attest | Reject | Fault | TurnFailed:
        prompt = (
            f"Judge the work on task {request.worker_task_id} against each of these criteria, from "
            f"evidence that you have seen yourself. Change nothing.\n\n{wanted}\n\n"
            f"{request.briefing}"
        )
        try:
            turn = await agent_runner.stateless_turn(
                prompt.rstrip(), _share(), "validator_conversation", outputs=[verdict_type]
            )
        except (ModelAPIError, FallbackExceptionGroup) as error:
            return Fault("validator-unreachable", describe_error(error))
        if turn.failed is not None and turn.failed.fault is TurnFault.CRASH:
            return Fault("validator-unreachable", turn.failed.message, usage=turn.usage)
        if turn.failed is not None:
            return turn.failed
        if turn.waiting is not None:
            message = f"a validator cannot wait for approval of {describe_calls(turn.waiting)}"
            return Fault("tool-not-resolved", message, usage=turn.usage)
        if turn.cut_short is not None:
            return Fault("conduit-drop", turn.cut_short, usage=turn.usage)
        verdict = turn.output
        findings = [Finding(name, **each) for name, each in verdict["findings"].items()]
        if all(each.status is FindingStatus.PASS for each in findings):
            return Attest(verdict["summary"], findings, usage=turn.usage)
        return Reject(verdict["summary"], findings, verdict["remediation_hints"], usage=turn.usage)

    return RetriedActor(spawn)
