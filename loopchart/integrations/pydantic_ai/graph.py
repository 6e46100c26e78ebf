"""An agent as a graph's worker."""

from collections.abc import Awaitable, Callable
from typing import Any

from attrs import evolve
from pydantic_ai import Tool

from loopchart.engine.active_call import CURRENT_CALL
from loopchart.integrations.pydantic_ai.actor import RetriedActor
from loopchart.integrations.pydantic_ai.turn import AgentRunner, AnyAgent, describe_calls
from loopchart.machines.graph import Answer, Escalate, Request, ReviseNeeded
from loopchart.machines.turns import TurnFailed

Signal = Answer | Escalate | ReviseNeeded | TurnFailed


def graph_worker(agent: AnyAgent, **run_options: Any) -> Callable[[Request], Awaitable[Signal]]:
    """The `worker` of a `Graph`. The agent's output, as JSON, is the node's result.

    Args:
        **run_options: For `agent.run`, such as `deps` and `model_settings`.
    """
    agent_runner = AgentRunner(agent, run_options)

    async def work(request: Request) -> Signal:
        signals: list[Escalate | ReviseNeeded] = []

        async def escalate(reason: str) -> str:
            """Give up on the task, because it cannot be done as asked."""
            signals.append(Escalate(reason))
            return "Escalated. Stop now."

        async def ask_for_revision(feedback: str) -> str:
            """Send the work that you are reviewing back to its author, saying what must change."""
            signals.append(ReviseNeeded(feedback))
            return "Sent back. Stop now."

        tools: list[Tool[Any]] = [Tool(escalate, name="Escalate")]
        call = CURRENT_CALL.get(None)
        if call is None or call.context.config.revises is not None:
            tools.append(Tool(ask_for_revision, name="AskForRevision"))
        turn = await agent_runner.stateless_turn(
            request.full_prompt, request.share, "conversation", tools=tools
        )
        if turn.failed is not None:
            return turn.failed
        if signals:
            return evolve(signals[-1], usage=turn.usage)
        if turn.waiting is not None:
            # `NeedApproval` would complete the node on approval, with the tool never run.
            calls = describe_calls(turn.waiting)
            reason = f"approval is needed for {calls}; to pause for it, give the node a GoalLoop"
            return Escalate(reason, turn.usage)
        if turn.cut_short is not None:
            return Escalate(turn.cut_short, turn.usage)
        return Answer(turn.output, turn.usage)

    return RetriedActor(work)
