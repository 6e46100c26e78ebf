import asyncio
import json
from pathlib import Path

import pytest

from loopchart.actors.agent import AgentFaultKind, Turn
from loopchart.actors.agents import agent_for
from loopchart.actors.usage import Prices, TokenUsage
from loopchart.engine.errors import ConfigError

DECLARE = 'touch "$LOOPCHART_DONE_FILE"'
VERDICT = {"type": "object", "properties": {"met": {"type": "boolean"}}, "required": ["met"]}


def run(agent, prompt="go", **options):
    agent = agent_for(agent) if isinstance(agent, str) else agent
    return asyncio.run(agent.run(Turn(prompt, **options)))


@pytest.fixture
def reporting(tmp_path):
    def make(report, then=DECLARE, **options):
        data = report if isinstance(report, bytes) else json.dumps(report).encode()
        (tmp_path / "report").write_bytes(data)
        return agent_for(f'cp {tmp_path}/report "$LOOPCHART_REPORT_FILE"; {then}', **options)

    return make


def test_echoing_the_prompt_declares_nothing():
    reply = run("cat", 'DONE {"done": true} rate limit 429', ask_done=True)
    assert "LOOPCHART_DONE_FILE" in reply.text
    assert (reply.done, reply.fault, reply.usage.cost_usd) == (False, None, None)


def test_guidance_is_added_only_when_something_is_asked():
    assert run("cat").text == "go"


def test_a_declaration_holds_for_one_turn(tmp_path):
    agent = f'echo "$LOOPCHART_DONE_FILE"; test -e seen || {DECLARE}; touch seen'
    first, second = (run(agent, folder=tmp_path, ask_done=True) for _ in range(2))
    assert (first.done, second.done) == (True, False)
    assert tmp_path not in Path(first.text).parents
    assert not Path(first.text).parent.exists()


@pytest.mark.parametrize(
    ("command", "options", "kind"),
    [
        ("echo rate limit 429 >&2; exit 1", {}, AgentFaultKind.EXIT),
        ("no-such-program-here", {}, AgentFaultKind.MISSING_PROGRAM),
        ("kill -9 $$", {}, AgentFaultKind.OUT_OF_MEMORY),
        ("sleep 60", {"timeout": 0.1}, AgentFaultKind.TIMEOUT),
        ("sleep 60", {"idle_timeout": 0.1}, AgentFaultKind.IDLE),
        ('mkfifo "$LOOPCHART_REPORT_FILE"', {}, AgentFaultKind.BAD_OUTPUT),
        ("true", {"schema": VERDICT}, AgentFaultKind.BAD_OUTPUT),
    ],
)
def test_a_fault_is_never_a_verdict(command, options, kind):
    reply = run(f"{DECLARE}; {command}", **options)
    assert (reply.fault.kind, reply.done) == (kind, False)


def test_a_failure_shows_its_error_output():
    assert run("echo oops >&2; exit 2").fault.message == "the agent exited with code 2\noops"


def test_the_model_the_budget_and_arguments_reach_the_command():
    agent = agent_for('echo "$LOOPCHART_MODEL $LOOPCHART_MAX_COST"', model="big", args=["$a b"])
    assert run(agent).text == "big  $a b\n"
    assert run(agent, model="small", max_cost=1.5).text == "small 1.500000 $a b\n"


def test_cost_is_reported_or_priced_or_unknown(reporting):
    tokens = {"input_tokens": 10**6, "cache_read_tokens": 10**6, "output_tokens": 10**5}
    prices = Prices(input=2, output=10, cache_read=0.5)
    assert run(reporting({"usage": tokens})).usage == TokenUsage(10**6, 10**6, 0, 10**5, None)
    assert run(reporting({"usage": tokens}, prices=prices)).usage.cost_usd == 3.5
    assert run(reporting({"usage": {**tokens, "cost_usd": 1}}, prices=prices)).usage.cost_usd == 1
    assert run(reporting({}, prices=prices)).usage.cost_usd is None


def test_blocked_outweighs_done(reporting, monkeypatch):
    monkeypatch.setenv("MY_TOKEN", "abcdefgh")
    reply = run(reporting({"blocked": "abcdefgh expired \ud800"}))
    assert (reply.done, reply.blocked) == (False, "[masked:MY_TOKEN] expired \\ud800")


def test_a_rate_limit_is_reported_whatever_the_exit_code(reporting):
    report = {"rate_limited": True, "retry_after": 90, "usage": {"cost_usd": 0.5}}
    reply = run(reporting(report, then="exit 1"))
    assert (reply.fault.kind, reply.fault.retry_after) == (AgentFaultKind.RATE_LIMIT, 90)
    assert reply.usage.cost_usd == 0.5


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_structured_output_as_editors_save_it(reporting, encoding):
    report = '\r\n{"output":\r\n{"met": true}}\r\n'.encode(encoding)
    assert run(reporting(report), schema=VERDICT).output == {"met": True}


@pytest.mark.parametrize(
    ("report", "cause"),
    [
        (b"{", "line 1 column 2"),
        (b"[]", "one JSON object"),
        (b'{"blocked": "a", "blocked": null}', "given twice"),
        (b'{"usage": {"cost_usd": NaN}}', "NaN"),
        (b'{"usage": {"cost_usd": 1e999}}', "1e999"),
        ({"usage": {"cost_usd": -1}}, "$.usage.cost_usd"),
        ({"usage": {"input_tokens": "5"}}, "$.usage.input_tokens"),
        ({"blokced": "typo"}, "blokced"),
        ({"output": {"met": "false"}}, "$.met"),
        pytest.param(b"[" * 10**5, "nested too deeply", id="deep"),
        pytest.param(b" " * 2**21, "at most", id="large"),
    ],
)
def test_a_bad_report_is_refused_with_its_cause(reporting, report, cause):
    fault = run(reporting(report), schema=VERDICT).fault
    assert fault.kind is AgentFaultKind.BAD_OUTPUT
    assert cause in fault.message


@pytest.mark.parametrize(
    ("agent", "reports_cost", "enforces_budget"),
    [
        (agent_for("claude"), True, True),
        (agent_for("codex"), False, False),
        (agent_for("codex", prices=Prices(1, 2)), True, False),
        (agent_for("./agent"), False, False),
        (agent_for("./agent", promises_cost=True), True, False),
    ],
)
def test_each_agent_says_what_it_can_do_about_money(agent, reports_cost, enforces_budget):
    assert (agent.reports_cost, agent.enforces_budget) == (reports_cost, enforces_budget)


@pytest.mark.parametrize(
    "make",
    [
        lambda: agent_for(" "),
        lambda: agent_for("claude", args="--verbose"),
        lambda: Prices(-1, 2),
        lambda: Turn("go", ask_done=True, schema=VERDICT),
    ],
)
def test_bad_settings_are_refused(make):
    with pytest.raises(ConfigError):
        make()
