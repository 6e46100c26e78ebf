"""The actors of one cell: the same agent and check for every arm, and SUP's supervisor."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from typing import Any

from attrs import define, evolve, field, frozen

from loopchart.actors.agent import AgentFailed
from loopchart.actors.goal import CUT_SHORT, GoalActors
from loopchart.actors.process.command import Ending, OnOutput, OnTree
from loopchart.actors.process.tree import TreeIdentity
from loopchart.actors.recipe import Recipe
from loopchart.actors.wiring import goal_actors
from loopchart.actors.work_folder import WorkFolder
from loopchart.compare.budget import leaf_task_spec
from loopchart.compare.temp_folders import TempFolders
from loopchart.engine.active_call import current_call
from loopchart.engine.errors import RunInterrupted
from loopchart.machines.goal import TaskResult, TaskSpec, TaskStatus
from loopchart.machines.graph import Request
from loopchart.machines.judge.values import Checked, Evidence, Trial

ASKED = "asked"
"""The checkpoint token of an agent that waits for its supervisor."""

_GO_AHEAD = "Your supervisor has read what blocked you, and approves: use your judgement and go on."
_NO_USAGE = "the agent reported no cost for a turn, so the budget cannot be kept"


@frozen
class CellFolder(WorkFolder):
    """A work folder that notes every process, so that the next batch can stop it with no log."""

    temp: TempFolders = field(kw_only=True)

    @asynccontextmanager
    async def supervision(self) -> AsyncIterator[tuple[OnOutput, OnTree]]:
        async with WorkFolder.supervision(self) as (on_output, log_tree):
            with self.temp.noting_trees() as note_tree:

                def on_tree(tree: TreeIdentity) -> None:
                    note_tree(tree)
                    log_tree(tree)

                yield on_output, on_tree


def cell_goal_actors(recipe: Recipe, folder: CellFolder) -> GoalActors:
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
    """

    _goal: GoalActors
    supervised: bool
    supervisor: str | None
    turns: int = field(default=0, init=False)

    def by_name(self, team: bool) -> dict[str, Any]:
        return {"runner": self._run_task, "judge": self._judge} | (
            {"worker": self._work} if team else {}
        )

    async def _run_task(self, spec: TaskSpec) -> TaskResult:
        if spec.checkpoint_token == ASKED:
            spec = evolve(spec, objective=f"{spec.objective}\n\n{_GO_AHEAD}")
        self.turns += 1  # beforehand, so that a turn which the timeout ends counts too
        try:
            result = await self._goal.runner(spec)
        except AgentFailed as error:
            raise RunInterrupted(str(error)) from error
        self.turns -= result.status is TaskStatus.RATE_LIMITED
        # Also on a first turn that passes, or only the lucky cells of such an agent would count.
        if (result.session_state or {}).get("cost_unknown"):
            raise RunInterrupted(_NO_USAGE)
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

    async def _work(self, request: Request) -> str:
        """One turn of a worker that is not the lead. Whatever it leaves, the lead takes up."""
        limits, share = leaf_task_spec(**request.data).limits, request.share
        session = evolve(self._goal.session, timeout=(share.time_ms or 0) / 1000)
        reply = await session.patient_turn(
            request.full_prompt,
            max_cost=share.cap("cost_usd", limits.max_cost_usd),
            max_turns=limits.max_turns,
        )
        self.turns += 1
        if reply.fault is None and reply.usage.cost_usd is None:
            raise RunInterrupted(_NO_USAGE)
        if reply.fault is not None and reply.fault.kind not in CUT_SHORT:
            raise RunInterrupted(reply.fault.message)
        return reply.blocked or reply.text
