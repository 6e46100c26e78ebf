"""A real agent and a real check as the auto-loop's actors."""

from typing import Any, NamedTuple

from attrs import asdict

from loopchart.actors.agent_session import AgentSession
from loopchart.actors.judge.judge import Judge
from loopchart.actors.judge.without_baseline import run_plainly
from loopchart.engine.active_call import current_call
from loopchart.engine.wording import listed
from loopchart.machines.auto import Completed, Failed, NeedsContinuation
from loopchart.machines.judge.prompts import failure
from loopchart.machines.turns import Question, TurnFailed

Result = dict[str, Any]


class AutoActors(NamedTuple):
    """The auto-loop's `dispatcher` and `judge`, and `verifier` for a run with no baseline."""

    session: AgentSession
    judge: Judge

    async def dispatcher(self, prompt: str, attempt: int) -> Result | TurnFailed | Question:
        async with self.judge.watching_turn():
            reply = await self.session.work(prompt)
        if isinstance(reply, TurnFailed):
            return reply
        if reply.blocked:
            return Question(reply.blocked)
        denials = [asdict(denial) for denial in reply.denials]
        return {"answer": reply.text, "blocked": None, "denials": denials}

    async def verifier(
        self, result: Result, attempt: int
    ) -> Completed | NeedsContinuation | Failed:
        if result.get("blocked"):
            return Failed(result, f"the agent is blocked: {result['blocked']}")
        checked = await run_plainly(self.judge.settings, self.judge.folder)
        result = {**result, "check": checked.report}
        if not checked.passed:
            task = current_call().context.config.initial_prompt
            return NeedsContinuation(result, f"{task}\n\n{failure(checked.report)}\n")
        if checked.changed_tests:
            changed = listed(checked.changed_tests)
            return Failed(result, f"the check passes, but protected files changed: {changed}")
        return Completed(result)
