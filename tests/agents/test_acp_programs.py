"""The real Gemini CLI and opencode, against a scripted model."""

import asyncio
import json

import psutil
import pytest
from support import cli
from support.model_server import Answer, Refuse, Shell, Write

from loopchart.actors.agent import AgentFaultKind, Turn
from loopchart.actors.agents import agent_for

pytestmark = pytest.mark.agents
both = pytest.mark.parametrize("name", ["gemini", "opencode"])

DONE = Answer({"done": True, "summary": "It is 42.", "blocked": None})


def take_turn(agent, project, **options):
    options = {"ask_done": True, "timeout": 90, **options}
    return asyncio.run(agent.run(Turn("Put the answer in answer.txt.", project, **options)))


@both
def test_a_false_claim_and_then_a_real_edit(name, model, project):
    false_claim = Answer({"done": True, "summary": "A false claim.", "blocked": None})
    model.script += [false_claim, Write(str(project / "answer.txt"), "42\n"), DONE]
    flags = ["--agent", name, "--check", "sh check.sh", "--max-cost", 5, "--prices", "3,15"]
    done = cli.Shell(project)("goal", "Put the answer in answer.txt.", *flags, "--json")
    assert (done.json["status"], done.json["iterations"]) == ("achieved", 2)
    assert "A false claim." in json.dumps(model.requests[-1]), "the session was not continued"
    assert ("3,012" if name == "gemini" else "at least 2,008") in done.err


def test_opencodes_cost_is_counted_once_across_a_load(model, project):
    model.script += [Write(str(project / "answer.txt"), "42\n"), DONE, DONE]
    first = take_turn(agent_for("opencode"), project)
    second = take_turn(agent_for("opencode"), project, session=first.session)
    assert (first.usage.cost_usd, second.usage.cost_usd) == pytest.approx((0.00612, 0.00306))
    assert (first.partial_usage, second.partial_usage) == (True, False)


@both
def test_a_lost_session_is_named(name, model, project):
    lost = {"id": "00000000-0000-4000-8000-000000000000", "counted": {"cost_usd": None}}
    reply = take_turn(agent_for(name), project, session=lost)
    assert (reply.fault.kind, reply.session) == (AgentFaultKind.UNKNOWN_SESSION, None)


@both
def test_a_refused_key_is_named(name, model, project):
    model.script += [Refuse(401, message="Incorrect API key provided")]
    assert take_turn(agent_for(name), project).fault.kind is AgentFaultKind.AUTH


@pytest.mark.parametrize(("name", "chosen"), [("gemini", "gemini-2.5-pro"), ("opencode", "other")])
def test_the_model_is_chosen(name, chosen, model, project):
    model.script += [DONE]
    prefix = "mock/" if name == "opencode" else ""
    assert take_turn(agent_for(name, model=prefix + chosen), project).done
    assert chosen in model.paths[-1] or model.requests[-1]["model"] == chosen


@both
def test_a_cancelled_turn_stops_its_command_and_its_session_goes_on(name, model, project):
    (project / "slow.py").write_text(
        "import os, time\nopen('pid', 'w').write(str(os.getpid()))\ntime.sleep(600)"
    )
    model.script += [Shell("python slow.py"), DONE]
    so_far = []

    async def cancel_midway():
        turn = Turn("Remember the word fern.", project, on_end=so_far.append)
        task = asyncio.create_task(agent_for(name).run(turn))
        while not (project / "pid").exists() and not task.done():
            await asyncio.sleep(0.1)
        task.cancel()
        await asyncio.wait([task])

    asyncio.run(cancel_midway())
    assert not psutil.pid_exists(int((project / "pid").read_text()))
    assert take_turn(agent_for(name), project, session=so_far[0].session).done
    assert "fern" in json.dumps(model.requests[-1])
