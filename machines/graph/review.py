"""The judging of a node's work by a shell command that `revises` it.

The reviewing node nests this machine, and the node chart turns the way it ends into a signal.
"""

from typing import Any

from attrs import define, evolve, field, frozen
from statemachine import State, StateMachine

from loopchart.engine import Failure, Machine, Rest, Review, Success
from loopchart.engine.prover import Bound, Declaration
from loopchart.machines.graph.signals import Answer, Escalate, Request
from loopchart.machines.judge import chart as judge
from loopchart.machines.judge import proof
from loopchart.machines.judge.values import ApproveTests, Checked, JudgeConfig
from loopchart.machines.judge.wording import review_reason
from loopchart.machines.turns.values import Waited

FAILED, NEEDS_REVIEW = "failed", "needs_review"


@define
class CommandReviewContext(judge.JudgedContext["CommandReview"]):
    """`answer` is what the command printed when it last passed."""

    answer: Any = field(default=None, eq=False)


def keep_reason(ctx: CommandReviewContext, payload: Escalate) -> None:
    ctx.report = payload.reason


class CommandReviewChart(StateMachine):
    idle = State(initial=True)
    judging = judge.judging_states()
    needs_review = Review()
    passed = Success()
    failed = Failure()
    broken = Failure()

    judging.accepted.to(passed)
    judging.refused.to(failed)
    judging.disputed.to(needs_review, on=judge.ask_for_review)

    start = idle.to(judging)
    escalate = judging.to(broken, on=keep_reason)
    approve_tests = needs_review.to(
        judging, validators=judge.saw_these_files, on=judge.owe_approval
    )


@frozen
class CommandReview(Machine[Any, CommandReviewContext]):
    """Its `judge` reports the command's `Answer`, or gives `Escalate` if there can be none."""

    request: Request | None = None

    name = "command_review"
    chart = CommandReviewChart
    context = CommandReviewContext
    events = {
        "checked": Checked,
        "escalate": Escalate,
        "answer": Answer,
        "waited": Waited,
        "approve_tests": ApproveTests,
    }
    actors = {judge.JUDGE: evolve(judge.judge_actor, returns=(Checked, Escalate))}

    @property
    def judge(self) -> JudgeConfig:
        return JudgeConfig(reviews=True)

    def declaration(self) -> Declaration:
        return Declaration(
            labels=("request",),
            reads={CommandReviewContext: proof.DECIDING},
            invariants=[proof.only_on_checked_files("passed", ", if the command runs tests")],
        )

    def bound(self) -> Bound:
        return Bound({judge.JUDGE: judge.most_trials(self.judge)})

    def observe(
        self, ctx: CommandReviewContext, event: object, node: str | None, late: bool
    ) -> None:
        if isinstance(event, Answer):
            ctx.answer = event.result

    def result(self, state: str, ctx: CommandReviewContext) -> Any:
        """The command's answer if it has passed, and else the report of the last trial."""
        return ctx.answer if state == "passed" else ctx.report

    def rest(self, state: str, ctx: CommandReviewContext) -> Rest:
        reason = review_reason(ctx.evidence) if state == NEEDS_REVIEW else ctx.report
        return Rest(state, self.compiled.table.states[state].kind, reason)
