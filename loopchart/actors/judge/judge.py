"""The `judge` actor: it makes the one trial that the chart asks for, and reports what it showed."""

import re
from collections.abc import AsyncIterator, Awaitable, Callable, Mapping
from contextlib import asynccontextmanager, suppress
from functools import partial
from itertools import islice
from typing import Any, NamedTuple

from attrs import define, evolve, field

from loopchart.actors.judge import arrangements
from loopchart.actors.judge.case import Case
from loopchart.actors.judge.check import Arrangement, CheckSettings, run_check
from loopchart.actors.judge.runner import Observation
from loopchart.actors.judge.signature import failure_signature
from loopchart.actors.judge.startup import why_unusable
from loopchart.actors.judge.weighing import Weigher
from loopchart.actors.judge.work import View
from loopchart.actors.process.command import CommandResult
from loopchart.actors.secrets import Secrets
from loopchart.actors.work_folder import WorkFolder
from loopchart.actors.workspace.git import WorkspaceError, in_thread
from loopchart.engine.active_call import current_call
from loopchart.engine.errors import RunInterrupted
from loopchart.engine.wording import listed
from loopchart.machines.judge.results import CheckResults, TestOutcome, own_faults
from loopchart.machines.judge.values import Checked, Evidence, JudgeConfig, Trial

_TESTS_LISTED = 300
_NO_SCRIPT = re.compile(r"Missing script|no test specified")
_HIDDEN_FAILS = (
    "A second check, which you are not shown, does not pass. The work must meet the goal in "
    "general, and not only in the cases that the visible tests try."
)


class _Run(NamedTuple):
    before: View
    seen: Observation
    after: View
    changed_outside: list[str]


def _test_results(results: CheckResults) -> dict[str, Any]:
    named = {outcome.value: results.named(outcome) for outcome in reversed(TestOutcome)}
    tests = ((name, outcome) for outcome, names in named.items() for name in names)
    mask = Secrets().mask
    return {
        "tests": {mask(name): outcome for name, outcome in islice(tests, _TESTS_LISTED)},
        "test_counts": {outcome: len(names) for outcome, names in named.items() if names},
    }


