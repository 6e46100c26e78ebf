"""`loopchart graph run`"""

import os
import shlex
from collections.abc import Awaitable, Callable, Iterable, Iterator
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click
from attrs import frozen

from loopchart.actors.graph import JOB, GraphActors, Job, folder_of
from loopchart.actors.workspace.watched import WatchedWorkspace, nodes_with_baselines
from loopchart.amounts import format_dollars, format_duration
from loopchart.cli import gates, node_table
from loopchart.cli.driving import start_run
from loopchart.cli.exit_codes import ExitCode
from loopchart.cli.launch import Fact, Launch, Stage, new_test_facts
from loopchart.cli.limit_options import doubled_limit, limit_options, limits_given
from loopchart.cli.lookup import is_workflow_file
from loopchart.cli.options import run_options
from loopchart.cli.progress import Progress
from loopchart.cli.terminal import counted, one_line
from loopchart.engine import Step
from loopchart.engine.errors import ConfigError, EventRefused, suggest
from loopchart.engine.execution import Execution
from loopchart.engine.table import Transition
from loopchart.machines.graph import Graph, NodeStatus, ReviseNeeded, SendBack
from loopchart.machines.graph.budget import node_refusal
from loopchart.machines.graph.edges import standing_failure
from loopchart.stepper import Stepper
from loopchart.toml_file import fault

if TYPE_CHECKING:
    from rich.console import RenderableType

_GATES_LISTED = 3
_LINES_OF_A_GATE = 20


@frozen
class GraphLaunch(Launch):
    file: str
    jobs: tuple[Job, ...]

    def actors(self, machine: Graph, stage: Stage) -> dict[str, Any]:
        return GraphActors(machine, self.jobs, stage.site(), stage.own_files).by_name()

    def commands(self, machine: Graph) -> Iterable[Fact]:
        listed: dict[str, dict[str, None]] = {}
        for job in self.jobs:
            where = "" if job.folder == "." else f"  (in {job.folder})"
            for label, command in (
                ("agent", job.agent),
                ("validator", job.validator),
                ("check", job.check and job.check.command),
                ("command", job.command),
            ):
                if command is not None:
                    listed.setdefault(label, {})[f"{str(command).strip()}{where}"] = None
        return [(label, "\n".join(commands)) for label, commands in listed.items()]

    def limits(self, machine: Graph) -> Iterable[str]:
        yield f"{counted(len(machine.nodes), 'node')}, at most {machine.max_parallel:,} at a time"
        if machine.max_time_ms is not None:
            yield f"{format_duration(machine.max_time_ms)} in all"
        if machine.max_tokens is not None:
            yield f"{machine.max_tokens:,} tokens"
        if machine.max_cost_usd is not None:
            yield format_dollars(machine.max_cost_usd)

    def first_turn_ms(self, machine: Graph) -> int | None:
        workers = (job.agent for job in self.jobs if job.validator is not None)
        return max((round(each.timeout * 1000) for each in workers if each), default=None)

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

    def live_view(self, run: Execution[Any]) -> "RenderableType":
        return node_table.LiveTable(run)

    def refuse(self, machine: Graph, command: object) -> None:
        if isinstance(command, SendBack) and command.node_id in machine.plan.numbers:
            node = machine.nodes[machine.plan.numbers[command.node_id]]
            if node.revises is None and self.jobs[node.data[JOB]].only_asks:
                raise EventRefused(
                    f"node {node.id!r} has no prompt and no `revises`, so nobody would get the "
                    "feedback; reject it, and retry an earlier node with --modify-prompt"
                )

    def asks_person(self, run: Execution[Any]) -> bool:
        return bool(node_table.graph_of(run).blocked) and gates.someone_can_answer()

    async def drive(
        self, stepper: Stepper[Any], progress: Progress, to_rest: Callable[[], Awaitable[object]]
    ) -> None:
        await gates.Gates(stepper, progress, self.refuse).attend(to_rest)

    def closing_facts(self, run: Execution[Any], stage: Stage) -> Iterable[Fact]:
        yield "nodes", node_table.closing_table(run)
        yield from new_test_facts(self._new_tests(run, stage))
        ctx = node_table.graph_of(run)
        for number in list(ctx.blocked)[:_GATES_LISTED]:
            yield "to approve", gates.under_review(ctx.nodes[number], _LINES_OF_A_GATE)

    def _new_tests(self, run: Execution[Any], stage: Stage) -> list[str]:
        """In each folder, since the first loop there began."""
        graph = node_table.graph_of(run).config
        first_in: dict[Path, str] = {}
        for node in nodes_with_baselines(run.memos):
            job = self.jobs[graph.nodes[graph.plan.numbers[node]].data[JOB]]
            first_in.setdefault(folder_of(job, Path()), node)
        tests = []
        for folder, node in first_in.items():
            with suppress(ConfigError):  # a later node may have removed the folder
                found = WatchedWorkspace(stage.site(str(folder))).inspect_stored(run.memos, node)
                tests += [str(folder / path) for path in (found.new_tests if found else ())]
        return list(dict.fromkeys(tests))

    def next_command(self, run: Execution[Any], name: str) -> str | None:
        return "\n".join(f"loopchart {words}" for words in _next_words(run, name)) or None

    def to_meta(self, folder: Path) -> dict[str, Any]:
        meta = super().to_meta(folder)
        return {**meta, "title": meta["launch"]["file"]}


