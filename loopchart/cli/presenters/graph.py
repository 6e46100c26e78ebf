"""The words for a workflow."""

from collections.abc import Iterable
from typing import Any

from attrs import frozen
from rich.console import RenderableType

from loopchart.actors.work_folder import WorkFolder
from loopchart.cli import node_table
from loopchart.cli.presenters.base import Presenter
from loopchart.cli.presenters.evidence import diff_facts, evidence_facts
from loopchart.cli.terminal import Fact, counted, one_line
from loopchart.engine import Step
from loopchart.engine.amounts import format_dollars, format_duration
from loopchart.engine.execution import Execution
from loopchart.engine.table import Transition
from loopchart.machines.graph import Graph, NodeStatus, ReviseNeeded
from loopchart.runs.approving import in_review
from loopchart.runs.evidence import grounds


@frozen
class GraphPresenter(Presenter):
    def limits(self, machine: Graph) -> Iterable[str]:
        yield f"{counted(len(machine.nodes), 'node')}, at most {machine.max_parallel:,} at a time"
        if machine.max_time_ms is not None:
            yield f"{format_duration(machine.max_time_ms)} in all"
        if machine.max_tokens is not None:
            yield f"{machine.max_tokens:,} tokens"
        if machine.max_cost_usd is not None:
            yield format_dollars(machine.max_cost_usd)

    def progress(self, run: Execution[Any]) -> str:
        ctx = node_table.graph_of(run)
        return f"{len(ctx.nodes) - ctx.unfinished:,}/{len(ctx.nodes):,} finished"

    def remark(
        self, run: Execution[Any], step: Step, part: str | None, transition: Transition
    ) -> str | None:
        if part is None or transition.target.name in (NodeStatus.PENDING, NodeStatus.READY):
            retried = part == step.part and transition.event in ("escalate", "timed_out")
            return one_line(getattr(step.payload, "reason", "it timed out")) if retried else None
        if run.parts[part].nested:
            return node_table.loop_progress(run.parts[part].context)
        if part == step.part and isinstance(step.payload, ReviseNeeded):
            return one_line(f"asks for a revision: {step.payload.feedback}")
        return one_line(node_table.graph_of(run).node(part).attempt.reason or "")

    def live_view(self, run: Execution[Any]) -> RenderableType:
        return node_table.LiveTable(run)

    def closing_facts(self, run: Execution[Any], folder: WorkFolder) -> Iterable[Fact]:
        yield "nodes", node_table.closing_table(run)
        yield from evidence_facts(grounds(run, self.recipe))
        for work in in_review(run, self.recipe, folder):
            yield from diff_facts(work, run)
