"""Keeps a validator or a reviewer independent of the work that it judges.

While it works, the project's instruction files are as they stood at the run's start. Afterwards
every file is as the worker left it, and a judge that changed any has given no verdict.
"""

import posixpath
import time
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from functools import partial
from hashlib import sha256
from itertools import takewhile

from attrs import Factory, asdict, define, frozen

from loopchart.actors.ignored_files import GENERATED, IgnoredFiles
from loopchart.actors.process.output import cap
from loopchart.actors.secrets import Secrets
from loopchart.actors.work_folder import WorkFolder
from loopchart.actors.workspace.git import in_thread
from loopchart.actors.workspace.run_snapshots import Rewind
from loopchart.actors.workspace.turn_recorder import interrupting
from loopchart.engine.active_call import current_call
from loopchart.machines.fence import fenced

_NOT_KEPT = "the files could not be kept from the judge"
_PUT_BACK = "put back what changed during a judge's turn"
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


@frozen
class _Work:
    """What the worker left, as it is remembered in case the driver is killed.

    Attributes:
        rewritten: The instruction files that the judge sees as they were at the start.
        hidden: Those that git ignores, which it does not see at all.
        rewinds: How many the run had had.
    """

    snapshot: str
    rewritten: list[str]
    hidden: list[str]
    rewinds: int


@asynccontextmanager
async def judging(folder: WorkFolder) -> AsyncIterator[Judging]:
    """Around a judge's turn. No other turn of the run works in the folder meanwhile."""
    call, snapshots, turn = current_call(), folder.snapshots, Judging()
    ignored, instructs = _ignored_files(folder), partial(_instructs, _within(folder))
    async with folder.recorder.alone(folder.path):
        with interrupting(_NOT_KEPT):
            seen = await in_thread(snapshots.take)
            start = folder.recorder.first_snapshot(folder.path) or seen
            start = start if start in snapshots else seen
            changes = await in_thread(snapshots.changes, start, seen)
            work = _Work(
                seen,
                rewritten=[each.path for each in changes if instructs(each.path)],
                hidden=list(filter(instructs, await in_thread(ignored.save, start))),
                rewinds=len(folder.recorder.snapshots.rewinds()),
            )
            turn.note = await in_thread(_note, folder, start, work)
        call.remember(_key(), asdict(work))
        try:
            with interrupting(_NOT_KEPT):
                ignored.hide(work.hidden)
                if work.rewritten:
                    seen = (await in_thread(snapshots.restore, start, work.rewritten)).after
            yield turn
        finally:
            with interrupting(_NOT_KEPT):
                turn.changed = await in_thread(_put_back, folder, _within(folder), work, seen)
                turn.changed += await _put_back_ignored(folder, work)
            call.remember(_key(), None)


async def put_back_after_kill(folder: WorkFolder) -> None:
    """If this part's judge was at work when its driver died. A person's rewind since stands."""
    call = current_call()
    if (killed := call.recall(_key())) is None:
        return
    work, rewinds = _Work(**killed), folder.recorder.snapshots.rewinds()
    async with folder.supervision():
        with interrupting(_NOT_KEPT):
            changed = []
            only_judges = all(each.action == _PUT_BACK for each in rewinds[work.rewinds :])
            if only_judges and work.snapshot in folder.snapshots:
                changed = await in_thread(_put_back, folder, _within(folder), work, work.snapshot)
            if changed:
                folder.notice(
                    "the files are again as they were before the judge was killed. If you have "
                    "edited them since, `loopchart rewind RUN --undo` brings that back"
                )
            await _put_back_ignored(folder, work)
    call.remember(_key(), None)


def _key() -> str:
    call = current_call()
    return f"judging:{call.call.run_id}:{call.part or ''}"


def _instructs(within: str, path: str) -> bool:
    """Whether the file instructs agents there. One beside it is another node's to edit."""
    *folders, name = path.split("/")
    if name not in (*_INSTRUCTIONS, *_ALSO_LOADED) and _AGENTS_FOLDERS.isdisjoint(folders):
        return False
    scope = "".join(f"{each}/" for each in takewhile(lambda each: each[0] != ".", folders))
    return scope.startswith(within) or within.startswith(scope)


def _within(folder: WorkFolder) -> str:
    """What the judge's files start with. In a workflow, other nodes may be at work in the rest."""
    is_whole = current_call().node is None or folder.path_from_root == "."
    return "" if is_whole else f"{folder.path_from_root}/"


def _ignored_files(folder: WorkFolder) -> IgnoredFiles:
    home = folder.snapshots.store / "ignored" / sha256(_key().encode()).hexdigest()[:16]
    return IgnoredFiles(folder.snapshots, _within(folder), home)


def _put_back(folder: WorkFolder, within: str, work: _Work, seen: str) -> list[str]:
    """Returns what differed from `seen`. That may be a person's work, so this can be undone."""
    snapshots, stores = folder.snapshots, folder.recorder.snapshots
    left = snapshots.take()
    changed = [each.path for each in snapshots.changes(seen, left) if each.path.startswith(within)]
    if untouched := set(work.rewritten).difference(changed):
        left = snapshots.restore(work.snapshot, untouched).after
    if changed:
        before = {stores.root_covering(folder.path): left}
        with stores.rewinding(Rewind(_PUT_BACK, before)):
            snapshots.restore(work.snapshot, changed)
    return changed


async def _put_back_ignored(folder: WorkFolder, work: _Work) -> list[str]:
    displaced = folder.snapshots.store / "displaced" / str(time.time_ns())
    changed = await in_thread(_ignored_files(folder).put_back, work.hidden, displaced)
    if changed:
        kept = f" What they held is in {displaced}." if displaced.exists() else ""
        folder.notice(
            f"files that git ignores changed during the judge's turn.{kept} If your tests write "
            f"them, mark them in .gitattributes, as in `{changed[0]} {GENERATED}`, and start again"
        )
    return changed


def _note(folder: WorkFolder, start: str, work: _Work) -> str:
    """Agent programs are told to load no instruction file, so the prompt brings the originals."""
    snapshots, mask = folder.snapshots, Secrets(folder=folder.path).mask
    steps = folder.path_from_root.split("/")
    folders = ["/".join(steps[:depth]) for depth in range(len(steps) + 1)]
    paths = (posixpath.normpath(posixpath.join(up, n)) for up in folders for n in _INSTRUCTIONS)
    texts = dict.fromkeys(filter(None, (snapshots.read(start, p) for p in dict.fromkeys(paths))))
    blocks = []
    if originals := "\n\n".join(text.decode(errors="replace").strip() for text in texts):
        blocks.append(f"These are the project's own instructions:\n\n{cap(mask(originals))}")
    if work.rewritten:
        diff = snapshots.diff(start, work.snapshot, work.rewritten).decode(errors="replace")
        blocks.append(
            "The work changes files that instruct agents. You see them as they were before. "
            + fenced(cap(mask(diff)), "The diff of those changes")
        )
    return "\n\n".join(blocks)