def _next_words(run: Execution[Any], name: str) -> Iterator[str]:
    ctx = node_table.graph_of(run)

    def on_node(command: str, node_id: str) -> str:
        return f"{command} {name} {'-- ' * node_id.startswith('-')}{shlex.quote(node_id)}"

    if ctx.blocked:
        for number in list(ctx.blocked)[:_GATES_LISTED]:
            yield on_node("approve", ctx.nodes[number].config.id)
            yield on_node("reject", ctx.nodes[number].config.id)
    elif ctx.refused:
        limits, spent = ctx.config, ctx.spent
        used = {
            "max_tokens": spent.tokens,
            "max_cost_usd": spent.cost_usd,
            "max_time_ms": ctx.elapsed_ms,
        }
        if flags := [
            doubled_limit(run, field)
            for field, amount in used.items()
            if getattr(limits, field) is not None and amount >= getattr(limits, field)
        ]:
            yield f"resume {name} {' '.join(flags)}"
    elif (cause := standing_failure(ctx)) is not None:
        node = ctx.node(cause.node_id)
        # Asking a reviewer again about the same work would get the same verdict.
        target = node.config.revises if node.status is NodeStatus.DONE else None
        if node_refusal(node) is None:
            yield on_node("retry", target or cause.node_id)


def _require_folders(file: str, graph: Graph, jobs: tuple[Job, ...]) -> None:
    """A node with inputs is let off, since a node before it may make its folder."""
    for node in graph.nodes:
        job = jobs[node.data[JOB]]
        if not node.input_count and not os.path.isdir(folder := folder_of(job, Path())):
            beside = map(str, folder.parent.glob("*/")) if os.path.isdir(folder.parent) else ()
            why = f"there is no folder {job.folder!r}{suggest(job.folder, beside)}"
            raise ConfigError(f"{file}: {fault(('nodes', node.id, 'folder'), why)}")


class _Graph(click.Group):
    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if is_workflow_file(cmd_name):
            ctx.fail(f"To run a workflow: loopchart graph run {shlex.quote(cmd_name)}")
        return super().get_command(ctx, cmd_name)


@click.group(cls=_Graph)
def graph() -> None:
    """Run a workflow of agents, commands, loops and gates."""


@graph.command()
@click.argument("file")
@limit_options(Graph)
@run_options
def run(file: str, log: Path | None, as_json: bool, dry_run: bool, **limits: Any) -> ExitCode:
    """Run the workflow in a TOML file, from this folder.

    A limit given here replaces the file's. At a terminal, gates are answered on the spot.
    Elsewhere the run stops at them, until `loopchart approve` or `reject`.
    """
    from loopchart.workflow import load_workflow

    workflow = load_workflow(file, **limits_given(Graph, limits))
    _require_folders(file, workflow.graph, workflow.jobs)
    return start_run(workflow.graph, GraphLaunch(file, workflow.jobs), log, as_json, dry_run)
