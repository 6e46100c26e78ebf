"""Recordings of the real claude and codex, played back by a script that stands in for them."""

import asyncio
import json
from pathlib import Path

import attrs
import pytest

from loopchart.actors.agent import Turn
from loopchart.actors.agents import agent_for
from loopchart.actors.usage import Prices, TokenUsage

RECORDINGS = Path(__file__).parent / "recordings"
SCHEMA = {
    "type": "object",
    "properties": {"done": {"type": "boolean"}, "summary": {"type": "string"}},
    "required": ["done", "summary"],
    "additionalProperties": False,
}
PASSING = {"done": True, "summary": "All tests pass."}
NO_ROLLOUT = "Error: thread/resume: thread/resume failed: no rollout found for thread id 0"


@attrs.frozen
class Case:
    """What a recording must give, when it is played after the recordings in `after`."""

    tokens: int = 0
    cost_usd: float | None = None
    fault: str | None = None
    text: str | None = None
    output: dict | None = None
    denied: str | None = None
    after: tuple = ()
    ending: str | None = None


THREE = ("success", "resume", "resume_third")
CASES = {
    "claude/success": Case(1234, 0.00427, text="Hello."),
    "claude/resume": Case(5678, 0.02063, text="Hello again.", after=THREE[:1]),
    "claude/resume_third": Case(23450, 0.0836, after=THREE[:2]),
    "claude/resume_error": Case(0, 0, "auth", after=THREE),
    "claude/resume_budget": Case(1234, 0.00427, after=(*THREE, "resume_error")),
    "claude/resume_unknown": Case(0, 0, "unknown_session", after=THREE[:1]),
    "claude/tool_write": Case(6912, 0.0249, text="Created hello.txt."),
    "claude/tool_write_allowed": Case(6912, 0.0249),
    "claude/tool_denied": Case(6912, 0.0249, denied="--permission-mode acceptEdits"),
    "claude/tool_resume_noflag": Case(6912, 0.0249, denied="acceptEdits", after=("tool_write",)),
    "claude/tool_bash_denied": Case(6912, 0.0249, denied="--allowedTools 'Bash(python3 *)'"),
    "claude/tool_bash_allowed": Case(6912, 0.0249, text="Ran it."),
    "claude/structured": Case(1234, 0.00427, output=PASSING),
    "claude/structured_resume": Case(
        5678, 0.02063, output={"done": False, "summary": "More to do."}, after=("structured",)
    ),
    "claude/structured_missing": Case(2468, 0.00854, "bad_output", ending="exit 0"),
    "claude/structured_invalid": Case(6170, 0.02135, "bad_output"),
    "claude/http_429": Case(0, 0, "rate_limit"),
    "claude/http_429_long": Case(0, 0, "rate_limit"),
    "claude/http_429_recovered": Case(1234, 0.00427, text="Hello."),
    "claude/http_401": Case(fault="auth", ending="sleep 60"),
    "claude/max_turns": Case(1234, 0.00427, "max_turns"),
    "claude/max_budget": Case(1234, 0.00427, "budget"),
    "claude/sigterm": Case(1231, fault="rate_limit", ending="exit 143"),
    "codex/success": Case(1004, text="Hello."),
    "codex/resume": Case(5008, text="Hello again.", after=THREE[:1]),
    "codex/resume_third": Case(20050, after=THREE[:2]),
    "codex/resume_unknown": Case(
        fault="unknown_session", after=THREE[:1], ending=f"echo '{NO_ROLLOUT}' >&2; exit 1"
    ),
    "codex/resume_unknown_name": Case(1004, after=THREE[:1]),
    "codex/tool_write": Case(6012, text="Created hello.txt."),
    "codex/tool_shell": Case(6012),
    "codex/tool_resume_noflag": Case(6012, denied="--add-dir", after=("tool_write",)),
    "codex/tool_resume": Case(6012, after=("tool_write", "tool_resume_noflag")),
    "codex/tool_denied": Case(6012, denied="--add-dir"),
    "codex/tool_shell_denied": Case(6012),
    "codex/tool_git_commit": Case(6012),
    "codex/structured": Case(1004, output=PASSING),
    "codex/structured_resume": Case(5008, output=PASSING, after=("structured",)),
    "codex/structured_invalid": Case(1004, fault="bad_output", ending="exit 0"),
    "codex/http_429": Case(fault="rate_limit"),
    "codex/http_429_long": Case(fault="rate_limit", ending="sleep 60"),
    "codex/http_429_no_header": Case(fault="rate_limit"),
    "codex/http_429_quota": Case(fault="rate_limit"),
    "codex/http_429_recovered": Case(1004, text="Hello."),
    "codex/http_401": Case(fault="auth"),
    "codex/fail_midturn": Case(fault="auth"),
    "codex/fail_midturn_resume": Case(6012, after=("fail_midturn",)),
}


