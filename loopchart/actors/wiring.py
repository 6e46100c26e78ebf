"""Builds a built-in machine's real actors from a recipe. Nothing else does."""

from functools import partial
from typing import Any

from attrs import evolve

from loopchart.actors.agent_session import AgentSession
from loopchart.actors.auto import AutoActors
from loopchart.actors.goal import GoalActors
from loopchart.actors.graph import GraphActors, ReviewActors
from loopchart.actors.judge.judge import Judge
from loopchart.actors.node_worktrees import WorktreeActors, node_folder
from loopchart.actors.recipe import Recipe
from loopchart.actors.run_branch import RunBranch
from loopchart.actors.secrets import Secrets
from loopchart.actors.validator import ValidatorActors
from loopchart.actors.work_folder import WorkFolder
from loopchart.engine import Machine
from loopchart.engine.active_call import current_call
from loopchart.engine.errors import ConfigError
from loopchart.machines.auto import AutoLoop
from loopchart.machines.goal import GoalLoop
from loopchart.machines.graph import Graph
from loopchart.machines.graph.merge import MergeLoop
from loopchart.machines.graph.review import CommandReview
from loopchart.machines.validator import ValidatorLoop


def build_actors(machine: Machine[Any], recipe: Recipe, folder: WorkFolder) -> dict[str, Any]:
    """The actors by name, for `run` or `resume`. A node's loop is built like one on its own.

    Raises:
        ConfigError: The recipe lacks what the machine needs, or a secret is not set.
    """
    folder = folder.joined(recipe.folder)
    if isinstance(machine, Graph):
        return _graph_actors(machine, recipe, folder)
    actors = _LOOP_ACTORS[machine.name](recipe, folder)
    return {name: getattr(actors, name) for name in machine.actors if machine.needs_actor(name)}


def auto_actors(recipe: Recipe, folder: WorkFolder) -> AutoActors:
    return AutoActors(*_agent_and_check(recipe, folder))


def goal_actors(recipe: Recipe, folder: WorkFolder) -> GoalActors:
    return GoalActors(*_agent_and_check(recipe, folder))


def validator_actors(recipe: Recipe, folder: WorkFolder) -> ValidatorActors:
    if recipe.agent is None or recipe.validator is None or recipe.criteria is None:
        raise ConfigError("a validator loop needs an agent, a validator and criteria")
    return ValidatorActors(
        recipe.agent.session(folder),
        evolve(recipe.validator.session(folder, judges=True), validates=True),
        recipe.criteria,
        recipe.task,
        recipe.downgrade_model,
    )


_LOOP_ACTORS = {
    AutoLoop.name: auto_actors,
    GoalLoop.name: goal_actors,
    ValidatorLoop.name: validator_actors,
    CommandReview.name: ReviewActors,
}


def _agent_and_check(recipe: Recipe, folder: WorkFolder) -> tuple[AgentSession, Judge]:
    if recipe.agent is None or recipe.check is None:
        raise ConfigError("an auto or goal loop needs an agent and a check")
    return recipe.agent.session(folder, check=recipe.check.command), Judge(recipe.check, folder)


def _graph_actors(graph: Graph, recipe: Recipe, folder: WorkFolder) -> dict[str, Any]:
    actors: dict[str, Any] = {"worker": GraphActors(graph, recipe, folder).worker}
    names: list[str] = []
    refill = Secrets().refill
    for node in graph.nodes:
        refill(node.prompt)  # a secret that is not set must show before any spend
        if node.loop is not None:
            names += build_actors(node.loop, recipe.job_of(node), folder)
    if graph.has_worktrees:
        worktrees = WorktreeActors(recipe, folder)
        actors |= {name: getattr(worktrees, name) for name in ("open_worktree", "save_worktree")}
    if graph.plan.merging:
        names += filter(MergeLoop.example(checks=graph.merge_checks).needs_actor, MergeLoop.actors)
    return actors | {name: partial(_call_loop_actor, name, recipe, folder) for name in names}


async def _call_loop_actor(name: str, recipe: Recipe, run: WorkFolder, *args: Any) -> Any:
    """It is built for the call, since an item and its folder are not known before."""
    part = current_call().call.part
    if isinstance(part.machine, MergeLoop):
        folder, actor = run, getattr(RunBranch(recipe, run), name)
    else:
        node = part.parent.context.config
        folder = node_folder(node, recipe, run)
        actor = build_actors(part.machine, evolve(recipe.job_of(node), folder="."), folder)[name]
    async with folder.editing():
        return await actor(*args)
