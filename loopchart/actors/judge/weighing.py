"""Sets what a run of the check showed beside the case: the baseline, and the agent's edits."""

import re
from typing import Any

from attrs import evolve

from loopchart.actors.judge import arrangements
from loopchart.actors.judge.case import Case
from loopchart.actors.judge.mixed_files import is_mixed
from loopchart.actors.judge.planting import Plant
from loopchart.actors.judge.runner import Observation
from loopchart.actors.judge.work import View
from loopchart.actors.secrets import Secrets
from loopchart.actors.workspace.changes import Change, ChangeKind
from loopchart.engine.wording import listed
from loopchart.machines.judge import results as rules
from loopchart.machines.judge.results import CheckResults, TestOutcome
from loopchart.machines.judge.values import Evidence

_NO_TESTS = re.compile(r"no tests ran|NO TESTS RAN")


class Weigher:
    """For the files of one view. Its methods block."""

    def __init__(self, case: Case, view: View) -> None:
        self._case, self._work, self._view = case, case.work, view
        self._baseline = case.baselines.check or CheckResults(True)

    def faults(self, baseline: CheckResults, results: CheckResults) -> list[str]:
        """Of a run of the baseline's own tests."""
        results = evolve(results, intruders=self._new_among(results.intruders))
        return [*rules.own_faults(results), *rules.faults_against(self._owed(baseline), results)]

    def _new_among(self, intruders: tuple[str, ...]) -> tuple[str, ...]:
        """The project's own tests, and files that nobody has changed, may do as they like."""
        work, files = self._work, self._work.check_files()

        def is_new(path: str) -> bool:
            full = work.from_root(path)
            if files.is_allowed(path) or (full in self._view.changes and files.holds(path)):
                return False
            if full in self._view.changes:
                return True
            is_stored = work.in_scope(full) and work.snapshots.files(self._view.snapshot, [full])
            return not is_stored and full not in work.state.kept and work.is_newer(full)

        return tuple(filter(is_new, intruders))

    def _owed(self, baseline: CheckResults) -> CheckResults:
        """Less the tests that may lie in a file which the agent was allowed to change."""
        work, files = self._work, self._work.check_files()
        changed = map(work.from_folder, work.of_the_agent(self._view))
        if not baseline.tests or not any(files.is_allowed(p) and files.is_test(p) for p in changed):
            return baseline
        kept = {
            path for path in map(work.from_folder, work.state.loaded) if not files.is_allowed(path)
        }
        tests = baseline.tests.items()
        return evolve(baseline, tests={n: o for n, o in tests if n.partition("::")[0] in kept})

    def present(self, seen: Observation) -> tuple[list[str], dict[str, Any]]:
        """The faults, and the facts that the chart decides by."""
        work, view, progress = self._work, self._view, self._case.progress
        baseline, results = self._baseline, seen.results
        with work.originals(view) as originals:
            edits = work.describe(originals, view)
        progress.is_untouched = self._is_untouched()
        progress.test_edits = [each.path for each in edits]
        files = work.check_files()
        swapped = [each for each in edits if not files.is_awaited(work.from_folder(each.path))]
        progress.on_originals = bool(swapped) and not self._had_no_tests(swapped, results)
        passing = results.named(TestOutcome.PASSED)
        faults = list(rules.own_faults(results))
        if not progress.on_originals and results.exited_zero:
            faults = self.faults(baseline, results)
        owed = baseline.named(TestOutcome.PASSED, TestOutcome.FAILED)
        progress.dropped = sorted(set(owed).difference(passing)) if results.exited_zero else []
        evidence = Evidence(
            passing=None if results.tests is None else len(passing),
            was_green=baseline.green,
            turned_green=tuple(rules.turned_green(baseline, results)),
            can_fail=bool(results.planted_failed) and not seen.unwatched,
            test_edits=tuple(dict.fromkeys([*progress.approved, *map(described, edits)])),
            removed_tests=tuple(progress.dropped) if edits else (),
            approved=bool(progress.approved),
        )
        self._choose_where_to_plant(seen, evidence)
        has_new_tests = bool(edits) and results.tests is not None and not evidence.turned_green
        return faults, {
            "evidence": evidence,
            "nothing_done": baseline.green and progress.is_untouched,
            "tests_edited": progress.on_originals,
            "unwatched": bool(seen.unwatched or (results.tests is None and files.scripts)),
            "only_new_tests_tell": has_new_tests and bool(arrangements.changed_source(work, view)),
        }

    def _is_untouched(self) -> bool:
        progress = self._case.progress
        if progress.has_work or progress.approved or self._work.of_the_agent(self._view):
            return False
        return self._work.snapshots.ignored_commits() == progress.commits

    def _had_no_tests(self, edits: list[Change], results: CheckResults) -> bool:
        """Then there are no originals, and the agent's tests are all that there is."""
        work = self._work
        if self._baseline.tests or not results.named(TestOutcome.PASSED):
            return False
        may_gain_script = self._case.baselines.lacked_script
        if not all(
            e.kind is ChangeKind.ADDED or (may_gain_script and is_mixed(e.path)) for e in edits
        ):
            return False
        holds = work.check_files().holds
        stored = work.snapshots.files(work.state.start, [work.state.folder])
        return not any(map(holds, map(work.from_folder, stored)))

    def _choose_where_to_plant(self, seen: Observation, evidence: Evidence) -> None:
        turned = set(evidence.turned_green)
        tests = [name for name in seen.unwatched if name in turned] or seen.unwatched
        self._case.progress.to_plant_in = None if seen.results.tests is None else tests[:100]

    def originals(self, seen: Observation, evidence: Evidence) -> tuple[bool, list[str], Evidence]:
        baseline, results = self._baseline, seen.results
        none_then_or_now = baseline.tests == results.tests == {} and not results.cut_short
        if none_then_or_now and (results.exited_zero or _NO_TESTS.search(seen.command.output)):
            return True, [], evidence
        passing = set(results.named(TestOutcome.PASSED))
        owed = self._owed(baseline).named(TestOutcome.PASSED, TestOutcome.FAILED)
        faults = self.faults(baseline, results)
        failing = results.failing or [name for name in owed if faults and name not in passing]
        evidence = evolve(
            evidence,
            turned_green=tuple(rules.turned_green(baseline, results)),
            failing_originals=tuple(failing),
        )
        self._choose_where_to_plant(seen, evidence)
        return results.exited_zero, faults, evidence

    def planted(self, results: CheckResults, plant: Plant) -> list[str]:
        still = [
            name for name in plant.tests if (results.tests or {}).get(name) is TestOutcome.PASSED
        ]
        if not still and not results.green:
            return []
        where = listed(still or plant.files)
        return [f"a failure was planted in {where} and did not show, so a pass shows nothing"]


def described(edit: Change) -> str:
    counts = [f"-{edit.lines_removed}"] * bool(edit.lines_removed)
    counts += [f"+{edit.lines_added}"] * bool(edit.lines_added)
    lines = f", {' '.join(counts)}" if counts and edit.kind is ChangeKind.MODIFIED else ""
    return Secrets().mask(f"{edit.path} ({edit.kind}{lines})")
