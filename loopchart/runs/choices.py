"""What a person can do next about a run. Summaries, pages and notices all offer these."""

import re
import shlex
from collections.abc import Iterator
from enum import StrEnum
from typing import Any

from attrs import field, frozen

from loopchart.actors.recipe import Recipe
from loopchart.engine import Cancel, Extend, Resume, StateKind
from loopchart.engine.execution import Execution
from loopchart.machines.auto import AutoLoopStatus
from loopchart.machines.goal import GoalStatus
from loopchart.machines.graph import Approve, NodeStatus, RejectNode, Retry, SendBack
from loopchart.machines.graph.budget import node_refusal
from loopchart.machines.graph.edges import standing_failure
from loopchart.machines.graph.state import REVIEW, GraphContext, NodeContext
from loopchart.machines.judge.chart import JudgedContext
from loopchart.machines.judge.values import ApproveTests
from loopchart.machines.turns.budget import TIME
from loopchart.machines.turns.rules import QUESTION, STALLED
from loopchart.machines.turns.values import Tell
from loopchart.machines.validator import ValidatorOutcome
from loopchart.runs.branches import finished_merges, is_merged
from loopchart.runs.limits import doubled, limits_in_force, typed_limit, used_of
from loopchart.runs.listing import waits_for_person
from loopchart.runs.stored_run import StoredRun
from loopchart.workflow.backlog import TICKET

_NODES_LISTED = 3
_SHORT_HASH = 12
_PLAIN_LAUNCH = re.compile(r"[\w.-]+#\d+", re.ASCII)  # within a word, a # starts no comment


class ChoiceKind(StrEnum):
    APPROVE = "approve"
    SEND_BACK = "send_back"
    REJECT = "reject"
    RETRY = "retry"
    RESUME = "resume"
    RAISE_LIMIT = "raise_limit"
    MERGE = "merge"
    TELL = "tell"
    CANCEL = "cancel"


@frozen
class Choice:
    """One thing to do.

    Attributes:
        launch: The node's launch that a verdict is about.
        snapshot: The files that a verdict on a loop's edits to tests is about.
        limits: The values to suggest, by the machine's names for them.
    """

    kind: ChoiceKind
    node: str | None = None
    launch: str | None = None
    limits: dict[str, float] = field(factory=dict)
    snapshot: str | None = None

    def command(self, run: str) -> str:
        """What to type, for the run that is called `run`."""
        verb, options = self.kind.value, [typed_limit(*each) for each in self.limits.items()]
        if self.kind is ChoiceKind.SEND_BACK:
            verb, options = "reject", ["--feedback TEXT"]
        elif self.kind is ChoiceKind.RAISE_LIMIT:
            verb = "resume"
        if self.launch is not None:
            is_plain = _PLAIN_LAUNCH.fullmatch(self.launch)
            options.insert(0, f"--launch {self.launch if is_plain else shlex.quote(self.launch)}")
        if self.snapshot is not None:
            options.append(f"--snapshot {shlex.quote(self.snapshot[:_SHORT_HASH])}")
        node = [] if self.node is None else [shlex.quote(self.node)]
        is_dashed = (self.node or "").startswith("-")
        words = [*options, "--", *node] if is_dashed else [*node, *options]
        words += ["TEXT"] * (self.kind is ChoiceKind.TELL)
        return " ".join(["loopchart", verb, run, *words])

    def event(self, text: str = "") -> object | None:
        """The chart's command, with the person's words if it takes any. A merge has none."""
        match self.kind, self.node:
            case ChoiceKind.APPROVE, None:
                return ApproveTests(self.snapshot)
            case ChoiceKind.APPROVE, str(node):
                return Approve(node, task_id=self.launch)
            case ChoiceKind.SEND_BACK, str(node):
                return SendBack(node, text, task_id=self.launch)
            case ChoiceKind.REJECT, str(node):
                return RejectNode(node, *filter(None, [text]), task_id=self.launch)
            case ChoiceKind.RETRY, str(node):
                return Retry(node, text or None)
            case ChoiceKind.RAISE_LIMIT, _:
                return Extend(dict(self.limits))
            case ChoiceKind.RESUME, _:
                return Resume()
            case ChoiceKind.TELL, _:
                return Tell(text, self.node)
            case ChoiceKind.CANCEL, _:
                return Cancel("cancelled by the operator")
        return None


def choices(run: Execution[Any], stored: StoredRun, *, is_live: bool) -> list[Choice]:
    """For a run at rest or interrupted, and for the nodes that wait in one that is live."""
    ctx, rest = run.root.context, run.rest()
    if stored.lost_worktree:
        return [Choice(ChoiceKind.CANCEL)] * (rest is None or waits_for_person(rest))
    if rest is not None and rest.kind is StateKind.SUCCESS:
        return [Choice(ChoiceKind.MERGE)] * stored.awaits_merge
    offered: list[Choice] = []
    if not isinstance(ctx, GraphContext):
        offered += _for_loop(run) if rest else ()
    elif rest or ctx.blocked:
        offered += [Choice(ChoiceKind.MERGE)] * bool(rest and _has_tickets_to_merge(ctx, stored))
        offered += _for_graph(run, ctx, stored.recipe() if stored.has_recipe else None)
    if rest is None and not is_live and stored.has_recipe:
        resume = Choice(ChoiceKind.RESUME)
        return [resume, *(each for each in offered if each != resume)]
    return offered


