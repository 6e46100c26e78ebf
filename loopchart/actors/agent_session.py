"""An agent at work within a run: its conversation and its spend are kept in the run's log."""

import shutil
from collections.abc import Mapping
from contextlib import nullcontext
from pathlib import Path
from typing import Any

from attrs import evolve, frozen

from loopchart.actors.agent import TEMP_PREFIX, Agent, AgentFault, AgentFaultKind, Reply, Turn
from loopchart.actors.secrets import Secrets
from loopchart.actors.work_folder import WorkFolder
from loopchart.actors.workspace.git import WorkspaceError, in_thread
from loopchart.engine import Spend, Usage
from loopchart.engine.active_call import ActiveCall, current_call
from loopchart.engine.machine import Share
from loopchart.machines.fence import fenced
from loopchart.machines.judge.results import listed
from loopchart.machines.turns import TurnFailed, TurnFault
from loopchart.machines.turns.budget import least_of
from loopchart.machines.turns.context import TurnContext

DEFAULT_TURN_SECONDS = 3600.0
DEFAULT_IDLE_SECONDS = 1800.0
_OVERSPENT = "overspent"
_FILES_NAMED = 40

_TURN_FAULTS = {
    AgentFaultKind.RATE_LIMIT: TurnFault.RATE_LIMIT,
    AgentFaultKind.OUTAGE: TurnFault.OUTAGE,
    AgentFaultKind.EXIT: TurnFault.CRASH,
    AgentFaultKind.OUT_OF_MEMORY: TurnFault.CRASH,
    AgentFaultKind.UNKNOWN_SESSION: TurnFault.LOST_CONVERSATION,
    AgentFaultKind.SESSION_FULL: TurnFault.LOST_CONVERSATION,
    AgentFaultKind.INTERRUPTED: TurnFault.INTERRUPTED,
    AgentFaultKind.AUTH: TurnFault.REFUSED,
    AgentFaultKind.MISSING_PROGRAM: TurnFault.REFUSED,
}


def failure_of(reply: Reply) -> TurnFailed | None:
    """None for an ordinary turn, as one that met its own cap is: its work stands."""
    if (fault := reply.fault) is None or fault.kind not in _TURN_FAULTS:
        return None
    retry_after_ms = None if fault.retry_after is None else fault.retry_after * 1000
    return TurnFailed(_TURN_FAULTS[fault.kind], fault.message, retry_after_ms)


def overspent(memos: Mapping[str, Any]) -> Spend:
    """By how much a run's turns have passed the shares that they were given."""
    return Spend(*memos.get(_OVERSPENT, ()))


@frozen
class _Meter:
    """Counts one call's turn exactly once, however it ends.

    A turn is counted as incomplete when it starts, so that the log of a killed run says so too.
    """

    call: ActiveCall
    session_key: str
    share: Share

    @property
    def _key(self) -> str:
        # By run, because a fork must not count its parent's turn.
        return f"started turn:{self.call.call.run_id}:{self.call.part or ''}"

    def started_turn(self) -> dict[str, Any] | None:
        """The last one of this part. It has a `folder` until it has been counted."""
        started: dict[str, Any] | None = self.call.recall(self._key)
        return started

    def start(self, temp_folder: Path) -> None:
        started = {"call": self.call.id, "folder": str(temp_folder), "session": self.session_key}
        self.call.remember(self._key, started, Usage(incomplete_turns=1))

    def count(self, reply: Reply) -> None:
        call, tokens, cost_usd = self.call, reply.usage.tokens, reply.usage.cost_usd
        lacks_tokens = self.share.tokens is not None and bool(cost_usd) and not tokens
        unknown = reply.unknown_usage or lacks_tokens
        if unknown and reply.session and tokens and cost_usd is None:
            cost_usd = 0.0  # it comes with the session's next total
        started = self.started_turn() or {}
        usage = Usage(
            tokens,
            cost_usd,
            incomplete_turns=(unknown or reply.partial_usage) - reply.settled_turns - 1,
            unknown_turns=unknown - reply.settled_turns,
        )
        counted: dict[str, Any] = {self._key: {"call": started.get("call")}}
        counted[self.session_key] = reply.session
        if any(over := self._over_share(tokens, cost_usd or 0)):
            earlier = call.recall(_OVERSPENT) or (0, 0)
            counted[_OVERSPENT] = [old + new for old, new in zip(earlier, over, strict=True)]
        call.remember_all(counted, usage)

    def _over_share(self, tokens: int, cost_usd: float) -> tuple[int, float]:
        share = self.share
        return (
            0 if share.tokens is None else max(0, tokens - share.tokens),
            0 if share.cost_usd is None else max(0, round(cost_usd - share.cost_usd, 6)),
        )


