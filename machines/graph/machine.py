"""How the graph meets the engine."""

from collections.abc import Iterable, Iterator, Sequence
from typing import Any, Self

from attrs import frozen

from loopchart.engine import (
    SLEEP,
    Actor,
    Call,
    Legend,
    Machine,
    Migration,
    Rest,
    StateKind,
    TimedOut,
)
from loopchart.engine.errors import describe_error
from loopchart.engine.prover import Bound, Declaration
from loopchart.machines.graph import commands, editing, scheduler, status, tallies
from loopchart.machines.graph.bound import bound
from loopchart.machines.graph.config import GraphConfig
from loopchart.machines.graph.merge import MergeLoop
from loopchart.machines.graph.node import Node
from loopchart.machines.graph.node_chart import NodeChart
from loopchart.machines.graph.phase_chart import PhaseChart
from loopchart.machines.graph.proof import declaration
from loopchart.machines.graph.signals import (
    Answer,
    Escalate,
    NeedApproval,
    Opened,
    Progress,
    ReviseNeeded,
    Saved,
)
from loopchart.machines.graph.state import GraphContext, GraphOutcome, Messages, NodeContext
from loopchart.machines.turns.policy import with_policy
from loopchart.machines.turns.values import Question, Tell, TurnFailed, Waited

_KINDS = {
    GraphOutcome.SUCCEEDED: StateKind.SUCCESS,
    GraphOutcome.FAILED: StateKind.FAILURE,
    GraphOutcome.CANCELLED: StateKind.FAILURE,
    GraphOutcome.WAITING: StateKind.PAUSE,
}


def _escalation(error: BaseException) -> Escalate:
    return Escalate(describe_error(error))


def _with_policies(config: dict[str, Any]) -> dict[str, Any]:
    return {**config, "nodes": [with_policy(node) for node in config["nodes"]]}


@frozen(repr=False)
class Graph(GraphConfig, Machine[status.GraphResult, GraphContext]):
    """Calls `worker(request)` for each node as soon as its join holds."""

    name = "graph"
    version = 2
    migrations = {1: Migration(config=_with_policies)}
    chart = PhaseChart
    part_charts = {"node": NodeChart}
    context = GraphContext
    events = {
        "answer": Answer,
        "revise_needed": ReviseNeeded,
        "escalate": Escalate,
        "need_approval": NeedApproval,
        "turn_failed": TurnFailed,
        "question": Question,
        "progress": Progress,
        "opened": Opened,
        "saved": Saved,
        "approve": commands.Approve,
        "reject": commands.RejectNode,
        "send_back": commands.SendBack,
        "cancel_node": commands.CancelNode,
        "retry": commands.Retry,
        "tell": Tell,
        "inputs_resolved": commands.InputsResolved,
        "force": commands.Force,
        "launch": commands.Launch,
        "unneeded": commands.Unneeded,
        "superseded": commands.Superseded,
        "reset": commands.Reset,
        "items_finished": commands.ItemsFinished,
        "item_reset": commands.ItemReset,
        "drained": commands.Drained,
    }
    actors = {
        "worker": Actor(
            returns=(Answer, ReviseNeeded, Escalate, NeedApproval, TurnFailed, Question),
            wrap=Answer,
            raised=_escalation,
            timed_out=TimedOut,
        ),
        "open_worktree": Actor(
            returns=(Opened, Escalate),
            timed_out=lambda: Escalate("its worktree was not set up in time"),
        ),
        "save_worktree": Actor(returns=(Saved,)),
    }

    @classmethod
    def example(cls) -> Self:
        return cls(
            [
                Node("build", "Build it.", max_retries=1, timeout_ms=600_000),
                Node("review", "Review it.", ["build"], revises="build", max_revisions=1),
                Node("ship", "Ship it.", ["review"], gate=True),
            ]
        )

    def declaration(self) -> Declaration:
        return declaration(self)

    def bound(self) -> Bound | None:
        return bound(self)

    def legend(self) -> Legend:
        return scheduler.legend(self.compiled.part_tables["node"])

    def parts(self, ctx: GraphContext) -> Iterator[tuple[str, str, NodeContext]]:
        return ((node.id, "node", node) for node in ctx.nodes.values())

    def reconfigured(self, ctx: GraphContext) -> None:
        editing.take_edit(ctx)

    def entered(self, ctx: NodeContext, state: str) -> None:
        tallies.entered(ctx, state)

    def follow_ups(self, ctx: GraphContext, asked: Sequence[Call]) -> Messages:
        return scheduler.follow_ups(ctx, asked)

    def must_wait(self, call: Call, stopped: Iterable[Call], running: int) -> bool:
        return running >= self.max_parallel or any(each.node == call.node for each in stopped)

    def nested(self) -> Iterator[tuple[str, Machine[Any]]]:
        yield from ((node.id, node.loop) for node in self.nodes if node.loop is not None)
        for node_id in self.plan.merging:  # which works it gets is known only as it launches
            yield node_id, MergeLoop.example(self.merge_policy, self.merge_checks)

    def needs_actor(self, name: str) -> bool:
        if name == "worker":
            return any(node.loop is None for node in self.nodes)
        return name == SLEEP or self.has_worktrees

    def observe(self, ctx: GraphContext, event: object, node: str | None, late: bool) -> None:
        if node is not None:
            observed = ctx.nodes[node]
            observed.touch()
            if isinstance(event, Progress) and not late:
                observed.record("progress", event.message, ctx.now_ms)
            elif isinstance(event, Waited) and not late:
                observed.attempt.waited_ms += event.ms

    def result(self, state: str, ctx: GraphContext) -> status.GraphResult:
        return status.result_of(ctx)

    def rest(self, state: str, ctx: GraphContext) -> Rest:
        outcome, reason = status.verdict_of(ctx)
        return Rest(outcome.value, _KINDS[outcome], reason, status.cause_of(ctx))

    def __repr__(self) -> str:
        return f"<{type(self).__name__} of {len(self.nodes)} nodes>"
