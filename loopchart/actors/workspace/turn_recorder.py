"""Snapshots the files before and after each turn, and reports both into the run's log."""

import asyncio
import json
import os
from collections.abc import AsyncIterator, Iterator
from contextlib import asynccontextmanager, contextmanager, suppress
from hashlib import sha256
from pathlib import Path
from typing import Any

import msgspec

from loopchart.actors.process.output import CappedText
from loopchart.actors.secrets import Secrets
from loopchart.actors.workspace.changes import Change
from loopchart.actors.workspace.folder_lock import EditQueue, overlap, wait_while
from loopchart.actors.workspace.git import WorkspaceError, in_thread
from loopchart.actors.workspace.run_snapshots import MAIN_ROOT, RunSnapshots
from loopchart.engine.active_call import current_call
from loopchart.engine.errors import LoopchartError, RunInterrupted

START_KEY, TURN_KEY = "start:", "turn:"
"""The memos' keys, which end in the node's id if there is one."""

_FIRST_KEY = "first snapshot:"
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


class TurnRecorder:
    """One for a run. Its methods serve the current call."""

    def __init__(self, snapshots: RunSnapshots) -> None:
        self.snapshots = snapshots
        self.edit_queue = EditQueue()
        self._open_turns: dict[str, dict[str | None, Path]] = {}  # by call, the editors it has seen
        self._at_work: dict[str, Path] = {}  # by call, the folder of its turn
        self._alone: dict[str, Path] = {}
        self._outputs: dict[str, CappedText] = {}

    def hear(self, call_id: str, text: str) -> None:
        """Keep a command's masked output, if it is within a turn."""
        if (output := self._outputs.get(call_id)) is not None:
            output.add(text)

    async def start_snapshot(self, folder: Path) -> str:
        """The files before the first turn of this loop or node."""
        call = current_call()
        key = START_KEY + (call.node or "")
        if call.recall(key) is None:
            with _interrupting():
                root = await in_thread(self.snapshots.root_covering, folder)
                snapshot = await in_thread(self.snapshots.at(root).take)
            _remember_start(key, root, snapshot)
        return str(call.recall(key)["snapshot"])

    def first_snapshot(self, folder: Path) -> str | None:
        """The files before any node's first turn."""
        first: str | None = current_call().recall(_FIRST_KEY + self.snapshots.root_covering(folder))
        return first

    @asynccontextmanager
    async def alone(self, folder: Path) -> AsyncIterator[None]:
        """No turn of another call, not even a command's, is in the folder meanwhile."""
        await _wait_for_folder(folder, self._at_work, self._alone)
        self._alone[current_call().id] = folder
        try:
            yield
        finally:
            del self._alone[current_call().id]

    def last_turn(self) -> TurnMemo | None:
        call = current_call()
        stored = call.recall(TURN_KEY + (call.node or ""))
        return stored and msgspec.convert(stored, TurnMemo)

    @asynccontextmanager
    async def turn(self, folder: Path) -> AsyncIterator[str]:
        """Around one run of an agent or a command. Gives what to tell an agent about rewinds."""
        await _wait_for_folder(folder, self._alone)
        self._at_work[current_call().id] = folder
        try:
            async with self._recording(folder) as news:
                yield news
        finally:
            del self._at_work[current_call().id]

    @asynccontextmanager
    async def _recording(self, folder: Path) -> AsyncIterator[str]:
        call, last = current_call(), self.last_turn()
        with _interrupting():
            rewinds = self.snapshots.rewinds()
            memo = await in_thread(self._begin, folder, last)
            if last is not None and last.after is None:  # its driver was killed
                saved = (each.before.get(last.root) for each in rewinds[last.rewinds :])
                await self._end(last, next(filter(None, saved), memo.before))
        memo.rewinds = len(rewinds)
        if call.recall(start_key := START_KEY + (call.node or "")) is None:
            _remember_start(start_key, memo.root, memo.before)
        self._remember(memo)
        self._open_turns[call.id] = dict(at_work := self.edit_queue.at_work())
        self._outputs[call.id] = CappedText(_MAX_OUTPUT_CHARS)
        for editors in self._open_turns.values():
            editors.update(at_work)
        try:
            messages = (each.message for each in reversed(rewinds[memo.rewinds_told :]))
            yield next(filter(None, messages), "")
        except BaseException:
            with suppress(LoopchartError, TimeoutError):
                async with asyncio.timeout(_PARTING_SECONDS):
                    await self._end(memo)
            raise
        else:
            memo.rewinds_told = len(rewinds)
            with _interrupting():
                await self._end(memo)
        finally:
            del self._open_turns[call.id], self._outputs[call.id]

    def _begin(self, folder: Path, last: TurnMemo | None) -> TurnMemo:
        root = self.snapshots.root_covering(folder)
        before = self.snapshots.at(root).take()
        if last is None:
            return TurnMemo(before, root, commits=self._commits(root))
        return TurnMemo(before, root, commits=last.commits, rewinds_told=last.rewinds_told)

    async def _end(self, memo: TurnMemo, after: str | None = None) -> None:
        snapshots = self.snapshots.at(memo.root)
        memo.after = after or await in_thread(snapshots.take)
        call = current_call()
        memo.output = str(self._outputs.get(call.id, ""))
        editors = self._open_turns.get(call.id, {})
        own = editors.get(call.node)
        others = {folder for folder in editors.values() if not (own and overlap(own, folder))}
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


def _remember_start(key: str, root: str, snapshot: str) -> None:
    call = current_call()
    first = {} if call.recall(_FIRST_KEY + root) else {_FIRST_KEY + root: snapshot}
    call.remember_all({key: {"root": root, "snapshot": snapshot}, **first})


async def _wait_for_folder(folder: Path, *holders: dict[str, Path]) -> None:
    call = current_call()
    await wait_while(
        lambda: any(
            holder != call.id and overlap(held.resolve(), folder.resolve())
            for each in holders
            for holder, held in each.items()
        )
    )


@contextmanager
def _interrupting() -> Iterator[None]:
    """No agent is let loose on files that could not be saved."""
    try:
        yield
    except WorkspaceError as error:
        raise RunInterrupted(f"no snapshot could be taken: {error}") from None
