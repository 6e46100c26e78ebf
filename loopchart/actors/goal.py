"""A real agent and a real check as the goal loop's actors."""

from attrs import define

from loopchart.actors.agent_session import AgentSession
from loopchart.actors.judge.judge import Judge
from loopchart.actors.judge.without_baseline import run_plainly
from loopchart.engine.active_call import current_call
from loopchart.engine.cancel import CancelToken
from loopchart.machines.goal import GoalTurnState, GoalVerdict, TaskResult, TaskSpec, TaskStatus
from loopchart.machines.goal.context import GoalContext
from loopchart.machines.turns import TurnFailed


@define
class GoalActors:
    """The goal loop's `runner` and `judge`, and `done_check` for a stored run with no baseline.

    Spend goes into the log as each turn ends, so it shows in the goal's totals and not in
    `TaskResult`.
    """

    session: AgentSession
    judge: Judge

    async def runner(self, spec: TaskSpec) -> TaskResult | TurnFailed:
        goal: GoalContext = current_call().context
        async with self.judge.watching_turn():
            reply = await self.session.work(
                spec.objective,
                ask_done=spec.output_schema is None,
                schema=spec.output_schema,
                model=spec.model,
                max_cost=goal.task_limits().max_cost_usd,
                max_turns=spec.limits.max_turns,
            )
        if isinstance(reply, TurnFailed):
            return reply
        # Only what the turn changed is progress, and not what the check wrote before it.
        turn = self.session.folder.recorder.last_turn()
        assert turn is not None
        last = goal.fingerprint or turn.before
        return TaskResult(
            TaskStatus.BLOCKED if reply.blocked else TaskStatus.COMPLETED,
            reply.text,
            declared_done=reply.done,
            output=reply.output,
            reason=reply.blocked if reply.fault is None else reply.fault.message,
            fingerprint=turn.progress or last,
            fingerprint_before=last,
        )

    async def done_check(self, state: GoalTurnState, signal: CancelToken) -> GoalVerdict:
        checked = await run_plainly(self.judge.settings, self.judge.folder)
        return GoalVerdict(
            checked.passed, checked.report, changed_protected_files=checked.changed_tests
        )
