"""A real agent and a real check as the goal loop's actors."""

from attrs import define, evolve

from loopchart.actors.agent import AgentFailed, AgentFaultKind, Reply
from loopchart.actors.agent_session import AgentSession
from loopchart.actors.judge.judge import Judge
from loopchart.actors.judge.without_baseline import run_plainly
from loopchart.engine.active_call import current_call
from loopchart.engine.cancel import CancelToken
from loopchart.machines.goal import GoalTurnState, GoalVerdict, TaskResult, TaskSpec, TaskStatus
from loopchart.machines.goal.context import GoalContext

CUT_SHORT = {
    AgentFaultKind.TIMEOUT,
    AgentFaultKind.IDLE,
    AgentFaultKind.BUDGET,
    AgentFaultKind.MAX_TURNS,
    AgentFaultKind.BAD_OUTPUT,
}
"""Such a turn is an iteration that declared nothing. Its work stands, and the loop goes on."""


@define
class GoalActors:
    """The goal loop's `runner` and `judge`, and `done_check` for a stored run with no baseline.

    Spend goes into the log as each turn ends, so it shows in the goal's totals and not in
    `TaskResult`.
    """

    session: AgentSession
    judge: Judge

    async def runner(self, spec: TaskSpec) -> TaskResult:
        goal: GoalContext = current_call().context
        state = spec.session_state or {}
        if goal.spent_budget() is not None:  # by an earlier try of this call, before a crash
            return TaskResult()
        if state.get("cost_unknown") and goal.config.budget_cost_usd is not None:
            reason = "the agent reported no usage, so the cost budget cannot be kept"
            return TaskResult(TaskStatus.FAILED, reason=reason, error_code="agent.no_usage")

        limits = goal.task_limits()
        async with self.judge.watching_turn():
            reply = await self.session.turn(
                spec.objective,
                ask_done=spec.output_schema is None,
                schema=spec.output_schema,
                model=spec.model,
                max_cost=limits.max_cost_usd,
                max_turns=limits.max_turns,
            )
        result = self._as_result(reply)
        if goal.config.budget_tokens is not None and not (reply.fault or reply.usage.tokens):
            self.session.folder.notice(
                "the agent reported no tokens, so none count against the budget"
            )
        # Only what the turn changed is progress, and not what the check wrote before it.
        turn = self.session.folder.recorder.last_turn()
        assert turn is not None
        last = goal.fingerprint or turn.before
        cost_unknown = reply.fault is None and reply.usage.cost_usd is None
        return evolve(
            result,
            fingerprint=turn.progress or last,
            fingerprint_before=last,
            session_state={"cost_unknown": cost_unknown},
        )

    async def done_check(self, state: GoalTurnState, signal: CancelToken) -> GoalVerdict:
        checked = await run_plainly(self.judge.settings, self.judge.folder)
        return GoalVerdict(
            checked.passed, checked.report, changed_protected_files=checked.changed_tests
        )

    def _as_result(self, reply: Reply) -> TaskResult:
        fault = reply.fault
        if fault is None:
            status = TaskStatus.BLOCKED if reply.blocked else TaskStatus.COMPLETED
            return TaskResult(
                status,
                reply.text,
                declared_done=reply.done,
                output=reply.output,
                reason=reply.blocked,
            )
        if fault.kind is AgentFaultKind.RATE_LIMIT:
            retry_after_ms = None if fault.retry_after is None else fault.retry_after * 1000
            return TaskResult(
                TaskStatus.RATE_LIMITED, reason=fault.message, retry_after_ms=retry_after_ms
            )
        if fault.kind not in CUT_SHORT:
            raise AgentFailed(fault.message)
        self.session.folder.notice(fault.message)
        return TaskResult(text=reply.text, reason=fault.message)
