"""What a reviewer starts from: the files before the work, and the edits to tests since."""

from loopchart.actors.judge.weighing import described
from loopchart.actors.judge.work import Work, WorkState
from loopchart.actors.process.output import cap
from loopchart.actors.secrets import Secrets
from loopchart.actors.work_folder import WorkFolder
from loopchart.actors.workspace.changes import Change
from loopchart.actors.workspace.git import in_thread
from loopchart.actors.workspace.turn_recorder import START_KEY
from loopchart.engine.active_call import current_call
from loopchart.engine.part import item_name


async def files_before(node: str, folder: WorkFolder) -> str:
    """The snapshot from before a node began, in the store of its reviewer's folder."""
    starts = (current_call().recall(START_KEY + name) for name in (node, item_name(node, 0)))
    snapshot: str = next((each["snapshot"] for each in starts if each), "")
    main = folder.recorder.snapshots.main
    if snapshot not in folder.snapshots and snapshot in main:
        await in_thread(folder.snapshots.adopt, main, snapshot)  # the reviewer has a worktree
    return snapshot if snapshot in folder.snapshots else await folder.start_snapshot()


def review_key(node: str | None) -> str:
    """The memo that holds the edits that a validator was shown, if there are any."""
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
