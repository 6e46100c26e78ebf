"""A stored run's files: what each turn changed, and putting them back as they were."""

import asyncio
import os
from collections.abc import Container, Iterable, Iterator
from contextlib import contextmanager
from itertools import groupby, islice
from pathlib import Path
from typing import Any, NamedTuple

from loopchart.actors.judge.case import made_by_checks, memo_keys
from loopchart.actors.judge.check import journal_in, records_of
from loopchart.actors.judge.swap import recover
from loopchart.actors.process.orphans import stop_orphans
from loopchart.actors.secrets import Secrets
from loopchart.actors.workspace.changes import Change
from loopchart.actors.workspace.history import FileHistory
from loopchart.actors.workspace.run_snapshots import MAIN_ROOT, NODE_ROOT, Rewind
from loopchart.actors.workspace.turn_recorder import (
    BRANCH_KEY,
    WORKTREE_KEY,
    from_main_root,
    own_changes,
)
from loopchart.audit.format import Record
from loopchart.audit.reader import LogReader
from loopchart.audit.spare import is_live
from loopchart.audit.status import RunStatus
from loopchart.engine import NoteKind, Rest, Spend
from loopchart.engine.errors import ConfigError
from loopchart.runs.exclusion import editing_alone
from loopchart.runs.stored_run import IS_LIVE, StoredRun
from loopchart.runs.turns import RecordedTurn, TurnReader

_DIFFS_AT_ONCE = 50
_REWOUND = (
    "A person has rewound the files to how they were {when}. Any changes that were made after "
    "that are gone, so look at the files again before you go on."
)
_UNDONE = "A person has replaced some files since the last turn. Look at them before you go on."


class Rewound(NamedTuple):
    """What a rewind changed, and each file that it had to leave as it is, with the reason."""

    number: int
    changes: list[Change]
    not_restored: dict[str, str]


class FileSummary(NamedTuple):
    """What a whole run has done to the files. The paths are masked.

    Attributes:
        left_out: The files that the snapshots list but do not hold, each with the reason.
        discarded: A person's own files whose uncommitted work is gone.
    """

    changes: list[Change]
    left_out: dict[str, str]
    discarded: list[str]


class _Span(NamedTuple):
    """Two snapshots of one root. Changes in the folders `others` are other nodes' work."""

    root: str
    before: str
    after: str
    others: list[str]


