"""What the prover shows of the judge, in every loop that has one."""

from loopchart.engine import Step
from loopchart.engine.prover import Invariant
from loopchart.machines.judge.chart import Ctx, reviews
from loopchart.machines.judge.values import Checked, Trial

DECIDING = ("has_baseline", "owed", "repeats", "started_over", "in_review")
ONLY_SHORTEN = ("told_of_dispute",)

_Owed = frozenset[Trial] | None
"""The trials that the files have yet to pass. None until they have passed the first."""


def _owed(step: Step, ctx: Ctx, owed: _Owed) -> _Owed:
    """From the events alone. Only an unbroken row of passes counts, on files that stay the same."""
    run = step.payload
    if step.answers is None:
        return None if step.calls else owed
    if type(run) is not Checked or not run.passed:
        return None
    trial = step.answers.args[0]
    is_no_test = reviews(ctx) and trial is Trial.PRESENT and run.evidence.passing is None
    if not (run.left_same_files or is_no_test):
        return None
    if trial is not Trial.PRESENT:
        return owed - {trial} if owed is not None and run.found_same_files else None
    needs = (
        (Trial.ORIGINALS, run.tests_edited),
        (Trial.PLANTED, run.unwatched),
        (Trial.HIDDEN, ctx.judge is not None and ctx.judge.hidden_check),
    )
    return frozenset(each for each, is_needed in needs if is_needed)


def only_on_checked_files(success: str, proviso: str = "") -> Invariant:
    def holds(step: Step, ctx: Ctx, owed: _Owed) -> bool:
        return step.target != success or _owed(step, ctx, owed) == frozenset()

    def remember(step: Step, ctx: Ctx, owed: _Owed) -> _Owed:
        goes_on = step.answers is None or (ctx.owed and ctx.owed[0] is not Trial.PRESENT)
        return _owed(step, ctx, owed) if goes_on else None

    name = f"`{success}` is reached only on the very files that passed every check{proviso}"
    return Invariant(name, holds, remember, None)
