"""What a run asks of a person."""

import json
from typing import NamedTuple

from loopchart.actors.graph import QUESTION
from loopchart.machines.graph.state import NodeContext


class GateQuestion(NamedTuple):
    """A blocked node's question, and the answer that awaits the verdict."""

    node: str
    question: str
    answer: str


def as_text(answer: object) -> str:
    if answer is None or isinstance(answer, str):
        return answer or ""
    return json.dumps(answer, ensure_ascii=False, indent=2, default=str)


def question_of(node: NodeContext) -> GateQuestion:
    attempt = node.attempt
    asked = dict.fromkeys(filter(None, (node.config.data.get(QUESTION), attempt.reason)))
    answer = attempt.result
    if isinstance(answer, dict) and answer and all(type(each) is str for each in answer.values()):
        answer = "\n".join(f"{name}: {text}" for name, text in answer.items())
    question = ": ".join(map(str, asked)) or "waits for a verdict"
    return GateQuestion(node.config.id, question, as_text(answer))


def outcome_of(node: NodeContext) -> str:
    """Why the node stands as it does, or else its answer."""
    attempt = node.attempt
    if attempt.cause is not None and attempt.cause.node_id != node.config.id:
        return f"because of node {attempt.cause.node_id!r}"
    return attempt.reason or as_text(attempt.result)
