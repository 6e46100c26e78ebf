"""What a check, a validator or a reviewer made of some work, as the page shows it."""

from collections.abc import Callable, Mapping
from typing import Any

from msgspec import Struct

from loopchart.audit.format import CallRecord, Record
from loopchart.audit.tags import plain
from loopchart.diagrams.report.fields import one_line
from loopchart.engine import NoteKind
from loopchart.machines.judge.values import Trial
from loopchart.runs.turns import NO_VERDICTS, explanation_of, tone_of, verdict_of

_JUDGEMENTS = {"checked", "verdict", "attest", "reject", "completed", "needs_continuation"}
_TRIALS = {
    Trial.BASELINE: ("before any work, the check passed", "before any work, the check failed"),
    Trial.PRESENT: ("the check passed", "the check failed"),
    Trial.ORIGINALS: ("the original tests pass too", "the original tests do not pass"),
    Trial.PLANTED: ("a planted failure was caught", "a planted failure went unnoticed"),
    Trial.HIDDEN: ("the hidden check passed", "the hidden check failed"),
}
"""The title of each that passed, and of each that did not. The others decide nothing."""
_FINDING_ORDER = {"fail": 0, "inconclusive": 1}


class PageOutcome(Struct):
    """Its texts are indexes into the page's.

    Attributes:
        is_judgement: Whether it says how the work stands, and does not only confirm that.
    """

    step: int
    title: str
    tone: str
    text: int | None = None
    tests: list[tuple[int, str]] = []
    test_counts: list[tuple[str, int]] = []
    findings: list[dict[str, Any]] = []
    is_judgement: bool = False


def trial_of(call: CallRecord) -> str | None:
    args = plain(call.args) if call.actor == "judge" else None
    return str(args[0]) if isinstance(args, list) and args else None


def read_outcome(
    record: Record, call: CallRecord, criteria: Mapping[str, str], index: Callable[[str], int]
) -> PageOutcome | None:
    if record.event in NO_VERDICTS:
        return None
    payload = plain(record.payload)
    fields = payload if isinstance(payload, dict) else {}
    is_interruption = record.note is NoteKind.INTERRUPTED
    verdict = "interrupted" if is_interruption else verdict_of(record.event or "", payload)
    outcome = PageOutcome(record.n, verdict, tone_of(verdict))
    outcome.is_judgement = record.event in _JUDGEMENTS or outcome.tone == "failure"
    if record.event == "checked" and (trial := trial_of(call)):
        if trial not in _TRIALS:
            return None
        outcome.title = _TRIALS[Trial(trial)][not fields.get("passed")]
        if fields.get("nothing_done"):
            outcome.title = "the check passed, but nothing had been changed"
        if outcome.tone == "success" and trial not in (Trial.BASELINE, Trial.PRESENT):
            outcome.is_judgement = False
            return outcome
        outcome.tests = [(index(name), ended) for name, ended in fields.get("tests", {}).items()]
        outcome.test_counts = list(fields.get("test_counts", {}).items())
    if isinstance(findings := fields.get("findings"), list):
        outcome.findings = sorted(
            (_finding(each, criteria, index) for each in findings if isinstance(each, dict)),
            key=lambda each: _FINDING_ORDER.get(each["status"], len(_FINDING_ORDER)),
        )
    if explanation := explanation_of(payload):
        outcome.text = index(explanation)
    return outcome


def _finding(
    finding: dict[str, Any], criteria: Mapping[str, str], index: Callable[[str], int]
) -> dict[str, Any]:
    criterion = str(finding.get("criterion_id", ""))
    return {
        "criterion": one_line(criterion),
        "status": one_line(str(finding.get("status", ""))),
        "wording": index(criteria.get(criterion, "")),
        **{name: index(str(finding.get(name, ""))) for name in ("reasoning", "evidence")},
    }
