"""The judge on its own, with no agent: for files that are there already."""

from typing import NamedTuple

from attrs import Factory, frozen
from statemachine import State, StateMachine

from loopchart.engine import Failure, Machine, Success
from loopchart.machines.judge.chart import JUDGE, JudgedContext, judge_actor, judging_states
from loopchart.machines.judge.values import Checked, Evidence, JudgeConfig


class JudgeAloneChart(StateMachine):
    idle = State(initial=True)
    judging = judging_states()
    holds = Success()
    does_not_hold = Failure()
    needs_review = Failure()

    start = idle.to(judging)
    judging.accepted.to(holds)
    judging.refused.to(does_not_hold)
    judging.disputed.to(needs_review)


class Ruling(NamedTuple):
    """`report` is that of the last trial."""

    holds: bool
    needs_review: bool
    report: str
    evidence: Evidence


@frozen
class JudgeAlone(Machine[Ruling]):
    judge: JudgeConfig = Factory(JudgeConfig)

    name = "judgement"
    chart = JudgeAloneChart
    context = JudgedContext
    events = {"checked": Checked}
    actors = {JUDGE: judge_actor}

    def result(self, state: str, ctx: JudgedContext["JudgeAlone"]) -> Ruling:
        evidence = ctx.evidence or Evidence()
        return Ruling(state == "holds", state == "needs_review", ctx.report or "", evidence)
