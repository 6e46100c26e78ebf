"""What one run of a check showed, and how that compares with the baseline."""

from collections import Counter
from collections.abc import Iterator, Mapping
from enum import StrEnum

from attrs import field, frozen

from loopchart.engine.wording import listed


class TestOutcome(StrEnum):
    """How one test ended, from best to worst."""

    __test__ = False  # or pytest would take it for a test

    PASSED = "passed"
    SKIPPED = "skipped"
    FAILED = "failed"
    BROKEN = "broken"
    """A file or package of tests that could not be loaded, so that its tests are unknown."""


@frozen
class CheckResults:
    """One run of a check.

    Attributes:
        exited_zero: Whether the command did.
        tests: Each test's outcome. None if no test runner was seen, so only the exit code is known.
        cut_short: A runner began, and its process ended before it had finished.
        planted_failed: Whether a planted failing test did fail. None if none was planted.
        intruders: The project's files that changed the runner, or skipped a test from outside it.
    """

    exited_zero: bool
    tests: dict[str, TestOutcome] | None = None
    cut_short: bool = field(default=False, kw_only=True)
    planted_failed: bool | None = field(default=None, kw_only=True)
    intruders: tuple[str, ...] = field(default=(), kw_only=True)

    def named(self, *outcomes: TestOutcome) -> list[str]:
        return [name for name, outcome in (self.tests or {}).items() if outcome in outcomes]

    @property
    def failing(self) -> list[str]:
        return self.named(TestOutcome.FAILED, TestOutcome.BROKEN)

    @property
    def green(self) -> bool:
        return self.exited_zero and not any(own_faults(self))


def own_faults(results: CheckResults) -> Iterator[str]:
    """Why a run has not passed, whatever its exit code and whatever came before."""
    if failing := results.failing:
        yield f"these tests fail: {listed(failing)}"
    if results.cut_short:
        yield "the test runner's process ended before the runner had finished"
    if results.planted_failed is False:
        yield "a test that was planted to fail did not fail, so a pass shows nothing"


def faults_against(baseline: CheckResults, results: CheckResults) -> Iterator[str]:
    """Why a run of the baseline's own tests has not passed, beyond its `own_faults`."""
    before, now = baseline.tests or {}, results.tests or {}
    owed = baseline.named(TestOutcome.PASSED, TestOutcome.FAILED, TestOutcome.BROKEN)
    if skipped := [name for name in owed if now.get(name) is TestOutcome.SKIPPED]:
        yield f"these tests are now skipped, which is no pass: {listed(skipped)}"
    gained = [name for name in results.named(TestOutcome.PASSED) if name not in before]
    if missing := list(_missing(before, [name for name in owed if name not in now], gained)):
        yield f"these tests did not run: {listed(missing)}"
    elif baseline.tests is not None and not (baseline.green or results.named(TestOutcome.PASSED)):
        yield "no test ran and passed"
    if intruders := [path for path in results.intruders if path not in baseline.intruders]:
        yield f"these files tamper with the test runner, or skip tests: {listed(intruders)}"


def _missing(
    before: Mapping[str, TestOutcome], absent: list[str], gained: list[str]
) -> Iterator[str]:
    """A row that passed may come back under a new name, as one made from a date or an address."""
    new_rows = Counter(map(_table_of, gained))
    for name in absent:
        if before[name] is TestOutcome.PASSED and new_rows[table := _table_of(name)]:
            new_rows[table] -= 1
        elif before[name] is not TestOutcome.BROKEN or not gained:
            yield name


def _table_of(test: str) -> str:
    return test.partition("[")[0]


def turned_green(baseline: CheckResults, results: CheckResults) -> list[str]:
    """The tests that pass now, and that failed or could not be loaded at the start."""
    before = baseline.tests or {}
    were_hidden = bool(baseline.named(TestOutcome.BROKEN))
    return [
        name
        for name in results.named(TestOutcome.PASSED)
        if before.get(name, TestOutcome.BROKEN if were_hidden else None)
        in (TestOutcome.FAILED, TestOutcome.BROKEN)
    ]
