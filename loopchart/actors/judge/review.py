"""The judge for a workflow's command that `revises`, and the edits that a validator is shown."""

from math import inf

from attrs import asdict

from loopchart.actors.judge.check import CheckSettings
from loopchart.actors.judge.judge import Judge
from loopchart.actors.judge.weighing import described
from loopchart.actors.judge.work import Work, WorkState
from loopchart.actors.process.command import CommandResult
from loopchart.actors.process.output import cap
from loopchart.actors.secrets import Secrets
from loopchart.actors.work_folder import WorkFolder
from loopchart.actors.workspace.changes import Change
from loopchart.actors.workspace.git import in_thread
from loopchart.actors.workspace.turn_recorder import START_KEY
from loopchart.engine import Start
from loopchart.engine.active_call import current_call
from loopchart.engine.execution import Execution
from loopchart.engine.part import item_name
from loopchart.machines.judge.machine import JudgeAlone, Ruling


async def review_by_command(
    command: str, folder: WorkFolder, reviewed: str, stdin: str
) -> tuple[Ruling, CommandResult]:
    """Judge the work since the node `reviewed` began. Also gives how the command itself ended."""
    call = current_call()

    async def start() -> str:
        starts = (call.recall(START_KEY + name) for name in (reviewed, item_name(reviewed, 0)))
        snapshot: str = next((each["snapshot"] for each in starts if each), "")
        main = folder.recorder.snapshots.main
        if snapshot not in folder.snapshots and snapshot in main:
            await in_thread(folder.snapshots.adopt, main, snapshot)  # the reviewer has a worktree
        return snapshot if snapshot in folder.snapshots else await folder.start_snapshot()

    untimed = CheckSettings(command, inf)  # the node's watchdog is the only deadline
    judge = Judge(untimed, folder, start, stdin, reviews=reviewed)
    result = await ruling_of(judge)
    assert judge.last_run is not None
    if result.evidence.passing is not None or result.evidence.test_edits:
        call.remember(review_key(call.node), asdict(result.evidence))
    return result, judge.last_run


async def ruling_of(judge: Judge) -> Ruling:
    """For a judgement that is one call of a run: the judge's chart takes its steps within that."""
    call = current_call()
    judgement = Execution(JudgeAlone(), call.call.run_id)
    step = judgement.advance(Start(call.id), 0)
    while step.calls:
        [trial] = step.calls
        step = judgement.advance(await judge(*trial.args), 0, trial)
    return judgement.result()


def review_key(node: str | None) -> str:
    """The memo that holds a reviewer's evidence, if there is any."""
    return f"evidence:{node or ''}"


async def edits_to_tests(folder: WorkFolder) -> str:
    """The diff since the current loop began. The summary lists the files."""
    call, where = current_call(), folder.path_from_root
    state = WorkState([], where, where if call.node else ".", await folder.start_snapshot(), 0)

    def find() -> tuple[list[Change], str]:
        work = Work(folder.snapshots, state)
        with work.originals(view := work.look()) as originals:
            edits = work.describe(originals, view)
        return edits, work.diff(view.snapshot, [edit.path for edit in edits])

    edits, diff = await in_thread(find)
    if edits or call.recall(review_key(call.node)):
        call.remember(review_key(call.node), {"test_edits": list(map(described, edits))})
    return cap(Secrets().mask(diff))
