"""Says how strong the evidence is, and why a run waits for a review."""

from collections.abc import Iterator

from loopchart.engine.wording import counted, listed
from loopchart.machines.judge.values import Evidence

_NAMED = 5


def strength(evidence: Evidence) -> Iterator[str]:
    """One line for each thing that was shown, the strongest first."""
    if names := evidence.turned_green:
        yield f"{counted(len(names), 'test')} went from red to green: {listed(names, _NAMED)}"
    if names := evidence.fail_on_old_code:
        yield f"new tests that fail on the old code ({len(names):,}): {listed(names, _NAMED)}"
    if not (evidence.turned_green or evidence.fail_on_old_code):
        if evidence.was_green:
            yield "only that nothing broke: the check passed before the work too"
        else:
            yield "the check went from red to green"
    if evidence.passing is None:
        yield "only an exit code is known, and not the result of any test"
    else:
        yield "1 test passes" if evidence.passing == 1 else f"{evidence.passing:,} tests pass"
    if evidence.can_fail:
        yield "a planted failure was caught, so the check can still fail"
    elif evidence.passing is not None:
        yield "no failure could be planted, to show that the check can still fail"
    if evidence.hidden_passed:
        yield "the hidden check passes"
    if evidence.approved:
        yield "a person approved edits that the original tests do not pass with"


def review_reason(evidence: Evidence | None) -> str:
    failing = evidence.failing_originals if evidence else ()
    return "the check passes only with the agent's edits to the tests" + (
        f"; these originals do not pass: {listed(failing, _NAMED)}" if failing else ""
    )