@define
class Judge:
    """Judges the work in one folder by one check.

    Attributes:
        start: Gives the snapshot of the original files, if they are older than the baseline call.
        stdin: For the check.
        memos: Those of a stored run, to judge its work again without adding to its record.
        reviews: The node whose finished work it reviews.
        node: Whose work it is, if not that of the current call's node.
        last_run: How the check ended on the present files.
    """

    settings: CheckSettings
    folder: WorkFolder
    start: Callable[[], Awaitable[str]] | None = None
    stdin: str = ""
    memos: Mapping[str, Any] | None = None
    reviews: str | None = None
    node: str | None = None
    last_run: CommandResult | None = field(default=None, init=False)

    @property
    def config(self) -> JudgeConfig:
        return evolve(self.settings.judge, reviews=self.reviews is not None)

    async def __call__(self, trial: Trial, evidence: Evidence | None) -> Checked:
        try:
            case = await self._case(afresh=trial is Trial.BASELINE)
            checked: Checked = await getattr(self, f"_{trial}")(case, evidence or Evidence())
        except (OSError, WorkspaceError) as error:
            raise RunInterrupted(f"the work could not be judged: {error}") from None
        self._remember(case)
        return checked

    @asynccontextmanager
    async def watching_turn(self) -> AsyncIterator[None]:
        """Around an agent's turn, so that its edits to tests are not the next run's originals."""
        if current_call().context.judge is None:  # a run of loopchart 0.1
            yield
            return
        case = await self._case(afresh=False)
        await in_thread(case.open_turn)
        try:
            yield
        finally:
            with suppress(OSError, WorkspaceError):  # the turn stays open, for the next run
                turn = self.folder.recorder.last_turn()
                await in_thread(case.note_edits, turn.after if turn else None)

    async def _case(self, afresh: bool) -> Case:
        call = current_call()
        node = self.node or call.node

        def recall(key: str) -> Any:
            own = call.recall(key)
            return (self.memos or {}).get(key) if own is None else own

        earlier = await in_thread(Case.stored, self.folder, node, recall)
        if earlier is not None and not afresh:
            return earlier
        start = await self.start() if self.start else None
        case = await in_thread(Case.open, self.settings, self.folder, node is not None, start)
        case.progress.has_work = earlier is not None and not earlier.progress.is_untouched
        if self.reviews is not None and (
            loop := await in_thread(Case.stored, self.folder, self.reviews, recall)
        ):
            case.work.state.kept |= loop.work.state.kept  # what a person approved there stands
        return case

    def _remember(self, case: Case) -> None:
        call = current_call()
        for key, value in case.memos(self.node or call.node).items():
            if call.recall(key) != value:
                call.remember(key, value)

    async def _run(
        self,
        case: Case,
        arrange: Callable[..., Any] | None = None,
        *,
        hidden: bool = False,
        is_baseline: bool = False,
        every_test: bool = False,
    ) -> _Run:
        work = case.work
        before = await in_thread(work.look)
        arrangement: Arrangement | None = arrange and partial(arrange, work, before)
        seen = await run_check(
            self.settings.commands[hidden],
            self.folder,
            arrangement,
            timeout=self.settings.timeout,
            stdin=self.stdin,
            every_test=every_test or is_baseline,
            is_hidden=hidden,
        )

        def look_again() -> _Run:
            after = work.look()
            work.note_outputs(before, after, is_baseline)
            return _Run(before, seen, after, work.note_loaded(seen.loaded, after, is_baseline))

        return await in_thread(look_again)

    def _report(self, seen: Observation, faults: list[str]) -> str:
        lines = [f"The check `{self.settings.command}` {seen.command.description}."]
        lines += [f"{fault[0].upper()}{fault[1:]}." for fault in faults]
        return Secrets().mask("\n".join([*lines, seen.command.output])).rstrip()

    def _checked(
        self, case: Case, trial: Trial, run: _Run, faults: list[str], passed: bool, **facts: Any
    ) -> Checked:
        if run.changed_outside:
            faults = [
                *faults,
                f"tests outside the work have changed: {listed(run.changed_outside)}",
            ]
        passed = passed and not faults
        case.progress.snapshot = run.after.snapshot
        files, failures = case.work.name(run.before), case.progress.failures
        earlier, case.progress.files = case.progress.files, case.work.name(run.after)
        failed_before = failures.get(key := f"{trial} {files}", 0)
        if not passed:
            failures[key] = failed_before + 1
        facts.setdefault("report", self._report(run.seen, faults))
        if trial is Trial.PRESENT or (not passed and trial is not Trial.HIDDEN):
            facts |= _test_results(run.seen.results)
        return Checked(
            passed=passed,
            found_same_files=files == earlier,
            left_same_files=files == case.progress.files,
            failed_before=failed_before,
            signature=failure_signature(run.seen) if trial is Trial.PRESENT else "",
            **facts | {"evidence": evolve(facts["evidence"], snapshot=run.after.snapshot)},
        )

    # The trials

    async def _first_run(self, case: Case, hidden: bool) -> _Run:
        run = await self._run(case, arrangements.as_at_the_start, hidden=hidden, is_baseline=True)
        if not run.seen.results.tests and (why := why_unusable(run.seen.command)):
            name = "hidden check" if hidden else "check"
            raise RunInterrupted(
                f"the {name} cannot run, so no agent was started: {why}\nInstall what it lacks "
                "and resume, or start a new run with the command put right"
            )
        return run

    async def _baseline(self, case: Case, evidence: Evidence) -> Checked:
        await self.folder.start_snapshot()
        run = await self._first_run(case, hidden=False)
        results = case.baselines.check = run.seen.results
        case.baselines.lacked_script = bool(_NO_SCRIPT.search(run.seen.command.output))
        trial = Trial.ORIGINALS if case.work.state.kept else Trial.PRESENT
        faults = list(own_faults(results))
        return self._checked(case, trial, run, faults, results.green, evidence=evidence)

    async def _hidden_baseline(self, case: Case, evidence: Evidence) -> Checked:
        results = case.baselines.hidden = (await self._first_run(case, hidden=True)).seen.results
        return Checked(passed=results.green)

    async def _present(self, case: Case, _: Evidence) -> Checked:
        run = await self._run(case)
        self.last_run, case.progress.seconds = run.seen.command, round(run.seen.command.seconds, 1)
        if case.baselines.check is None and run.seen.command.ok:
            await self._late_baseline(case, run)
        weigher = Weigher(case, run.after)
        faults, facts = await in_thread(weigher.present, run.seen)
        if self.memos is None:
            await in_thread(case.note_edits, run.after.snapshot)
        return self._checked(case, Trial.PRESENT, run, faults, run.seen.command.ok, **facts)

    async def _late_baseline(self, case: Case, run: _Run) -> None:
        """A workflow's command may be any reviewer. It gets a baseline once it has run tests."""
        if run.seen.results.tests is not None:
            first = await self._run(case, arrangements.as_at_the_start, is_baseline=True)
            case.baselines.check = first.seen.results

    async def _originals(self, case: Case, evidence: Evidence) -> Checked:
        run = await self._run(case, arrangements.original_tests)
        weigher = Weigher(case, run.after)
        passed, faults, evidence = await in_thread(weigher.originals, run.seen, evidence)
        if passed and not (faults or run.changed_outside) and self.memos is None:
            await in_thread(case.clear_edits)
        return self._checked(case, Trial.ORIGINALS, run, faults, passed, evidence=evidence)

    async def _planted(self, case: Case, evidence: Evidence) -> Checked:
        work, progress = case.work, case.progress
        view = await in_thread(work.look)
        plant = await in_thread(
            arrangements.failures_to_plant, work, view, progress.to_plant_in, progress.on_originals
        )
        if not plant.files:
            is_same = work.name(view) == progress.files
            return Checked(passed=True, found_same_files=is_same, evidence=evidence)
        arrange = partial(
            arrangements.with_planted, plant=plant, on_originals=progress.on_originals
        )
        run = await self._run(case, arrange)
        faults = Weigher(case, run.after).planted(run.seen.results, plant)
        evidence = evolve(evidence, can_fail=not faults)
        return self._checked(case, Trial.PLANTED, run, faults, True, evidence=evidence)

    async def _hidden(self, case: Case, evidence: Evidence) -> Checked:
        baseline = case.baselines.hidden or CheckResults(False)
        # A command that runs no tests may be there to look at the agent's own.
        commands = None if baseline.tests is not None else self.settings.commands[1:]
        arrange = partial(arrangements.original_tests, commands=commands)
        run = await self._run(case, arrange, hidden=True)
        faults = await in_thread(Weigher(case, run.after).faults, baseline, run.seen.results)
        passed = run.seen.command.ok and not faults and not run.changed_outside
        if not passed and self.memos is not None:
            self.folder.notice(f"the hidden check {run.seen.command.description}")
            self.folder.notice("\n".join([*faults, run.seen.command.output]))
        evidence = evolve(evidence, hidden_passed=passed)
        report = "" if passed else _HIDDEN_FAILS
        return self._checked(case, Trial.HIDDEN, run, [], passed, evidence=evidence, report=report)

    async def _old_code(self, case: Case, evidence: Evidence) -> Checked:
        # A test of a fix for a hang will hang, and this trial decides nothing.
        enough = min(self.settings.timeout, 30 + 10 * case.progress.seconds)
        hurried = evolve(self, settings=evolve(self.settings, timeout=enough))
        run = await hurried._run(case, arrangements.old_code, every_test=True)
        evidence = evolve(evidence, fail_on_old_code=tuple(run.seen.results.failing))
        run = run._replace(changed_outside=[])
        return self._checked(case, Trial.OLD_CODE, run, [], True, evidence=evidence, report="")

    async def _approval(self, case: Case, evidence: Evidence) -> Checked:
        await in_thread(case.approve, evidence)
        await in_thread(case.unapproved.drop, case.progress.test_edits)
        return Checked(passed=True)
