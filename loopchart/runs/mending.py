"""Changes what a stored run goes on with: its agent, or its workflow or criteria file."""

import json
from contextlib import chdir
from typing import Any

from attrs import evolve, frozen

from loopchart.actors.recipe import JOB, MERGE_JOB, AgentSettings, Recipe
from loopchart.actors.secrets import Secrets
from loopchart.actors.wiring import build_actors
from loopchart.actors.work_folder import Watcher
from loopchart.actors.workspace.turn_recorder import BRANCH_KEY
from loopchart.audit.codec import Codec
from loopchart.audit.versions import versions_of
from loopchart.engine import Machine, NoteKind
from loopchart.engine.errors import ConfigError, EventRefused
from loopchart.engine.records import MENDED_CONFIG, Sender
from loopchart.engine.wording import listed
from loopchart.machines.graph import Graph, Node
from loopchart.runs.recipe_run import RecipeRun
from loopchart.runs.stored_run import RECIPE, RELOADED, StoredRun, load_recipe, storable_recipe
from loopchart.workflow import load_workflow
from loopchart.workflow.criteria_file import parse_criteria
from loopchart.workflow.text_file import read_text

_NODES_NAMED = 5


@frozen(kw_only=True)
class Mend:
    """What a person wants changed. None leaves a setting as it is."""

    agent: str | None = None
    model: str | None = None
    args: tuple[str, ...] | None = None
    prices: str | None = None
    reload: bool = False

    def __bool__(self) -> bool:
        return self != Mend()

    def applied_to(self, old: AgentSettings) -> AgentSettings:
        """A model and arguments are one program's, and prices one model's."""
        new = old
        if self.agent not in (None, old.name):
            new = evolve(new, name=str(self.agent), model=None, args=(), prices=None)
        if self.model not in (None, new.model):
            new = evolve(
                new, model=self.model, prices=new.prices if new.prices == "reported" else None
            )
        if self.args is not None:
            new = evolve(new, args=self.args)
        return new if self.prices is None else evolve(new, prices=self.prices)


def unread_edit(run: RecipeRun) -> str | None:
    """What to tell a person if the run's workflow or criteria file has been edited."""
    stored, name = run.stored, _file_of(run.recipe)
    if name is None or not (path := stored.first_folder / name).is_file():
        return None
    if stored.header.loopchart == 1 and path.stat().st_mtime * 1000 < stored.header.t:
        return None  # today's reading of the same text may differ from the stored one
    try:
        if not _file_changes(run, *_read_file(run)):
            return None
    except ConfigError:
        pass
    return f"{name} differs from the run's stored copy, which is used; --reload takes the edit"


def mend_run(stored: StoredRun, mend: Mend, sender: Sender) -> list[str]:
    """Returns what has changed, in words. It counts for whoever reads the run afresh.

    Raises:
        ConfigError: The run could not go on with it. Nothing is recorded.
        LogLocked: It is live.
    """
    with RecipeRun.take_up(stored, watcher=Watcher()) as run:
        return _record(run, mend, sender)


def _record(run: RecipeRun, mend: Mend, sender: Sender) -> list[str]:
    machine, recipe, changes = run.stepper.machine, run.recipe, []
    if mend.reload:
        if (name := _file_of(recipe)) is None:
            raise ConfigError("this run has no workflow or criteria file to reload")
        new_machine, new_recipe = _read_file(run)
        if changes := _file_changes(run, new_machine, new_recipe):
            machine, recipe = _with_edit(run, new_machine, name), new_recipe
    as_loaded = recipe if changes else None
    if mend != Mend(reload=mend.reload):
        recipe, others = _with_agent(recipe, mend)
        changes += others
    if not changes:
        return []
    _require_costs(machine, recipe)
    stored = storable_recipe(recipe, is_hidden=True)
    build_actors(machine, run.stored.with_secrets(stored), run.folder)
    note: dict[str, Any] = {"by": sender.by, "changes": changes, RECIPE: stored}
    if as_loaded is not None:
        note[RELOADED] = storable_recipe(as_loaded, is_hidden=True)
    memos: dict[str, Any] = {}
    if machine is not run.stepper.machine:
        note[MENDED_CONFIG] = json.dumps(Codec().dump(machine)["config"])
        note["versions"] = versions_of(machine)
        memos |= _renumbered_checks(run, machine, recipe)
    if run.stored.trusted:
        run.stored.store.vouch_for(stored)
    if _programs(recipe) != _programs(run.recipe):  # no program can open another's conversation
        memos |= {key: None for key in run.execution.memos if key.startswith("session:")}
    if memos:
        run.note(NoteKind.MEMO, memos)
    run.note(NoteKind.MENDED, note)
    return changes


def _file_of(recipe: Recipe) -> str | None:
    return None if recipe.is_backlog else recipe.file or recipe.criteria_file


