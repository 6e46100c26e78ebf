"""Runs one cell: a fresh copy, the arm, the modelled review, and then the oracle."""

import asyncio
import time
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any, TypeVar

from attrs import define, evolve

from loopchart.actors.agent import Agent
from loopchart.actors.agent_session import killed_turns
from loopchart.actors.process.command import Ending, run_command
from loopchart.actors.process.orphans import recording_trees, stop_orphans
from loopchart.actors.process.output import cap
from loopchart.actors.process.tree import see_through
from loopchart.actors.recipe import CheckSettings, Recipe
from loopchart.actors.work_folder import WorkFolder
from loopchart.actors.workspace.run_snapshots import RunSnapshots, beside
from loopchart.actors.workspace.turn_recorder import TurnRecorder
from loopchart.audit.errors import LogError
from loopchart.compare.arms import describe_budget, machine_for
from loopchart.compare.budget import Arm, exceeds
from loopchart.compare.cell_actors import ASKED, CellActors, cell_goal_actors
from loopchart.compare.context import RunnerCtx, assert_distinct_envs
from loopchart.compare.experiment import Cell, Experiment, Task
from loopchart.compare.folders import lay_over, remove
from loopchart.compare.grading import lay_out_grading
from loopchart.compare.rows import CellResult, Results
from loopchart.compare.temp_folders import TempFolders
from loopchart.compare.tracing import trace
from loopchart.engine import NoteKind, Resume, Spend
from loopchart.engine.errors import ConfigError, RunInterrupted
from loopchart.machines.goal import GoalStatus
from loopchart.machines.graph import Approve, Graph, NodeStatus
from loopchart.machines.turns.rules import why_suspended
from loopchart.running import arun
from loopchart.stepper import Stepper

T = TypeVar("T")

_REPORT_CHARS = 2000


