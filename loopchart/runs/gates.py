"""What a blocked node asks of a person, and the changes to files that this is about."""

import json

from loopchart.actors.graph import QUESTION
from loopchart.engine.errors import LoopchartError
from loopchart.machines.graph.state import NodeContext
from loopchart.runs.stored_run import StoredRun
from loopchart.runs.workspace import RunWorkspace


def as_text(answer: object) -> str:
    if isinstance(answer, dict) and answer.keys() >= {"answer", "denials"}:  # an auto loop's
        answer = answer["answer"]
    elif isinstance(answer, dict) and answer and all(type(each) is str for each in answer.values()):
        answer = "\n".join(f"{name}: {text}" for name, text in answer.items())
    if answer is None or isinstance(answer, str):
        return answer or ""
    return json.dumps(answer, ensure_ascii=False, indent=2, default=str)


def question_of(node: NodeContext) -> str:
    at_gate = None if node.is_stopped else node.config.data.get(QUESTION)
    asked = dict.fromkeys(filter(None, (at_gate, node.attempt.reason)))
    return ": ".join(map(str, asked)) or "waits for a verdict"


def outcome_of(node: NodeContext) -> str:
    """Why the node stands as it does, or else its answer."""
    attempt = node.attempt
    if attempt.cause is not None and attempt.cause.node_id != node.config.id:
        return f"because of node {attempt.cause.node_id!r}"
    return attempt.reason or as_text(attempt.result)


def gate_diff(stored: StoredRun, gate: NodeContext) -> str:
    """Masked: the work that a verdict on this node is about."""
    try:
        run, nodes = RunWorkspace(stored), nodes_under_review(gate)
        return run.masked_diff() if nodes is None else run.masked_diff_of(nodes)
    except (LoopchartError, OSError):  # the snapshots may have been pruned
        return ""


def nodes_under_review(gate: NodeContext) -> set[str] | None:
    """The gate's node, and those before it back to an earlier gate.

    None stands for the whole run. A merge of their work may hold what no node's turn does.
    """
    graph, nodes, found = gate.graph, [gate], {gate.config.id}
    for node in nodes:
        earlier = (graph.nodes[edge.source] for edge in node.inputs)
        for each in (*earlier, *node.listed_items):
            if each.config.id not in found and not each.config.gate:
                found.add(each.config.id)
                nodes.append(each)
    return None if any(node.attempt.is_merged for node in nodes) else found
