"""One model writes and another reviews, until the text is approved or the rounds run out."""

from dataclasses import dataclass, field

import stand_in_model as model
from statemachine import State, StateMachine

from loopchart import run
from loopchart.engine import Call, Context, Failure, Machine, Start, Success


@dataclass
class Review:
    approved: bool
    feedback: str


@dataclass
class Desk(Context["Editing"]):
    drafts: list[str] = field(default_factory=list)


def write(ctx: Desk, last: Start | Review) -> Call:
    feedback = last.feedback if isinstance(last, Review) else ""
    return Call(f"Write a slogan about {ctx.config.topic}. {feedback}")


def evaluate(ctx: Desk, draft: str) -> Call:
    ctx.drafts.append(draft)
    return Call(f"Review this slogan: {draft}")


def approved(ctx: Desk, review: Review) -> bool:
    return review.approved


def rounds_left(ctx: Desk, review: Review) -> bool:
    return len(ctx.drafts) < ctx.config.max_rounds


@dataclass(frozen=True)
class Editing(Machine):
    topic: str = "logs"
    max_rounds: int = 3

    class chart(StateMachine):
        writing, reviewing = State(initial=True, enter=write), State(enter=evaluate)
        accepted, gave_up = Success(), Failure()

        drafted = writing.to(reviewing)
        reviewed = reviewing.to(accepted, cond=approved) | reviewing.to(writing, cond=rounds_left)
        reviewed |= reviewing.to(gave_up)


if __name__ == "__main__":
    print(run(Editing(), write=model.text, evaluate=model.structured(Review)))