@define
class CellRun:
    """One run of a cell. `ctx` has a clock of its own, and `name` is that of its folders."""

    _experiment: Experiment
    _cell: Cell
    _ctx: RunnerCtx
    _results: Results
    _temp: TempFolders
    _name: str

    @property
    def _task(self) -> Task:
        return self._experiment.tasks[self._cell.task_id]

    async def run(self) -> CellResult:
        """A breakdown of the agent, the check, the oracle or a copy is a row that says so."""
        cell, task, ctx = self._cell, self._task, self._ctx
        machine = machine_for(cell.arm, task, self._experiment)
        row = CellResult(
            **cell._asdict(),
            log=self._results.new_log(cell),
            budget=describe_budget(cell.arm, machine, ctx.budget),
            stand_in=self._experiment.file.stand_in_agent is not None,
            run_id=ctx.run_id,
            git_sha=ctx.git_sha,
            fingerprint=task.fingerprint,
        )
        log, earlier = self._results.folder / row.log, self._results.spent_unrecorded(cell)
        homes = self._temp.work / self._name, self._temp.grading / self._name
        work, grader = (home / task.folder.name for home in homes)
        assert_distinct_envs(work, grader)
        try:
            await _in_thread(lambda: lay_over(task.folder, work))
            actors = await _in_thread(lambda: self._actors(work, log))
            meta = {"compare": {"run_id": ctx.run_id, **cell._asdict(), "arm": cell.arm.value}}
            with Stepper[Any](machine, log=log, meta=meta) as run:
                row = await self._work(row, run, actors, earlier)
                if not work.is_dir():  # whatever broke down then, it was the agents' own doing
                    row = evolve(row, infrastructure_error=None, status="failed")
                if row.infrastructure_error is None:
                    await _in_thread(lambda: lay_out_grading(task, work, grader))
                    row = await self._grade(row, run, grader)
        except (OSError, ConfigError) as error:
            row = evolve(row, infrastructure_error=f"the cell's folder failed: {error}")
        for home in homes:
            with suppress(OSError):  # the row comes first; the batch tries again as it ends
                await _in_thread(partial(remove, home))
        return row

    def _actors(self, work: Path, log: Path) -> CellActors:
        check = CheckSettings(self._task.check, allow=self._task.allow)
        recipe = Recipe(agent=self._experiment.agent, check=check)
        recorder = TurnRecorder(RunSnapshots(beside(log), work))
        return CellActors(
            cell_goal_actors(recipe, WorkFolder(work, state_folder=beside(log), recorder=recorder)),
            supervised=self._cell.arm is Arm.SUP,
            supervisor=self._experiment.supervisor,
        )

    async def _work(
        self, row: CellResult, run: Stepper[Any], actors: CellActors, earlier: Spend
    ) -> CellResult:
        """The machine runs on real time, so that its deadlines hold."""
        budget, clock = self._ctx.budget, self._ctx.clock
        began, reviews = time.monotonic(), 0
        try:
            if isinstance(run.machine, Graph):
                reviews = await _lead_team(run, run.machine, actors)
            else:
                await _see_goal_through(run, actors)
            for failed in actors.failures.values():
                raise RunInterrupted(why_suspended(failed))
        except RunInterrupted as error:
            row = evolve(row, infrastructure_error=cap(str(error), _REPORT_CHARS))
        else:
            assert run.rest is not None
            claimed = GoalStatus.ACHIEVED in (run.state, *run.part_states.values())
            row = evolve(row, status=run.rest.status, claimed_success=claimed)
        real_ms = round((time.monotonic() - began) * 1000)
        if actors.supervised:
            reviews = max(0, actors.turns - budget.sup_auto_budget)
        before_review = clock.now()
        clock.advance_clock(reviews * self._experiment.file.review.time)  # the only place
        review_ms = clock.now() - before_review
        spent = earlier.joined(run.spent)
        trace("arm", self._cell, row.status, spent)
        return evolve(
            row,
            over_budget=run.spent.tokens > budget.max_tokens
            or exceeds(run.spent.cost_usd, budget.max_cost_usd),
            tokens=spent.tokens,
            cost_usd=spent.cost_usd,
            cost_incomplete=not spent.cost_is_known,
            turns=actors.turns,
            reviews=reviews,
            review_ms=review_ms,
            real_ms=real_ms,
            wall_ms=real_ms + review_ms,
        )

    async def _grade(self, row: CellResult, run: Stepper[Any], grader: Path) -> CellResult:
        memos = run._session.execution.memos
        with recording_trees(run.run_id, memos.get, partial(_remember, run)) as on_tree:
            result = await run_command(
                self._task.oracle,
                folder=grader,
                timeout=self._experiment.file.budget.timeout / 1000,
                max_output=_REPORT_CHARS,
                on_tree=on_tree,
            )
        report = f"the oracle {result.description}\n{result.output}".rstrip()
        trace("oracle", self._cell, report)
        # Work that hangs or crashes its oracle has failed; an oracle that never ran says nothing.
        if result.ending in (Ending.NOT_STARTED, Ending.OUT_OF_MEMORY):
            return evolve(row, infrastructure_error=report)
        return evolve(row, graded_success=result.ok, oracle_report=report)


async def end_killed_try(log: Path, agent: Agent) -> int:
    """Stop what it left running, and count what that had spent. Returns how many processes."""
    stopped = 0
    with suppress(LogError), Stepper.open(log) as run:  # its row then says "at least"
        memos = run._session.execution.memos
        stopped = await stop_orphans(run.run_id, memos.get)
        for counted in killed_turns(memos, agent):
            _remember(run, counted)
    return stopped


def _remember(run: Stepper[Any], memos: dict[str, Any]) -> None:
    run._session.ask(run._session.note, NoteKind.MEMO, None, memos)


async def _see_goal_through(run: Stepper[Any], actors: CellActors) -> None:
    """Each question that is answered has used up a round, so this ends."""
    while (await arun(run, **actors.by_name(team=False))).checkpoint_token == ASKED:
        run.send(Resume())


async def _lead_team(run: Stepper[Any], graph: Graph, actors: CellActors) -> int:
    """Returns how many gates were reviewed."""
    gates, reviews = {node.id for node in graph.nodes if node.gate}, 0
    while True:
        result = await arun(run, **actors.by_name(team=len(graph.nodes) > 1))
        waiting = [
            name
            for name in gates
            if result.nodes[name].status is NodeStatus.BLOCKED and name not in actors.failures
        ]
        if not waiting:
            return reviews
        for name in sorted(waiting):
            run.send(Approve(name))
        reviews += len(waiting)


async def _in_thread(work: Callable[[], T]) -> T:
    """Even if cancelled it waits for the thread, which must not write to a cleared folder."""
    return await see_through(asyncio.ensure_future(asyncio.to_thread(work)))
