"""Snapshots the files before and after each turn, and reports both into the run's log."""

import asyncio
import json
import os
from collections.abc import AsyncIterator, Iterable, Iterator
from contextlib import asynccontextmanager, contextmanager, suppress
from hashlib import sha256
from pathlib import Path
from typing import Any

import msgspec
from attrs import Factory, define

from loopchart.actors.process.output import CappedText
from loopchart.actors.secrets import Secrets
from loopchart.actors.workspace.changes import Change
from loopchart.actors.workspace.folder_lock import EditQueue, overlap, wait_while
from loopchart.actors.workspace.git import WorkspaceError, in_thread
from loopchart.actors.workspace.run_snapshots import MAIN_ROOT, Rewind, RunSnapshots
from loopchart.engine.active_call import current_call
from loopchart.engine.errors import LoopchartError, RunInterrupted

START_KEY, TURN_KEY, WORKTREE_KEY = "start:", "turn:", "worktree:"
"""The keys of the memos that name snapshots. They end in the node's id if there is one."""
BRANCH_KEY = "branch"

_FIRST_KEY = "first snapshot:"
_NO_SNAPSHOT = "no snapshot could be taken"
_MAX_LISTED = 1000
_MAX_OUTPUT_CHARS = 20_000
_PARTING_SECONDS = 2


class TurnMemo(msgspec.Struct, omit_defaults=True):
    """A turn as the log has it: once as it starts, and again, with `after`, as it ends.

    Attributes:
        root: Which of the run's stores has the snapshots.
        changes: The first thousand, masked. `changed` counts them all.
        left_out: Which of those the snapshot does not hold, and why.
        others: Folders that other nodes were editing meanwhile. Changes there are not this turn's.
        output: The start and the end of what the agent or the command printed, masked.
        commits: A hash of what is committed in ignored repositories.
        progress: Names the state of the work, if the turn changed it.
        rewinds: How many rewinds came before it.
        rewinds_told: How many of them the node's agent has heard of.
    """

    before: str
    root: str = MAIN_ROOT
    after: str | None = None
    changes: list[dict[str, Any]] = []
    changed: int = 0
    left_out: dict[str, str] = {}
    others: list[str] = []
    output: str = ""
    commits: str = ""
    progress: str | None = None
    rewinds: int = 0
    rewinds_told: int = 0


def from_main_root(root: str, path: str) -> str:
    return path if root == MAIN_ROOT else f"{root}/{path}"


def own_changes(changes: tuple[Change, ...], root: str, others: list[str]) -> list[Change]:
    """Less those in `others`, and with paths from the run's main root."""
    elsewhere = tuple("" if folder == "." else f"{folder}/" for folder in others)
    own = (change for change in changes if not change.path.startswith(elsewhere))
    return [change._replace(path=from_main_root(root, change.path)) for change in own]


@define
class _OpenTurn:
    """`editors` has the folder of every node that has edited during it."""

    folder: Path
    editors: dict[str | None, Path] = Factory(dict)
    output: CappedText = Factory(lambda: CappedText(_MAX_OUTPUT_CHARS))