class RunWorkspace:
    """The turns of a stored run, with their files. Paths are from the top of its repository.

    Turn 0 is the start. Where no turn is given, the whole run is meant.

    Args:
        run: A run's id or the start of one, `last`, or the path of a log.
        trust: Let a log that was not written on this machine say which files to change.
        records: In place of the log's, for a caller that follows it and calls `read`.
    """

    def __init__(
        self,
        run: str | os.PathLike[str] | StoredRun,
        *,
        trust: bool = False,
        records: Iterable[Record] | None = None,
    ) -> None:
        run = run if isinstance(run, StoredRun) else StoredRun.find(os.fspath(run))
        self.stored, self.snapshots = run, run.snapshots
        self._trusted = trust or run.trusted
        self._reader, self._last_step = TurnReader(), 0
        self._status = RunStatus(run.header, run.log)
        self._memos: dict[str, Any] = {}
        self._branch: str | None = None  # the version of the run's branch, if nodes merge into it
        self._branch_moved_at = 0
        with LogReader(run.log) as reader:
            for record in reader if records is None else records:
                self.read(record)

    def read(self, record: Record) -> RecordedTurn | None:
        """Take in the log's next record, and return the turn that it belongs to."""
        self._status.read(record)
        self._last_step = record.n
        if record.note == NoteKind.MEMO and isinstance(record.payload, dict):
            self._memos |= record.payload
            if (version := self._memos.get(BRANCH_KEY, {}).get("version")) != self._branch:
                self._branch, self._branch_moved_at = version, record.n
        return self._reader.read(record)

    @property
    def status(self) -> Rest:
        return self._status.rest()

    @property
    def title(self) -> str:
        return self._status.title

    @property
    def spent(self) -> Spend:
        return self._status.spent

    @property
    def turns(self) -> list[RecordedTurn]:
        return self._reader.turns

    @property
    def began_earlier(self) -> bool:
        """Whether it had turns before the first snapshot, which turn 0 therefore includes."""
        return self._reader.began_earlier

    def changes(self, turn: int | None = None) -> list[Change]:
        return self._changes(self._spans(turn))

    def left_out(self, turn: int | None = None) -> dict[str, str]:
        """The files that the snapshots list but do not hold, each with the reason."""
        return self._left_out(self._spans(turn))

    def summary(self) -> FileSummary:
        """Without the snapshots, it is all that the log's turns list."""
        try:
            spans = self._spans(None)
        except ConfigError:
            listed = {each.path: each for turn in reversed(self.turns) for each in turn.changes}
            left_out = {path: why for turn in self.turns for path, why in turn.left_out.items()}
            return FileSummary(sorted(listed.values()), left_out, [])
        mask, changes, discarded = Secrets().mask, self._changes(spans), []
        for root, before, after, _ in spans:
            if root == MAIN_ROOT and changes and self.stored.worktree is None:
                discarded = self.snapshots.main.discarded(before, after)
        return FileSummary(
            [change._replace(path=mask(change.path)) for change in changes],
            {mask(path): why for path, why in self._left_out(spans).items()},
            list(map(mask, discarded)),
        )

    def diff(self, turn: int | None = None, *, binary: bool = False) -> bytes:
        """A unified diff. With `binary` it holds binary files too, in the form of `git apply`."""
        diffs = []
        for root, before, after, others in self._spans(turn):
            # Only the whole run has the files of several worktrees to tell apart.
            prefix = "" if turn and root.startswith(NODE_ROOT) else from_main_root(root, "")
            files = self.snapshots.at(root)
            diffs.append(files.diff(before, after, exclude=others, prefix=prefix, binary=binary))
        return b"".join(diffs)

    def masked_diff(self, turn: int | None = None) -> str:
        """The diff with its secrets masked, for a screen or a page."""
        return self._secrets().mask_diff(self.diff(turn).decode(errors="replace"))

    def masked_diffs(self, turns: Iterable[int]) -> Iterator[str]:
        """The `masked_diff` of each turn, far sooner than one by one."""
        return self._masked_diffs(map(self._span, turns))

    def masked_diff_of(self, nodes: Container[str | None]) -> str:
        """What these nodes have changed. Turns that follow each other make one diff."""
        ended, spans = (each for each in self.turns if each.changed and each.after), []
        for (is_theirs, root), group in groupby(ended, lambda t: (t.node in nodes, t.root)):
            if is_theirs and (turns := list(group)):
                others = [folder for each in turns for folder in each.others]
                spans.append(_Span(root, turns[0].before, self._end_of(turns[-1]), others))
        return "".join(self._masked_diffs(spans))

    def _changes(self, spans: list[_Span]) -> list[Change]:
        found = {
            change.path: change
            for root, before, after, others in spans
            for change in own_changes(self.snapshots.at(root).changes(before, after), root, others)
        }
        return list(found.values())

    def _left_out(self, spans: list[_Span]) -> dict[str, str]:
        return {
            from_main_root(span.root, path): reason
            for span in spans
            for snapshot in (span.before, span.after)
            for path, reason in self.snapshots.at(span.root).left_out(snapshot).items()
        }

    def _masked_diffs(self, spans: Iterable[_Span]) -> Iterator[str]:
        secrets = self._secrets()
        for (root, others), alike in groupby(spans, lambda span: (span.root, span.others)):
            pairs = ((span.before, span.after) for span in alike)
            while batch := list(islice(pairs, _DIFFS_AT_ONCE)):
                prefix = from_main_root(root, "")
                for diff in self.snapshots.at(root).diffs(batch, exclude=others, prefix=prefix):
                    yield secrets.mask_diff(diff.decode(errors="replace"))

    def _secrets(self) -> Secrets:
        return Secrets(folder=self.stored.folder if self.stored.has_recipe else ".")

    def rewind(self, turn: int) -> Rewound:
        """Make the files as they were after a turn. They are snapshotted first, for `undo`."""
        targets = self._files_after(turn)
        message = _REWOUND.format(when=f"after turn {turn}" if turn else "at the start")
        with self.alone(self._roots(targets)):
            return self._restore(targets, f"rewound to turn {turn}", message)

    def undo(self, number: int | None = None) -> Rewound:
        """Put back the files that a rewind or a merge replaced: the last one not yet undone."""
        number, targets = self._rewind_to_undo(number)
        with self.alone(self._roots(targets)):
            return self._restore(targets, f"undid {number}", _UNDONE, number)

    def preview(self, turn: int | None, undo: int | None = None) -> list[Change]:
        """What `rewind` would change or, with no turn, what `undo` would."""
        targets = self._rewind_to_undo(undo)[1] if turn is None else self._files_after(turn)
        found = []
        with self.alone(self._roots(targets)):
            for root, target in targets.items():
                snapshots = self.snapshots.at(root)
                now = snapshots.take()
                spared = {*snapshots.left_out(now), *snapshots.left_out(target)}
                changes = (
                    each for each in snapshots.changes(now, target) if each.path not in spared
                )
                found += own_changes(tuple(changes), self._shown_as(root), [])
        return found

    def fork(self, turn: int, log: Path | None = None) -> tuple[StoredRun, Rewound]:
        """A new run with the history and the files of a turn. Its `undo` puts the files back."""
        targets = self._files_after(turn)
        if turn == 0 and self.turns:
            step = self.turns[0].first_step - 1
        elif turn == 0 or turn == len(self.turns):
            step = self._last_step
        else:
            step = self.turns[turn - 1].last_step
        # In a workflow, no turn that ended later may count as done.
        ended = turn and (self.turns[turn - 1].end_step or self._last_step)
        step = min(
            [step, *(t.end_step - 1 for t in self.turns if t.end_step and t.end_step > ended)]
        )
        with self.alone(self._roots(targets)):
            child = RunWorkspace(self.stored.fork(step, log))
            return child.stored, child._restore(targets, f"forked at turn {turn}", "")

    def require_idle(self) -> None:
        if is_live(self.stored.log):
            raise ConfigError(f"{IS_LIVE}. Stop it first, with Ctrl-C or `loopchart cancel`")

    @contextmanager
    def alone(self, roots: list[Path]) -> Iterator[None]:
        """While files are replaced, no run works in these folders, and no agent left by one."""
        if not self._trusted:
            raise ConfigError(
                "this log was not written by your loopchart on this machine; "
                f"to let it change {', '.join(map(str, roots))}, pass --yes"
            )
        self.require_idle()
        if (kept := self.stored.worktree) and kept.tree.path in roots and self.stored.lost_worktree:
            raise ConfigError(
                "the run's worktree has been merged or removed; "
                f"`loopchart rewind {self.stored.name} --undo` takes a merge back"
            )
        with editing_alone(self.stored.store, roots):
            asyncio.run(stop_orphans(self.stored.header.run, self._memos.get))
            for root in roots:  # or a killed check's tests would be put back over our files
                recover(journal_in(records_of(self.stored.store.root, root)))
            self.snapshots.recover()
            yield

    def _turn(self, number: int) -> RecordedTurn:
        if not 1 <= number <= len(self.turns):
            last = f"its last is {len(self.turns)}" if self.turns else "it has had none"
            raise ConfigError(f"the run has no turn {number}: {last}, and 0 is the start")
        return self.turns[number - 1]

    def _starts(self) -> dict[str, str]:
        if not self._reader.starts:
            if not self.stored.has_recipe:
                why = "it was started from Python, with actors of its own"
            elif self.began_earlier:
                why = "it was stored by loopchart 0.1, which took none"
            else:
                why = "no agent or command has run in it"
            raise ConfigError(f"this run has no snapshots: {why}")
        if any(start not in self.snapshots.at(root) for root, start in self._reader.starts.items()):
            raise ConfigError(
                f"the run's snapshots are not in {self.snapshots.path}: they have been pruned, "
                "or the log was moved without them"
            )
        return self._reader.starts

    def _spans(self, number: int | None) -> list[_Span]:
        starts = self._starts()
        if number is not None:
            return [self._span(number)] if number else []
        present, taken = self._files_to_merge(), self._taken_by_branch()
        ends = starts | self._ends(self._last_step) | present
        return [
            _Span(root, taken.get(root, start), ends[root], [])
            for root, start in starts.items()
            if root not in taken or root in present
        ]

    def _files_to_merge(self) -> dict[str, str]:
        """By root, the files of the run's worktrees, which more than turns may have changed.

        A person can edit there, and nodes' work is merged there. While the run is under way, a
        check may have the original tests in place, so only the log can tell.
        """
        found = {}
        ends = (each.end_step or self._last_step for each in self.turns if each.root == MAIN_ROOT)
        if self._branch is not None and self._branch_moved_at > max(ends, default=0):
            found[MAIN_ROOT] = FileHistory(self.snapshots.main).snapshot_of(self._branch)
        is_under_way = self.status.status in ("running", "interrupted")
        if self.stored.worktree is None or (is_under_way and self.stored.awaits_merge):
            return found
        for rewind in self.snapshots.rewinds():
            found |= rewind.merged
        if self._trusted and self.stored.owns_worktree:
            found[MAIN_ROOT] = self._present(MAIN_ROOT, self._memos)
            for root, node in self._node_roots().items():
                if self.snapshots.at(root).root.is_dir():
                    key = memo_keys(node)[1]
                    found[root] = self._present(root, {key: self._memos.get(key)})
        return found

    def _present(self, root: str, memos: dict[str, Any]) -> str:
        files = self.snapshots.at(root)
        return files.without(files.take(), made_by_checks(memos, files, self._reader.starts[root]))

    def _node_roots(self) -> dict[str, str | None]:
        return {turn.root: turn.node for turn in self.turns if turn.root.startswith(NODE_ROOT)}

    def _taken_by_branch(self) -> dict[str, str]:
        """By root, the nodes' work that is among the changes to the run's own files."""
        if self._branch is None:
            return {}
        merged = FileHistory(self.snapshots.main).ancestors(self._branch)
        return {
            root: memo["saved"]
            for root, node in self._node_roots().items()
            if (memo := self._memos.get(f"{WORKTREE_KEY}{node}", {})).get("version") in merged
        }

    def _span(self, number: int) -> _Span:
        turn = self._turn(number)
        # If it runs now, or was killed, its work so far is in the folder.
        return _Span(turn.root, turn.before, self._end_of(turn), turn.others)

    def _end_of(self, turn: RecordedTurn) -> str:
        if turn.after is not None:
            return turn.after
        later = self.snapshots.rewinds()[turn.rewinds :]
        saved = next(filter(None, (each.before.get(turn.root) for each in later)), None)
        if saved is None and self._trusted:
            return self.snapshots.at(turn.root).take()
        return saved or turn.before

    def _ends(self, step: int) -> dict[str, str]:
        """By root, the last turn to end by this step. The latest root comes last."""
        latest: dict[str, RecordedTurn] = {}
        for turn in sorted(self.turns, key=lambda turn: turn.end_step or self._last_step):
            if (turn.end_step or self._last_step) <= step:
                latest.pop(turn.root, None)
                latest[turn.root] = turn
        return {root: self._end_of(turn) for root, turn in latest.items()}

    def _files_after(self, number: int) -> dict[str, str]:
        starts = self._starts()
        if number == 0:
            return dict(reversed(starts.items()))  # where roots overlap, the earliest counts
        turn = self._turn(number)
        ends = self._ends(turn.end_step or self._last_step)
        return {root: start for root, start in starts.items() if root not in ends} | ends

    def _rewind_to_undo(self, number: int | None) -> tuple[int, dict[str, str]]:
        rewinds = self.snapshots.rewinds()
        if number is None and (number := self.snapshots.next_to_undo()) is None:
            raise ConfigError("the run has no rewind left to undo")
        if not 1 <= number <= len(rewinds):
            raise ConfigError(f"the run has no rewind {number}: it has had {len(rewinds)}")
        return number, rewinds[number - 1].before

    def _shown_as(self, root: str) -> str:
        """A merge changes the user's own files, whose paths are those that the worktree had."""
        kept = self.stored.worktree
        return MAIN_ROOT if kept and root == str(kept.tree.main) else root

    def _roots(self, targets: dict[str, str]) -> list[Path]:
        return [self.snapshots.at(root).root for root in targets]

    def _restore(
        self, targets: dict[str, str], action: str, message: str, undoes: int | None = None
    ) -> Rewound:
        before = {root: self.snapshots.at(root).take() for root in targets}
        if any(self._shown_as(root) == root for root in targets):  # not just a merge undone
            self.stored.take_worktree()
        with self.snapshots.rewinding(Rewind(action, before, message, undoes, targets)) as number:
            rewound = Rewound(number, [], {})
            for root, target in targets.items():
                snapshots = self.snapshots.at(root)
                restored = snapshots.restore(target)
                changes = snapshots.changes(restored.before, restored.after)
                rewound.changes.extend(own_changes(changes, self._shown_as(root), []))
                for path, reason in restored.not_restored.items():
                    rewound.not_restored[from_main_root(self._shown_as(root), path)] = reason
        return rewound
