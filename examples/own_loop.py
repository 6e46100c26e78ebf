"""A loop of your own: draft a text and have it reviewed, until it is approved or rounds run out.

It says outright what evaluator_optimizer.py leaves to be inferred, and has a limit to raise.
"""

import sys

from attrs import define, frozen
from statemachine import State, StateMachine

from loopchart import prove, replay, run
from loopchart.engine import Actor, Call, Context, Failure, Machine, Success, calls
from loopchart.engine.prover import Declaration, at_most


@frozen
class Drafted:
    text: str


@frozen
class Reviewed:
    objections: list[str]


@define
class Desk(Context["Editing"]):
    rounds: int = 0
    text: str = ""
    objections: tuple[str, ...] = ()


def no_objections(ctx: Desk, payload: Reviewed) -> bool:
    return not payload.objections


def rounds_left(ctx: Desk, payload: object) -> bool:
    return ctx.rounds < ctx.config.max_rounds


def keep_objections(ctx: Desk, payload: Reviewed) -> None:
    ctx.objections = tuple(payload.objections)


@calls("writer")
def ask_writer(ctx: Desk, payload: object) -> Call:
    ctx.rounds += 1
    return Call(ctx.config.topic, ctx.objections)


@calls("reviewer")
def ask_reviewer(ctx: Desk, payload: Drafted) -> Call:
    ctx.text = payload.text
    return Call(payload.text)


class EditingChart(StateMachine):
    idle = State(initial=True)
    drafting = State()
    reviewing = State()
    approved = Success()
    gave_up = Failure(final=False)

    start = idle.to(drafting, on=ask_writer)
    drafted = drafting.to(reviewing, on=ask_reviewer)
    reviewed = (
        reviewing.to(approved, cond=no_objections)
        | reviewing.to(drafting, cond=rounds_left, on=[keep_objections, ask_writer])
        | reviewing.to(gave_up, on=keep_objections)
    )
    extend = gave_up.to(drafting, cond=rounds_left, on=ask_writer)


@frozen
class Article:
    status: str
    rounds: int
    text: str


@frozen
class Editing(Machine[Article]):
    topic: str = "release notes"
    max_rounds: int = 3

    chart = EditingChart
    context = Desk
    limits = ("max_rounds",)
    events = {"drafted": Drafted, "reviewed": Reviewed}
    actors = {
        "writer": Actor(returns=(Drafted,), wrap=Drafted),
        "reviewer": Actor(returns=(Reviewed,)),
    }

    def result(self, state: str, ctx: Desk) -> Article:
        return Article(state, ctx.rounds, ctx.text)

    def declaration(self) -> Declaration:
        return Declaration(invariants=[at_most("max_rounds", calls_to="writer")])


def writer(topic: str, objections: tuple[str, ...]) -> str:
    return f"{topic.capitalize()}." if objections else topic


def reviewer(text: str) -> Reviewed:
    return Reviewed([] if text.endswith(".") else ["write a sentence"])


if __name__ == "__main__":
    log = sys.argv[1] if len(sys.argv) > 1 else "editing.jsonl"
    assert prove(Editing()).max_calls == {"writer": 3, "reviewer": 3}
    article = run(Editing(), writer=writer, reviewer=reviewer, log=log)
    assert replay(log, machine=Editing).result == article
    print(article)
