"""Turns a workflow file into a graph, and the recipe that says what its nodes run."""

import os
from pathlib import Path
from typing import Any

from attrs import evolve, frozen

from loopchart.actors.recipe import MERGE_JOB, Recipe
from loopchart.actors.run_branch import distinct_checks
from loopchart.actors.secrets import Secrets
from loopchart.engine.errors import ConfigError, suggest
from loopchart.machines.graph import Condition, Graph
from loopchart.machines.graph.conditions import NEGATION
from loopchart.machines.turns.budget import DEFAULT_TIME_MS
from loopchart.machines.turns.policy import TurnPolicy
from loopchart.workflow.nodes import NodeReader, given
from loopchart.workflow.tables import ConditionTable, WorkflowFile
from loopchart.workflow.toml_file import errors_at, fault, in_file, json_schema, read_toml

MAX_CHARACTERS = 64 << 20
"""Of all nodes, with the prompts, commands and criteria that they share written out."""


@frozen
class Workflow:
    """A graph, and the recipe of its actors."""

    graph: Graph
    recipe: Recipe

    def require_folders(self) -> None:
        """From the current folder. A node with inputs is let off, as another may make its own."""
        for node in self.graph.nodes:
            written = self.recipe.job_of(node).folder
            folder = Path(os.path.expanduser(written))
            if not node.input_count and not os.path.isdir(folder):
                beside = map(str, folder.parent.glob("*/")) if os.path.isdir(folder.parent) else ()
                why = f"there is no folder {written!r}{suggest(written, beside)}"
                raise ConfigError(f"{self.recipe.file}: {fault(('nodes', node.id, 'folder'), why)}")


def load_workflow(path: str | os.PathLike[str], **limits: Any) -> Workflow:
    """Raises `ConfigError`, naming the node and key, if anything in the file is wrong.

    Args:
        **limits: Settings of `Graph`, such as `max_parallel`, that replace the file's.
    """
    file = read_toml(path, WorkflowFile)
    try:
        return _workflow(file, os.fspath(path), limits)
    except ConfigError as error:
        raise in_file(path, error) from None


def workflow_schema() -> dict[str, Any]:
    return json_schema(WorkflowFile, "loopchart workflow")


def _workflow(file: WorkflowFile, path: str, limits: dict[str, Any]) -> Workflow:
    if not file.nodes:
        raise fault(("nodes",), "is empty; add a table such as [nodes.build]")
    secrets, nodes, size = Secrets(), [], 0
    secrets.note_tokens("\n".join(each.prompt or "" for each in file.nodes.values()))
    jobs: dict[str, tuple[int, Recipe]] = {}
    readers = {name: NodeReader(name, file, Path(path).parent, secrets) for name in file.nodes}
    for name, reader in readers.items():
        job = reader.job()
        number, _ = jobs.setdefault(written_out := repr(job), (len(jobs), job))
        nodes.append(reader.node(number))
        size += len(written_out) + len(nodes[-1].prompt)
        if size > MAX_CHARACTERS:
            why = f"with it, the prompts and commands take more than {MAX_CHARACTERS >> 20} MiB"
            raise fault(("nodes", name), why)
    own_limits = given(
        max_parallel=file.max_parallel,
        max_tokens=file.max_tokens,
        max_cost_usd=file.max_cost,
        max_time_ms=file.max_time or DEFAULT_TIME_MS,
    )
    conditions = {name: _condition(name, table) for name, table in file.conditions.items()}
    graph = Graph(nodes, conditions=conditions, hard_limits=True, **own_limits | limits)
    for name in graph.plan.merging:
        job = readers[name].merge_job()
        graph.plan.nodes[name].data[MERGE_JOB], _ = jobs.setdefault(repr(job), (len(jobs), job))
    all_jobs = tuple(job for _, job in jobs.values())
    if graph.plan.merging:
        policy = TurnPolicy(**given(limit_wait_ms=file.limit_wait))
        graph = evolve(graph, merge_policy=policy, merge_checks=len(distinct_checks(all_jobs)))
    if file.setup is not None and not graph.has_worktrees:
        raise fault(("setup",), "does nothing unless a node has worktree = true")
    recipe = Recipe(file=path, jobs=all_jobs, node_worktrees=graph.has_worktrees, setup=file.setup)
    workflow = Workflow(graph, recipe)
    _require_lists(file)
    _require_costs(workflow)
    _require_testable_answers(workflow, file)
    return workflow


def _condition(name: str, table: ConditionTable) -> Condition:
    if (table.value is None) != (table.test == "truthy"):
        why = "is missing" if table.value is None else "does not go with the test 'truthy'"
        raise fault(("conditions", name, "value"), why)
    with errors_at("conditions", name, "value"):
        # Masked as the answers are that it is compared with.
        return Condition(table.test, Secrets().mask_json(table.value), path=table.path)


def _require_costs(workflow: Workflow) -> None:
    for node in workflow.graph.nodes:
        if node.max_cost_usd is not None or workflow.graph.max_cost_usd is not None:
            job = workflow.recipe.job_of(node)
            agents = [("prices", job.agent), ("validator_prices", job.validator)]
            if MERGE_JOB in node.data:
                agents.append(("prices", workflow.recipe.jobs[node.data[MERGE_JOB]].agent))
            for key, agent in agents:
                if agent is not None:
                    with errors_at("nodes", node.id, key):
                        agent.require_cost()


def _require_lists(file: WorkflowFile) -> None:
    """Text is no list, which would show only after the spend. A bare gate passes its input on."""
    for name, table in file.nodes.items():
        source = file.nodes.get(table.for_each or "")
        if source is None or source.for_each is not None or source.output == "json":
            continue
        if source.loop or source.command or source.prompt or source.prompt_file:
            why = f'node {table.for_each!r} answers with text; it needs output = "json"'
            raise fault(("nodes", name, "for_each"), why)


def _require_testable_answers(workflow: Workflow, file: WorkflowFile) -> None:
    """Text has no parts and equals no number, which would show only after the spend."""
    plan = workflow.graph.plan
    for source, target, _, condition in plan.edges:
        if condition is None:
            continue
        test, table = plan.tests[name := condition.removeprefix(NEGATION)], file.nodes[source]
        assert isinstance(test, Condition)
        values = test.value if isinstance(test.value, list) else [test.value]
        needs_json = test.path or not all(value is None or type(value) is str for value in values)
        if needs_json and table.output != "json" and not (table.loop or table.for_each):
            raise fault(
                ("nodes", target, "on_condition"),
                f'{name!r} cannot be tested on text; give node {source!r} output = "json"',
            )
