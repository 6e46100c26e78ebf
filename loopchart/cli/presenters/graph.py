"""The words for a workflow."""

import shlex
from collections.abc import Iterable, Iterator
from itertools import islice
from typing import Any

import msgspec
from attrs import frozen
from rich.console import RenderableType

from loopchart.actors.judge.review import review_key
from loopchart.actors.work_folder import WorkFolder
from loopchart.cli import node_table
from loopchart.cli.limit_options import doubled_limit
from loopchart.cli.presenters.base import Presenter, why_waiting
from loopchart.cli.presenters.evidence import diff_facts, evidence_facts
from loopchart.cli.terminal import Fact, counted, one_line
from loopchart.engine import StateKind, Step
from loopchart.engine.amounts import format_dollars, format_duration
from loopchart.engine.execution import Execution
from loopchart.engine.table import Transition
from loopchart.machines.graph import Graph, NodeStatus, ReviseNeeded
from loopchart.machines.graph.budget import node_refusal
from loopchart.machines.graph.edges import standing_failure
from loopchart.machines.graph.phase_chart import has_stopped_nodes
from loopchart.machines.judge.values import Evidence
from loopchart.runs.approving import in_review

_GATES_LISTED = 3
_LINES_OF_A_GATE = 20


@frozen
class GraphPresenter(Presenter):
    def commands(self, machine: Graph) -> Iterable[Fact]:
        listed: dict[str, dict[str, None]] = {}
        for job in self.recipe.jobs:
            where = "" if job.folder == "." else f"  (in {job.folder})"
            for label, command in (
                ("agent", job.agent),
                ("validator", job.validator),
                ("check", job.check and job.check.command),
                ("hidden check", job.check and job.check.hidden),
                ("command", job.command),
            ):
                if command is not None:
                    listed.setdefault(label, {})[f"{str(command).strip()}{where}"] = None
        if self.recipe.setup is not None:
            listed["set-up"] = {self.recipe.setup: None}
        return [(label, "\n".join(commands)) for label, commands in listed.items()]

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
            if transition.event == "turn_failed":
                return why_waiting(run.parts[part].context)  # type: ignore[arg-type]
            return one_line(getattr(step.payload, "reason", "it timed out")) if retried else None
        if transition.target.name == "waiting":
            return why_waiting(run.parts[part].context)  # type: ignore[arg-type]
        if run.parts[part].nested:
            return node_table.loop_progress(run.parts[part].context)
        if part == step.part and isinstance(step.payload, ReviseNeeded):
            return one_line(f"asks for a revision: {step.payload.feedback}")
        return one_line(node_table.graph_of(run).node(part).attempt.reason or "")

    def live_view(self, run: Execution[Any]) -> RenderableType:
        return node_table.LiveTable(run)

    def closing_facts(self, run: Execution[Any], folder: WorkFolder) -> Iterable[Fact]:
        yield "nodes", node_table.closing_table(run)
        for name, part in run.parts.items():
            if part.child and (evidence := getattr(part.child.context, "evidence", None)):
                holds = part.child.state.kind is StateKind.SUCCESS
                yield from evidence_facts(evidence, holds, name)
            elif stored := name and run.memos.get(review_key(name)):
                holds = part.child is None and part.state.kind is StateKind.SUCCESS
                yield from evidence_facts(msgspec.convert(stored, Evidence), holds, name)
        for work in in_review(run, self.recipe, folder):
            yield from diff_facts(work, run)
        ctx = node_table.graph_of(run)
        for number in list(ctx.blocked)[:_GATES_LISTED]:
            label = (
                ctx.nodes[number].attempt.waits_for
                if ctx.nodes[number].is_stopped
                else "to approve"
            )
            yield label, node_table.under_review(ctx.nodes[number], _LINES_OF_A_GATE)

    def next_command(self, run: Execution[Any], name: str) -> str | None:
        return "\n".join(f"loopchart {words}" for words in _next_words(run, name)) or None


def _next_words(run: Execution[Any], name: str) -> Iterator[str]:
    ctx = node_table.graph_of(run)

    def on_node(command: str, node_id: str) -> str:
        return f"{command} {name} {'-- ' * node_id.startswith('-')}{shlex.quote(node_id)}"

    if ctx.blocked:
        if has_stopped_nodes(ctx, None):
            yield f"resume {name}"
        judged = (each for each in ctx.blocked if not ctx.nodes[each].is_stopped)
        for number in islice(judged, _GATES_LISTED):
            yield on_node("approve", ctx.nodes[number].config.id)
            yield on_node("reject", ctx.nodes[number].config.id)
    elif ctx.refused:
        limits, spent = ctx.config, ctx.spent
        used = {
            "max_tokens": spent.tokens,
            "max_cost_usd": spent.cost_usd,
            "max_time_ms": ctx.elapsed_ms,
        }
        given = [field for field in used if getattr(limits, field) is not None]
        reached = [field for field in given if used[field] >= getattr(limits, field)]
        # If none is reached, a share was spent or some spend is unknown.
        if flags := [doubled_limit(run, field) for field in reached or given[:1]]:
            yield f"resume {name} {' '.join(flags)}"
    elif (cause := standing_failure(ctx)) is not None:
        node = ctx.node(cause.node_id)
        # Asking a reviewer again about the same work would get the same verdict.
        target = node.config.revises if node.status is NodeStatus.DONE else None
        if node_refusal(node) is None:
            yield on_node("retry", target or cause.node_id)
