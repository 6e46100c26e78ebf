"""What the real claude and codex make of their server's faults, and what we make of that."""

import asyncio
import json
import os
import time
from pathlib import Path

import pytest
from support import cli
from support.model_server import Answer, HangUp, Refuse, Shell, Write

from loopchart.actors.agent import Turn
from loopchart.actors.agents import agent_for

pytestmark = pytest.mark.agents

DONE = Answer({"done": True, "summary": "It is 42.", "blocked": None})
AT_CAPACITY = Refuse(503, fields={"code": "server_is_overloaded"})
TOO_LONG = Refuse(400, message="prompt is too long: 250000 tokens > 200000 maximum")


@pytest.fixture(autouse=True)
def few_retries(model, monkeypatch):
    """Left to themselves, they retry for minutes."""
    monkeypatch.setenv("CLAUDE_CODE_MAX_RETRIES", "1")
    with Path(os.environ["HOME"], ".codex/config.toml").open("a") as config:
        config.write("request_max_retries = 1\nstream_max_retries = 1\n")


def take_turn(name, project):
    return asyncio.run(agent_for(name).run(Turn("Work.", project, ask_done=True, timeout=90)))


@pytest.mark.parametrize(
    ("name", "answer"),
    [
        *((name, each) for name in ("claude", "codex") for each in (Refuse(500), HangUp())),
        ("claude", Refuse(529)),
        ("codex", AT_CAPACITY),
    ],
)
def test_an_outage_is_named_and_has_cost_nothing(name, answer, model, project):
    model.script += [answer] * 50
    reply = take_turn(name, project)
    assert (reply.fault.kind, reply.usage.tokens, reply.unknown_usage) == ("outage", 0, False)


def test_codex_says_when_its_usage_limit_lifts(model, project):
    fields = {"type": "usage_limit_reached", "code": None, "resets_at": int(time.time()) + 7200}
    model.script += [Refuse(429, fields=fields)]
    fault = take_turn("codex", project).fault
    assert (fault.kind, fault.retry_after) == ("rate_limit", pytest.approx(7200, abs=200))


def test_a_conversation_that_is_too_long_gives_way_to_a_new_one(model, project):
    class Script(list):
        def popleft(self):
            is_old = "A false claim." in json.dumps(model.requests[-1]["messages"][1:])
            return TOO_LONG if is_old else self.pop(0)

    false_claim = Answer({"done": True, "summary": "A false claim.", "blocked": None})
    model.script = Script([false_claim, Write(str(project / "answer.txt"), "42\n"), DONE])
    done = cli.Shell(project)("goal", "Work.", "--agent", "claude", "--check", "sh check.sh")
    assert "too long" in done.err


def test_claudes_result_after_a_background_job_is_the_one_that_counts(model, project):
    (project / "slow.py").write_text("import time; time.sleep(3)")
    not_yet = Answer({"done": False, "summary": "Waiting.", "blocked": None})
    model.script += [Shell("python slow.py", {"run_in_background": True}), not_yet, DONE]
    reply = take_turn("claude", project)
    assert (reply.done, reply.text) == (True, "It is 42.")


def test_claude_is_ended_when_it_lingers_and_its_result_is_kept(model, project, monkeypatch):
    monkeypatch.setattr("loopchart.actors.agents.streaming.LINGER_SECONDS", 1)
    (project / "endless.py").write_text("import time; time.sleep(600)")
    model.script += [Shell("python endless.py", {"run_in_background": True}), DONE]
    reply = take_turn("claude", project)
    assert (reply.done, reply.fault) == (True, None)


def test_codex_leaves_no_empty_git_folder_when_it_exits_during_a_command(model, project):
    model.script += [Shell("sleep 600", {"yield_time_ms": 500}), DONE]
    assert take_turn("codex", project).done
    assert os.listdir(project) == ["check.sh"]


def test_codex_stays_in_its_sandbox_when_it_asks_to_leave(model, project):
    asking = {"sandbox_permissions": "require_escalated", "justification": "It is needed."}
    model.script += [Shell("touch ../outside", asking), DONE]
    assert take_turn("codex", project).done
    assert not (project / "../outside").exists()
