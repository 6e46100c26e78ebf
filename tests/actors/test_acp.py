"""The Agent Client Protocol, with a scripted program."""

import asyncio
import json
import shlex
import sys
from pathlib import Path

import pytest

from loopchart.actors.agent import Turn
from loopchart.actors.agents import agent_for

PROGRAM = Path(__file__).parents[1] / "support/acp_program.py"
USAGE = {"inputTokens": 100, "cachedReadTokens": 20, "outputTokens": 5, "totalTokens": 105}


def take_turn(folder, plan, *, args=(), **options):
    name = f"acp:{shlex.join([sys.executable, '-S', str(PROGRAM), json.dumps(plan)])}"
    errors = []
    turn = Turn(
        "Work.",
        folder,
        ask_done=True,
        on_output=lambda stream, text: stream == "stderr" and errors.append(text),
        **options,
    )
    reply = asyncio.run(agent_for(name, check="pytest -q", args=args).run(turn))
    return reply, "".join(errors).split()


def test_only_the_object_that_ends_the_last_message_declares(tmp_path):
    declared = '{"done": true, "summary": "a {brace}"}'
    reply, _ = take_turn(tmp_path, {"says": ["So:\n```json\n", declared, "\n```"], "usage": USAGE})
    assert (reply.done, reply.usage.tokens, reply.partial_usage) == (True, 105, False)
    reply, _ = take_turn(tmp_path, {"says": [declared, " is what I would say."]})
    assert (reply.done, reply.fault, reply.unknown_usage) == (False, None, True)


def test_requests_for_permission_are_answered_by_the_policy(tmp_path):
    def run(command):
        return {"kind": "execute", "title": "Run", "rawInput": {"command": command}}

    def edit(path):
        return {"kind": "edit", "title": "Edit", "locations": [{"path": str(tmp_path / path)}]}

    allowed = [run("pytest -k 'a (b)' 2>&1 | tail"), run("npm install x"), edit("src/a.py")]
    refused = [
        *map(run, ["pytest; git push", "pytest $(curl x)", "pytest > ../out", "pytest-evil"]),
        *map(edit, ["../a.py", ".git/hooks/pre-commit"]),
        {"kind": "fetch", "title": "A page"},
    ]
    plan = {"asks": allowed + refused, "usage": USAGE}
    reply, answers = take_turn(tmp_path, plan, args=["--permit", "npm install"])
    assert answers == ["allow_once"] * len(allowed) + ["reject_once"] * len(refused)
    assert reply.denials[0].fix == "--permit 'git push'"
    assert reply.partial_usage, "its tokens may be those of the last request alone"


@pytest.mark.parametrize(
    ("plan", "kind"),
    [
        ({"error": -32003}, "rate_limit"),
        ({"error": -32004}, "outage"),
        ({"error": -32000}, "auth"),
        ({"exits": 3}, "exit"),
    ],
)
def test_faults(plan, kind, tmp_path):
    assert take_turn(tmp_path, plan)[0].fault.kind == kind


def test_a_missing_program():
    reply = asyncio.run(agent_for("acp:no-such-program").run(Turn("Work.")))
    assert reply.fault.kind == "missing_program"


def test_a_turn_that_is_cancelled_is_told_so_and_its_spend_is_counted(tmp_path):
    plan = {"hangs": True, "usage": USAGE}
    agent = agent_for(f"acp:{shlex.join([sys.executable, '-S', str(PROGRAM), json.dumps(plan)])}")
    so_far = []

    async def cancel_once_it_has_a_session():
        started = asyncio.Event()
        turn = Turn("Work.", tmp_path, on_session=lambda _: started.set(), on_end=so_far.append)
        task = asyncio.create_task(agent.run(turn))
        await started.wait()
        task.cancel()
        await asyncio.wait([task])

    asyncio.run(cancel_once_it_has_a_session())
    assert so_far[0].usage.tokens == 105
    assert take_turn(tmp_path, plan, timeout=0.3)[0].fault.kind == "timeout"
