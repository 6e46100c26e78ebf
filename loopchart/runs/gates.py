"""What a blocked node asks of a person, and the changes to files that this is about."""

import json
from contextlib import suppress
from itertools import groupby
from typing import NamedTuple

from loopchart.actors.graph import QUESTION
from loopchart.actors.secrets import Secrets
from loopchart.actors.workspace.turn_recorder import from_main_root
from loopchart.engine.errors import LoopchartError
from loopchart.machines.graph.state import NodeContext
from loopchart.runs.stored_run import StoredRun
from loopchart.runs.workspace import RunWorkspace


class GateQuestion(NamedTuple):
    """A blocked node's question, and the answer that awaits the verdict."""

    node: str
    question: str
    answer: str


def as_text(answer: object) -> str:
    if isinstance(answer, dict) and answer.keys() >= {"answer", "denials"}:  # an auto loop's
        answer = answer["answer"]
    elif isinstance(answer, dict) and answer and all(type(each) is str for each in answer.values()):
        answer = "\n".join(f"{name}: {text}" for name, text in answer.items())
    if answer is None or isinstance(answer, str):
        return answer or ""
    return json.dumps(answer, ensure_ascii=False, indent=2, default=str)


def question_of(node: NodeContext) -> GateQuestion:
    attempt = node.attempt
    at_gate = None if node.is_stopped else node.config.data.get(QUESTION)
    asked = dict.fromkeys(filter(None, (at_gate, attempt.reason)))
    question = ": ".join(map(str, asked)) or "waits for a verdict"
    return GateQuestion(node.config.id, question, as_text(attempt.result))


def outcome_of(node: NodeContext) -> str:
    """Why the node stands as it does, or else its answer."""
    attempt = node.attempt
    if attempt.cause is not None and attempt.cause.node_id != node.config.id:
        return f"because of node {attempt.cause.node_id!r}"
    return attempt.reason or as_text(attempt.result)


def gate_diff(stored: StoredRun, gate: NodeContext) -> str:
    """Masked: what the gate's node has changed, and those before it back to an earlier gate."""
    covered, patches = nodes_under_review(gate), []
    with suppress(LoopchartError, OSError):  # the snapshots may have been pruned
        run = RunWorkspace(stored)
        turns = [each for each in run.turns if each.changed and each.after]
        for (is_covered, root), group in groupby(turns, lambda t: (t.node in covered, t.root)):
            span = list(group)
            if is_covered:
                before, after, prefix = (
                    span[0].before,
                    str(span[-1].after),
                    from_main_root(root, ""),
                )
                others = [folder for each in span for folder in each.others]
                patches.append(
                    run.snapshots.at(root).diff(before, after, exclude=others, prefix=prefix)
                )
    return Secrets(folder=stored.folder).mask_diff(b"".join(patches).decode(errors="replace"))


def nodes_under_review(gate: NodeContext) -> set[str]:
    graph, nodes, found = gate.graph, [gate], {gate.config.id}
    for node in nodes:
        config = node.config
        earlier = map(graph.node, (*config.needs, *config.on_signal, *config.on_condition))
        for each in (*earlier, *node.listed_items):
            if each.config.id not in found and not each.config.gate:
                found.add(each.config.id)
                nodes.append(each)
    return found
