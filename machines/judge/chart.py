"""The judge's rules, as two compound states that the goal and auto charts both take in.

`baseline` runs the check before the first turn. `judging` runs it on the agent's files, and then
makes whichever further trials that run shows to be needed. Every trial must find the same files
and leave them so: if one does not, the judging starts over, once. A pass that follows a failure on
the very same files must repeat. It ends in `accepted`, `refused` or `disputed`, which the loop
around it leaves in the same step.
"""

from typing import Any, TypeVar

from attrs import define
from statemachine import State

from loopchart.engine import Actor, Call, Context, calls
from loopchart.engine.errors import EventRefused
from loopchart.machines.judge import prompts
from loopchart.machines.judge.values import ApproveTests, Checked, Evidence, JudgeConfig, Trial

Config = TypeVar("Config")

JUDGE = "judge"
MAX_REPEATS = 2
judge_actor = Actor(returns=(Checked,), is_check=True)


@define
class JudgedContext(Context[Config]):
    """What a loop remembers for the judge.

    Attributes:
        owed: The trials still to pass. The first is under way.
        repeats: Of the trial under way.
        told_of_dispute: The agent has heard that the original tests fail.
        in_review: It has stood by its change, and a person has not yet looked.
        feedback: What the agent is to be told.
    """

    has_baseline: bool = False
    owed: tuple[Trial, ...] = ()
    repeats: int = 0
    started_over: bool = False
    told_of_dispute: bool = False
    in_review: bool = False
    feedback: str = ""
    report: str | None = None
    evidence: Evidence | None = None

    @property
    def judge(self) -> JudgeConfig | None:
        config: Any = self.config
        judge: JudgeConfig | None = config.judge
        return judge

    def ask(self, trial: Trial) -> Call:
        return Call(trial, self.evidence)


Ctx = JudgedContext[Any]


def most_trials(config: JudgeConfig) -> int:
    """A judgement may start over once, and each trial but that of the old code may repeat."""
    return 2 * ((3 + config.hidden_check) * (1 + MAX_REPEATS) + (not config.reviews))


def most_calls(config: JudgeConfig, judgements: int) -> int:
    """With the baseline's."""
    return 1 + config.hidden_check + judgements * most_trials(config)


# Guards


def judged(ctx: Ctx, payload: object) -> bool:
    return ctx.judge is not None


def baseline_owed(ctx: Ctx, payload: object) -> bool:
    return ctx.judge is not None and not ctx.has_baseline


def has_hidden_check(ctx: Ctx, payload: object) -> bool:
    return ctx.judge is not None and ctx.judge.hidden_check


def passed(ctx: Ctx, payload: Checked) -> bool:
    return payload.passed


def reviews(ctx: Ctx) -> bool:
    return ctx.judge is not None and ctx.judge.reviews


def first_pass_stands(ctx: Ctx, payload: Checked) -> bool:
    return reviews(ctx) and ctx.owed[0] is Trial.PRESENT and payload.evidence.passing is None


def nothing_done(ctx: Ctx, payload: Checked) -> bool:
    return ctx.owed[0] is Trial.PRESENT and payload.nothing_done and not reviews(ctx)


def same_files(ctx: Ctx, payload: Checked) -> bool:
    if first_pass_stands(ctx, payload):
        return True
    is_first = ctx.owed[0] is Trial.PRESENT and not ctx.repeats
    return payload.left_same_files and (is_first or payload.found_same_files)


def started_over(ctx: Ctx, payload: object) -> bool:
    return ctx.started_over


def failed_before(ctx: Ctx, payload: Checked) -> bool:
    if first_pass_stands(ctx, payload):
        return False
    may_repeat = ctx.repeats < MAX_REPEATS and ctx.owed[0] is not Trial.OLD_CODE
    return may_repeat and payload.failed_before > ctx.repeats


def told_of_dispute(ctx: Ctx, payload: object) -> bool:
    return ctx.told_of_dispute


def in_review(ctx: Ctx, payload: object) -> bool:
    return ctx.in_review


def saw_these_files(ctx: Ctx, payload: ApproveTests) -> None:
    if payload.snapshot is None:
        return
    if not (ctx.in_review and ctx.evidence and ctx.evidence.snapshot.startswith(payload.snapshot)):
        raise EventRefused(
            f"the verdict is for snapshot {payload.snapshot!r:.80}, but the files have been judged "
            "again since; review the edits that wait now"
        )


def _owes(trial: Trial) -> Any:
    def guard(ctx: Ctx, payload: object) -> bool:
        return ctx.owed[:1] == (trial,)

    guard.__name__ = guard.__qualname__ = f"{trial}_owed"
    return guard


# Actions


def _runs(trial: Trial) -> Any:
    def action(ctx: Ctx, payload: object) -> Call:
        return ctx.ask(trial)

    action.__name__ = action.__qualname__ = f"run_{trial}"
    return calls(JUDGE)(action)


