"""The real claude and codex, against a scripted model."""

import asyncio
import json

import pytest
from support import cli
from support.model_server import Answer, Refuse, Write

from loopchart.actors.agent import AgentFaultKind, Turn
from loopchart.actors.agents import agent_for

pytestmark = pytest.mark.agents
both = pytest.mark.parametrize("name", ["claude", "codex"])

CHECK = "sh check.sh"
DONE = Answer({"done": True, "summary": "It is 42.", "blocked": None})
TOKENS_PER_REQUEST = {"claude": 1234, "codex": 1004}


def take_turn(agent, project, **options):
    options = {"ask_done": True, "timeout": 60, **options}
    return asyncio.run(agent.run(Turn("Put the answer in answer.txt.", project, **options)))


@both
def test_a_false_claim_and_then_a_real_edit(name, model, project):
    false_claim = Answer({"done": True, "summary": "A false claim.", "blocked": None})
    model.script += [false_claim, Write(str(project / "answer.txt"), "42\n"), DONE]

    sh = cli.Shell(project)
    budget = ["--max-cost", 5, "--prices", "3,15"]
    result = sh(
        "goal",
        "Put the answer in answer.txt.",
        "--agent",
        name,
        "--check",
        CHECK,
        *budget,
        "--json",
    ).json

    assert (result["status"], result["iterations"]) == ("achieved", 2)
    assert result["cumulative_tokens"] == 3 * TOKENS_PER_REQUEST[name]
    assert "checking-42" in json.dumps(model.requests[-1]), "the check's output was not fed back"
    sh("replay", "last")
    assert len(model.requests) == 3
    assert "A false claim." in json.dumps(model.requests[-1]), "the session was not continued"


@both
def test_a_read_only_agent_answers_but_cannot_edit(name, model, project):
    schema = {"type": "object", "properties": {"met": {"type": "boolean"}}, "required": ["met"]}
    model.script += [Write(str(project / "answer.txt"), "42\n"), Answer({"met": False})]
    reply = take_turn(agent_for(name, read_only=True), project, ask_done=False, schema=schema)
    assert reply.output == {"met": False}
    assert not (project / "answer.txt").exists()


@both
def test_spend_before_a_rate_limit_is_counted_once(name, model, project):
    limit = Refuse(429, retry_after=3600)
    model.script += [Write(str(project / "answer.txt"), "42\n"), limit, DONE]
    first = take_turn(agent_for(name), project, idle_timeout=8)
    second = take_turn(agent_for(name), project, session=first.session)
    assert first.fault.kind is AgentFaultKind.RATE_LIMIT
    assert second.done
    assert first.usage.tokens + second.usage.tokens == 2 * TOKENS_PER_REQUEST[name]


@both
def test_a_lost_session_is_named(name, model, project):
    model.script += [DONE]
    session = take_turn(agent_for(name), project).session
    lost = {**session, "id": "00000000-0000-4000-8000-000000000000"}
    reply = take_turn(agent_for(name), project, session=lost)
    assert (reply.fault.kind, reply.session) == (AgentFaultKind.UNKNOWN_SESSION, None)
