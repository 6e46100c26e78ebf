"""Real agents, commands and gates as a graph's nodes."""

import json
from contextlib import nullcontext

from attrs import evolve

from loopchart.actors.node_agent import Signal, answer_of, ask_agent
from loopchart.actors.process.command import Ending
from loopchart.actors.recipe import Recipe
from loopchart.actors.secrets import Secrets
from loopchart.actors.work_folder import WorkFolder
from loopchart.engine.active_call import current_call
from loopchart.machines.fence import fenced
from loopchart.machines.graph import Escalate, Graph, NeedApproval, Node, Request, ReviseNeeded

QUESTION = "question"
"""The key in a gate's `data` for what it asks."""


class GraphActors:
    """The graph's `worker`, which runs every node that has no loop."""

    def __init__(self, graph: Graph, recipe: Recipe, folder: WorkFolder) -> None:
        self._graph = graph
        self._recipe = recipe
        self._folder = folder
        self._reviewed = {node.revises for node in graph.nodes}

    async def worker(self, request: Request) -> Signal:
        node = self._graph.nodes[self._graph.plan.numbers[request.node_id]]
        job = self._recipe.job_of(node)
        folder = self._folder.joined(job.folder)
        if job.only_asks:
            return _ask_person(node, request)
        if not folder.path.is_dir():
            return Escalate(f"its folder, {folder.path}, does not exist")
        if job.command is not None:
            return await _run_command(node, job, folder, request)
        async with nullcontext() if job.read_only else folder.editing():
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
        session = evolve(job.agent.session(folder, read_only=job.read_only), timeout=None)
        signal, text = await ask_agent(
            session, prompt, node.revises, job.answers_json, request.share.cost_usd
        )
        if node.gate or node.id in self._reviewed or isinstance(signal, NeedApproval):
            call.remember(key, text.rstrip())
        return signal


def _ask_person(node: Node, request: Request) -> Signal:
    """Such a gate passes on what came in: its one input, or all of them by node."""
    if request.feedback is not None and node.revises is not None:
        return ReviseNeeded(request.feedback)
    inputs = request.inputs
    shown = inputs if len(inputs) > 1 else next(iter(inputs.values()), None)
    question = node.data.get(QUESTION)
    return NeedApproval(shown, question) if question else NeedApproval(shown)


async def _run_command(node: Node, job: Recipe, folder: WorkFolder, request: Request) -> Signal:
    assert job.command is not None
    refill = Secrets().refill
    stdin = {
        "node": node.id,
        "inputs": request.inputs,
        "prompt": refill(request.prompt),
        "feedback": request.feedback and refill(request.feedback),
        "last_error": request.last_error,
    }
    async with folder.turn():
        result = await folder.run(
            job.command, stdin=json.dumps(stdin, ensure_ascii=False) + "\n", timeout=None
        )
    if result.ok:
        return answer_of(result.stdout, job.answers_json)
    report = f"the command {result.description}\n{result.output}".rstrip()
    reviewed = node.revises is not None and result.ending is Ending.EXITED
    return ReviseNeeded(report) if reviewed else Escalate(report)
