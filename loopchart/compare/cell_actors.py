"""The actors of one cell: the same agent and check for every arm, and SUP's supervisor."""

from typing import Any

from attrs import define, evolve, field

from loopchart.actors.agent_session import failure_of
from loopchart.actors.goal import GoalActors
from loopchart.actors.process.command import Ending
from loopchart.actors.recipe import Recipe
from loopchart.actors.wiring import goal_actors
from loopchart.actors.work_folder import WorkFolder
from loopchart.compare.budget import leaf_task_spec
from loopchart.engine import Spend
from loopchart.engine.active_call import current_call
from loopchart.engine.errors import RunInterrupted
from loopchart.machines.goal import TaskResult, TaskSpec, TaskStatus
from loopchart.machines.graph import Request
from loopchart.machines.judge.values import Checked, Evidence, Trial
from loopchart.machines.turns import TurnFailed

ASKED = "asked"
"""The checkpoint token of an agent that waits for its supervisor."""

_GO_AHEAD = "Your supervisor has read what blocked you, and approves: use your judgement and go on."
_NO_USAGE = "the agent reported no cost for a turn, so the budget cannot be kept"


def cell_goal_actors(recipe: Recipe, folder: WorkFolder) -> GoalActors:
    """A team's lead must not take the tests as the other workers left them for the originals."""
    snapshot = folder.snapshots.take()

    async def start() -> str:
        return snapshot

    goal = goal_actors(recipe, folder)
    goal.judge.start = start
    return goal


@define
class CellActors:
    """One cell's actors. A breakdown interrupts the run, and is no failure at the task.

    Attributes:
        supervised: Whether an agent that is blocked can ask, rather than give up.
        supervisor: A command that can send back work which has passed the check.
        turns: How many turns the agents have taken.
        failures: By node, a failed turn that no retry has made up for.
    """

    _goal: GoalActors
    supervised: bool
    supervisor: str | None
    turns: int = field(default=0, init=False)
    failures: dict[str | None, TurnFailed] = field(factory=dict, init=False)

    def by_name(self, team: bool) -> dict[str, Any]:
        return {"runner": self._run_task, "judge": self._judge} | (
            {"worker": self._work} if team else {}
        )

    async def _run_task(self, spec: TaskSpec) -> TaskResult | TurnFailed:
        if spec.checkpoint_token == ASKED:
            spec = evolve(spec, objective=f"{spec.objective}\n\n{_GO_AHEAD}")
        self.turns += 1  # beforehand, so that a turn which the timeout ends counts too
        before = current_call().context.spent
        result = await self._goal.runner(spec)
        self._note(result if isinstance(result, TurnFailed) else None)
        if isinstance(result, TurnFailed):
            return result
        # Also on a first turn that passes, or only the lucky cells of such an agent would count.
        if result.reason is None or result.status is TaskStatus.BLOCKED:
            _require_cost(before, current_call().context.spent)
        if self.supervised and result.status is TaskStatus.BLOCKED:
            return evolve(result, status=TaskStatus.NEEDS_REVIEW, checkpoint_token=ASKED)
        return result

    async def _judge(self, trial: Trial, evidence: Evidence | None) -> Checked:
        checked = await self._goal.judge(trial, evidence)
        if not (self.supervised and self.supervisor and trial is Trial.PRESENT and checked.passed):
            return checked
        answer = current_call().context.result.text
        review = await self._goal.session.folder.run(self.supervisor, stdin=answer, timeout=None)
        report = f"The supervisor's review {review.description}.\n{review.output}".rstrip()
        if review.ending is not Ending.EXITED:
            raise RunInterrupted(report)
        return checked if review.ok else evolve(checked, passed=False, report=report)

    async def _work(self, request: Request) -> str | TurnFailed:
        """One turn of a worker that is not the lead. Whatever it leaves, the lead takes up."""
        limits, share = leaf_task_spec(**request.data).limits, request.share
        session = evolve(self._goal.session, timeout=(share.time_ms or 0) / 1000)
        before = current_call().context.spent
        self.turns += 1
        reply = await session.turn(
            request.full_prompt, max_cost=limits.max_cost_usd, max_turns=limits.max_turns
        )
        self._note(failed := failure_of(reply))
        if reply.fault is None:
            _require_cost(before, current_call().context.spent)
        return failed or reply.blocked or reply.text

    def _note(self, failed: TurnFailed | None) -> None:
        node = current_call().node
        self.failures.pop(node, None)
        if failed is not None:
            self.turns -= 1
            self.failures[node] = failed


def _require_cost(before: Spend, after: Spend) -> None:
    is_silent = after.unknown_turns > before.unknown_turns and after.cost_usd == before.cost_usd
    if is_silent or after.unpriced_tokens > before.unpriced_tokens:
        raise RunInterrupted(_NO_USAGE)