@pytest.fixture
def play(tmp_path):
    def play(name, *, agent=None, ending=None, edit=lambda text: text, **options):
        case = CASES[name]
        ending = ending or case.ending or f"exit {int(bool(case.fault))}"
        (tmp_path / "events").write_text(edit((RECORDINGS / f"{name}.jsonl").read_text()))
        program = tmp_path / "program"
        program.write_text(f'#!/bin/sh\nprintf "%s\\n" "$@" >argv; cat events; {ending}\n')
        program.chmod(0o700)
        agent = attrs.evolve(agent or agent_for(name.split("/")[0]), program=str(program))
        return asyncio.run(agent.run(Turn("go", tmp_path, **options)))

    return play


def test_every_recording_has_a_case():
    found = {f"{path.parent.name}/{path.stem}" for path in RECORDINGS.glob("*/*.jsonl")}
    assert found == set(CASES)


@pytest.mark.parametrize("name", CASES)
def test_recording(name, play):
    case, session = CASES[name], None
    for earlier in case.after:
        stored = json.dumps(play(f"{name.split('/')[0]}/{earlier}", session=session).session)
        session = json.loads(stored)
    idle_timeout = 1 if name == "codex/http_429_long" else 30
    schema = SCHEMA if "structured" in name else None

    reply = play(name, session=session, schema=schema, idle_timeout=idle_timeout)

    assert (reply.fault and reply.fault.kind) == case.fault
    assert (reply.usage.tokens, reply.usage.cost_usd) == (case.tokens, pytest.approx(case.cost_usd))
    assert reply.output == case.output
    assert case.text in (None, reply.text)
    assert [case.denied in denial.fix for denial in reply.denials] == [True] * bool(case.denied)
    assert (reply.session is None) == (case.fault == "unknown_session")
    assert not reply.done


@pytest.mark.parametrize(("name", "total"), [("claude", 30362), ("codex", 26062)])
def test_what_a_lost_turn_spent_is_counted_once_by_the_next(name, total, play):
    announced = []
    play(f"{name}/success", on_session=announced.append)  # the driver dies before the reply
    killed = play(
        f"{name}/resume",
        session=announced[0],
        edit=lambda text: text.splitlines()[0],
        ending="kill -9 $$",
    )
    last = play(f"{name}/resume_third", session=killed.session)
    assert killed.fault.kind == "out_of_memory"
    assert killed.usage.tokens + last.usage.tokens == total


def without_result(text):
    return "\n".join(text.splitlines()[:-1]) + "\n"


@pytest.mark.parametrize("prices", [None, Prices(3, 15)])
def test_what_killed_turns_streamed_is_counted_at_once_and_only_once(prices, play):
    agent, killed = (
        agent_for("claude", prices=prices),
        {"edit": without_result, "ending": "kill $$"},
    )
    first = play("claude/success", agent=agent, **killed)
    second = play("claude/resume", agent=agent, session=first.session, **killed)
    last = play("claude/resume_third", agent=agent, session=second.session)
    replies = first, second, last
    assert [each.usage.tokens for each in replies] == [1231, 5671, 30362 - 1231 - 5671]
    assert sum(each.usage.cost_usd or 0 for each in replies) == pytest.approx(0.1085)
    assert [each.partial_usage for each in replies] == [True, True, False]
    assert last.settled_turns == 2