def _read_file(run: RecipeRun) -> tuple[Machine[Any], Recipe]:
    machine, recipe = run.stepper.machine, run.recipe
    if not run.stored.first_folder.is_dir():
        raise ConfigError(f"the folder that the run began in, {run.stored.first_folder}, is gone")
    with chdir(run.stored.first_folder):
        if isinstance(machine, Graph):
            limits = {name: getattr(machine, name) for name in machine.limits}
            workflow = load_workflow(str(recipe.file), **limits)
            edited = load_recipe(storable_recipe(workflow.recipe))
            return workflow.graph, evolve(edited, setup=edited.setup or recipe.setup)  # --setup
        try:
            text = Secrets().hide(read_text(str(recipe.criteria_file)).strip())
            return machine, evolve(recipe, criteria=parse_criteria(text))
        except ConfigError as error:
            raise ConfigError(f"{recipe.criteria_file}: {error}") from None


def _file_changes(run: RecipeRun, machine: Machine[Any], recipe: Recipe) -> list[str]:
    old, was = run.stepper.machine, run.stored.recipe_as_loaded()
    if not (isinstance(old, Graph) and isinstance(machine, Graph)):
        return [f"the criteria, from {recipe.criteria_file}"] * (recipe.criteria != was.criteria)
    before, after = _by_id(old, was), _by_id(machine, recipe)
    names = [name for name in {**before, **after} if before.get(name) != after.get(name)]
    if not names:
        return [f"the conditions, from {recipe.file}"] * (old.conditions != machine.conditions)
    nodes = "node" if len(names) == 1 else "nodes"
    return [f"{nodes} {listed(names, _NODES_NAMED)}, from {recipe.file}"]


def _by_id(graph: Graph, recipe: Recipe) -> dict[str, tuple[Node, Recipe]]:
    """Without the numbers of their jobs, which an edit to another node can shift."""
    return {
        node.id: (evolve(node, data=node.data | {JOB: None, MERGE_JOB: None}), recipe.job_of(node))
        for node in graph.nodes
    }


def _with_edit(run: RecipeRun, edited: Machine[Any], file: str) -> Machine[Any]:
    graph = run.stepper.machine
    if not (isinstance(graph, Graph) and isinstance(edited, Graph)):
        return graph
    edited = evolve(
        graph,
        nodes=edited.nodes,
        conditions=edited.conditions,
        merge_policy=edited.merge_policy,
        merge_checks=edited.merge_checks,
    )
    try:
        if edited.has_worktrees != graph.has_worktrees:
            raise EventRefused("it changes whether any node has a worktree")
        run.replayed().reconfigure(edited)
    except EventRefused as obstacle:
        raise ConfigError(
            f"the edit to {file} does not fit this run's history: {obstacle}. Undo that part of "
            "it, or start a new run"
        ) from None
    return edited


def _renumbered_checks(run: RecipeRun, edited: Any, recipe: Recipe) -> dict[str, Any]:
    """The run's branch names the checks that it has passed by their jobs, which an edit shifts."""
    if (branch := run.execution.memos.get(BRANCH_KEY)) is None:
        return {}
    graph: Any = run.stepper.machine
    passed = {node.id for node in graph.nodes if node.data[JOB] in branch.get("checks", ())}
    nodes = (node for node in edited.nodes if node.id in passed and recipe.job_of(node).check)
    return {BRANCH_KEY: {**branch, "checks": sorted({node.data[JOB] for node in nodes})}}


def _with_agent(recipe: Recipe, mend: Mend) -> tuple[Recipe, list[str]]:
    secrets = Secrets()
    for text in filter(None, (mend.agent, *(mend.args or ()))):
        secrets.note_command(text)
    args = mend.args and tuple(map(secrets.hide, mend.args))
    mend = evolve(mend, agent=mend.agent and secrets.hide(mend.agent), args=args)
    changes: dict[str, None] = {}

    def mended(job: Recipe) -> Recipe:
        if job.agent is None or (agent := mend.applied_to(job.agent)) == job.agent:
            return job
        changes[f"the agent, to {agent}"] = None
        return evolve(job, agent=agent)

    if not _programs(recipe):
        raise ConfigError("this run has no agent to change")
    return evolve(mended(recipe), jobs=tuple(map(mended, recipe.jobs))), list(changes)


def _programs(recipe: Recipe) -> list[str]:
    jobs = (recipe, *recipe.jobs)
    return [each.name for job in jobs for each in (job.agent, job.validator) if each is not None]


def _require_costs(machine: Any, recipe: Recipe) -> None:
    if isinstance(machine, Graph):
        budgeted = (
            n for n in machine.nodes if (n.max_cost_usd, machine.max_cost_usd) != (None, None)
        )
        jobs = list(map(recipe.job_of, budgeted))
    else:
        jobs = [recipe] * (machine.budget_cost_usd is not None)
    for job in jobs:
        if job.agent is not None:
            job.agent.require_cost()