def first_choices(run: Execution[Any], stored: StoredRun, *, is_live: bool) -> list[Choice]:
    """For a summary or a message: those of the first few nodes."""
    offered = choices(run, stored, is_live=is_live)
    nodes = list(dict.fromkeys(each.node for each in offered))[:_NODES_LISTED]
    return [each for each in offered if each.node in nodes]


def next_commands(offered: list[Choice], name: str) -> str:
    """The lines to type, for the run that is called `name`."""
    lines = [each.command(name) for each in offered]
    if any(each.kind is ChoiceKind.MERGE or each.snapshot for each in offered):
        lines.insert(0, f"loopchart diff {name}")
    return "\n".join(lines)


def snapshot_in_review(run: Execution[Any]) -> str | None:
    """That of the files whose edits to tests a loop holds for a person."""
    ctx = run.root.context
    evidence = ctx.evidence if isinstance(ctx, JudgedContext) and ctx.in_review else None
    return (evidence and evidence.snapshot) or None


def hears_feedback(node: NodeContext, recipe: Recipe) -> bool:
    """The chart lets any blocked node be sent back, but some would only ask the same again."""
    job = recipe.job_of(node.config)
    if node.is_stopped:
        return True
    if job.only_asks:
        return node.config.revises is not None
    return job.command is None or node.attempt.waits_for != REVIEW


def _has_tickets_to_merge(graph: GraphContext, stored: StoredRun) -> bool:
    if (kept := stored.worktree) is None or not stored.recipe().is_backlog:
        return False
    done = (
        each for each in graph.nodes[TICKET].listed_items if each.status is NodeStatus.COMPLETED
    )
    merges = finished_merges(stored)
    return not all(is_merged(kept.tree.of_node(each.config.id), merges) for each in done)


def _raising(run: Execution[Any], *fields: str) -> Choice:
    return Choice(ChoiceKind.RAISE_LIMIT, limits={name: doubled(run, name) for name in fields})


def _for_loop(run: Execution[Any]) -> Iterator[Choice]:
    ctx: Any = run.root.context
    state = run.root.state
    if state.name in (GoalStatus.MAX_ITERATIONS, AutoLoopStatus.EXHAUSTED):
        yield _raising(run, "max_iterations")
    elif state.name == GoalStatus.BUDGET:
        is_checking = getattr(ctx, "check_owed", False)  # only time stops a check
        yield _raising(run, (not is_checking and ctx.spent_budget()) or TIME)
    elif state.name == ValidatorOutcome.ESCALATE_HITL and (
        ctx.attempt >= ctx.config.validator_retry_max
    ):
        yield _raising(run, "validator_retry_max")
    elif state.kind is StateKind.PAUSE and getattr(ctx, "in_review", False):
        yield Choice(ChoiceKind.APPROVE, snapshot=snapshot_in_review(run))
    elif "resume" in state.transitions:
        if (rest := run.rest()) and rest.cause in (QUESTION, STALLED):
            yield Choice(ChoiceKind.TELL)
        yield Choice(ChoiceKind.RESUME)


def _for_graph(run: Execution[Any], ctx: GraphContext, recipe: Recipe | None) -> Iterator[Choice]:
    if ctx.refused:  # first, since no answer or verdict can set anything going without it
        limits = limits_in_force(run.machine)
        given = [name for name in limits if name != "max_parallel"]
        reached = [name for name in given if used_of(run, name) >= limits[name]]
        if given:  # if none is reached, a share was spent or some spend is unknown
            yield _raising(run, *(reached or given[:1]))
    if ctx.blocked:
        nodes = ctx.blocked.values()
        asking = (node for node in nodes if node.attempt.waits_for in (QUESTION, STALLED))
        yield from (Choice(ChoiceKind.TELL, node.config.id) for node in asking)
        if any(node.is_stopped for node in nodes):
            yield Choice(ChoiceKind.RESUME)
        for node in (each for each in nodes if not each.is_stopped):
            for kind in (ChoiceKind.APPROVE, ChoiceKind.SEND_BACK, ChoiceKind.REJECT):
                if kind is not ChoiceKind.SEND_BACK or not recipe or hears_feedback(node, recipe):
                    yield Choice(kind, node.config.id, node.attempt.task_id)
    elif not ctx.refused and (cause := standing_failure(ctx)) is not None:
        node = ctx.nodes[cause.node_id]
        # Asking a reviewer again about the same work would get the same verdict.
        target = node.config.revises if node.status is NodeStatus.DONE else None
        if node_refusal(node) is None:
            yield Choice(ChoiceKind.RETRY, target or cause.node_id)