def test_a_long_turns_requests_are_not_added_up_anew_for_each_event(play, monkeypatch):
    def long_turn(text):
        messages = ({"id": n // 2, "content": [], "usage": {"input_tokens": 5}} for n in range(200))
        events = (json.dumps({"type": "assistant", "message": each}) for each in messages)
        return "\n".join([text.splitlines()[0], *events])

    sums, plus = [], TokenUsage.plus
    monkeypatch.setattr(TokenUsage, "plus", lambda *two: sums.append(two) or plus(*two))
    assert play("claude/success", edit=long_turn).usage.tokens == 500
    assert len(sums) < 1000


def test_a_total_that_lacks_the_killed_turn_settles_nothing(play):
    killed = play("claude/success", edit=without_result, ending="kill -9 $$")
    after = play("claude/success", session=killed.session)
    assert (after.usage, after.settled_turns) == (TokenUsage(1000, 200, 30, 4, 0.00427), 0)


def test_cached_tokens_are_priced_apart(play):
    agent = agent_for("codex", prices=Prices(input=10, output=100, cache_read=1))
    assert play("codex/success", agent=agent).usage == TokenUsage(770, 200, 30, 4, 0.0086)
    assert play("claude/success").usage == TokenUsage(1000, 200, 30, 4, 0.00427)


@pytest.mark.parametrize(
    ("name", "done"),
    [
        ("claude/structured", True),
        ("claude/structured_resume", False),
        ("claude/structured_missing", False),
        ("codex/structured", True),
        ("codex/structured_invalid", False),
    ],
)
def test_only_structured_output_declares_done(name, done, play):
    reply = play(name, ask_done=True)
    assert (reply.done, reply.fault) == (done, None)


def test_blocked(play):
    def edit(text):
        return text.replace('"done":true', '"done":true,"blocked":"No database."')

    reply = play("claude/structured", ask_done=True, edit=edit)
    assert (reply.done, reply.blocked) == (False, "No database.")


@pytest.mark.parametrize("name", ["claude/success", "codex/success"])
def test_what_the_model_says_is_masked_and_classifies_nothing(name, play, monkeypatch):
    monkeypatch.setenv("MY_KEY", 'é"secret"')
    said = json.dumps('Quota exceeded, status 429: é"secret"')
    shown = []
    reply = play(
        name,
        edit=lambda text: 'noise\n{"type": "new"}\n{"a": 1}\n' + text.replace('"Hello."', said),
        on_output=lambda _, text: shown.append(text),
    )
    assert (reply.fault, reply.text) == (None, "Quota exceeded, status 429: [masked:MY_KEY]")
    assert shown == [f"{reply.text}\n"]


@pytest.mark.parametrize("name", ["claude/success", "codex/success"])
def test_exit_zero_without_a_result_is_a_fault(name, play):
    assert play(name, edit=lambda text: text.splitlines()[0]).fault.kind == "exit"


def test_claudes_flags_are_repeated_on_resume(play, tmp_path):
    agent = agent_for("claude", model="big", check="cd app && pytest -q")
    session = play("claude/success").session
    play("claude/resume", agent=agent, session=session, model="small", max_cost=1.25, max_turns=9)
    argv = (tmp_path / "argv").read_text().splitlines()
    assert argv[4:7] == ["--permission-mode", "acceptEdits", "--allowedTools"]
    assert {"Bash(cd app *)", "Bash(pytest *)"} < set(argv)
    assert argv[-8:] == [
        *("--resume", session["id"], "--model", "small"),
        *("--max-budget-usd", "1.250000", "--max-turns", "9"),
    ]


@pytest.mark.parametrize("name", ["claude/structured", "codex/structured"])
def test_a_program_that_lingers_is_ended_and_its_result_is_kept(name, play, monkeypatch):
    monkeypatch.setattr("loopchart.actors.agents.streaming.LINGER_SECONDS", 0.1)
    chatter = """while sleep 0.02; do echo '{"type": "ping"}'; done"""
    assert play(name, ending=chatter, ask_done=True).done


def test_claudes_last_result_is_the_one_that_counts(play):
    later = RECORDINGS / "claude/structured_resume.jsonl"
    reply = play("claude/structured", ending=f"cat '{later}'", ask_done=True)
    assert (reply.done, reply.usage.tokens) == (False, 1234 + 5678)


def test_an_old_claude_reports_each_turn_by_itself(play):
    def older(text):
        return text.replace("2.1.358", "2.1.200")

    session = play("claude/success", edit=older).session
    assert play("claude/resume", edit=older, session=session).usage.tokens == 6912


def test_a_check_never_permits_every_command(play, tmp_path):
    play("claude/success", agent=agent_for("claude", check="case $1 in a) x;; *) y;; esac"))
    assert "Bash(*" not in (tmp_path / "argv").read_text()


@pytest.mark.parametrize("args", [[], ["--sandbox", "read-only"]])
def test_codex_gets_one_sandbox_flag_before_resume(args, play, tmp_path):
    session = play("codex/success").session
    play("codex/resume", agent=agent_for("codex", args=args), session=session)
    argv = (tmp_path / "argv").read_text().splitlines()
    assert argv[-3:] == ["resume", session["id"], "-"]
    assert argv.count("--sandbox") == 1
    assert argv[argv.index("--sandbox") + 1] == ("read-only" if args else "workspace-write")
