"""An agent at work within a run: its conversation and its spend are kept in the run's log."""

import shlex
import shutil
from collections.abc import Iterator, Mapping
from contextlib import nullcontext
from pathlib import Path
from typing import Any

from attrs import asdict, evolve, frozen

from loopchart.actors.agent import (
    TEMP_PREFIX,
    Agent,
    AgentFault,
    AgentFaultKind,
    Denial,
    Reply,
    Turn,
)
from loopchart.actors.independence import judging, put_back_after_kill
from loopchart.actors.secrets import Secrets
from loopchart.actors.work_folder import WorkFolder
from loopchart.actors.workspace.git import WorkspaceError, in_thread
from loopchart.engine import Spend, Usage
from loopchart.engine.active_call import ActiveCall, current_call
from loopchart.engine.machine import Share
from loopchart.engine.records import MEMO_AGENT, MEMO_PROMPT, MEMO_USAGE
from loopchart.engine.wording import listed
from loopchart.machines.fence import fenced
from loopchart.machines.turns import TurnFailed, TurnFault
from loopchart.machines.turns.budget import least_of
from loopchart.machines.turns.context import TurnContext

_OVERSPENT, _STARTED_TURN = "overspent", "started turn:"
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
    return TurnFailed(
        _TURN_FAULTS[fault.kind], fault.message, retry_after_ms, has_fallback=fault.has_fallback
    )


def overspent(memos: Mapping[str, Any]) -> Spend:
    """By how much a run's turns have passed the shares that they were given."""
    return Spend(*memos.get(_OVERSPENT, ()))


def killed_turns(memos: Mapping[str, Any], agent: Agent) -> Iterator[dict[str, Any]]:
    """For a run that will not be resumed: the memos that count what its agents had reported."""
    for key, turn in list(memos.items()):
        if key.startswith(_STARTED_TURN) and "folder" in turn:
            spent = agent.recover(Path(turn["folder"]), memos.get(turn["session"])).usage
            yield {key: None, MEMO_USAGE: asdict(Usage(spent.tokens, spent.cost_usd))}


