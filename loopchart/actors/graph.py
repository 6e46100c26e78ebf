"""Real agents, commands and checks as a graph's actors."""

import json
import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from attrs import evolve, frozen

from loopchart.actors.auto import AutoActors
from loopchart.actors.criteria import Criteria
from loopchart.actors.goal import GoalActors
from loopchart.actors.node_agent import Signal, answer_of, ask_agent
from loopchart.actors.process.command import Ending
from loopchart.actors.secrets import Secrets
from loopchart.actors.settings import AgentSettings, CheckSettings
from loopchart.actors.site import Site
from loopchart.actors.validator import ValidatorActors
from loopchart.actors.workspace.watched import WatchedWorkspace
from loopchart.engine.active_call import current_call
from loopchart.machines.fence import fenced
from loopchart.machines.graph import Escalate, Graph, NeedApproval, Node, Request, ReviseNeeded
from loopchart.machines.validator import Attest, Fault, Reject, SpawnRequest, ValidatorLoop

JOB = "job"
"""The key in a node's `data` for the number of its job."""
QUESTION = "question"
"""The key in a gate's `data` for what it asks."""


@frozen
class Job:
    """What a node runs, as plain data. With no command and no agent, it only asks a person."""

    folder: str = "."
    command: str | None = None
    agent: AgentSettings | None = None
    check: CheckSettings | None = None
    validator: AgentSettings | None = None
    criteria: Criteria | None = None
    answers_json: bool = False
    read_only: bool = False

    @property
    def only_asks(self) -> bool:
        return self.command is None and self.agent is None


class GraphActors:
    """Pass `**by_name()` to `run`.

    Args:
        site: The starting folder, and the watcher.
        ignore: Paths that are no part of the work, such as the run's log.
    """

    def __init__(
        self,
        graph: Graph,
        jobs: Sequence[Job],
        site: Site,
        ignore: Sequence[str | os.PathLike[str]] = (),
    ) -> None:
        self._graph = graph
        self._jobs = jobs
        self._site = site
        self._ignore = ignore
        self._reviewed = {node.revises for node in graph.nodes}

    def by_name(self) -> dict[str, Any]:
        """Raises `ConfigError` if a prompt needs a secret that is not set."""
        actors: dict[str, Any] = {"worker": self.worker}
        refill = Secrets().refill
        for node in self._graph.nodes:
            refill(node.prompt)
            if node.loop is not None:
                crew = self._crew_of(node)
                for name in node.loop.actors:
                    actors.setdefault(name, {})[node.id] = getattr(crew, name)
        return actors

    async def worker(self, request: Request) -> Signal:
        node = self._graph.nodes[self._graph.plan.numbers[request.node_id]]
        job, site = self._job_and_site(node)
        if job.only_asks:
            return _ask_person(node, request)
        if not site.folder.is_dir():
            return Escalate(f"its folder, {site.folder}, does not exist")
        if job.command is not None:
            return await _run_command(node, job, site, request)
        return await self._run_agent(node, job, site, request)

    async def _run_agent(self, node: Node, job: Job, site: Site, request: Request) -> Signal:
        assert job.agent is not None
        call, key, prompt = current_call(), f"answer:{node.id}", request.full_prompt
        # Each launch is a new conversation, which has not seen the work that it is to improve.
        if request.feedback is not None and (earlier := call.recall(key)):
            prompt += "\n\n" + fenced(earlier, "Your earlier answer")
        # The node's watchdog is the only deadline.
        seat = evolve(job.agent.seat(site, read_only=job.read_only), timeout=None)
        signal, text = await ask_agent(
            seat, prompt, node.revises, job.answers_json, request.share.cost_usd
        )
        if node.gate or node.id in self._reviewed or isinstance(signal, NeedApproval):
            call.remember(key, text.rstrip())
        return signal

    def _job_and_site(self, node: Node) -> tuple[Job, Site]:
        job = self._jobs[node.data[JOB]]
        return job, evolve(self._site, folder=folder_of(job, self._site.folder))

    def _crew_of(self, node: Node) -> object:
        job, site = self._job_and_site(node)
        assert job.agent is not None
        if job.check is not None:
            crew = GoalActors if node.loop and node.loop.name == "goal" else AutoActors
            return crew(
                job.agent.seat(site, check=job.check.command), job.check.check(site, self._ignore)
            )
        assert job.validator is not None
        assert job.criteria is not None
        return _BriefedValidatorActors(
            ValidatorActors(
                job.agent.seat(site),
                job.validator.seat(site, read_only=True),
                job.criteria,
                WatchedWorkspace(site, ignore=self._ignore),
            )
        )


def folder_of(job: Job, start: Path) -> Path:
    return start / os.path.expanduser(job.folder)


@frozen
class _BriefedValidatorActors:
    """The task is known only once the node is launched with its inputs."""

    crew: ValidatorActors

    async def spawn_validator(self, request: SpawnRequest) -> Attest | Reject | Fault:
        return await self._briefed().spawn_validator(request)

    async def respawn_worker(self, task_id: str, rejection: Reject, attempt: int) -> Fault | None:
        return await self._briefed().respawn_worker(task_id, rejection, attempt)

    def _briefed(self) -> ValidatorActors:
        loop = current_call().machine
        assert isinstance(loop, ValidatorLoop)
        return evolve(self.crew, task=loop.briefing)


def _ask_person(node: Node, request: Request) -> Signal:
    """Such a gate passes on what came in: its one input, or all of them by node."""
    if request.feedback is not None and node.revises is not None:
        return ReviseNeeded(request.feedback)
    inputs = request.inputs
    shown = inputs if len(inputs) > 1 else next(iter(inputs.values()), None)
    question = node.data.get(QUESTION)
    return NeedApproval(shown, question) if question else NeedApproval(shown)


async def _run_command(node: Node, job: Job, site: Site, request: Request) -> Signal:
    assert job.command is not None
    refill = Secrets().refill
    stdin = {
        "node": node.id,
        "inputs": request.inputs,
        "prompt": refill(request.prompt),
        "feedback": request.feedback and refill(request.feedback),
        "last_error": request.last_error,
    }
    result = await site.run(
        job.command, stdin=json.dumps(stdin, ensure_ascii=False) + "\n", timeout=None
    )
    if result.ok:
        return answer_of(result.stdout, job.answers_json)
    report = f"the command {result.description}\n{result.output}".rstrip()
    reviewed = node.revises is not None and result.ending is Ending.EXITED
    return ReviseNeeded(report) if reviewed else Escalate(report)
