"""What the judge is asked, what it reports, and the evidence that a loop ends with."""

from enum import StrEnum

from attrs import field, frozen

from loopchart.machines.fields import text_or_none


class Trial(StrEnum):
    """What one call of the judge does. All but the approval run a check once."""

    BASELINE = "baseline"
    HIDDEN_BASELINE = "hidden_baseline"
    PRESENT = "present"
    """The files as the agent left them."""
    ORIGINALS = "originals"
    """The new source with the original tests, and with none of the new ones."""
    PLANTED = "planted"
    """With a failure planted in tests that have passed. It passes if they now fail."""
    HIDDEN = "hidden"
    OLD_CODE = "old_code"
    """The new tests with the old source. It only adds to the evidence."""
    APPROVAL = "approval"
    """Takes the tests that a person has reviewed for the originals."""


@frozen(kw_only=True)
class Evidence:
    """What the runs of the check have shown about one state of the files.

    Attributes:
        snapshot: Those files.
        passing: How many tests pass. None if only an exit code is known.
        was_green: The check passed before any work.
        turned_green: The tests that failed at the start, and pass now.
        fail_on_old_code: The new or edited tests that fail without the change to the source.
        can_fail: A failure that was planted in the tests made the check fail.
        test_edits: The changed files of tests and their settings, removals first.
        removed_tests: The original tests that the agent's version lacks or skips.
        failing_originals: The original tests that do not pass with the new source.
        approved: A person has accepted the test edits.
    """

    snapshot: str = ""
    passing: int | None = None
    was_green: bool = False
    turned_green: tuple[str, ...] = ()
    fail_on_old_code: tuple[str, ...] = ()
    can_fail: bool = False
    hidden_passed: bool = False
    test_edits: tuple[str, ...] = ()
    removed_tests: tuple[str, ...] = ()
    failing_originals: tuple[str, ...] = ()
    approved: bool = False


@frozen(kw_only=True)
class Checked:
    """The judge's report of one trial.

    Attributes:
        report: For the agent: the command, how it ended, what is amiss, and its output.
        found_same_files: The work was as the trial before had left it.
        left_same_files: This trial left it as it found it.
        failed_before: How often this trial has failed on these very files.
        signature: Equal where the same tests fail the same way. Empty if that is not known.
        nothing_done: The check passed at the start, and no file has changed since.
        tests_edited: The original tests would run differently from the present ones.
        unwatched: Only a further run can show that this runner can still fail.
        only_new_tests_tell: No test turned green, but there are new ones, and new source.
        tests: How the first of them ended, failures first. It is only for people to read.
        test_counts: How many ended in each way.
    """

    passed: bool
    report: str = ""
    found_same_files: bool = True
    left_same_files: bool = True
    failed_before: int = 0
    signature: str = ""
    nothing_done: bool = False
    tests_edited: bool = False
    unwatched: bool = False
    only_new_tests_tell: bool = False
    evidence: Evidence = Evidence()
    tests: dict[str, str] = field(factory=dict, eq=False)
    test_counts: dict[str, int] = field(factory=dict, eq=False)


@frozen
class ApproveTests:
    """A person's command: accept the edits to tests that a run in review has shown.

    Give the `snapshot` of the evidence that was reviewed, or its start, and the verdict is refused
    if other files wait for review by now.
    """

    snapshot: str | None = field(default=None, validator=text_or_none)


@frozen
class JudgeConfig:
    """Has a loop rest "done" on the evidence of the `judge` actor, in place of one verdict.

    Attributes:
        reviews: The check reviews finished work, which may be an answer and no file. If it runs no
            tests, it may cost money or rightly change its mind, so its first pass stands.
    """

    hidden_check: bool = False
    reviews: bool = False
