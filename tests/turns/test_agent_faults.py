"""What the agents make of their programs' errors."""

import asyncio
import json
from datetime import datetime

import pytest
from support.cli import report

from loopchart.actors.agent import Turn
from loopchart.actors.agents import agent_for
from loopchart.actors.agents.claude import ClaudeAgent
from loopchart.actors.agents.codex import CodexAgent
from loopchart.actors.agents.reset_time import seconds_until_reset


def reply_to(kind, tmp_path, *events):
    (tmp_path / "events").write_text("".join(json.dumps(event) + "\n" for event in events))
    (program := tmp_path / "program").write_text(f"#!/bin/sh\ncat {tmp_path}/events; exit 1\n")
    program.chmod(0o755)
    return asyncio.run(kind(program=str(program)).run(Turn("go", tmp_path)))


@pytest.mark.parametrize(
    ("status", "message", "kind"),
    [
        (500, "API Error: internal error", "outage"),
        (529, "API Error: overloaded", "outage"),
        (None, "API Error: Connection error.", "outage"),
        (400, "Prompt is too long", "session_full"),
        (400, "API Error: 400 unknown field", "exit"),
        (401, "Unable to connect: invalid key", "auth"),
    ],
)
def test_claude(status, message, kind, tmp_path):
    error = {"subtype": "success", "is_error": True, "api_error_status": status, "result": message}
    assert reply_to(ClaudeAgent, tmp_path, {"type": "result", **error}).fault.kind == kind


@pytest.mark.parametrize(
    ("message", "kind"),
    [
        ("Selected model is at capacity. Please try a different model.", "outage"),
        ("unexpected status 502 Bad Gateway", "outage"),
        ("stream disconnected before completion", "outage"),
        ("stream disconnected before completion: Rate limit reached", "rate_limit"),
        ("Codex ran out of room in the model's context window.", "session_full"),
        ("something else", "exit"),
    ],
)
def test_codex_which_has_spent_nothing_if_no_model_answered(message, kind, tmp_path):
    started = {"type": "thread.started", "thread_id": "t"}
    failed = {"type": "turn.failed", "error": {"message": message}}
    reply = reply_to(CodexAgent, tmp_path, started, failed)
    assert (reply.fault.kind, reply.unknown_usage) == (kind, False)
    worked = {"type": "item.completed", "item": {"type": "reasoning"}}
    assert reply_to(CodexAgent, tmp_path, started, worked, failed).unknown_usage


def test_a_command():
    reply = asyncio.run(agent_for(report(unavailable=True, retry_after=5)).run(Turn("go")))
    assert (reply.fault.kind, reply.fault.retry_after, reply.unknown_usage) == ("outage", 5, False)
    assert asyncio.run(agent_for("true").run(Turn("go"))).unknown_usage


@pytest.mark.parametrize(
    ("words", "minutes"),
    [
        ("or try again at 3:55 PM.", 115),
        ("Try again at 12:30 AM.", 630),
        ("try again at 1:59 PM", 0),
        ("try again at Jan 5th, 2027 2:00 PM.", 1440),
        ("try again in 2 hours 3 minutes.", 123),
        ("Please try again in 1m30s.", 1.5),
        ("try again at 13:99 PM", None),
        ("try again later", None),
    ],
)
def test_the_time_at_which_a_limit_lifts(words, minutes):
    assert seconds_until_reset(words, datetime(2027, 1, 4, 14)) == (minutes and minutes * 60)


def test_a_codex_with_no_network_proxy_gets_no_network(tmp_path):
    events = '{"type": "turn.completed", "usage": {"input_tokens": 1, "output_tokens": 1}}'
    refusal = "echo Error: Unknown feature flag: network_proxy >&2; exit 1"
    (program := tmp_path / "program").write_text(
        f"#!/bin/sh\ncase $* in *--enable*) {refusal};; esac\necho $* > argv; echo '{events}'\n"
    )
    program.chmod(0o755)
    assert asyncio.run(CodexAgent(program=str(program)).run(Turn("go", tmp_path))).fault is None
    assert "network" not in (tmp_path / "argv").read_text()
