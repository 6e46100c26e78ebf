"""What the judge knows of one loop's work. It is kept in the run's log, and so outlives a crash."""

import time
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any, Self

import msgspec
from attrs import evolve

from loopchart.actors.judge.check import CheckSettings, journal_in, records_of
from loopchart.actors.judge.swap import digest_of, recover
from loopchart.actors.judge.unapproved import Unapproved
from loopchart.actors.judge.work import Work, WorkState
from loopchart.actors.secrets import Secrets
from loopchart.actors.work_folder import WorkFolder
from loopchart.actors.workspace.snapshots import Snapshots
from loopchart.machines.judge.results import CheckResults, TestOutcome
from loopchart.machines.judge.values import Evidence


class Baselines(msgspec.Struct, omit_defaults=True):
    """The results from before the first turn. They are long, and are stored apart."""

    check: CheckResults | None = None
    hidden: CheckResults | None = None
    lacked_script: bool = False


class CaseState(msgspec.Struct, omit_defaults=True):
    """What each trial may add to.

    Attributes:
        snapshot: The files as the latest trial left them.
        files: Names the work among them.
        test_edits: The paths of the edits to tests among them.
        commits: What was committed in ignored repositories at the start.
        failures: How often each trial has failed, by the trial and the name of the work.
        on_originals: The latest edits to tests need a run of the originals.
        has_work: An earlier launch of this node changed files, so this one need not.
        is_untouched: No launch has changed any.
        seconds: How long the check took on the present files.
        to_plant_in: The tests that passed by a runner's own word. None if no test is known.
        dropped: The baseline's tests that the agent's version lacks or skips.
        approved: The edits that a person has accepted.
    """

    work: WorkState
    snapshot: str = ""
    files: str = ""
    test_edits: list[str] = []
    commits: dict[str, str] = {}
    failures: dict[str, int] = {}
    on_originals: bool = False
    has_work: bool = False
    seconds: float = 0
    is_untouched: bool = True
    to_plant_in: list[str] | None = None
    dropped: list[str] = []
    approved: list[str] = []


def memo_keys(node: str | None) -> tuple[str, str]:
    return f"judge baselines:{node or ''}", f"judge:{node or ''}"


def made_by_checks(memos: Mapping[str, Any], files: Snapshots, start: str) -> list[str]:
    """The files that a run's checks have added since `start`, and that nobody has edited."""
    stored = (each for key, each in memos.items() if each and key.startswith(memo_keys(None)[1]))
    states = (msgspec.convert(each, CaseState).work for each in stored)
    found = {
        path
        for state in states
        for path in state.made
        if (digest := digest_of(files.root, path)) and state.is_output(path, digest)
    }
    return sorted(found.difference(files.files(start, found) if found else ()))


class Case:
    """Its methods block."""

    def __init__(self, folder: WorkFolder, baselines: Baselines, progress: CaseState) -> None:
        self.baselines, self.progress = baselines, progress
        self.work = Work(folder.snapshots, progress.work)
        records = records_of(folder.state_folder, self.work.root)
        recover(journal_in(records))
        self.unapproved = Unapproved(records, self.work.root)

    @classmethod
    def open(
        cls, settings: CheckSettings, folder: WorkFolder, is_node: bool, start: str | None
    ) -> Self:
        """A new case, which takes over the originals that earlier runs have left unapproved."""
        snapshots = folder.snapshots
        where = folder.path_from_root
        state = WorkState(
            list(map(Secrets().hide, settings.commands)),
            where,
            where if is_node else ".",
            start or "",
            snapshots.taken_ns(start) if start else time.time_ns(),
            [each.replace(f"{folder.path}/", "/", 1) for each in settings.protect],
            [each.replace(f"{folder.path}/", "/", 1) for each in settings.allow],
        )
        case = cls(folder, Baselines(), CaseState(state))
        state.start = start or snapshots.take()
        case.progress.commits = snapshots.ignored_commits()
        case._note_killed_turns()
        case.work.take_over(case.unapproved)
        return case

    @classmethod
    def stored(
        cls, folder: WorkFolder, node: str | None, recall: Callable[[str], Any]
    ) -> Self | None:
        baselines, progress = map(recall, memo_keys(node))
        if progress is None:
            return None
        return cls(
            folder, msgspec.convert(baselines, Baselines), msgspec.convert(progress, CaseState)
        )

    def memos(self, node: str | None) -> dict[str, Any]:
        values = (msgspec.json.encode(each) for each in (self.baselines, self.progress))
        return dict(zip(memo_keys(node), map(msgspec.json.decode, values), strict=True))

    def open_turn(self) -> None:
        """If we are killed, the next run can still find what the agent did to the tests."""
        state = msgspec.to_builtins(self.work.state)
        way = {"store": str(self.work.snapshots.store), "state": state}
        self.unapproved.open_turn(_check_of(self.work), way)

    def note_edits(self, snapshot: str | None = None) -> None:
        _note_edits(self.work, self.unapproved, snapshot)

    def clear_edits(self) -> None:
        self.unapproved.note(_check_of(self.work))

    def approve(self, reviewed: Evidence) -> None:
        """The tests as the person saw them become the originals, whatever they are by now."""
        work, progress, paths = self.work, self.progress, self.progress.test_edits
        stored = set(work.snapshots.files(progress.snapshot, paths))
        with work.staged(progress.snapshot, paths) as (folder, _):
            work.keep(folder, paths)
        work.keep(work.root, (set(paths) - stored) & set(work.state.loaded) - self._tracked(paths))
        progress.approved = list(reviewed.test_edits) or paths
        if (baseline := self.baselines.check) is not None:
            dropped = {*progress.dropped, *baseline.named(TestOutcome.BROKEN)}
            tests = baseline.tests and {n: o for n, o in baseline.tests.items() if n not in dropped}
            self.baselines.check = evolve(baseline, tests=tests)

    def _tracked(self, paths: list[str]) -> set[str]:
        """Unlike these, a test that git ignores is in no snapshot, and is taken as it is."""
        return set(self.work.snapshots.files(self.work.state.start, paths))

    def _note_killed_turns(self) -> None:
        for check, way in self.unapproved.open_turns().items():
            state = msgspec.convert(way["state"], WorkState)
            snapshots = Snapshots(Path(way["store"]), self.work.root)
            if state.start in snapshots and snapshots.store != self.work.snapshots.store:
                _note_edits(Work(snapshots, state), self.unapproved, None)
            elif state.start not in snapshots:
                self.unapproved.close_turn(check)


def _check_of(work: Work) -> str:
    return f"{work.state.folder}: {work.state.commands[0]}"


def _note_edits(work: Work, unapproved: Unapproved, snapshot: str | None) -> None:
    with work.originals(work.look(snapshot)) as (folder, paths):
        unapproved.note(_check_of(work), folder, paths)