@frozen
class _Meter:
    """Counts one call's turn exactly once, however it ends.

    A turn is counted as incomplete when it starts, so that the log of a killed run says so too.
    """

    call: ActiveCall
    session_key: str
    share: Share
    agent: dict[str, str | None] | None = None

    @property
    def _key(self) -> str:
        # By run, because a fork must not count its parent's turn.
        return f"{_STARTED_TURN}{self.call.call.run_id}:{self.call.part or ''}"

    def started_turn(self) -> dict[str, Any] | None:
        """The last one of this part. It has a `folder` until it has been counted."""
        started: dict[str, Any] | None = self.call.recall(self._key)
        return started

    def start(self, prompt: str, temp_folder: Path) -> None:
        self.call.remember(MEMO_PROMPT, prompt)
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
        if self.agent is not None:
            counted[MEMO_AGENT] = {**self.agent, **asdict(reply.usage)}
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
        judges: It is a validator or a reviewer, whose verdict is void if it changes a file.
        validates: It is a validator, whose verdict belongs to the turn that it judges.
        fallback: It and `agent` take over from each other at a rate or usage limit.
    """

    agent: Agent
    folder: WorkFolder
    timeout: float | None
    idle_timeout: float | None
    judges: bool = False
    validates: bool = False
    fallback: Agent | None = None

    @property
    def active_agent(self) -> Agent:
        """The one that takes the current call's turn."""
        if self.fallback is not None and current_call().context.on_fallback:
            return self.fallback
        return self.agent

    async def turn(self, prompt: str, **request: Any) -> Reply:
        """Take one turn for the current call, in its chart's conversation and share.

        Where the call is made again, and its agent had started, that turn's spend is counted and
        the reply says that it was interrupted. The chart then looks at its budgets.

        Args:
            **request: Further fields of `Turn`.
        """
        call = current_call()
        meter = _Meter(call, self._session_key(call), _share_of(call))
        if self.judges:
            await put_back_after_kill(self.folder)
        if (earlier := meter.started_turn()) is not None:
            await self._count_killed_turn(meter, earlier)
            if earlier["call"] == call.id:
                return Reply(fault=AgentFault(AgentFaultKind.INTERRUPTED, "the turn was cut off"))
        recording = nullcontext("") if self.validates else self.folder.turn()
        async with recording as news:
            notes = "".join(f"\n\n{each}\n" for each in (await self._changes(call), news) if each)
            take_turn = self._judge if self.judges else self._run
            reply = await take_turn(Secrets().refill(prompt) + notes, meter, request)
        for denial in reply.denials:
            self.folder.notice(f"permission denied: {denial.action}. {self._advice(denial)}")
        if reply.fault is not None and self.fallback is not None:
            reply = evolve(reply, fault=evolve(reply.fault, has_fallback=True))
        if (failed := failure_of(reply)) is not None and failed.hands_over:
            successor = "first" if call.context.on_fallback else "fallback"
            self.folder.notice(f"the {successor} agent takes over, after a limit: {failed.message}")
        return reply

    async def work(self, prompt: str, **request: Any) -> Reply | TurnFailed:
        """A turn whose work stands even if it met a cap of its own, of which a person is told."""
        reply = await self.turn(prompt, **request)
        if (failed := failure_of(reply)) is None and reply.fault is not None:
            self.folder.notice(reply.fault.message)
        return failed or reply

    async def _run(self, prompt: str, meter: _Meter, request: dict[str, Any]) -> Reply:
        call, agent, mask = meter.call, self.active_agent, Secrets(folder=self.folder.path).mask
        model = request.get("model") or agent.model
        meter = evolve(meter, agent={"name": agent.kind, "model": model})
        async with self.folder.supervision() as (on_output, on_tree):
            return await agent.run(
                Turn(
                    prompt,
                    self.folder.path,
                    call.recall(meter.session_key),
                    max_cost=meter.share.cap("cost_usd", request.pop("max_cost", None)),
                    max_tokens=meter.share.tokens,
                    timeout=self.timeout,
                    idle_timeout=self.idle_timeout,
                    on_output=on_output,
                    on_tree=on_tree,
                    on_start=lambda sent, temp_folder: meter.start(mask(sent), temp_folder),
                    on_session=lambda started: call.remember(meter.session_key, started),
                    on_end=meter.count,
                    env=self.folder.environment,
                    **request,
                )
            )

    async def _judge(self, prompt: str, meter: _Meter, request: dict[str, Any]) -> Reply:
        async with judging(self.folder) as turn:
            reply = await self._run(f"{prompt}\n\n{turn.note}".rstrip(), meter, request)
        if not turn.changed:
            return reply
        files = ", ".join(listed(turn.changed, _FILES_NAMED, Secrets().mask).splitlines())
        message = f"the verdict is void, since files changed during it: {files}. They are put back"
        self.folder.notice(message)
        void = AgentFault(AgentFaultKind.VOID_VERDICT, message)
        return evolve(reply, output=None, blocked=None, fault=reply.fault or void)

    def _advice(self, denial: Denial) -> str:
        if denial.fix is None:
            return "No setting of ours permits that"
        role = "validator" if self.validates else "agent"
        role = role if self.active_agent is self.agent else "fallback"
        if current_call().node is not None:
            return f"To permit it, add {shlex.split(denial.fix)} to the node's {role}_args"
        has_no_escapes = not set(denial.fix) & set('"$`\\!')
        quoted = f'"{denial.fix}"' if has_no_escapes else shlex.quote(denial.fix)
        return f"To permit it, start a run with --{role}-args {quoted}"

    def _session_key(self, call: ActiveCall) -> str:
        """By run, because a fork must not talk into its parent's conversation."""
        key, ctx = f"session:{call.call.run_id}:{call.part or ''}", call.context
        key += "" if self.active_agent is self.agent else ":fallback"
        if self.validates:
            return f"{key}:validator {ctx.validator_conversation}"
        return f"{key}:{ctx.conversation}" if ctx.conversation else key

    async def _count_killed_turn(self, meter: _Meter, turn: dict[str, Any]) -> None:
        if "folder" not in turn:
            return
        async with self.folder.supervision():  # nothing of that turn may still be spending
            temp_folder, session = Path(turn["folder"]), meter.call.recall(turn["session"])
            evolve(meter, session_key=turn["session"]).count(
                self.active_agent.recover(temp_folder, session)
            )
        if temp_folder.name.startswith(TEMP_PREFIX):
            shutil.rmtree(temp_folder, ignore_errors=True)

    async def _changes(self, call: ActiveCall) -> str:
        """For a conversation that has not seen the work so far."""
        turn = self.folder.recorder.last_turn()
        if self.validates or turn is None or not call.context.needs_account:
            return ""
        start = await self.folder.start_snapshot()
        try:
            changes = await in_thread(self.folder.snapshots.changes, start, turn.before)
        except WorkspaceError:
            return ""
        paths = listed([change.path for change in changes], _FILES_NAMED)
        return paths and fenced(paths, "The list of files that have changed so far")
