"""An agent at work within a run: its conversation and its spend are kept in the run's log."""

from collections.abc import Mapping
from contextlib import nullcontext
from typing import Any

from attrs import frozen

from loopchart.actors.agent import Agent, AgentFaultKind, Reply, Turn
from loopchart.actors.secrets import Secrets
from loopchart.actors.work_folder import WorkFolder
from loopchart.engine import Call, Usage
from loopchart.engine.active_call import ActiveCall, current_call
from loopchart.engine.amounts import format_duration
from loopchart.engine.errors import RunInterrupted
from loopchart.engine.outcome import StopReason
from loopchart.machines.graph.budget import loop_share

DEFAULT_TURN_SECONDS = 3600.0
DEFAULT_IDLE_SECONDS = 1800.0
DEFAULT_LIMIT_WAIT_SECONDS = 6 * 3600.0
_FIRST_WAIT_SECONDS, _LONGEST_WAIT_SECONDS = 30.0, 900.0
_PARTIAL_TURNS = "turns with partial usage"


def spend_is_partial(memos: Mapping[str, Any]) -> bool:
    """Whether a turn of the run was cut off, and no later one has reported what it spent."""
    return bool(memos.get(_PARTIAL_TURNS))


def _count(call: ActiveCall, session_key: str, reply: Reply) -> None:
    tokens, cost_usd = reply.usage.tokens, reply.usage.cost_usd
    earlier = call.recall(_PARTIAL_TURNS) or 0
    if reply.partial_usage:
        call.remember(_PARTIAL_TURNS, earlier + 1)
        # Tokens with no cost end a budget in dollars for good. One turn's cost may wait for its
        # session's next total; if more could, timeouts would spend without limit.
        if tokens and cost_usd is None and reply.session and not earlier:
            cost_usd = 0.0
    usage = Usage(tokens, cost_usd)
    if usage != Usage() or reply.session != call.recall(session_key):
        call.remember(session_key, reply.session, usage)
    if reply.settled_turns:
        call.remember(_PARTIAL_TURNS, max(0, earlier - reply.settled_turns))


def _dollars_left(call: Call) -> float | None:
    if not call.part.nested:
        return None
    return loop_share(call).cost_usd


@frozen(eq=False)
class AgentSession:
    """An agent at work in a folder, with its time limits in seconds.

    Attributes:
        timeout: For one turn.
        idle_timeout: For a turn that prints nothing.
        limit_wait: The longest that `patient_turn` waits, in all, for a rate or usage limit.
        judges: It is a validator, whose verdict belongs to the turn that it judges.
    """

    agent: Agent
    folder: WorkFolder
    timeout: float | None = DEFAULT_TURN_SECONDS
    idle_timeout: float | None = DEFAULT_IDLE_SECONDS
    limit_wait: float = DEFAULT_LIMIT_WAIT_SECONDS
    judges: bool = False

    async def turn(self, prompt: str, *, fresh: bool = False, **request: Any) -> Reply:
        """Take one turn for the current call, and count its usage.

        Args:
            fresh: Start a conversation for this call, rather than continue the loop's.
            **request: Further fields of `Turn`.
        """
        call = current_call()
        # By run, because a fork must not talk into its parent's conversation.
        key = f"session:{call.id}" if fresh else f"session:{call.call.run_id}:{call.part or ''}"
        session = call.recall(key)

        def on_cancel(so_far: Reply) -> None:
            if call.stopped is StopReason.TIMED_OUT:  # an interrupted turn is counted on its resume
                _count(call, key, so_far)

        recording = nullcontext("") if self.judges else self.folder.turn()
        async with recording as news, self.folder.supervision() as (on_output, on_tree):
            reply = await self.agent.run(
                Turn(
                    Secrets().refill(prompt) + (news and f"\n\n{news}\n"),
                    self.folder.path,
                    session,
                    timeout=self.timeout,
                    idle_timeout=self.idle_timeout,
                    on_output=on_output,
                    on_tree=on_tree,
                    on_session=lambda started: call.remember(key, started),
                    on_cancel=on_cancel,
                    env=self.folder.environment,
                    **request,
                )
            )
            _count(call, key, reply)
        for denial in reply.denials:
            self.folder.notice(f"permission denied: {denial.action}. The agent needs {denial.fix}")
        if session and reply.fault and reply.fault.kind is AgentFaultKind.UNKNOWN_SESSION:
            self.folder.notice("the agent has lost its session, so it starts a new one")
            return await self.turn(prompt, fresh=fresh, **request)
        return reply

    async def patient_turn(self, prompt: str, **request: Any) -> Reply:
        """A `turn` for a chart with no waiting state: limits are waited out within the call."""
        call, waited, backoff = current_call(), 0.0, _FIRST_WAIT_SECONDS
        while True:
            began_ms = call.clock.now_ms()
            share: dict[str, Any] = {"max_cost": _dollars_left(call.call)}
            reply = await self.turn(prompt, **share | request)
            fault = reply.fault
            if fault is None or fault.kind is not AgentFaultKind.RATE_LIMIT:
                return reply
            wait = backoff if fault.retry_after is None else max(fault.retry_after, backoff / 30)
            waited, backoff = waited + wait, min(backoff * 2, _LONGEST_WAIT_SECONDS)
            if waited > self.limit_wait:
                raise RunInterrupted(f"the agent's rate or usage limit lasts: {fault.message}")
            self.folder.notice(f"rate limited; trying again in {format_duration(wait * 1000)}")
            call.extend_timeout(call.clock.now_ms() - began_ms + wait * 1000)
            await call.clock.sleep(wait * 1000)
