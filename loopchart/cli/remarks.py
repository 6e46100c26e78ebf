"""The words for a run at work: how far along it is, and what each move means."""

from typing import Any

from loopchart.cli.node_table import graph_of, loop_progress
from loopchart.cli.terminal import one_line
from loopchart.engine import Step
from loopchart.engine.execution import Execution
from loopchart.engine.part import Part
from loopchart.engine.table import Transition
from loopchart.machines.goal import GoalVerdict
from loopchart.machines.graph import NodeStatus, ReviseNeeded
from loopchart.machines.graph.state import GraphContext, NodeContext
from loopchart.machines.judge.values import Checked
from loopchart.machines.validator import Fault, Reject
from loopchart.workflow.backlog import TICKET


def how_far(run: Execution[Any], is_backlog: bool) -> str:
    if is_backlog:
        node = graph_of(run).nodes[TICKET]
        finished = len(node.items) - node.unfinished_items
        return f"{finished:,}/{node.config.max_items:,} tickets finished"
    if isinstance(ctx := run.root.context, GraphContext):
        return f"{len(ctx.nodes) - ctx.unfinished:,}/{len(ctx.nodes):,} finished"
    return loop_progress(ctx)


def state_word(part: Part, move: Transition) -> str:
    """A question, a stall, a gate and a review all have the status `blocked`."""
    if move.target.name != "blocked" or part.state is not move.target:
        return move.target.name
    if isinstance(part.context, NodeContext):
        return part.context.attempt.waits_for
    return part.machine.rest(part.state.name, part.context).word


def remark(step: Step, part: Part, move: Transition) -> str | None:
    """What to print after the state that a part has entered. None leaves the line out."""
    ctx, failure = part.context, getattr(part.context, "failure", None)
    tries_again = (move.event, move.target.name) == ("turn_failed", "ready")
    if failure is not None and (tries_again or move.target.name == "waiting"):
        return one_line(f"{failure.fault.replace('_', ' ')}: {failure.message}", 140)
    payload = step.payload if part.name == step.part else None
    if isinstance(ctx, GraphContext):
        return None
    if isinstance(ctx, NodeContext):
        return _for_node(ctx, move, payload)
    if move.target.name in ("first_check", "first_hidden_check"):
        return "the baseline, before any work"
    return ": ".join(filter(None, (loop_progress(ctx), _for_loop(move, payload))))


def _for_node(node: NodeContext, move: Transition, payload: object) -> str | None:
    if move.target.name in (NodeStatus.PENDING, NodeStatus.READY):
        retried = payload is not None and move.event in ("escalate", "timed_out")
        return one_line(getattr(payload, "reason", "it timed out")) if retried else None
    if isinstance(payload, ReviseNeeded):
        return one_line(f"asks for a revision: {payload.feedback}")
    return one_line(node.attempt.reason or "")


def _for_loop(move: Transition, payload: object) -> str | None:
    if move.target.name == "running_originals":
        return "tests were edited, so the original ones must pass too"
    if move.target is move.source and move.event == "task_ended":
        return "the agent has not declared done"
    match payload:
        case Checked(evidence=evidence) if move.source.name == "running_originals":
            failing = one_line(", ".join(evidence.failing_originals))
            return failing and f"not done, since original tests fail: {failing}"
        case GoalVerdict(changed_protected_files=files) if files:
            return f"protected files changed: {one_line(', '.join(files))}"
        case Fault():
            return one_line(f"after {payload.kind}: {payload.message}", 140)
        case Reject():
            return one_line(f"rejected: {payload.summary}", 140)
    return None