class TurnRecorder:
    """One for a run. Its methods serve the current call."""

    def __init__(self, snapshots: RunSnapshots) -> None:
        self.snapshots = snapshots
        self.edit_queue = EditQueue()
        self._open_turns: dict[str, _OpenTurn] = {}  # by call, as is the next
        self._alone: dict[str, Path] = {}

    def hear(self, call_id: str, text: str) -> None:
        """Keep a command's masked output, if it is within a turn."""
        if (turn := self._open_turns.get(call_id)) is not None:
            turn.output.add(text)

    async def start_snapshot(self, folder: Path) -> str:
        """The files before the first turn of this loop or node."""
        call = current_call()
        if call.recall(key := START_KEY + (call.node or "")) is None:
            with interrupting(_NO_SNAPSHOT):
                root = await in_thread(self.snapshots.root_covering, folder)
                _remember_start(root, await in_thread(self.snapshots.at(root).take))
        return str(call.recall(key)["snapshot"])

    def first_snapshot(self, folder: Path) -> str | None:
        """The files before any node's first turn."""
        first: str | None = current_call().recall(_FIRST_KEY + self.snapshots.root_covering(folder))
        return first

    @asynccontextmanager
    async def alone(self, folder: Path) -> AsyncIterator[None]:
        """No turn of another call, not even a command's, is in the folder meanwhile."""
        own = current_call().id

        def taken() -> list[Path]:
            turns = (turn.folder for call, turn in self._open_turns.items() if call != own)
            return [*turns, *self._alone.values()]

        await wait_while(lambda: _meets(folder, taken()))
        self._alone[own] = folder
        try:
            yield
        finally:
            del self._alone[own]

    def last_turn(self) -> TurnMemo | None:
        call = current_call()
        stored = call.recall(TURN_KEY + (call.node or ""))
        return stored and msgspec.convert(stored, TurnMemo)

    @asynccontextmanager
    async def turn(self, folder: Path) -> AsyncIterator[str]:
        """Around one run of an agent or a command. Gives what to tell an agent about rewinds."""
        call = current_call()
        await wait_while(lambda: _meets(folder, self._alone.values()))
        self._open_turns[call.id] = turn = _OpenTurn(folder)
        try:
            with interrupting(_NO_SNAPSHOT):
                rewinds = self.snapshots.rewinds()
                memo = await self._begin(folder, rewinds)
            at_work = self.edit_queue.at_work()
            for each in self._open_turns.values():
                each.editors.update(at_work)
            try:
                messages = (each.message for each in reversed(rewinds[memo.rewinds_told :]))
                yield next(filter(None, messages), "")
            except BaseException:
                with suppress(LoopchartError, TimeoutError):
                    async with asyncio.timeout(_PARTING_SECONDS):
                        await self._end(memo, turn)
                raise
            memo.rewinds_told = len(rewinds)
            with interrupting(_NO_SNAPSHOT):
                await self._end(memo, turn)
        finally:
            del self._open_turns[call.id]

    async def _begin(self, folder: Path, rewinds: list[Rewind]) -> TurnMemo:
        root = await in_thread(self.snapshots.root_covering, folder)
        memo = TurnMemo(await in_thread(self.snapshots.at(root).take), root, rewinds=len(rewinds))
        if (last := self.last_turn()) is None:
            memo.commits = await in_thread(self._commits, root)
        else:
            memo.commits, memo.rewinds_told = last.commits, last.rewinds_told
            if last.after is None:  # its driver was killed
                saved = (each.before.get(last.root) for each in rewinds[last.rewinds :])
                await self._end(last, _OpenTurn(folder), next(filter(None, saved), memo.before))
        _remember_start(root, memo.before)
        self._remember(memo)
        return memo

    async def _end(self, memo: TurnMemo, turn: _OpenTurn, after: str | None = None) -> None:
        snapshots = self.snapshots.at(memo.root)
        memo.after, memo.output = after or await in_thread(snapshots.take), str(turn.output)
        own = turn.editors.get(current_call().node)
        others = {folder for folder in turn.editors.values() if not (own and overlap(own, folder))}
        inside = (folder for folder in others if folder.is_relative_to(snapshots.root))
        memo.others = sorted(os.path.relpath(folder, snapshots.root) for folder in inside)
        await in_thread(self._compare, memo, memo.after)
        self._remember(memo)

    def _compare(self, memo: TurnMemo, after: str) -> None:
        snapshots, mask = self.snapshots.at(memo.root), Secrets().mask
        lost = memo.before not in snapshots or after not in snapshots  # the store was deleted
        found = () if lost else snapshots.changes(memo.before, after)
        changes = own_changes(found, memo.root, memo.others)
        listed = changes[:_MAX_LISTED]
        memo.changed = len(changes)
        memo.changes = [
            {**change._asdict(), "path": mask(change.path), "kind": change.kind.value}
            for change in listed
        ]
        reasons = snapshots.left_out(after) if changes else {}
        reasons = {from_main_root(memo.root, path): why for path, why in reasons.items()}
        memo.left_out = {mask(path): reasons[path] for path, *_ in listed if path in reasons}
        commits_before, memo.commits = memo.commits, self._commits(memo.root)
        if changes or lost or memo.commits != commits_before:
            memo.progress = after + memo.commits

    def _commits(self, root: str) -> str:
        commits = self.snapshots.at(root).ignored_commits()
        return sha256(json.dumps(commits).encode()).hexdigest()[:16] if commits else ""

    def _remember(self, memo: TurnMemo) -> None:
        call = current_call()
        call.remember(TURN_KEY + (call.node or ""), msgspec.to_builtins(memo))


def _remember_start(root: str, snapshot: str) -> None:
    """Unless this loop or node has its start already."""
    call = current_call()
    if call.recall(key := START_KEY + (call.node or "")) is None:
        first = {} if call.recall(_FIRST_KEY + root) else {_FIRST_KEY + root: snapshot}
        call.remember_all({key: {"root": root, "snapshot": snapshot}, **first})


def _meets(folder: Path, others: Iterable[Path]) -> bool:
    return any(overlap(each.resolve(), folder.resolve()) for each in others)


@contextmanager
def interrupting(why: str) -> Iterator[None]:
    """No agent is let loose on files that could not be saved."""
    try:
        yield
    except (WorkspaceError, OSError) as error:
        raise RunInterrupted(f"{why}: {error}") from None
