"""Keeps a validator or a reviewer independent of the work that it judges.

While it works, the project's instruction files are as they stood at the run's start. Afterwards
every file is as the worker left it, and a judge that changed any has given no verdict.
"""

import posixpath
from collections.abc import AsyncIterator, Iterable
from contextlib import asynccontextmanager

from attrs import Factory, define

from loopchart.actors.process.output import cap
from loopchart.actors.secrets import Secrets
from loopchart.actors.work_folder import WorkFolder
from loopchart.actors.workspace.git import WorkspaceError, in_thread
from loopchart.actors.workspace.run_snapshots import Rewind
from loopchart.engine.active_call import current_call
from loopchart.engine.errors import RunInterrupted
from loopchart.machines.fence import fenced

_INSTRUCTIONS = ("CLAUDE.md", "AGENTS.md", "GEMINI.md")
_ALSO_LOADED = {
    *("CLAUDE.local.md", "AGENTS.override.md", "CONTEXT.md", "QWEN.md", "CONVENTIONS.md"),
    *("copilot-instructions.md", ".cursorrules", ".goosehints", ".mcp.json"),
    *("opencode.json", "opencode.jsonc"),
}
_AGENTS_FOLDERS = {".claude", ".codex", ".agents", ".gemini", ".opencode", ".cursor", ".qwen"}


@define
class Judging:
    """One turn of a judge.

    Attributes:
        note: What to add to its prompt.
        changed: The files that it changed, once the turn is over. They have been put back.
    """

    note: str = ""
    changed: list[str] = Factory(list)


@asynccontextmanager
async def judging(folder: WorkFolder) -> AsyncIterator[Judging]:
    """Around a judge's turn. No other turn of the run works in the folder meanwhile."""
    call, snapshots, turn = current_call(), folder.snapshots, Judging()
    try:
        async with folder.recorder.alone(folder.path):
            work = await in_thread(snapshots.take)
            start = folder.recorder.first_snapshot(folder.path) or work
            start = start if start in snapshots else work
            rewritten = await in_thread(_rewritten_instructions, folder, start, work)
            turn.note = await in_thread(_note, folder, start, work, rewritten)
            rewinds = len(folder.recorder.snapshots.rewinds())
            call.remember(_key(), {"work": work, "rewritten": rewritten, "rewinds": rewinds})
            seen = work
            try:
                if rewritten:
                    seen = (await in_thread(snapshots.restore, start, rewritten)).after
                yield turn
            finally:
                left = await in_thread(snapshots.take)
                turn.changed = _own(folder, (each.path for each in snapshots.changes(seen, left)))
                await in_thread(_put_back, folder, work, left, turn.changed, rewritten)
                call.remember(_key(), None)
    except WorkspaceError as error:
        raise RunInterrupted(f"the files could not be kept from the judge: {error}") from None


async def put_back_after_kill(folder: WorkFolder) -> None:
    """If this part's judge was at work when its driver died. A rewind since then stands."""
    call = current_call()
    if (killed := call.recall(_key())) is None:
        return
    work, snapshots = killed["work"], folder.snapshots
    if killed["rewinds"] == len(folder.recorder.snapshots.rewinds()) and work in snapshots:
        async with folder.supervision():
            left = await in_thread(snapshots.take)
            changed = _own(folder, (each.path for each in snapshots.changes(work, left)))
            await in_thread(_put_back, folder, work, left, changed, killed["rewritten"])
        if changed:
            folder.notice(
                "the files are again as they were before the judge was killed. If you have edited "
                "them since, `loopchart rewind RUN --undo` brings that back"
            )
    call.remember(_key(), None)


def _key() -> str:
    call = current_call()
    return f"judging:{call.call.run_id}:{call.part or ''}"


def _is_instruction(path: str) -> bool:
    *folders, name = path.split("/")
    return name in _INSTRUCTIONS or name in _ALSO_LOADED or bool(_AGENTS_FOLDERS & set(folders))


def _rewritten_instructions(folder: WorkFolder, start: str, work: str) -> list[str]:
    return [path for path, *_ in folder.snapshots.changes(start, work) if _is_instruction(path)]


def _own(folder: WorkFolder, paths: Iterable[str]) -> list[str]:
    """In a workflow, other nodes may be at work in the rest of the repository."""
    if current_call().node is None or folder.path_from_root == ".":
        return list(paths)
    return [path for path in paths if path.startswith(f"{folder.path_from_root}/")]


def _put_back(
    folder: WorkFolder, work: str, left: str, changed: list[str], rewritten: list[str]
) -> None:
    """A change may have been a person's, so putting it back can be undone like a rewind."""
    stores = folder.recorder.snapshots
    if rewritten:
        left = folder.snapshots.restore(work, rewritten).after
    if changed:
        before = {stores.root_covering(folder.path): left}
        with stores.rewinding(Rewind("put back what changed during a judge's turn", before)):
            folder.snapshots.restore(work, changed)


def _note(folder: WorkFolder, start: str, work: str, rewritten: list[str]) -> str:
    """Agent programs are told to load no instruction file, so the prompt brings the originals."""
    snapshots, mask = folder.snapshots, Secrets(folder=folder.path).mask
    steps = folder.path_from_root.split("/")
    folders = ["/".join(steps[:depth]) for depth in range(len(steps) + 1)]
    paths = (posixpath.normpath(posixpath.join(up, n)) for up in folders for n in _INSTRUCTIONS)
    texts = dict.fromkeys(filter(None, (snapshots.read(start, p) for p in dict.fromkeys(paths))))
    blocks = []
    if originals := "\n\n".join(text.decode(errors="replace").strip() for text in texts):
        blocks.append(f"These are the project's own instructions:\n\n{cap(mask(originals))}")
    if rewritten:
        diff = snapshots.diff(start, work, rewritten).decode(errors="replace")
        blocks.append(
            "The work changes files that instruct agents. You see them as they were before. "
            + fenced(cap(mask(diff)), "The diff of those changes")
        )
    return "\n\n".join(blocks)