def _share_of(call: ActiveCall) -> Share:
    """The least that the loop's budgets and those of its node allow."""
    share: Share = call.context.turn_share()
    if call.call.part.nested and isinstance(node := call.call.part.parent.context, TurnContext):
        return least_of(share, node.turn_share())
    return share


@frozen(eq=False)
class AgentSession:
    """An agent at work in a folder, with its time limits in seconds.

    Attributes:
        timeout: For one turn.
        idle_timeout: For a turn that prints nothing.
        judges: It is a validator, whose verdict belongs to the turn that it judges.
    """

    agent: Agent
    folder: WorkFolder
    timeout: float | None = DEFAULT_TURN_SECONDS
    idle_timeout: float | None = DEFAULT_IDLE_SECONDS
    judges: bool = False

    async def turn(self, prompt: str, **request: Any) -> Reply:
        """Take one turn for the current call, in its chart's conversation and share.

        Where the call is made again, and its agent had started, that turn's spend is counted and
        the reply says that it was interrupted. The chart then looks at its budgets.

        Args:
            **request: Further fields of `Turn`.
        """
        call = current_call()
        meter = _Meter(call, self._session_key(call), share := _share_of(call))
        if (earlier := meter.started_turn()) is not None:
            await self._count_killed_turn(meter, earlier)
            if earlier["call"] == call.id:
                return Reply(fault=AgentFault(AgentFaultKind.INTERRUPTED, "the turn was cut off"))
        recording = nullcontext("") if self.judges else self.folder.turn()
        async with recording as news, self.folder.supervision() as (on_output, on_tree):
            notes = "".join(f"\n\n{each}\n" for each in (await self._changes(call), news) if each)
            reply = await self.agent.run(
                Turn(
                    Secrets().refill(prompt) + notes,
                    self.folder.path,
                    call.recall(meter.session_key),
                    max_cost=share.cap("cost_usd", request.pop("max_cost", None)),
                    max_tokens=share.tokens,
                    timeout=self.timeout,
                    idle_timeout=self.idle_timeout,
                    on_output=on_output,
                    on_tree=on_tree,
                    on_start=meter.start,
                    on_session=lambda started: call.remember(meter.session_key, started),
                    on_cancel=meter.count,
                    env=self.folder.environment,
                    **request,
                )
            )
            meter.count(reply)
        for denial in reply.denials:
            advice = f". The agent needs {denial.fix}" if denial.fix else ""
            self.folder.notice(f"permission denied: {denial.action}{advice}")
        return reply

    def _session_key(self, call: ActiveCall) -> str:
        """By run, because a fork must not talk into its parent's conversation."""
        key, ctx = f"session:{call.call.run_id}:{call.part or ''}", call.context
        if self.judges:
            return f"{key}:validator {ctx.validator_conversation}"
        return f"{key}:{ctx.conversation}" if ctx.conversation else key

    async def _count_killed_turn(self, meter: _Meter, turn: dict[str, Any]) -> None:
        if "folder" not in turn:
            return
        async with self.folder.supervision():  # nothing of that turn may still be spending
            temp_folder, session = Path(turn["folder"]), meter.call.recall(turn["session"])
            evolve(meter, session_key=turn["session"]).count(
                self.agent.recover(temp_folder, session)
            )
        if temp_folder.name.startswith(TEMP_PREFIX):
            shutil.rmtree(temp_folder, ignore_errors=True)

    async def _changes(self, call: ActiveCall) -> str:
        """For a conversation that has not seen the work so far."""
        turn = self.folder.recorder.last_turn()
        if self.judges or turn is None or not call.context.needs_account:
            return ""
        start = await self.folder.start_snapshot()
        try:
            changes = await in_thread(self.folder.snapshots.changes, start, turn.before)
        except WorkspaceError:
            return ""
        paths = listed((change.path for change in changes), _FILES_NAMED)
        return paths and fenced(paths, "The list of files that have changed so far")
