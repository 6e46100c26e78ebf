"""A real agent and a real check as the auto-loop's actors."""

from typing import Any, NamedTuple

from attrs import asdict

from loopchart.actors.agent import AgentFailed, AgentFaultKind
from loopchart.actors.agent_session import AgentSession
from loopchart.actors.judge.check import Check
from loopchart.engine.active_call import current_call
from loopchart.machines.auto import AutoLoop, Completed, Failed, NeedsContinuation
from loopchart.machines.fence import fenced

Result = dict[str, Any]


class AutoActors(NamedTuple):
    """The auto-loop's `dispatcher` and `verifier`."""

    session: AgentSession
    check: Check

    async def dispatcher(self, prompt: str, attempt: int) -> Result:
        await self.check.workspace.take_baseline()
        reply = await self.session.patient_turn(prompt)
        # A turn that stops at its share of dollars is an attempt, and its work stands.
        if reply.fault is not None and reply.fault.kind is not AgentFaultKind.BUDGET:
            raise AgentFailed(reply.fault.message)
        denials = [asdict(denial) for denial in reply.denials]
        return {"answer": reply.text, "blocked": reply.blocked, "denials": denials}

    async def verifier(
        self, result: Result, attempt: int
    ) -> Completed | NeedsContinuation | Failed:
        if result["blocked"]:
            return Failed(result, f"the agent is blocked: {result['blocked']}")
        checked = await self.check.run()
        result = {**result, "check": checked.report}
        if not checked.passed:
            feedback = "The check does not pass yet. " + fenced(checked.report, "Its output")
            return NeedsContinuation(result, _with_task(feedback))
        if not checked.changed_protected_files:
            return Completed(result)
        files = checked.changed_protected_files
        if _was_told_before(attempt):
            return Failed(
                result, f"the check passes, but protected files changed: {', '.join(files)}"
            )
        feedback = (
            "The check passes, but only counts with its protected files as they were. Restore "
            "them, and make it pass without them. " + fenced("\n".join(files), "The list of files")
        )
        return NeedsContinuation(result, _with_task(feedback))


def _with_task(feedback: str) -> str:
    loop = current_call().machine
    assert isinstance(loop, AutoLoop)
    return f"{loop.initial_prompt}\n\n{feedback}\n"


def _was_told_before(attempt: int) -> bool:
    # The attempt is kept, so that repeating this very call after a crash is not a second offence.
    call = current_call()
    key = f"told to restore:{call.part or ''}"
    if call.recall(key) is None:
        call.remember(key, attempt)
    return bool(call.recall(key) < attempt)
