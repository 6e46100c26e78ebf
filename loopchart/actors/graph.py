"""Real agents, commands and gates as a graph's nodes."""

import json
from contextlib import nullcontext
from functools import partial
from math import inf
from typing import NamedTuple

from attrs import evolve

from loopchart.actors.baseline import why_unfit
from loopchart.actors.judge.check import CheckSettings
from loopchart.actors.judge.judge import Judge
from loopchart.actors.judge.review import files_before
from loopchart.actors.node_agent import Signal, answer_of, ask_agent
from loopchart.actors.node_worktrees import node_folder
from loopchart.actors.process.command import CommandResult, Ending
from loopchart.actors.recipe import Recipe
from loopchart.actors.secrets import Secrets
from loopchart.actors.work_folder import WorkFolder
from loopchart.engine.active_call import current_call
from loopchart.machines.fence import fenced
from loopchart.machines.graph import (
    Answer,
    Escalate,
    Graph,
    NeedApproval,
    Node,
    Request,
    ReviseNeeded,
)
from loopchart.machines.judge.values import Checked, Evidence, Trial
from loopchart.machines.turns import Question, TurnFailed

QUESTION = "question"
"""The key in a gate's `data` for what it asks."""
TICKETS = "tickets"
"""The key in the `data` of a backlog's first node for each ticket's `id`, `title` and `text`."""


class GraphActors:
    """The graph's `worker`, which runs every node that has no loop."""

    def __init__(self, graph: Graph, recipe: Recipe, folder: WorkFolder) -> None:
        self._recipe = recipe
        self._folder = folder
        self._reviewed = {node.revises for node in graph.nodes}

    async def worker(self, request: Request) -> Signal:
        node: Node = current_call().context.config
        job = self._recipe.job_of(node)
        folder = node_folder(node, self._recipe, self._folder)
        if job.only_asks:
            return _ask_person(node, request)
        if not folder.path.is_dir():
            return _lacks(folder)
        if job.check is not None:
            why = await why_unfit(job.check, folder)
            return Escalate(why) if why else Answer([each["text"] for each in node.data[TICKETS]])
        if job.command is not None:
            return await _run_command(node, job, folder, request)
        async with nullcontext() if job.read_only and node.revises is None else folder.editing():
            return await self._run_agent(node, job, folder, request)

    async def _run_agent(
        self, node: Node, job: Recipe, folder: WorkFolder, request: Request
    ) -> Signal:
        assert job.agent is not None
        call, key, prompt = current_call(), f"answer:{node.id}", request.full_prompt
        # Each launch is a new conversation, which has not seen the work that it is to improve.
        if request.feedback is not None and (earlier := call.recall(key)):
            prompt += "\n\n" + fenced(earlier, "Your earlier answer")
        # The node's watchdog is the only deadline.
        role = {"read_only": job.read_only, "judges": node.revises is not None}
        session = evolve(job.agent.session(folder, **role), timeout=None)
        signal, text = await ask_agent(session, prompt, node.revises, job.answers_json)
        if isinstance(signal, TurnFailed | Question):
            return signal
        if node.gate or request.node_id in self._reviewed or isinstance(signal, NeedApproval):
            call.remember(key, text.rstrip())
        return signal


def _ask_person(node: Node, request: Request) -> Signal:
    """Such a gate passes on what came in: its one input, or all of them by node."""
    if request.feedback is not None and node.revises is not None:
        return ReviseNeeded(request.feedback)
    inputs = request.inputs
    shown = inputs if len(inputs) > 1 else next(iter(inputs.values()), None)
    if request.index is not None:
        shown = request.item
    question = node.data.get(QUESTION)
    return NeedApproval(shown, question) if question else NeedApproval(shown)


async def _run_command(node: Node, job: Recipe, folder: WorkFolder, request: Request) -> Signal:
    assert job.command is not None
    async with folder.turn():
        result = await folder.run(job.command, stdin=_as_json(request), timeout=None, once=True)
    if result.ok:
        return answer_of(result.stdout, job.answers_json)
    # Only in a run that loopchart 0.1 started does a reviewer get here, with no judge.
    asks_for_revision = node.revises is not None and result.ending is Ending.EXITED
    return (ReviseNeeded if asks_for_revision else Escalate)(_report(result))


class ReviewActors(NamedTuple):
    """The `judge` of a command that `revises`."""

    job: Recipe
    folder: WorkFolder

    async def judge(self, trial: Trial, evidence: Evidence | None) -> Checked | Escalate:
        call, folder = current_call(), self.folder
        if not folder.path.is_dir():
            return _lacks(folder)
        assert self.job.command is not None
        reviewed = call.call.part.parent.context.config.revises
        judge = Judge(
            CheckSettings(self.job.command, inf),  # the node's watchdog is the only deadline
            folder,
            partial(files_before, reviewed, folder),
            _as_json(call.context.config.request),
            reviews=reviewed,
        )
        async with folder.turn() if trial is Trial.PRESENT else nullcontext():
            checked = await judge(trial, evidence)
        if (ran := judge.last_run) is not None and ran.ending is not Ending.EXITED:
            return Escalate(_report(ran))
        if ran is not None and ran.ok:
            if isinstance(answer := answer_of(ran.stdout, self.job.answers_json), Escalate):
                return answer
            call.report(answer)
        return checked


def _as_json(request: Request) -> str:
    """What a command reads on its standard input."""
    refill = Secrets().refill
    stdin: dict[str, object] = {
        "node": request.node_id,
        "inputs": request.inputs,
        "prompt": refill(request.prompt),
        "feedback": request.feedback and refill(request.feedback),
        "last_error": request.last_error,
    }
    if request.index is not None:
        stdin |= {"item": request.item, "index": request.index}
    return json.dumps(stdin, ensure_ascii=False) + "\n"


def _report(result: CommandResult) -> str:
    return f"the command {result.description}\n{result.output}".rstrip()


def _lacks(folder: WorkFolder) -> Escalate:
    return Escalate(f"its folder, {folder.path}, does not exist")
