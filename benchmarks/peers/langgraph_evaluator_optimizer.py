"""examples/evaluator_optimizer.py in LangGraph: the same prompts, cap, endings and model."""

import operator
from dataclasses import dataclass
from typing import Annotated, Literal, TypedDict

import stand_in_model as model
from langgraph.graph import END, START, StateGraph


@dataclass
class Review:
    approved: bool
    feedback: str


class Desk(TypedDict):
    topic: str
    max_rounds: int
    drafts: Annotated[list[str], operator.add]
    review: Review


def write(state: Desk) -> dict[str, list[str]]:
    feedback = state["review"].feedback if "review" in state else ""
    return {"drafts": [model.text(f"Write a slogan about {state['topic']}. {feedback}")]}


def evaluate(state: Desk) -> dict[str, Review]:
    return {"review": model.structured(Review)(f"Review this slogan: {state['drafts'][-1]}")}


def route(state: Desk) -> Literal["accepted", "gave_up", "again"]:
    if state["review"].approved:
        return "accepted"
    return "again" if len(state["drafts"]) < state["max_rounds"] else "gave_up"


builder = StateGraph(Desk)
builder.add_sequence([write, evaluate])
builder.add_edge(START, "write")
builder.add_conditional_edges(
    "evaluate", route, {"accepted": END, "gave_up": END, "again": "write"}
)

if __name__ == "__main__":
    print(builder.compile().invoke({"topic": "logs", "max_rounds": 3}))