def brief_agent(ctx: Ctx, payload: Checked) -> None:
    ctx.feedback = prompts.briefing(payload.passed, payload.report)


def keep_baseline(ctx: Ctx, payload: object) -> None:
    ctx.has_baseline = True


def begin(ctx: Ctx, payload: object) -> None:
    ctx.owed, ctx.in_review = (*ctx.owed, Trial.PRESENT), False


def forget_trials(ctx: Ctx, payload: object) -> None:
    ctx.owed, ctx.repeats, ctx.started_over = (), 0, False


def keep_evidence(ctx: Ctx, payload: Checked) -> None:
    ctx.evidence, ctx.report = payload.evidence, payload.report


def start_over(ctx: Ctx, payload: object) -> None:
    ctx.owed, ctx.repeats, ctx.started_over = (Trial.PRESENT,), 0, True


def repeat(ctx: Ctx, payload: object) -> None:
    ctx.repeats += 1


def tick_off(ctx: Ctx, payload: Checked) -> None:
    ctx.repeats = 0
    if ctx.owed[0] is not Trial.PRESENT:
        ctx.owed = ctx.owed[1:]
        return
    needed = (
        (Trial.ORIGINALS, payload.tests_edited),
        (Trial.PLANTED, payload.unwatched),
        (Trial.HIDDEN, has_hidden_check(ctx, payload)),
        (Trial.OLD_CODE, payload.only_new_tests_tell and not reviews(ctx)),
    )
    ctx.owed = tuple(trial for trial, is_needed in needed if is_needed)


def explain_failure(ctx: Ctx, payload: Checked) -> None:
    ctx.feedback = prompts.failure(payload.report)


def ask_for_work(ctx: Ctx, payload: object) -> None:
    ctx.feedback = ctx.report = prompts.NOTHING_DONE


def ask_for_steady_files(ctx: Ctx, payload: object) -> None:
    ctx.feedback = ctx.report = prompts.FILES_KEEP_CHANGING


def tell_of_dispute(ctx: Ctx, payload: Checked) -> None:
    ctx.feedback, ctx.told_of_dispute = prompts.dispute(payload.report), True


def ask_for_review(ctx: Ctx, payload: object) -> None:
    ctx.in_review = True


def owe_approval(ctx: Ctx, payload: object) -> None:
    ctx.owed = (Trial.APPROVAL,)


def keep_approval(ctx: Ctx, payload: object) -> None:
    ctx.owed = ctx.owed[1:]


# States. A state belongs to one chart, so each chart has these make its own.


def baseline_states() -> Any:
    class baseline(State.Compound):
        first_check = State(initial=True, enter=_runs(Trial.BASELINE))
        first_hidden_check = State(enter=_runs(Trial.HIDDEN_BASELINE))
        recorded = State(enter=keep_baseline)

        checked = (
            first_check.to(first_hidden_check, cond=has_hidden_check, on=brief_agent)
            | first_check.to(recorded, on=brief_agent)
            | first_hidden_check.to(recorded)
        )

    return baseline


def judging_states() -> Any:
    class judging(State.Compound, enter=begin, exit=forget_trials):
        choosing = State(initial=True)
        approving = State(enter=_runs(Trial.APPROVAL))
        running_check = State(enter=_runs(Trial.PRESENT))
        running_originals = State(enter=_runs(Trial.ORIGINALS))
        running_planted = State(enter=_runs(Trial.PLANTED))
        running_hidden = State(enter=_runs(Trial.HIDDEN))
        running_old_code = State(enter=_runs(Trial.OLD_CODE))
        weighing = State()
        accepted = State()
        refused = State()
        disputed = State()

        choosing.to(approving, cond=_owes(Trial.APPROVAL))
        choosing.to(running_check, cond=_owes(Trial.PRESENT))
        choosing.to(running_originals, cond=_owes(Trial.ORIGINALS))
        choosing.to(running_planted, cond=_owes(Trial.PLANTED))
        choosing.to(running_hidden, cond=_owes(Trial.HIDDEN))
        choosing.to(running_old_code, cond=_owes(Trial.OLD_CODE))
        choosing.to(accepted)

        checked = (
            approving.to(choosing, on=keep_approval)
            | running_originals.to(disputed, unless=passed, on=keep_evidence)
            | weighing.from_(
                running_check,
                running_originals,
                running_planted,
                running_hidden,
                running_old_code,
                on=keep_evidence,
            )
        )

        weighing.to(refused, unless=passed, on=explain_failure)
        weighing.to(refused, cond=started_over, unless=same_files, on=ask_for_steady_files)
        weighing.to(choosing, unless=same_files, on=start_over)
        weighing.to(refused, cond=nothing_done, on=ask_for_work)
        weighing.to(choosing, cond=failed_before, on=repeat)
        weighing.to(choosing, on=tick_off)

    return judging
